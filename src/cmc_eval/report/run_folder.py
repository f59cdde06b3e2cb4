"""A run's folder. Its record is there only while everything beside it belongs to that record."""

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cmc_eval.core.record_parts import SuitePlace
from cmc_eval.errors import InputError, explained
from cmc_eval.files.atomic import drafting, locked, replace_files, write_text
from cmc_eval.files.disk import is_writable, nearest_existing
from cmc_eval.report.suite_text import rerun_file

RECORD = "result.json"
OUTCOMES = "outcomes.npz"
REPORT = "report.html"
PREDICTIONS = "predictions.csv"
PROBE = "probe"
STAMP = "suite_stamp.json"  # the identity that a suite or a sweep made the run with
PLACE = "suite_place.json"  # where it stands in its suite's table, which may change while the run does not
SWEEP_RECORD = "sweep.json"
PREVIOUS = "previous"
_PARTS = (
    RECORD,
    OUTCOMES,
    REPORT,
    PREDICTIONS,
    "probe/config.json",
    "probe/model.safetensors",
    "probe/preprocessor_config.json",
)
_ENCODER = Path(PROBE, "encoder")
_RUN_REPORT_HEADING = "<h2>How this was measured</h2>"


def require_output_folder(folder: Path) -> None:
    """Refuse a folder that cannot be made or written, so that a command fails before its work and not after it."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"--out {folder} cannot be a folder, because {existing} is a file. Choose another.")
    if not is_writable(existing):
        raise InputError(f"--out {folder}: {existing} is not writable. Choose another folder.")


def require_writable(folder: Path) -> None:
    """Refuse a folder in which a run cannot be saved, or would displace files that are not an earlier run's."""
    require_output_folder(folder)
    if holds_sweep_record(folder):
        raise InputError(f"--out {folder} holds a sweep, whose report a run would replace. Choose another folder.")
    if holds_run(folder):
        return
    displaced = _parts_in(folder)
    if displaced:
        raise InputError(f"{folder / displaced[0]} is not part of a cmc-eval run. Move it, or choose another --out.")


def holds_run(folder: Path) -> bool:
    """Return whether a run was saved in `folder`. Its report tells a run whose record was removed or cut short."""
    if _is_json_with(folder / RECORD):
        return _is_json_with(folder / RECORD, "format_version", "selected_layer")
    return is_page_with(folder / REPORT, _RUN_REPORT_HEADING)


def holds_sweep_record(folder: Path) -> bool:
    return _is_json_with(folder / SWEEP_RECORD, "format_version", "selected_by")


def folders_of_sweep(folder: Path) -> list[Path]:
    """Return the folders of a sweep's runs, in the order of its checkpoints. None, if the folder holds no sweep."""
    if not holds_sweep_record(folder):
        return []
    with explained(f"{folder / SWEEP_RECORD} is damaged", "Run the sweep again."):
        return [folder / Path(run["folder"]).name for run in json.loads((folder / SWEEP_RECORD).read_bytes())["runs"]]


def selected_of_sweep(folder: Path) -> str | None:
    """Return the name of the folder of the run that the sweep's validation chose."""
    with explained(f"{folder / SWEEP_RECORD} is damaged", "Run the sweep again."):
        stored = json.loads((folder / SWEEP_RECORD).read_bytes())
        return next((str(run["folder"]) for run in stored["runs"] if run["weights"] == stored["selected"]), None)


def read_place(folder: Path) -> SuitePlace | None:
    if not (folder / PLACE).is_file():
        return None
    with explained(f"{folder / PLACE} is damaged", "Remove it, or run the suite again."):
        stored = json.loads((folder / PLACE).read_bytes())
        return SuitePlace(
            encoder=str(stored["encoder"]),
            dataset=str(stored["dataset"]),
            row=int(stored["row"]),
            column=int(stored["column"]),
        )


def write_place(folder: Path, place: SuitePlace) -> None:
    write_text(folder / PLACE, json.dumps(place, indent=2) + "\n")


def is_page_with(path: Path, markup: str) -> bool:
    return path.is_file() and markup.encode() in path.read_bytes()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other sweeps and suites out of `folder` while the block runs."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder, wait=False))
        except TimeoutError:
            raise InputError(
                f"Another cmc-eval command is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        yield


def next_previous_folder(folder: Path) -> Path:
    """Return the first unused `previous/N`, which is where the contents of `folder` go when they are superseded."""
    number = 1
    while (folder / PREVIOUS / str(number)).exists():
        number += 1
    return folder / PREVIOUS / str(number)


@contextmanager
def replacing_run(folder: Path, is_repeat_of: Callable[[Path], bool], copy_from: Path | None = None) -> Iterator[Path]:
    """Yield a draft folder whose parts then replace those in `folder`. Other files there are left alone.

    Args:
        is_repeat_of: Says whether a folder holds the very run that is being saved.
        copy_from: The folder that the run was loaded from, which has its report and its probe.
    """
    require_output_folder(folder)
    with drafting(folder / "run") as draft:
        draft.mkdir()
        if copy_from is not None and is_repeat_of(copy_from):
            for name in (REPORT, PREDICTIONS):
                if (copy_from / name).is_file():
                    shutil.copyfile(copy_from / name, draft / name)
            if (rerun := rerun_file(copy_from, "run")).is_file():
                shutil.copyfile(rerun, draft / rerun_file(folder, "run").name)
            if (copy_from / PROBE).is_dir():
                shutil.copytree(copy_from / PROBE, draft / PROBE)
        yield draft
        with locked(folder):
            require_writable(folder)
            _swap_in(draft, folder, is_repeat_of(folder))


def _is_json_with(path: Path, *keys: str) -> bool:
    """Return whether the file is JSON, and has each of `keys` at its top level."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return all(isinstance(stored, dict) and key in stored for key in keys)


def _parts_in(folder: Path) -> list[Path]:
    """Return the files that a save moves out of `folder`, relative to it."""
    parts = [Path(part) for part in (*_PARTS, rerun_file(folder, "run").name)]
    # All of a saved encoder moves: a file left of an earlier one could be loaded in place of the new one's.
    parts += [_ENCODER / path for path in _files_in(folder / _ENCODER)]
    if (folder / PROBE).is_file():
        parts.append(Path(PROBE))
    return [path for path in parts if os.path.lexists(folder / path)]


def _swap_in(draft: Path, folder: Path, is_repeat: bool) -> None:
    """Move the earlier run to `previous/`, and the draft into its place. A mere repeat is not kept there."""
    new_files = _files_in(draft)
    old_files = set(_parts_in(folder))
    old_files.update(path for path in new_files if os.path.lexists(folder / path))
    nothing_is_lost = is_repeat and all(path in new_files and _is_same(path, folder, draft) for path in old_files)
    old_files.update(Path(name) for name in (STAMP, PLACE) if (folder / name).is_file())

    previous = next_previous_folder(folder)
    try:
        replace_files(
            folder,
            old_files=sorted(old_files, key=_order_of_arrival, reverse=True),
            aside=previous,
            new_files=sorted(new_files, key=_order_of_arrival),
            draft=draft,
        )
        if nothing_is_lost:
            shutil.rmtree(previous)
    finally:
        deepest_first = sorted(previous.rglob("*"), reverse=True)
        _remove_empty_folders([*deepest_first, previous, previous.parent, folder / _ENCODER, folder / PROBE])


def _remove_empty_folders(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.rmdir()


def _order_of_arrival(path: Path) -> int:
    """The record comes last and leaves first. The report does the opposite, so `holds_run` is true after a kill."""
    return {REPORT: 0, RECORD: 2}.get(str(path), 1)


def _files_in(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()]


def _is_same(path: Path, folder: Path, draft: Path) -> bool:
    """Return whether a file of a repeated run is in `folder` as it is in the draft."""
    if path == Path(REPORT):  # the user may have written in it
        return _without_timings(folder / path) == _without_timings(draft / path)
    if path.parts[0] in (PROBE, PREDICTIONS):
        return filecmp.cmp(folder / path, draft / path, shallow=False)
    return True  # the record holds timings, and the outcomes their time of writing, so their bytes say nothing


def _without_timings(report: Path) -> list[bytes]:
    return [line for line in report.read_bytes().splitlines() if b"<th>timings" not in line]
