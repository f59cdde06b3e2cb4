"""Writes that are seen whole or not at all, by one writer at a time."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK = ".cmc-eval.lock"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`; the file or folder made there becomes `target` on success.

    A folder already at `target` is replaced, so callers first make sure that it is theirs.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        _move_into_place(draft, target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other writers out of a folder. Without `wait`, one that is in use raises `TimeoutError`."""
    with FileLock(folder / LOCK, blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release, and not before
                (folder / LOCK).unlink()


def write_text(target: Path, text: str) -> None:
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8")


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
