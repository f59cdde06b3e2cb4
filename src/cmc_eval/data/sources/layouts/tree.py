"""A user's folder, listed once, so that every file in it is either used or reported."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from cmc_eval.data.request import ReadOptions
from cmc_eval.data.splits import standard_split
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import MEDIA_SUFFIXES, composed, list_files, list_folders, suffix, walk_files
from cmc_eval.files.sheets import SHEET_SUFFIXES
from cmc_eval.findings import info, report

_UNREADABLE_PICTURES = frozenset({".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".exr", ".psd"})
_CONTENT = MEDIA_SUFFIXES | {".parquet"}
_PAPERWORK = ("readme", "license", "licence", "citation")


class Tree:
    """`table` is one that the user named. Its folder may hold anything, so that is listed only if need be."""

    def __init__(self, folder: Path, request: ReadOptions, table: Path | None = None) -> None:
        self.name, self.request, self.table = composed(table.stem if table else folder.name), request, table
        self.root = folder if table else below_wrapping_folders(folder)
        self._prefix = os.path.join(self.root, "")  # noqa: PTH118

    @cached_property
    def files(self) -> list[str]:
        return sorted(walk_files(self.root), key=composed)

    @cached_property
    def media(self) -> list[str]:
        return [path for path in self.files if suffix(path) in MEDIA_SUFFIXES]

    @cached_property
    def others(self) -> list[str]:
        media = set(self.media)
        return [path for path in self.files if path not in media and not is_paperwork(path)]

    def under(self, folder: Path, suffixes: frozenset[str] = MEDIA_SUFFIXES) -> list[str]:
        files = self.media if suffixes is MEDIA_SUFFIXES else self.files
        start = bisect_left(files, composed(f"{folder}{os.sep}"), key=composed)
        end = bisect_left(files, composed(f"{folder}{chr(ord(os.sep) + 1)}"), key=composed)
        return (
            files[start:end] if files is self.media else [each for each in files[start:end] if suffix(each) in suffixes]
        )

    def filled_folders(self, folder: Path, suffixes: frozenset[str] = MEDIA_SUFFIXES) -> list[Path]:
        return [each for each in list_folders(folder) if self.under(each, suffixes)]

    def home_of(self, marker: str) -> Path | None:
        """The folder, at any depth, from which `marker` is the path of a file that is no picture."""
        ending = os.sep + marker.replace("/", os.sep)
        homes = [Path(path.removesuffix(ending)) for path in self.others if path.endswith(ending)]
        if len(homes) > 1:
            raise InputError(f"Both {homes[0]} and {homes[1]} hold a dataset ({marker}). Give one of those folders.")
        return homes[0] if homes else None

    def relative(self, path: str) -> str:
        inside = path[len(self._prefix) :] if path.startswith(self._prefix) else os.path.relpath(path, self.root)
        return composed(inside).replace(os.sep, "/")

    def report_unused(self, used: Iterable[str]) -> None:
        taken = set(used)
        unused = [] if self.table else [path for path in self.files if path not in taken and not is_paperwork(path)]
        if unreadable := [path for path in unused if suffix(path) in _UNREADABLE_PICTURES]:
            raise InputError(f"Cannot decode the format of {some(unreadable)}. Convert to JPEG or PNG, or remove.")
        if unused:
            report(info("unused_files", f"not part of the dataset: {some(map(self.relative, unused))}"))


def below_wrapping_folders(folder: Path) -> Path:
    """The folder that holds the data, where it is wrapped in others as archives wrap it."""
    while len(inner := list_folders(folder)) == 1 and not standard_split(inner[0].name):
        beside = [file for file in list_files(folder) if not is_paperwork(file)]
        if any(suffix(file) in _CONTENT | SHEET_SUFFIXES | {".mat", ".bin", ".xlsx"} for file in beside):
            break
        if inner[0].is_symlink() and folder.resolve().is_relative_to(inner[0].resolve()):
            break
        folder = inner[0]
    return folder


def is_paperwork(path: str | Path) -> bool:
    return Path(path).name.lower().startswith(_PAPERWORK) and suffix(path) not in _CONTENT


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]
