"""The tables and lists in a folder that are about its images or videos, and what each of their columns is."""

import re
from collections import Counter
from collections.abc import Iterator, KeysView
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cmc_eval.data.request import AbsentColumnError
from cmc_eval.data.roles import FILE_COLUMNS, is_usual_name
from cmc_eval.data.sources.layouts.locator import Locator
from cmc_eval.data.sources.layouts.sheet_roles import HEADER_WORDS, SheetRoles, sheet_roles, with_header
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import listed_split_of, split_of_cell
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.listing import composed, is_media_name, suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES, Sheet, read_sheet
from cmc_eval.files.tables import column_key, is_number
from cmc_eval.files.text import read_text

_SAMPLE = 50
_MOST_TABLES_IN_A_FOLDER = 20


@dataclass(frozen=True)
class Document:
    sheet: Sheet
    file: str  # the column that names the files
    roles: SheetRoles
    locator: Locator

    @property
    def path(self) -> str:
        return self.sheet.path

    @property
    def target_columns(self) -> KeysView[str]:
        """A set that keeps their order, for messages."""
        return dict.fromkeys(key for keys in self.roles.targets.values() for key in keys).keys()

    @cached_property
    def own_split(self) -> str | None:
        """The one that its name or its folder tells."""
        return listed_split_of(self.locator.tree.relative(self.path))

    @cached_property
    def splits(self) -> list[str]:
        """Each row's, or ""."""
        if (key := self.roles.split) is None:
            return [self.own_split or ""] * len(self.sheet)
        cells = self.sheet.texts(key)
        known = {cell: split_of_cell(key, cell) for cell in set(cells) - {""}}
        for row, cell in enumerate(cells):
            if cell and known[cell] is None:
                raise InputError(f"{self.sheet.place(row)} has the split {cell!r}. Use train, validation or test.")
        return [known.get(cell) or self.own_split or "" for cell in cells]

    @cached_property
    def paths(self) -> list[str]:
        return self.files_in(self.file, "image")

    def files_in(self, key: str, role: str) -> list[str]:
        found = []
        for row, (cell, split) in enumerate(zip(self.sheet.texts(key), self.splits, strict=True)):
            if not cell:
                raise InputError(f"{self.sheet.place(row)} has no {key}. Fill it in, or remove the row.")
            found.append(self.locator.find(cell, self.path, self.sheet.place(row), role=role, split=split or None))
        return found

    def withholds_target_of(self, other: "Document") -> bool:
        """A test table may be the train table less its target. What is left in it is then no target either."""
        own, others = self.sheet.columns.keys(), other.sheet.columns.keys()
        is_rest = self.target_columns <= others and (bool(self.roles.targets) or own <= others)
        return is_rest and self.own_split not in (None, "", "train") and bool(other.target_columns - own)


def find_documents(tree: Tree) -> list[Document]:
    locator = Locator(tree)
    if tree.table:
        if (document := _document(tree, str(tree.table), locator)) is None:
            raise InputError(
                f"{tree.table} has no column that names images or videos; paths start from its folder. "
                "Name the column with --columns image=NAME."
            )
        return [document]
    return [document for path in _sheets(tree) if (document := _document(tree, path, locator))]


def says_what_it_is(path: str) -> bool:
    words = "labels?|captions?|token|metadata|annotations?|ground_?truth|targets?|tags"
    return bool(
        re.search(rf"(^|[^a-z])({words})([^a-z]|$)", Path(path).name.lower()) or listed_split_of(Path(path).name)
    )


def _sheets(tree: Tree) -> Iterator[str]:
    """Without those that belong to a single image each, such as its boxes."""
    found = [path for path in tree.others if suffix(path) in SHEET_SUFFIXES]
    crowds = Counter(map(folder_of, found))
    paths = {path.rpartition(".")[0] for path in tree.media} if found else set()
    stems = {Path(path).name for path in paths} if max(crowds.values(), default=0) > _MOST_TABLES_IN_A_FOLDER else ()
    for path in found:
        is_one_of_many = crowds[folder_of(path)] > _MOST_TABLES_IN_A_FOLDER and Path(path).stem in stems
        if not (path.rpartition(".")[0] in paths or is_one_of_many or ".lemma." in path):
            yield path


def _document(tree: Tree, path: str, locator: Locator) -> Document | None:
    stated = [name for names in tree.request.columns.values() for name in names]
    is_expected = bool(tree.table) or "caption" in Path(path).name.lower()
    is_table = suffix(path) in (".csv", ".tsv")
    try:
        must_parse = is_expected or suffix(path) in (".json", ".jsonl") or (is_table and says_what_it_is(path))
        if not (must_parse or _mentions_files(path, locator)):
            _refuse_if_expected(tree, path)
            return None
        sheet = read_sheet(path, (*HEADER_WORDS, *stated))
    except InputError:
        is_evidence = is_expected or says_what_it_is(path) or _mentions_files(path, locator, by_name=True)
        if is_evidence and tree.request.layout in (None, "table"):
            raise
        return None
    if not sheet.has_header:
        sheet = _with_unseen_header(sheet, locator)
    if (file := _file_column(tree, sheet, locator)) is None:
        _refuse_if_expected(tree, path)
        return None
    if not sheet.has_header:
        sheet, file = with_header(sheet, file, listed_split_of(tree.relative(path)) is not None or bool(tree.table))
    return Document(sheet, file, sheet_roles(sheet, file, tree.request), locator)


def _refuse_if_expected(tree: Tree, path: str) -> None:
    name = Path(path).name.lower()
    if "caption" in name and not tree.table:
        raise InputError(f"{path} has no columns of file names and captions. Name them image and caption.")
    if name in ("labels.csv", "labels.tsv") and len(set(map(folder_of, tree.media))) < 2:
        raise InputError(f"{path} has no columns of file names and labels. Name them image and label.")


def _mentions_files(path: str, locator: Locator, *, by_name: bool = False) -> bool:
    """Tells a table from a log or a note before it is parsed."""
    try:
        head = read_text(path)[:20_000]
    except InputError:
        return says_what_it_is(path) or suffix(path) in (".csv", ".tsv")
    words = {word.strip() for word in (*re.split(r"[\t\r\n,;|\"]", head), *head.split())} - {""}
    if not by_name and says_what_it_is(path) and any(map(is_media_name, words)):
        return True
    return any(locator.candidates(word, path) for word in words if is_media_name(word) or not by_name)


def _with_unseen_header(sheet: Sheet, locator: Locator) -> Sheet:
    """Words above ids with no suffix: a first row that names no file, and has nothing in common with the others."""
    columns = list(sheet.columns.values())
    if len(columns) < 2 or len(sheet) < 2 or any(cells[0] in cells[1:] or is_number(cells[0]) for cells in columns):
        return sheet
    if any(is_media_name(cells[0]) or locator.candidates(cells[0], sheet.path) for cells in columns):
        return sheet
    named = {column_key(cells[0]): cells[1:] for cells in columns}
    return replace(sheet, columns=named, place=lambda row: sheet.place(row + 1), has_header=True)


def _file_column(tree: Tree, sheet: Sheet, locator: Locator) -> str | None:
    stated = tree.request.columns.get("image") or tree.request.columns.get("video")
    if stated and column_key(stated[0]) in sheet.columns:
        return column_key(stated[0])
    if stated and tree.table:
        raise AbsentColumnError(f"{sheet.path}: {unknown_name('column', stated[0], sheet.columns)}", stated[0])
    usual = [key for key in FILE_COLUMNS if key in sheet.columns]
    maps = [key for key in sheet.columns if any(is_usual_name(role, key) for role in ("mask", "depth", "normals"))]
    taken = {column_key(name) for role, names in tree.request.columns.items() for name in names}
    keys = [key for key in dict.fromkeys([*usual, *sheet.columns]) if key not in (*maps, *taken)]
    samples = {
        key: [composed(str(cell).strip()) for cell in sheet.columns[key][:_SAMPLE] if isinstance(cell, str | int)]
        for key in keys
    }
    is_vouched = bool(tree.table) or says_what_it_is(sheet.path)

    def share_found(key: str) -> float:
        return sum(bool(locator.candidates(cell, sheet.path)) for cell in samples[key]) / max(len(samples[key]), 1)

    named = [key for key in keys if any(map(is_media_name, samples[key]))]
    if found := next((key for key in named if share_found(key)), named[0] if named and is_vouched else None):
        return found
    for key in keys:
        cells = samples[key]
        # Any small numbers name some of 1.jpg, 2.jpg and so on, so those must come with more evidence.
        if all(map(is_number, cells)) and not _could_be_numbered_files(tree, sheet, key, is_vouched):
            continue
        if share_found(key) > 0.5 and (key in usual or len(set(cells)) > len(cells) / 2):
            return key
    return None


def _could_be_numbered_files(tree: Tree, sheet: Sheet, key: str, is_vouched: bool) -> bool:
    is_named = key in FILE_COLUMNS or key.endswith("id") or (key == "0" and is_vouched)
    if not is_named or tree.table or listed_split_of(tree.relative(sheet.path)):
        return is_named
    return 5 * len(sheet) >= len(tree.media) and len(sheet) > len(set(map(folder_of, tree.media)))
