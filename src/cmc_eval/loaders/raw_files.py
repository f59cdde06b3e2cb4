"""Finds an official set's files in whatever the user has: the folder, its parent or the archives."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cmc_eval.errors import InputError
from cmc_eval.files.archives import is_archive, list_archives, unpacked
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.download import Remote, download
from cmc_eval.files.listing import list_folders
from cmc_eval.loaders.source import CacheDir

_DEPTH = 3


@dataclass(frozen=True)
class RawFiles:
    dataset: str
    data_dir: Path | None
    cache_dir: CacheDir = None

    def find(self, what: str, is_it: Callable[[Path], bool], archive_name: str, remote: Remote | None = None) -> Path:
        """The folder for which `is_it` holds. With no `data_dir`, `remote` is downloaded and searched."""
        if self.data_dir is None and remote is not None:
            downloaded = self.fetch(remote)
            found = self._search_archive(downloaded, is_it) if is_archive(downloaded) else downloaded.parent
        else:
            found = self.search(is_it, archive_name)
        if found is None:
            source = f" It comes from {remote.url}." if remote else ""
            raise InputError(f"Found no {what} in or beside {self.data_dir or 'the download'}.{source}")
        return found

    def search(self, is_it: Callable[[Path], bool], archive_name: str) -> Path | None:
        """Unpacked folders are tried first, then archives whose names match the pattern `archive_name`."""
        given = self.data_dir
        if given is None:
            return None
        if given.is_dir():
            found = self._only(given, is_it)
        else:
            found = self._search_archive(given, is_it) if is_archive(given) else None
        if found:
            return found
        # Lists and tables come apart from the data, and usually lie beside it.
        beside = [given.parent, *(each for each in self._siblings(given) if re.search(archive_name, each.name, re.I))]
        if found := next((folder for folder in beside if is_it(folder)), None):
            return found
        for folder in beside[1:]:
            if found := self._only(folder, is_it):
                return found
        for folder in [*([given, *list_folders(given)] if given.is_dir() else []), given.parent]:
            for archive in list_archives(folder) if os.access(folder, os.R_OK) else []:
                if re.search(archive_name, archive.name, re.I) and (found := self._search_archive(archive, is_it)):
                    return found
        return None

    def fetch(self, remote: Remote) -> Path:
        return download(remote, cache_root(self.cache_dir).absolute() / "downloads" / self.dataset)

    def _search_archive(self, archive: Path, is_it: Callable[[Path], bool]) -> Path | None:
        return self._only(unpacked(archive, self.cache_dir, nested=True), is_it)

    def _siblings(self, given: Path) -> list[Path]:
        return (
            [each for each in list_folders(given.parent) if each != given] if os.access(given.parent, os.R_OK) else []
        )

    def _only(self, root: Path, is_it: Callable[[Path], bool]) -> Path | None:
        for level in _levels(root):
            found = [folder for folder in level if is_it(folder)]
            if len(found) > 1:
                raise InputError(f"Both {found[0]} and {found[1]} look like {self.dataset}. Give one as data_dir.")
            if found:
                return found[0]
        return None


def _levels(root: Path) -> Iterator[list[Path]]:
    level = [root]
    for _ in range(_DEPTH):
        yield level
        level = [each for folder in level for each in list_folders(folder) if os.access(each, os.R_OK | os.X_OK)]
    yield level


def holds(name: str) -> Callable[[Path], bool]:
    return lambda folder: (folder / name).exists()
