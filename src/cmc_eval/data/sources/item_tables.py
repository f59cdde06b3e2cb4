"""Precomputed features as a source: the table beside each array, with each row's id, target and group."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import xxhash

from cmc_eval.data.column_roles import BY_VALUES, Roles, require_stated_columns, sheet_roles
from cmc_eval.data.content import as_keys, media_column
from cmc_eval.data.examples import COPY_KEY, DIGEST
from cmc_eval.data.facts import DatasetFacts, attach_facts, facts_from_json, with_findings
from cmc_eval.data.labels import with_column
from cmc_eval.data.listed_rows import ListedRows, Place
from cmc_eval.data.request import RAW_TARGET, ReadOptions
from cmc_eval.data.roles import FILE_COLUMNS, HEADER_WORDS, LABEL_ROLES, UNKNOWN_TAGS
from cmc_eval.data.settling import settle
from cmc_eval.data.source import UNLABELED
from cmc_eval.data.splits import read_split_column
from cmc_eval.data.truth import Truth, written_list
from cmc_eval.data.truth_columns import read_target_columns
from cmc_eval.errors import InputError, explained, some
from cmc_eval.files.inert import from_inert_cell
from cmc_eval.files.listing import list_files
from cmc_eval.files.sheets import Sheet, read_sheet

ITEMS = "items.csv"
# Further columns of the dataset that stands for the arrays.
PRETRAINED_ON, ROW = "pretrained_on", "row"
LABEL_ARRAYS = ("labels.npy", "label.npy", "y.npy", "targets.npy")
_TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".jsonl"})
_TRUTH_ROLES = (BY_VALUES, *LABEL_ROLES, RAW_TARGET)


@dataclass(frozen=True)
class ArrayFolder:
    """One split's arrays."""

    split: str  # "" where the dataset has no folder for each split
    path: Path
    first_row: int  # among all the rows that the run has loaded
    row_hashes: list[bytes]  # of each row's features


@dataclass(frozen=True)
class _ItemTable:
    folder: ArrayFolder
    sheet: Sheet
    id_column: str | None
    roles: Roles

    def ids(self) -> list[str]:
        cells = self.sheet.columns.get(self.id_column or "", [None] * len(self.sheet))
        return [f"{self.folder.split} row {row}" if cell is None else str(cell) for row, cell in enumerate(cells)]

    def splits(self) -> list[str]:
        """By its folder or, where that is no split's, by its column."""
        if self.folder.split or self.roles.split is None:
            return [self.folder.split] * len(self.sheet)
        return read_split_column(self.roles.split, self.sheet.columns[self.roles.split], self.sheet.place)


@with_findings
def read_items(
    root: Path, folders: Sequence[ArrayFolder], manifest: Mapping[str, Any], options: ReadOptions
) -> datasets.DatasetDict:
    """Return a dataset whose image or video column holds ids. `manifest` is empty unless `extract` wrote the folder."""
    facts = DatasetFacts(root.resolve().name, split_origin="the folders")
    if manifest:
        facts = facts_from_json(manifest["dataset"])
        states_target = options.columns.keys() - {"group", "split"} or options.target in ("tags", "number")
        if not states_target:
            options = dataclasses.replace(options, columns={**manifest["columns"], **options.columns})
    tables = [_read_table(folder, options, is_ours=bool(manifest)) for folder in folders]
    positions = [(table, row) for table in tables for row in range(len(table.sheet))]

    def place(number: int) -> str:
        table, row = positions[number]
        return table.sheet.place(row)

    ids = [item_id for table in tables for item_id in table.ids()]
    digests, copy_keys = _hashes(tables, ids)
    truth = _read_truth(tables, facts, options.target, place, is_ours=bool(manifest))
    group_titles = {key: table.sheet.title(key) for table in tables for key in table.roles.groups}
    listed = ListedRows(
        ids=ids,
        paths=ids,
        splits=[split for table in tables for split in table.splits()],
        truth={} if truth is None else truth.columns,
        place=place,
        copy_keys=lambda rows: as_keys(
            np.frombuffer(b"".join(copy_keys[row] for row in rows), np.uint8).reshape(-1, 16)
        ),
        lone_group_names=lambda: [key.hex() for key in copy_keys],
        declared_names=() if truth is None else truth.names,
        group_columns={title: _cells(tables, key) for key, title in group_titles.items()},
        reads_names=not (facts.has_settled_groups or facts.is_official),
    )
    settled = settle(listed, facts, options)

    rows = datasets.Dataset.from_dict(
        {
            media_column(facts.columns): ids,
            ROW: [table.folder.first_row + row for table, row in positions],
            DIGEST: digests,
            COPY_KEY: copy_keys,
            PRETRAINED_ON: [cell == "1" for cell in _cells(tables, PRETRAINED_ON)],
        }
    )
    for column, values in settled.columns.items():
        rows = with_column(rows, column, values, settled.features[column])
    data = datasets.DatasetDict({split: rows.select(numbers) for split, numbers in settled.rows_by_split.items()})
    attach_facts(data, settled.facts)
    return data


def _read_table(folder: ArrayFolder, options: ReadOptions, *, is_ours: bool) -> _ItemTable:
    sheet = _find_sheet(folder, options)
    if len(sheet) != len(folder.row_hashes):
        raise InputError(
            f"{sheet.path} has {len(sheet):,} rows, but the arrays beside it have {len(folder.row_hashes):,}. Give it "
            "one row for each of theirs, in their order."
        )
    if is_ours:
        restored = {key: [from_inert_cell(cell) for cell in cells] for key, cells in sheet.columns.items()}
        sheet = dataclasses.replace(sheet, columns=restored)
    stated = {role: names for role, names in options.columns.items() if role != "image"}
    require_stated_columns(sheet.columns, stated, sheet.path)
    id_column = next((key for key in FILE_COLUMNS if key in sheet.columns), None)
    roles = sheet_roles(sheet, options, id_column or "", DIGEST, COPY_KEY, PRETRAINED_ON, UNKNOWN_TAGS)
    if roles.doubt:
        raise InputError(roles.doubt)
    return _ItemTable(folder, sheet, id_column, roles)


def _find_sheet(folder: ArrayFolder, options: ReadOptions) -> Sheet:
    path = folder.path
    tables = [path / ITEMS] if (path / ITEMS).is_file() else list_files(path, _TABLE_SUFFIXES)
    candidates = tables or [file for file in list_files(path) if file.name.lower() in LABEL_ARRAYS]
    if len(candidates) > 1:
        names = some(file.name for file in candidates)
        raise InputError(f"{path} has several tables: {names}. Keep one, or name it {ITEMS}.")
    if not candidates:
        if options.target != "none":
            raise InputError(f"{path} has no table of its rows. Add {ITEMS}, with the columns id and label.")
        ids = [f"{path.name} row {row}" for row in range(len(folder.row_hashes))]
        return Sheet(str(path), {"id": ids}, "row {}".format)

    file = str(candidates[0])
    if not tables:
        return _sheet_of_array(file)
    sheet = read_sheet(file, (*HEADER_WORDS, *(name for names in options.columns.values() for name in names)))
    if sheet.has_header:
        return sheet
    if len(sheet.columns) > 1:
        raise InputError(f"{file} has no header to tell its columns. Add one, such as id,label.")
    return dataclasses.replace(sheet, columns={"label": sheet.columns["0"]})


def _sheet_of_array(file: str) -> Sheet:
    with explained(f"Cannot read {file} as an array"):
        labels = np.load(file, allow_pickle=False)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else np.atleast_1d(labels)
    return Sheet(file, {"label": labels.tolist()}, lambda row: f"{file}, row {row}")


def _cells(tables: Sequence[_ItemTable], key: str) -> list[Any]:
    """Return a column's cells over all the tables, with None for a table that lacks it."""
    return [cell for table in tables for cell in table.sheet.columns.get(key, [None] * len(table.sheet))]


def _hashes(tables: Sequence[_ItemTable], ids: Sequence[str]) -> tuple[list[bytes], list[bytes]]:
    """Return each item's digest and copy key. Unless they are stored, they come from its id and its features."""
    stored = _cells(tables, DIGEST)
    if all(isinstance(digest, str) and len(digest) == 32 for digest in stored):
        with explained(f"The column {DIGEST!r} or {COPY_KEY!r} is damaged", "Remove it."):
            digests = [bytes.fromhex(digest) for digest in stored]
            keys = [bytes.fromhex(key or digest) for key, digest in zip(_cells(tables, COPY_KEY), stored, strict=True)]
        return digests, keys

    names = list(ids)
    if len(set(names)) < len(names):  # ids may start anew in each split
        positions = [(table.folder.split, row) for table in tables for row in range(len(table.sheet))]
        names = [f"{position} {name}" for position, name in zip(positions, names, strict=True)]
    digests = [xxhash.xxh3_128_digest(name.encode()) for name in names]
    row_hashes = [row_hash for table in tables for row_hash in table.folder.row_hashes]
    has_collapsed = 10 * len(set(row_hashes)) <= len(row_hashes)  # such an encoder makes all items look like copies
    return digests, digests if has_collapsed else row_hashes


def _read_truth(
    tables: Sequence[_ItemTable], facts: DatasetFacts, target: str | None, place: Place, *, is_ours: bool
) -> Truth | None:
    for table in tables:
        for role, keys in table.roles.targets.items():
            if role in _TRUTH_ROLES:
                columns = {table.sheet.title(key): _cells(tables, key) for key in keys}
                is_guess = table.roles.is_guess
                truth = read_target_columns(columns, role, target, place, is_guess=is_guess, is_declared=is_ours)
                if truth.column == "tags" and UNKNOWN_TAGS in table.sheet.columns:
                    unknown_tags = [written_list(cell) or [] for cell in _cells(tables, UNKNOWN_TAGS)]
                    truth = truth._replace(unknown_tags=unknown_tags)
                return _with_extracted_classes(truth, facts.class_names)
    return None


def _with_extracted_classes(truth: Truth, class_names: Sequence[str]) -> Truth:
    """Return the truth with -1 as no label, and with the extracted dataset's classes if it has no others."""
    if truth.column not in ("label", "tags"):
        return truth
    values = truth.values
    if truth.column == "tags":
        names = {tag for tags in values for tag in tags or ()}
    else:
        names = set(values) - {None}
        minus_one = str(UNLABELED)
        if minus_one not in class_names and names not in ({"-1", "1"}, {"-1", "+1"}):
            values = [None if label == minus_one else label for label in values]
            names.discard(minus_one)
    return truth._replace(values=values, names=tuple(class_names if names <= set(class_names) else sorted(names)))
