"""Finds the file that a row of a table or a list means, however its path is written."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import split_in
from cmc_eval.errors import InputError
from cmc_eval.files.listing import ARRAY_SUFFIX, MEDIA_SUFFIXES, composed, list_files, suffix, without_caption_number

_FILE_SUFFIXES = MEDIA_SUFFIXES | {ARRAY_SUFFIX}
_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0)?", re.ASCII)


class _WrittenPath(NamedTuple):
    """A path from a table, without its letter case."""

    parts: list[str]  # its folders, then its stem
    suffix: str  # "" for an id


class Locator:
    """Only files found in the folder can match, so a row cannot point outside it unless the user named its table."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._ending_indexes: dict[int, dict[str, list[str]]] = {}
        self._folder_names_by_depth: dict[int, set[str]] = {}
        self._folder_indexes: dict[Path, dict[str, list[str]]] = {}

    def find(self, written: str, table: str, where: str, *, role: str = "image", split: str | None = None) -> str:
        """Return the file that `written` means in `table`. `where` names the row, for messages.

        Of several, one beside the table is preferred, then one in a folder for its `role`, then one of its `split`.
        """
        candidates = self.candidates(written, table)
        if not candidates:
            raise InputError(f"{where} names {written!r}, which is not in {self.tree.root}. Add it, or remove the row.")
        if len(candidates) == 1:
            return candidates[0]
        written_folders = _parse(written).parts[:-1]
        beside_table = _folded(os.path.join(folder_of(table), *written_folders))  # noqa: PTH118

        def closeness(path: str) -> tuple[bool, bool, bool]:
            folders = self.tree.relative(path).rpartition("/")[0]
            return _folded(folder_of(path)) == beside_table, _role_of(folders) == role, split_in(folders) == split

        best, second = sorted(candidates, key=closeness, reverse=True)[:2]
        if closeness(best) == closeness(second):
            raise InputError(f"{where}: {written!r} could be {best} or {second}. Give its folder and suffix.")
        return best

    def candidates(self, written: str, table: str) -> list[str]:
        """Return the files of that name that share the most folders with `written`. An id matches any suffix."""
        parsed = _parse(written)
        if self.tree.table:
            files = self._files_as_written(written, parsed, table)
            if files:
                return files
        parts = parsed.parts
        for depth in range(len(parts), 0, -1):
            ending = "/".join(parts[-depth:])
            files = _with_suffix(self._files_by_ending(depth).get(ending, []), parsed.suffix)
            if files:
                return files
            # a/cat/9.jpg, where a/cat/ has none, is neither a/dog/9.jpg nor b/cat/9.jpg.
            if depth > 1 and parts[-depth] in self._folder_names(depth):
                return []
        # Spreadsheets drop the zeros of 007.
        number = _WHOLE_NUMBER.fullmatch(parts[-1])
        if number and len(parts) == 1 and not parsed.suffix:
            return self._files_by_number.get(number[1], [])
        return []

    def _files_as_written(self, written: str, parsed: _WrittenPath, table: str) -> list[str]:
        """Return the files at the path that is written, from the table's folder, without listing the whole tree."""
        relative_path = without_caption_number(written).replace("\\", "/")
        path = Path(os.path.normpath(Path(table).parent / relative_path))
        if parsed.suffix and os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long text
            return [str(path)]
        return _with_suffix(self._files_by_stem(path.parent).get(parsed.parts[-1], []), parsed.suffix)

    def _files_by_stem(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._folder_indexes:
            index = defaultdict(list)
            if os.path.isdir(folder):  # noqa: PTH112
                for file in list_files(folder, _FILE_SUFFIXES):
                    index[_folded(file.stem)].append(str(file))
            self._folder_indexes[folder] = index
        return self._folder_indexes[folder]

    @cached_property
    def _parts_by_file(self) -> dict[str, list[str]]:
        """Return each file's folders and stem."""
        arrays = [path for path in self.tree.others if suffix(path) == ARRAY_SUFFIX]
        return {path: _parts_of(path) for path in [*self.tree.media, *arrays]}

    def _files_by_ending(self, depth: int) -> dict[str, list[str]]:
        """Return the files by the last `depth` parts of their paths."""
        if depth not in self._ending_indexes:
            index = defaultdict(list)
            for path, parts in self._parts_by_file.items():
                index["/".join(parts[-depth:])].append(path)
            self._ending_indexes[depth] = index
        return self._ending_indexes[depth]

    def _folder_names(self, depth: int) -> set[str]:
        """Return the names of the tree's folders that are the `depth`th part of a file's path, from its end."""
        if depth not in self._folder_names_by_depth:
            fewest_parts = len(self.tree.root.parts) + depth
            if depth == 2:  # the root itself counts as the folder of its own files
                fewest_parts -= 1
            names = {parts[-depth] for parts in self._parts_by_file.values() if len(parts) >= fewest_parts}
            self._folder_names_by_depth[depth] = names
        return self._folder_names_by_depth[depth]

    @cached_property
    def _files_by_number(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path, parts in self._parts_by_file.items():
            if number := _WHOLE_NUMBER.fullmatch(parts[-1]):
                index[number[1]].append(path)
        return index


def _parse(written: str) -> _WrittenPath:
    text = _folded(without_caption_number(written)).replace("\\", "/")
    file_suffix = suffix(text) if suffix(text) in _FILE_SUFFIXES else ""
    parts = [part for part in text.removesuffix(file_suffix).split("/") if part not in ("", ".")]
    return _WrittenPath(parts or ["."], file_suffix)


def _parts_of(path: str) -> list[str]:
    folded = _folded(path)
    if suffix(folded) in _FILE_SUFFIXES:  # a DICOM file may have none
        folded = folded.removesuffix(suffix(folded))
    return folded.split(os.sep)  # noqa: PTH206


def _folded(text: str) -> str:
    return composed(text).casefold()


def _with_suffix(paths: list[str], wanted: str) -> list[str]:
    """Return the paths that have that suffix, or all of them if none is wanted."""
    return [path for path in paths if not wanted or suffix(path) == wanted]


def _role_of(folders: str) -> str:
    """Return the role that the innermost such folder of a path names, and "image" if none does."""
    for name in reversed(folders.split("/")):
        if role := folder_role(name):
            return role
    return "image"
