"""Writes that are seen whole or not at all, by one writer at a time."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK = ".cmc-eval.lock"
_DRAFT_OR_ITS_LOCK = re.compile(r"(\..+\.[0-9a-f]{8}\.partial)(\.lock)?")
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


def remove_leftovers(folder: Path) -> None:
    """Remove the drafts that killed processes left in `folder`. Those of a live process stay."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 - a Path for each of many files is slow
    except OSError:
        return
    if len(names) > _MANY_FILES:
        _large_folders.add(folder)
    for name in {found[1] for found in map(_DRAFT_OR_ITS_LOCK.fullmatch, names) if found}:
        # A lock that is held raises TimeoutError, and a folder that is read-only another OSError.
        with suppress(OSError), _holding(folder / f"{name}.lock", wait=False):
            _remove(folder / name)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other writers out of a folder. Without `wait`, one that is in use raises `TimeoutError`."""
    with _holding(folder / LOCK, wait=wait):
        yield


def write_text(target: Path, text: str) -> None:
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
    try:
        target.rename(previous)
        draft.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
    shutil.rmtree(previous)
