"""A run's folder. Its record is there only while everything beside it belongs to that record."""

import filecmp
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cmc_eval.errors import InputError
from cmc_eval.files.atomic import locked

RECORD, OUTCOMES, REPORT, PROBE = "result.json", "outcomes.npz", "report.html", "probe"
_PARTS = (RECORD, OUTCOMES, REPORT, "probe/config.json", "probe/model.safetensors", "probe/preprocessor_config.json")
_ENCODER = Path(PROBE, "encoder")


def require_writable(folder: Path) -> None:
    """Fail before the work, not after it."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {folder} cannot be a folder, because {existing} is a file. Choose another.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"--out {folder}: {existing} is not writable. Choose another folder.")


@contextmanager
def replacing_run(folder: Path, is_repeat_of: Callable[[Path], bool], copy_from: Path | None = None) -> Iterator[Path]:
    """Yield a draft folder whose parts then replace those in `folder`. Other files there are left alone."""
    require_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        draft = Path(name)
        if copy_from is not None and is_repeat_of(copy_from):
            if (copy_from / REPORT).is_file():
                shutil.copyfile(copy_from / REPORT, draft / REPORT)
            if (copy_from / PROBE).is_dir():
                shutil.copytree(copy_from / PROBE, draft / PROBE)
        yield draft
        with locked(folder):
            _swap_in(draft, folder, is_repeat_of(folder))


def _swap_in(draft: Path, folder: Path, is_repeat: bool) -> None:
    new = _files_in(draft)
    # All of a saved encoder moves: a file left of an earlier one could be loaded in place of the new one's.
    ours = {*map(Path, _PARTS), *new, *(_ENCODER / path for path in _files_in(folder / _ENCODER))}
    ours |= {Path(PROBE)} if (folder / PROBE).is_file() else set()
    old = [path for path in ours if os.path.lexists(folder / path)]
    is_spare = is_repeat and all(path in new and _is_same(path, folder, draft) for path in old)
    aside = next(path for n in itertools.count(1) if not (path := folder / "previous" / str(n)).exists())
    moves = [(folder / path, aside / path) for path in sorted(old, key=lambda path: path != Path(RECORD))]
    moves += [(draft / path, folder / path) for path in sorted(new, key=lambda path: path == Path(RECORD))]
    try:
        _move_all(moves)
        if is_spare:
            shutil.rmtree(aside)
    finally:
        for each in (*sorted(aside.rglob("*"), reverse=True), aside, aside.parent, folder / _ENCODER, folder / PROBE):
            with suppress(OSError):  # only empty folders go
                each.rmdir()


def _files_in(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]


def _is_same(path: Path, folder: Path, draft: Path) -> bool:
    """The record and the report hold timings, and the outcomes their time of writing."""
    return path.parts[0] != PROBE or filecmp.cmp(folder / path, draft / path, shallow=False)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    started = 0
    try:
        for source, target in moves:
            started += 1
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
    except BaseException:  # Ctrl-C too
        for source, target in reversed(moves[:started]):
            if not os.path.lexists(source):
                target.rename(source)
        raise
