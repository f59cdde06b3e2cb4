"""Tells a file that we wrote, which a command may replace, from one that the user wrote or edited.

A CSV table or a picture has no place for a mark, so the hash of each file that we write is noted in the cache, by its
path. Where there is no note, as for a file from another machine, one that looks like ours is replaced and a copy kept.
"""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged, write_text
from cmc_eval.files.cache_root import cache_root

logger = logging.getLogger(__name__)

NOTES_FOLDER = "written"
LooksLikeOurs = Callable[[Path], bool]


def require_replaceable(path: Path, looks_like_ours: LooksLikeOurs) -> None:
    """Refuse a file that the user wrote or edited. Call it before long work."""
    if not path.exists() or is_as_written(path):
        return
    if path.is_file() and looks_like_ours(path):
        require_unedited(path)
        return
    raise InputError(f"{path} exists, and is not as cmc-eval wrote it. Move or remove it, or write to another place.")


def require_unedited(path: Path) -> None:
    """Refuse a file that is known to have changed since we wrote it."""
    if path.is_file() and _noted_hash(path) is not None and not is_as_written(path):
        raise InputError(f"{path} was edited after cmc-eval wrote it. Move or remove it, or write to another place.")


def replace_own_file(path: Path, content: bytes, looks_like_ours: LooksLikeOurs) -> None:
    """Write `path` whole or not at all, unless it is the user's."""
    is_up_to_date = path.is_file() and path.read_bytes() == content
    if not is_up_to_date:
        require_replaceable(path, looks_like_ours)
        with staged(path) as draft:
            draft.write_bytes(content)
            if path.exists() and not is_as_written(path):
                keep_copy(path, path)
    note_written(path)


def keep_copy(path: Path, beside: Path) -> None:
    """Copy `path` to `beside` with .bak added to its name, and a number if that is taken."""
    copy = Path(f"{beside}.bak")
    number = 1
    while os.path.lexists(copy):
        number += 1
        copy = Path(f"{beside}.{number}.bak")
    shutil.copy2(path, copy)
    logger.warning("Cannot tell whether %s was edited, so it is kept as %s.", path, copy)


def is_as_written(path: Path) -> bool:
    """Return whether we wrote the file, and it has not changed since."""
    return path.is_file() and _noted_hash(path) == _hash_of(path)


def note_written(path: Path) -> None:
    """Note the hash of a file that we have just written."""
    with suppress(OSError):  # with a read-only cache, the next write keeps a copy
        write_text(_note_of(path), _hash_of(path))


def _note_of(path: Path) -> Path:
    return cache_root() / NOTES_FOLDER / xxhash.xxh3_128_hexdigest(os.fsencode(path.resolve()))


def _noted_hash(path: Path) -> str | None:
    try:
        return _note_of(path).read_text(encoding="ascii")
    except (OSError, ValueError):
        return None


def _hash_of(path: Path) -> str:
    return xxhash.xxh3_128_hexdigest(path.read_bytes())
