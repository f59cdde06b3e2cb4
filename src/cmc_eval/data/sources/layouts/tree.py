"""A user's folder, listed once, so that every file in it is either used or reported."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from cmc_eval.data.request import ReadOptions
from cmc_eval.data.sources.layouts.media_files import find_media, refuse_unread_formats
from cmc_eval.data.splits import standard_split
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import ARRAY_SUFFIX, MEDIA_SUFFIXES, composed, list_files, list_folders, suffix, walk_files
from cmc_eval.files.sheets import SHEET_SUFFIXES
from cmc_eval.findings import info, report

_CONTENT = MEDIA_SUFFIXES | {".parquet"}
_DATA_SUFFIXES = _CONTENT | SHEET_SUFFIXES | {".mat", ".bin", ".xlsx", ARRAY_SUFFIX}
_PAPERWORK = ("readme", "license", "licence", "citation")


class Tree:
    """`table` is one that the user named. Its folder may hold anything, so that is listed only if need be."""

    def __init__(self, folder: Path, request: ReadOptions, table: Path | None = None) -> None:
        self.name = composed(table.stem if table else folder.name)
        self.request = request
        self.table = table
        self.root = folder if table else below_wrapping_folders(folder)
        self._prefix = os.path.join(self.root, "")  # noqa: PTH118

    @cached_property
    def files(self) -> list[str]:
        return sorted(walk_files(self.root), key=composed)

    @cached_property
    def media(self) -> list[str]:
        return find_media(self.files)

    @cached_property
    def others(self) -> list[str]:
        """Return the files that are neither images, videos nor paperwork."""
        media = set(self.media)
        return [path for path in self.files if path not in media and not is_paperwork(path)]

    def under(self, folder: Path, suffixes: frozenset[str] = MEDIA_SUFFIXES) -> list[str]:
        """Return the files at any depth below `folder` that have one of `suffixes`."""
        if suffixes is MEDIA_SUFFIXES:
            return _below(folder, self.media)
        return [path for path in _below(folder, self.files) if suffix(path) in suffixes]

    def directly_in(self, folder: Path) -> list[str]:
        """Return the images and videos that lie in `folder` itself."""
        return [path for path in self.under(folder) if folder_of(path) == str(folder)]

    def filled_folders(self, folder: Path, suffixes: frozenset[str] = MEDIA_SUFFIXES) -> list[Path]:
        """Return the folders directly in `folder` that have such files below them."""
        return [child for child in list_folders(folder) if self.under(child, suffixes)]

    def folder_with(self, marker: str) -> Path | None:
        """Return the folder, at any depth, from which `marker` is the path of a file that is no picture."""
        ending = os.sep + marker.replace("/", os.sep)
        folders = [Path(path.removesuffix(ending)) for path in self.others if path.endswith(ending)]
        if len(folders) > 1:
            raise InputError(
                f"Both {folders[0]} and {folders[1]} hold a dataset ({marker}). Give one of those folders."
            )
        return folders[0] if folders else None

    def relative(self, path: str) -> str:
        """Return the path from the root, with forward slashes."""
        inside = path[len(self._prefix) :] if path.startswith(self._prefix) else os.path.relpath(path, self.root)
        return composed(inside).replace(os.sep, "/")

    def report_unused(self, used: Iterable[str]) -> None:
        """Report the other files. Pictures in a format that cannot be decoded are refused."""
        if self.table:
            return
        used = set(used)
        unused = [path for path in self.files if path not in used and not is_paperwork(path)]
        refuse_unread_formats(unused)
        if unused:
            report(info("unused_files", f"not part of the dataset: {some(map(self.relative, unused))}"))


def below_wrapping_folders(folder: Path) -> Path:
    """Return the folder that holds the data, where it is wrapped in others as archives wrap it."""
    while True:
        children = list_folders(folder)
        if len(children) != 1 or standard_split(children[0].name):
            return folder
        [child] = children
        holds_data = any(suffix(file) in _DATA_SUFFIXES and not is_paperwork(file) for file in list_files(folder))
        if holds_data:
            return folder
        links_back = child.is_symlink() and folder.resolve().is_relative_to(child.resolve())
        if links_back:
            return folder
        folder = child


def is_paperwork(path: str | Path) -> bool:
    return Path(path).name.lower().startswith(_PAPERWORK) and suffix(path) not in _CONTENT


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def _below(folder: Path, sorted_paths: list[str]) -> list[str]:
    """Return the paths below `folder`, which are one stretch of the sorted list."""
    after_separator = chr(ord(os.sep) + 1)
    start = bisect_left(sorted_paths, composed(f"{folder}{os.sep}"), key=composed)
    end = bisect_left(sorted_paths, composed(f"{folder}{after_separator}"), key=composed)
    return sorted_paths[start:end]
