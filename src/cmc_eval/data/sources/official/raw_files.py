"""Finds an official set's files in whatever the user has: the folder, its parent or the archives."""

import os
import re
from collections.abc import Callable, Iterable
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
class DatasetPart:
    """One download's worth of a dataset."""

    description: str
    is_in: Callable[[Path], bool]  # whether a folder is the one that holds it
    packed_as: str  # a pattern for the names of archives, and of neighbouring folders, that may hold it
    remote: Remote | None = None
    # Lists and tables may lie beside `data_dir`. The data may not: that could be another copy than the one meant.
    may_lie_beside: bool = False

    def is_named_by(self, path: Path) -> bool:
        return re.search(self.packed_as, path.name, re.IGNORECASE) is not None

    def find_below(self, root: Path) -> Path | None:
        return shallowest(root, self.is_in, self.description)


@dataclass(frozen=True)
class RawFiles:
    dataset: str
    data_dir: Path | None
    cache_dir: CacheDir = None

    def find(self, part: DatasetPart) -> Path:
        """Return the folder that holds `part`. With a `data_dir`, only lists and tables that it lacks are fetched."""
        if folder := self._search(part):
            return folder
        if self.data_dir is not None and part.remote is not None and part.may_lie_beside:
            try:
                return replace(self, data_dir=None).find(part)
            except InputError as error:
                raise InputError(f"Found no {part.description} in {self.data_dir}. {error}") from error
        origin = f" It comes from {part.remote.url}." if part.remote else ""
        raise InputError(f"Found no {part.description} in {self.data_dir or 'the download'}.{origin}")

    def _search(self, part: DatasetPart) -> Path | None:
        path = self.data_dir
        if path is None:
            if part.remote is None:
                return None
            path = download(part.remote, cache_root(self.cache_dir).absolute() / "downloads" / self.dataset)
        folder = self._search_inside(path, part)
        if folder is None and part.may_lie_beside and os.access(path.parent, os.R_OK):
            return self._search_neighbours(path.parent, part)
        return folder

    def _search_inside(self, path: Path, part: DatasetPart) -> Path | None:
        """`path` is a folder, an archive or one of the dataset's files."""
        if path.is_dir():
            return part.find_below(path) or self._search_archives([path, *_readable_folders(path)], part)
        if is_archive(path):
            return part.find_below(unpacked(path, self.cache_dir, nested=True))
        return path.parent if part.is_in(path.parent) else None

    def _search_neighbours(self, parent: Path, part: DatasetPart) -> Path | None:
        if part.is_in(parent):
            return parent
        for neighbour in filter(part.is_named_by, _readable_folders(parent)):
            if folder := part.find_below(neighbour):
                return folder
        return self._search_archives([parent], part)

    def _search_archives(self, parents: Iterable[Path], part: DatasetPart) -> Path | None:
        """Unpack the archives in `parents` that may hold the part, until one does."""
        for parent in parents:
            archives = list(filter(part.is_named_by, list_archives(parent)))
            # Lists are likeliest in the smallest archive, and the data in the largest.
            archives.sort(key=lambda archive: archive.stat().st_size, reverse=not part.may_lie_beside)
            for archive in archives:
                if folder := part.find_below(unpacked(archive, self.cache_dir, nested=True)):
                    return folder
        return None


def shallowest(root: Path, is_wanted: Callable[[Path], bool], description: str) -> Path | None:
    """Return the wanted folder that is nearest to `root`, if there is one. Two at the same depth are refused."""
    level = [root]
    for depth in range(_DEPTH + 1):
        if depth:
            level = [child for folder in level for child in _readable_folders(folder)]
        wanted = list(filter(is_wanted, level))
        if len(wanted) > 1:
            raise InputError(f"Both {wanted[0]} and {wanted[1]} hold {description}. Give a data_dir with one copy.")
        if wanted:
            return wanted[0]
    return None


def holds(name: str) -> Callable[[Path], bool]:
    """Return a test for a folder that has a file of this name."""
    return lambda folder: (folder / name).exists()


def _readable_folders(parent: Path) -> list[Path]:
    return [folder for folder in list_folders(parent) if os.access(folder, os.R_OK | os.X_OK)]
