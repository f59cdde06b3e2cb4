"""Finds an official set's files in whatever the user has: the folder, its parent or the archives."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from cmc_eval.data.source import CacheDir
from cmc_eval.errors import InputError
from cmc_eval.files.archives import is_archive, list_archives, unpacked
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.download import Remote, download
from cmc_eval.files.listing import list_folders

_DEPTH = 3


@dataclass(frozen=True)
class Part:
    """One download's worth of a dataset."""

    what: str
    is_in: Callable[[Path], bool]  # whether a folder is the one that holds it
    packed_as: str  # a pattern for the names of archives, and of neighbouring folders, that may hold it
    remote: Remote | None = None
    # Lists and tables may lie beside `data_dir`. The data may not: that could be another copy than the one meant.
    may_lie_beside: bool = False


@dataclass(frozen=True)
class RawFiles:
    dataset: str
    data_dir: Path | None
    cache_dir: CacheDir = None

    def find(self, part: Part) -> Path:
        """The folder that holds `part`. Beside a `data_dir`, only lists and tables that it lacks are downloaded."""
        if found := self.search(part):
            return found
        if self.data_dir is not None and part.remote is not None and part.may_lie_beside:
            try:
                return replace(self, data_dir=None).find(part)
            except InputError as error:
                raise InputError(f"Found no {part.what} in {self.data_dir}. {error}") from error
        origin = f" It comes from {part.remote.url}." if part.remote else ""
        raise InputError(f"Found no {part.what} in {self.data_dir or 'the download'}.{origin}")

    def search(self, part: Part) -> Path | None:
        return next(filter(None, self._attempts(part)), None)

    def _attempts(self, part: Part) -> Iterator[Path | None]:
        given = self.data_dir
        if given is None and part.remote is not None:
            given = download(part.remote, cache_root(self.cache_dir).absolute() / "downloads" / self.dataset)
        if given is None:
            return
        if given.is_dir():
            yield self._below(given, part)
            for folder in [given, *_readable_folders(given)]:
                yield from self._in_archives(folder, part)
        elif is_archive(given):
            yield self._below(unpacked(given, self.cache_dir, nested=True), part)
        elif part.is_in(given.parent):
            yield given.parent
        if part.may_lie_beside and os.access(given.parent, os.R_OK):
            yield given.parent if part.is_in(given.parent) else None
            for folder in _readable_folders(given.parent):
                yield self._below(folder, part) if re.search(part.packed_as, folder.name, re.IGNORECASE) else None
            yield from self._in_archives(given.parent, part)

    def _in_archives(self, folder: Path, part: Part) -> Iterator[Path | None]:
        named = [each for each in list_archives(folder) if re.search(part.packed_as, each.name, re.IGNORECASE)]
        for archive in sorted(named, key=lambda each: each.stat().st_size, reverse=not part.may_lie_beside):
            yield self._below(unpacked(archive, self.cache_dir, nested=True), part)

    def _below(self, root: Path, part: Part) -> Path | None:
        return shallowest(root, part.is_in, part.what)


def shallowest(root: Path, is_it: Callable[[Path], bool], what: str) -> Path | None:
    level = [root]
    for depth in range(_DEPTH + 1):
        found = [folder for folder in level if is_it(folder)]
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} hold {what}. Give a data_dir with one copy.")
        if found:
            return found[0]
        level = [each for folder in level if depth < _DEPTH for each in _readable_folders(folder)]
    return None


def holds(name: str) -> Callable[[Path], bool]:
    return lambda folder: (folder / name).exists()


def _readable_folders(folder: Path) -> list[Path]:
    return [each for each in list_folders(folder) if os.access(each, os.R_OK | os.X_OK)]
