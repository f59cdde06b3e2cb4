"""Tells a cached folder that is as we wrote it from one that was changed or damaged since."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import xxhash
from filelock import FileLock

from cmc_eval.errors import InputError
from cmc_eval.files.disk import is_writable
from cmc_eval.files.listing import file_stamp, walk_files
from cmc_eval.files.read_only import temporary_stand_in

logger = logging.getLogger(__name__)


def is_scratch_of_datasets(name: str) -> bool:
    """Return whether `datasets` adds such files: locks, and a cache-* for each `map` or `select` of the rows."""
    return name.endswith(".lock") or name.startswith(("cache-", "tmp"))


@contextmanager
def sealed(folder: Path, *, source: Path | None = None, ignore: Callable[[str], bool] | None = None) -> Iterator[Path]:
    """Yield the folder to use, which the block fills unless it is there. One that has changed is removed first.

    That is `folder`, unless the cache is read-only and lacks it: then it is a temporary one.

    Args:
        source: A file that the folder is made from, and which must not have changed either.
        ignore: Picks the names of files that may come and go.
    """
    seal = _Seal(folder, source, ignore)
    lock = Path(f"{seal.path}.lock")
    if is_writable(folder.parent) and is_writable(folder) and is_writable(lock):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            if not seal.holds():
                shutil.rmtree(folder, ignore_errors=True)
            yield folder
            seal.renew()
    elif seal.holds() and folder.is_dir():
        yield folder
    else:
        stand_in = temporary_stand_in(folder)
        logger.info("%s is missing or changed, and cannot be written. Making it in %s.", folder, stand_in)
        with sealed(stand_in, source=source, ignore=ignore) as temporary_folder:
            yield temporary_folder


@dataclass(frozen=True)
class _Seal:
    """Two hashes of a folder's files: of their sizes and times, which is quick, and of their content.

    The content is read only when the times differ, as they do after a `chmod` or a copy.
    """

    folder: Path
    source: Path | None
    ignore: Callable[[str], bool] | None

    @property
    def path(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.seal")

    def holds(self) -> bool:
        """Return whether the files are as they were when the seal was last renewed."""
        stamps_hash, content_hash = self._stored_hashes()
        if not content_hash:
            return False
        try:
            return stamps_hash == self._hash_stamps() or content_hash == self._hash_content()
        except (InputError, OSError):  # a file that cannot be read
            return False

    def renew(self) -> None:
        """Seal the files as they are now."""
        stored_stamps_hash, _ = self._stored_hashes()
        stamps_hash = self._hash_stamps()
        if stamps_hash != stored_stamps_hash:
            self.path.write_bytes(stamps_hash + b" " + self._hash_content())

    def _stored_hashes(self) -> tuple[bytes, bytes]:
        """Return the hash of the stamps and that of the content. Both are empty where there is no seal."""
        stored = self.path.read_bytes() if self.path.is_file() else b""
        stamps_hash, _, content_hash = stored.partition(b" ")
        return stamps_hash, content_hash

    def _files(self) -> Iterator[str]:
        if self.source is not None:
            yield os.fspath(self.source)
        if not self.folder.is_dir():
            return
        for file in walk_files(self.folder):
            name = file.rpartition(os.sep)[2]
            if self.ignore is None or not self.ignore(name):
                yield file

    def _hash_stamps(self) -> bytes:
        digest = xxhash.xxh3_128()
        for file in self._files():
            digest.update(file_stamp(file))
        return digest.hexdigest().encode()

    def _hash_content(self) -> bytes:
        digest = xxhash.xxh3_128()
        for file in self._files():
            with Path(file).open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    digest.update(chunk)
                name = file.removeprefix(os.fspath(self.folder))
                digest.update(os.fsencode(f"\0{name}\0{stream.tell()}\0"))
        return digest.hexdigest().encode()
