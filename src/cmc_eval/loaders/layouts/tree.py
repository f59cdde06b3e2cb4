"""A user's folder, listed once, so that every file in it is either used or reported."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import MEDIA_SUFFIXES, composed, list_files, list_folders, suffix, walk_files
from cmc_eval.loaders.source import CacheDir
from cmc_eval.loaders.splits import standard_split

_UNREADABLE_PICTURES = frozenset({".heic", ".heif", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".exr", ".psd"})
_CONTENT = MEDIA_SUFFIXES | {".parquet"}
_PAPERWORK = ("readme", "license", "licence", "citation")


class Tree:
    def __init__(self, folder: Path, cache_dir: CacheDir = None) -> None:
        self.name, self.cache_dir = composed(folder.name), cache_dir
        self.root = below_wrapping_folders(folder)
        self.files = sorted(walk_files(self.root), key=composed)

    def under(self, folder: Path, suffixes: frozenset[str]) -> list[str]:
        start = bisect_left(self.files, composed(f"{folder}{os.sep}"), key=composed)
        end = bisect_left(self.files, composed(f"{folder}{chr(ord(os.sep) + 1)}"), key=composed)
        return [path for path in self.files[start:end] if suffix(path) in suffixes]

    def relative(self, path: str) -> str:
        return composed(path[len(str(self.root)) + 1 :]).replace(os.sep, "/")

    def notes_on_unused(self, used: Iterable[str]) -> list[str]:
        taken = set(used)
        unused = [path for path in self.files if path not in taken and not is_paperwork(path)]
        if unreadable := [path for path in unused if suffix(path) in _UNREADABLE_PICTURES]:
            raise InputError(f"Cannot decode the format of {some(unreadable)}. Convert to JPEG or PNG, or remove.")
        return [f"not part of the dataset: {some(map(self.relative, unused))}"] if unused else []


def below_wrapping_folders(folder: Path) -> Path:
    """The folder that holds the data, where it is wrapped in others as archives wrap it."""
    while len(inner := list_folders(folder)) == 1 and not standard_split(inner[0].name):
        beside = [file for file in list_files(folder) if not is_paperwork(file)]
        if any(suffix(file) in _CONTENT | {".csv", ".tsv", ".json", ".jsonl", ".txt"} for file in beside):
            break
        if inner[0].is_symlink() and folder.resolve().is_relative_to(inner[0].resolve()):
            break
        folder = inner[0]
    return folder


def is_paperwork(path: str | Path) -> bool:
    return Path(path).name.lower().startswith(_PAPERWORK) and suffix(path) not in _CONTENT
