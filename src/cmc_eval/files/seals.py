"""Tells a cached folder that is as we wrote it from one that was changed or damaged since."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash
from filelock import FileLock

from cmc_eval.files.listing import file_stamp


@contextmanager
def sealed(folder: Path) -> Iterator[None]:
    """The block fills `folder` unless it is there. One that no longer has its files' stamps is removed first."""
    seal = folder.with_name(f"{folder.name}.seal")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{seal}.lock"):
        if not (seal.is_file() and seal.read_bytes() == _stamps(folder)):
            shutil.rmtree(folder, ignore_errors=True)
        yield
        seal.write_bytes(_stamps(folder))


def _stamps(folder: Path) -> bytes:
    # `datasets` adds locks, and a cache-* file for each `map` or `select` of the rows.
    own = (path for path in folder.rglob("*") if path.suffix != ".lock" and not path.name.startswith(("cache-", "tmp")))
    return xxhash.xxh3_128_digest(b"".join(file_stamp(path) for path in sorted(own) if path.is_file()))
