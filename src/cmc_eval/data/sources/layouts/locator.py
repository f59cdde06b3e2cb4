"""Finds the file that a row of a table or a list means, however its path is written."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import split_in
from cmc_eval.errors import InputError
from cmc_eval.files.listing import MEDIA_SUFFIXES, composed, list_files, suffix, without_caption_number

FILE_SUFFIXES = MEDIA_SUFFIXES | {".npy"}
_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0)?", re.ASCII)


class Locator:
    """Only files found in the folder can match, so a row cannot point outside it unless the user named its table."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._by_ending: dict[int, dict[str, list[str]]] = {}
        self._names_above: dict[int, set[str]] = {}
        self._listed: dict[Path, dict[str, list[str]]] = {}

    def find(self, written: str, table: str, where: str, *, role: str = "image", split: str | None = None) -> str:
        found = self.candidates(written, table)
        if not found:
            raise InputError(f"{where} names {written!r}, which is not in {self.tree.root}. Add it, or remove the row.")
        if len(found) == 1:
            return found[0]
        beside = _folded(os.path.join(folder_of(table), *_parts(written)[0][:-1]))  # noqa: PTH118

        def closeness(path: str) -> tuple[bool, bool, bool]:
            folders = self.tree.relative(path).rpartition("/")[0]
            own = next(filter(None, map(folder_role, reversed(folders.split("/")))), "image")
            return _folded(folder_of(path)) == beside, own == role, split_in(folders) == split

        ranked = sorted(found, key=closeness, reverse=True)
        if closeness(ranked[0]) == closeness(ranked[1]):
            raise InputError(f"{where}: {written!r} could be {ranked[0]} or {ranked[1]}. Give its folder and suffix.")
        return ranked[0]

    def candidates(self, written: str, table: str) -> list[str]:
        """Those that share the most folders with it. An id with no suffix matches any."""
        parts, ending = _parts(written)
        if self.tree.table and (direct := self._as_written(written, table, parts[-1], ending)):
            return direct
        for depth in range(len(parts), 0, -1):
            found = self._index(depth).get("/".join(parts[-depth:]), ())
            if found := [path for path in found if not ending or suffix(path) == ending]:
                return found
            # a/cat/9.jpg, where a/cat/ has none, is neither a/dog/9.jpg nor b/cat/9.jpg.
            if depth > 1 and parts[-depth] in self._folder_names(depth):
                return []
        # Spreadsheets drop the zeros of 007.
        number = _WHOLE_NUMBER.fullmatch(parts[-1])
        return self._by_number.get(number[1], []) if number and len(parts) == 1 and not ending else []

    def _as_written(self, written: str, table: str, stem: str, ending: str) -> list[str]:
        path = Path(os.path.normpath(Path(table).parent / without_caption_number(written).replace("\\", "/")))
        if ending and os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long text
            return [str(path)]
        if path.parent not in self._listed:
            self._listed[path.parent] = defaultdict(list)
            for file in list_files(path.parent, FILE_SUFFIXES) if os.path.isdir(path.parent) else ():  # noqa: PTH112
                self._listed[path.parent][_folded(file.stem)].append(str(file))
        return [each for each in self._listed[path.parent].get(stem, ()) if not ending or suffix(each) == ending]

    @cached_property
    def _stems(self) -> dict[str, list[str]]:
        """Each file's folders and stem."""
        files = [*self.tree.media, *(path for path in self.tree.others if suffix(path) == ".npy")]
        return {path: _folded(path).rpartition(".")[0].split(os.sep) for path in files}  # noqa: PTH206

    def _index(self, depth: int) -> dict[str, list[str]]:
        if depth not in self._by_ending:
            index = self._by_ending[depth] = defaultdict(list)
            for path, parts in self._stems.items():
                index["/".join(parts[-depth:])].append(path)
        return self._by_ending[depth]

    def _folder_names(self, depth: int) -> set[str]:
        """Those in the folder that lie so far above a file."""
        if depth not in self._names_above:
            least = len(self.tree.root.parts) + depth - (depth == 2)
            self._names_above[depth] = {parts[-depth] for parts in self._stems.values() if len(parts) >= least}
        return self._names_above[depth]

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path, parts in self._stems.items():
            if number := _WHOLE_NUMBER.fullmatch(parts[-1]):
                index[number[1]].append(path)
        return index


def _folded(text: str) -> str:
    return composed(text).casefold()


def _parts(written: str) -> tuple[Sequence[str], str]:
    """Its folders and stem, and its suffix."""
    text = _folded(without_caption_number(written)).replace("\\", "/")
    ending = found if (found := suffix(text)) in FILE_SUFFIXES else ""
    return [part for part in text.removesuffix(ending).split("/") if part not in ("", ".")] or ["."], ending
