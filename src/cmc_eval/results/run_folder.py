"""A run's folder. Its record is there only while everything beside it belongs to that record."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cmc_eval.errors import InputError

RECORD, OUTCOMES, REPORT, PROBE = "result.json", "outcomes.npz", "report.html", "probe"
_PARTS = (RECORD, OUTCOMES, REPORT, PROBE)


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
        is_repeat = is_repeat_of(folder)
        aside = next(path for n in itertools.count(1) if not (path := folder / "previous" / str(n)).exists())
        moves = [(folder / part, aside / part) for part in _PARTS if (folder / part).exists()]
        if moves:
            aside.mkdir(parents=True)
        _move_all(
            [*moves, *((draft / part, folder / part) for part in reversed(_PARTS) if (draft / part).exists())], aside
        )
        if is_repeat:
            shutil.rmtree(aside)
            _remove_if_empty(aside.parent)


def _move_all(moves: list[tuple[Path, Path]], aside: Path) -> None:
    started = 0
    try:
        for source, target in moves:
            started += 1
            source.rename(target)
    except BaseException:  # Ctrl-C too
        for source, target in reversed(moves[:started]):
            if not source.exists():
                target.rename(source)
        _remove_if_empty(aside)
        _remove_if_empty(aside.parent)
        raise


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
