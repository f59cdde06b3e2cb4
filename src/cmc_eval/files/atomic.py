"""Writes that are seen whole or not at all, by one writer at a time.

All is first written as a draft beside its target. `staged` then replaces one file or folder with the draft, and
`replace_files` replaces some of the files in a folder with those of a draft folder.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK = ".cmc-eval.lock"
_DRAFT_OR_ITS_LOCK = re.compile(r"(?P<draft>\..+\.[0-9a-f]{8}\.partial)(\.lock)?")
_MANY_FILES = 256
_large_folders: set[Path] = set()  # searched for leftovers once, as a search before each write would be quadratic


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`, and remove whatever is there afterwards.

    A lock beside it shows that its writer lives. The system releases it when the writer is killed.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.parent not in _large_folders:
        remove_leftovers(target.parent)
    draft = target.with_name(f".{target.name[:48]}.{uuid.uuid4().hex[:8]}.partial")
    with _holding(Path(f"{draft}.lock"), wait=True):
        try:
            yield draft
        finally:
            _remove(draft)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`; the file or folder made there becomes `target` on success.

    Whatever is at `target` is replaced, so callers first make sure that it is theirs.
    """
    target = target.resolve()
    with drafting(target) as draft:
        yield draft
        _move_into_place(draft, target)


def replace_files(
    folder: Path, *, old_files: Sequence[Path], aside: Path, new_files: Sequence[Path], draft: Path
) -> None:
    """Move `old_files` from `folder` to `aside`, and then `new_files` from `draft` to `folder`: all, or none.

    The files are relative to those folders, and move in the order given.
    """
    moves = [(folder / path, aside / path) for path in old_files]
    moves += [(draft / path, folder / path) for path in new_files]
    _rename_all(moves)


def remove_leftovers(folder: Path) -> None:
    """Remove the drafts that killed processes left in `folder`. Those of a live process stay."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 - a Path for each of many files is slow
    except OSError:
        return
    if len(names) > _MANY_FILES:
        _large_folders.add(folder)
    draft_names = set()
    for name in names:
        if match := _DRAFT_OR_ITS_LOCK.fullmatch(name):
            draft_names.add(match["draft"])
    for name in draft_names:
        # A lock that is held raises TimeoutError, and a folder that is read-only another OSError.
        with suppress(OSError), _holding(folder / f"{name}.lock", wait=False):
            _remove(folder / name)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other writers out of a folder. Without `wait`, one that is in use raises `TimeoutError`."""
    with _holding(folder / LOCK, wait=wait):
        yield


def write_text(target: Path, text: str) -> None:
    """Write the file in UTF-8, whole or not at all."""
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def _holding(lock: Path, *, wait: bool) -> Iterator[None]:
    with FileLock(lock, blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release, and not before
                lock.unlink()


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


def _move_into_place(draft: Path, target: Path) -> None:
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
        return
    # A folder cannot be renamed over another, so the old one steps aside until the new one stands.
    previous = draft.with_suffix(".previous")
    _rename_all([(target, previous), (draft, target)])
    shutil.rmtree(previous)


def _rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Make all of the (source, target) renames, or none."""
    started = []
    try:
        for source, target in moves:
            started.append((source, target))
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
    except BaseException:  # Ctrl-C too
        for source, target in reversed(started):
            if not os.path.lexists(source):
                target.rename(source)
        raise
