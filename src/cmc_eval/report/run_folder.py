"""A run's folder. Its record is there only while everything beside it belongs to that record."""

import filecmp
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cmc_eval.errors import InputError
from cmc_eval.files.atomic import drafting, locked
from cmc_eval.files.disk import is_writable, nearest_existing

RECORD, OUTCOMES, REPORT, PROBE = "result.json", "outcomes.npz", "report.html", "probe"
STAMP = "suite_stamp.json"  # the identity that a suite or a sweep made the run with
SWEEP_RECORD = "sweep.json"
PREVIOUS = "previous"
_PARTS = (RECORD, OUTCOMES, REPORT, "probe/config.json", "probe/model.safetensors", "probe/preprocessor_config.json")
_ENCODER = Path(PROBE, "encoder")
_RUN_REPORT_HEADING = "<h2>How this was measured</h2>"


def require_output_folder(folder: Path) -> None:
    """Fail before the work, not after it."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"--out {folder} cannot be a folder, because {existing} is a file. Choose another.")
    if not is_writable(existing):
        raise InputError(f"--out {folder}: {existing} is not writable. Choose another folder.")


def require_writable(folder: Path) -> None:
    """Refuse a folder in which a run cannot be saved, or would displace files that are not an earlier run's."""
    require_output_folder(folder)
    if is_json_with(folder / SWEEP_RECORD, "format_version", "selected_by"):
        raise InputError(f"--out {folder} holds a sweep, whose report a run would replace. Choose another folder.")
    if holds_run(folder):
        return
    for path in _parts_in(folder):
        raise InputError(f"{folder / path} is not part of a cmc-eval run. Move it, or choose another --out.")


def holds_run(folder: Path) -> bool:
    """Its report tells a run whose record was removed or cut short."""
    if is_json_with(folder / RECORD):
        return is_json_with(folder / RECORD, "format_version", "selected_layer")
    return is_page_with(folder / REPORT, _RUN_REPORT_HEADING)


def is_json_with(path: Path, *keys: str) -> bool:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return all(isinstance(stored, dict) and key in stored for key in keys)


def is_page_with(path: Path, markup: str) -> bool:
    return path.is_file() and markup.encode() in path.read_bytes()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other sweeps and suites out of `folder` while the block runs."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder, wait=False))
        except TimeoutError:
            raise InputError(
                f"Another cmc-eval command is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        yield


def next_previous_folder(folder: Path) -> Path:
    """Where what `folder` holds goes when it is superseded."""
    return next(path for number in itertools.count(1) if not (path := folder / PREVIOUS / str(number)).exists())


@contextmanager
def replacing_run(folder: Path, is_repeat_of: Callable[[Path], bool], copy_from: Path | None = None) -> Iterator[Path]:
    """Yield a draft folder whose parts then replace those in `folder`. Other files there are left alone."""
    require_output_folder(folder)
    with drafting(folder / "run") as draft:
        draft.mkdir()
        if copy_from is not None and is_repeat_of(copy_from):
            if (copy_from / REPORT).is_file():
                shutil.copyfile(copy_from / REPORT, draft / REPORT)
            if (copy_from / PROBE).is_dir():
                shutil.copytree(copy_from / PROBE, draft / PROBE)
        yield draft
        with locked(folder):
            require_writable(folder)
            _swap_in(draft, folder, is_repeat_of(folder))


def _parts_in(folder: Path) -> list[Path]:
    """What a save moves out of `folder`."""
    # All of a saved encoder moves: a file left of an earlier one could be loaded in place of the new one's.
    parts = [*map(Path, _PARTS), *(_ENCODER / path for path in _files_in(folder / _ENCODER))]
    if (folder / PROBE).is_file():
        parts.append(Path(PROBE))
    return [path for path in parts if os.path.lexists(folder / path)]


def _swap_in(draft: Path, folder: Path, is_repeat: bool) -> None:
    new = _files_in(draft)
    old = {*_parts_in(folder), *(path for path in new if os.path.lexists(folder / path))}
    is_spare = is_repeat and all(path in new and _is_same(path, folder, draft) for path in old)
    if (folder / STAMP).is_file():
        old.add(Path(STAMP))
    aside = next_previous_folder(folder)
    moves = [(folder / path, aside / path) for path in sorted(old, key=_order_of_arrival, reverse=True)]
    moves += [(draft / path, folder / path) for path in sorted(new, key=_order_of_arrival)]
    try:
        move_all(moves)
        if is_spare:
            shutil.rmtree(aside)
    finally:
        for emptied in (
            *sorted(aside.rglob("*"), reverse=True),
            aside,
            aside.parent,
            folder / _ENCODER,
            folder / PROBE,
        ):
            with suppress(OSError):  # only empty folders go
                emptied.rmdir()


def _order_of_arrival(path: Path) -> int:
    """The record comes last and leaves first. The report does the opposite, so `holds_run` is true after a kill."""
    return {REPORT: 0, RECORD: 2}.get(str(path), 1)


def _files_in(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]


def _is_same(path: Path, folder: Path, draft: Path) -> bool:
    """The record and the report hold timings, and the outcomes their time of writing."""
    if path == Path(REPORT):  # the user may have written in it
        return _without_timings(folder / path) == _without_timings(draft / path)
    return path.parts[0] != PROBE or filecmp.cmp(folder / path, draft / path, shallow=False)


def _without_timings(report: Path) -> list[bytes]:
    return [line for line in report.read_bytes().splitlines() if b"<th>timings" not in line]


def move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all of the (source, target) renames, or none."""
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
