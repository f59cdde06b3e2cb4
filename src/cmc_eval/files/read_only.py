"""Lets a cache that cannot be written be read. What must be written goes to a folder that ends with the process."""

import functools
import os
import tempfile
from pathlib import Path

import xxhash

from cmc_eval.files.disk import is_writable


def temporary_stand_in(folder: Path) -> Path:
    """Return a temporary path with the same name as `folder`, and the same at each call in this process."""
    return Path(_temporary_root().name, xxhash.xxh3_64_hexdigest(os.fsencode(folder.absolute())), folder.name)


def writable_view(folder: Path) -> Path:
    """Return `folder`, or if it is read-only, a tree of links to its files. `datasets` takes locks even to read."""
    if is_writable(folder):
        return folder
    view = temporary_stand_in(folder)
    for file in folder.rglob("*"):
        link = view / file.relative_to(folder)
        if file.is_file() and file.suffix != ".lock" and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())
    return view


@functools.cache
def _temporary_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="cmc-eval-")
