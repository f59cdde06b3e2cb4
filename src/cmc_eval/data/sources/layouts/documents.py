"""The tables and lists in a folder that are about its images or videos, and what each of their columns is."""

import re
from collections import Counter
from collections.abc import Iterator, KeysView
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cmc_eval.data.column_roles import Roles, names_a_map, sheet_roles
from cmc_eval.data.request import AbsentColumnError
from cmc_eval.data.roles import FILE_COLUMNS, HEADER_WORDS, ID_COLUMNS, MAP_ROLES, are_ids, is_usual_name
from cmc_eval.data.sources.layouts.locator import Locator
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import is_split_column, listed_split_of, read_split_column
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import composed, is_media_name, suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES, Sheet, read_sheet
from cmc_eval.files.tables import is_number
from cmc_eval.files.text import read_text

_SAMPLE = 50
_MOST_TABLES_IN_A_FOLDER = 20


@dataclass(frozen=True)
class Document:
    sheet: Sheet
    file: str  # the column that names the files
    roles: Roles
    locator: Locator

    @property
    def path(self) -> str:
        return self.sheet.path

    @property
    def target_columns(self) -> KeysView[str]:
        """The targets' columns, as a set that keeps their order."""
        return dict.fromkeys(key for keys in self.roles.targets.values() for key in keys).keys()

    @property
    def has_target(self) -> bool:
        """Whether it holds a target, even if it is in doubt which."""
        return bool(self.roles.targets or self.roles.doubt)

    @cached_property
    def named_split(self) -> str | None:
        """The split that its name or its folder tells."""
        return listed_split_of(self.locator.tree.relative(self.path))

    @cached_property
    def splits(self) -> list[str]:
        """Each row's split, or "" where it has none."""
        column = self.roles.split
        if column is None:
            return [self.named_split or ""] * len(self.sheet)
        stated = read_split_column(column, self.sheet.texts(column), self.sheet.place)
        return [split or self.named_split or "" for split in stated]

    @cached_property
    def paths(self) -> list[str]:
        return self.files_in(self.file, "image")

    @cached_property
    def ids(self) -> list[str]:
        """What the table calls each row: by a column of ids, or else by its file as that is written."""
        for key in ID_COLUMNS:
            if key in self.sheet.columns and are_ids(self.sheet.texts(key)):
                return self.sheet.texts(key)
        return self.sheet.texts(self.file)

    def files_in(self, key: str, role: str) -> list[str]:
        """Return the file that each row names in that column."""
        paths = []
        for row, (cell, split) in enumerate(zip(self.sheet.texts(key), self.splits, strict=True)):
            if not cell:
                raise InputError(f"{self.sheet.place(row)} has no {key}. Fill it in, or remove the row.")
            paths.append(self.locator.find(cell, self.path, self.sheet.place(row), role=role, split=split or None))
        return paths

    def withholds_target_of(self, other: "Document") -> bool:
        """A test table may be the train table less its target. What is left in it is then no target either."""
        if self.named_split in (None, "", "train"):
            return False
        columns = self.sheet.columns.keys()
        other_columns = other.sheet.columns.keys()
        adds_nothing = self.target_columns <= other_columns if self.roles.targets else columns <= other_columns
        return adds_nothing and bool(other.target_columns - columns)


def find_documents(tree: Tree) -> list[Document]:
    locator = Locator(tree)
    paths = [str(tree.table)] if tree.table else _sheet_paths(tree)
    documents = [document for path in paths if (document := _read_document(tree, path, locator))]
    if tree.table and not documents:
        raise InputError(
            f"{tree.table} has no column that names images or videos; paths start from its folder. "
            "Name the column with --columns image=NAME."
        )
    return _without_absent_training_captions(documents)


def _without_absent_training_captions(documents: list[Document]) -> list[Document]:
    """COCO's annotations come with its training images' captions. Those images are a download that few need."""
    with_captions = [document for document in documents if "captions" in document.roles.targets]
    absent = []
    for document in with_captions:
        names = document.sheet.texts(document.file)
        if document.named_split == "train" and not any(
            document.locator.candidates(name, document.path) for name in names
        ):
            absent.append(document)
    if len(absent) == len(with_captions):
        return documents
    return [document for document in documents if not any(document is other for other in absent)]


def says_what_it_is(path: str) -> bool:
    """Return whether a file is named as a table of the truth, or as a split's list."""
    name = Path(path).name
    words = "labels?|captions?|token|metadata|annotations?|ground_?truth|targets?|tags"
    return bool(re.search(rf"(^|[^a-z])({words})([^a-z]|$)", name.lower()) or listed_split_of(name))


def _sheet_paths(tree: Tree) -> Iterator[str]:
    """Yield the tables and lists, without those that belong to a single image each, such as its boxes."""
    paths = [path for path in tree.others if suffix(path) in SHEET_SUFFIXES and not _is_of_a_run(path)]
    if not paths:
        return
    count_in_folder = Counter(map(folder_of, paths))
    media_without_suffix = {path.rpartition(".")[0] for path in tree.media}
    has_crowded_folder = max(count_in_folder.values()) > _MOST_TABLES_IN_A_FOLDER
    media_stems = {Path(path).name for path in media_without_suffix} if has_crowded_folder else set()
    for path in paths:
        is_beside_its_image = path.rpartition(".")[0] in media_without_suffix
        is_one_of_many = count_in_folder[folder_of(path)] > _MOST_TABLES_IN_A_FOLDER and Path(path).stem in media_stems
        if not (is_beside_its_image or is_one_of_many or ".lemma." in path):
            yield path


def _is_of_a_run(path: str) -> bool:
    """A run that was saved inside its dataset's folder lists the test files with labels, but is no part of it."""
    return Path(path).name == "predictions.csv" and Path(path).with_name("result.json").is_file()


def _read_document(tree: Tree, path: str, locator: Locator) -> Document | None:
    """Return None for a file that is not about the folder's images or videos."""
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
    file_column = _file_column(tree, sheet, locator)
    if file_column is None:
        _refuse_if_expected(tree, path)
        return None
    if not sheet.has_header:
        is_a_list = listed_split_of(tree.relative(path)) is not None or bool(tree.table)
        sheet = _with_inferred_header(sheet, file_column, is_a_list)
        file_column = "image"
    return Document(sheet, file_column, sheet_roles(sheet, tree.request, file_column), locator)


def _with_inferred_header(sheet: Sheet, file_column: str, is_a_list: bool) -> Sheet:
    """Name the columns of a table that has no header, where its name or its values tell them."""
    name = Path(sheet.path).name.lower()
    columns = {"image": sheet.columns[file_column]}
    for key, cells in sheet.columns.items():
        if key == file_column:
            continue
        role = None
        if is_split_column("", cells):
            role = "split"
        elif names_a_map(cells[0]):
            role = "depth" if "depth" in cells[0].lower() else "mask"
        elif re.search("caption|token", name):
            role = "caption"
        elif is_a_list or re.search("label|annotation", name):
            role = "label"
        if role is None or role in columns:
            raise InputError(f"{sheet.path} has no header to tell its columns. Add one: image,caption or image,label.")
        columns[role] = cells
    return replace(sheet, columns=columns, has_header=True)


def _refuse_if_expected(tree: Tree, path: str) -> None:
    name = Path(path).name.lower()
    if "caption" in name and not tree.table:
        raise InputError(f"{path} has no columns of file names and captions. Name them image and caption.")
    if name in ("labels.csv", "labels.tsv") and len(set(map(folder_of, tree.media))) < 2:
        raise InputError(f"{path} has no columns of file names and labels. Name them image and label.")


def _mentions_files(path: str, locator: Locator, *, by_name: bool = False) -> bool:
    """Return whether its start names some of the files. That tells a table from a log before it is parsed."""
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
    """Return the column that names the images or videos, if there is one."""
    stated = tree.request.columns.get("image") or tree.request.columns.get("video")
    if stated and column_key(stated[0]) in sheet.columns:
        return column_key(stated[0])
    if stated and tree.table:
        raise AbsentColumnError(f"{sheet.path}: {unknown_name('column', stated[0], sheet.columns)}", stated[0])

    usual = [key for key in FILE_COLUMNS if key in sheet.columns]
    taken = {column_key(name) for names in tree.request.columns.values() for name in names}
    samples = {}
    for key in dict.fromkeys([*usual, *sheet.columns]):
        if key not in taken and not any(is_usual_name(role, key) for role in MAP_ROLES):
            cells = sheet.columns[key][:_SAMPLE]
            samples[key] = [composed(str(cell).strip()) for cell in cells if isinstance(cell, str | int)]
    is_vouched = bool(tree.table) or says_what_it_is(sheet.path)

    def share_found(key: str) -> float:
        return sum(bool(locator.candidates(cell, sheet.path)) for cell in samples[key]) / max(len(samples[key]), 1)

    with_file_names = [key for key, cells in samples.items() if any(map(is_media_name, cells))]
    for key in with_file_names:
        if share_found(key):
            return key
    if with_file_names and is_vouched:
        return with_file_names[0]  # so that the missing files are named
    for key, cells in samples.items():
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
