"""The table beside an array of features, with each row's id, target and group."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import xxhash

from cmc_eval.data.content import as_keys, media_column
from cmc_eval.data.facts import DatasetFacts, attach_facts, facts_from_json, with_findings
from cmc_eval.data.groups import GroupEvidence, settle_groups
from cmc_eval.data.labels import cells_of, with_column
from cmc_eval.data.request import AbsentColumnError, ReadOptions
from cmc_eval.data.roles import FILE_COLUMNS
from cmc_eval.data.source import NUMBERS, UNLABELED
from cmc_eval.data.sources.layouts.sheet_roles import HEADER_WORDS, SheetRoles, sheet_roles
from cmc_eval.data.splits import SEEDED, SEEDED_TEST, name_splits, seeded_split, split_of_cell
from cmc_eval.data.truth import Place, Truth, read_truth
from cmc_eval.errors import InputError, explained, some
from cmc_eval.files.inert import from_inert_cell
from cmc_eval.files.listing import list_files
from cmc_eval.files.sheets import Sheet, read_sheet
from cmc_eval.files.tables import column_key
from cmc_eval.findings import report

ITEMS = "items.csv"
# Columns of the dataset that stands for the arrays.
DIGEST, COPY_KEY, PRETRAINED_ON, ROW = "digest", "copy_key", "pretrained_on", "row"
LABEL_ARRAYS = ("labels.npy", "label.npy", "y.npy", "targets.npy")
_TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".jsonl"})


@with_findings
def read_items(
    folder: Path,
    homes: Mapping[str, Path],
    starts: Mapping[str, int],
    row_keys: Mapping[str, list[bytes]],
    manifest: Mapping[str, Any],
    request: ReadOptions,
) -> datasets.DatasetDict:
    """A dataset whose image or video column holds ids. `row_keys` are the hashes of each split's features."""
    facts = (
        facts_from_json(manifest["dataset"])
        if manifest
        else DatasetFacts(folder.resolve().name, split_origin="the folders")
    )
    if manifest and not request.columns.keys() - {"group", "split"} and request.target not in ("tags", "number"):
        request = dataclasses.replace(request, columns={**manifest["columns"], **request.columns})
    sheets = {split: _sheet(home, len(row_keys[split]), request, bool(manifest)) for split, home in homes.items()}
    ids = {split: next((key for key in FILE_COLUMNS if key in sheet.columns), "") for split, sheet in sheets.items()}
    roles = {split: _roles(sheet, ids[split], request) for split, sheet in sheets.items()}
    places = [(split, row) for split, sheet in sheets.items() for row in range(len(sheet))]

    def joined(keys: Mapping[str, str | None]) -> list[Any]:
        return [
            sheets[split].columns[key][row] if (key := keys[split]) in sheets[split].columns else None
            for split, row in places
        ]  # type: ignore[index]

    def place(number: int) -> str:
        return sheets[places[number][0]].place(places[number][1])

    names = [
        str(name) if name is not None else f"{split} row {row}"
        for name, (split, row) in zip(joined(ids), places, strict=True)
    ]
    splits = _splits(
        joined({split: own.split for split, own in roles.items()}), places, next(iter(roles.values())), place
    )
    rows = datasets.Dataset.from_dict(
        {media_column(facts.columns): names, ROW: [starts[split] + row for split, row in places]}
    )
    digests, copy_keys, seen = (joined(dict.fromkeys(sheets, key)) for key in (DIGEST, COPY_KEY, PRETRAINED_ON))
    rows = _with_digests(rows, digests, copy_keys, names, places, [key for own in row_keys.values() for key in own])
    rows = rows.add_column(PRETRAINED_ON, [cell == "1" for cell in seen])
    first = next((split for split, own in roles.items() if own.targets), None)
    if first is not None:
        [(role, keys), *_] = roles[first].targets.items()
        columns = {sheets[first].title(key): joined(dict.fromkeys(sheets, key)) for key in keys}
        truth = read_truth(columns, role, request.target, place, is_declared=bool(manifest))
        rows, facts = _with_truth(rows, facts, truth, splits, place)
    titles = {key: sheets[split].title(key) for split, own in roles.items() for key in own.groups}
    group_columns = {title: joined(dict.fromkeys(sheets, key)) for key, title in titles.items()}
    rows, facts = _with_groups(rows, facts, names, group_columns, request)
    if not any(splits):
        splits, facts = (
            _seeded(rows, names),
            dataclasses.replace(facts, split_origin=SEEDED),
        )
        report(SEEDED_TEST)
    parts = {
        split: np.flatnonzero(np.array(splits) == split) for split in name_splits(dict.fromkeys(splits), str(folder))
    }
    data = datasets.DatasetDict({split: rows.select(own) for split, own in parts.items()})
    attach_facts(data, facts)
    return data


def _with_groups(
    rows: datasets.Dataset,
    facts: DatasetFacts,
    names: list[str],
    columns: Mapping[str, list[Any]],
    request: ReadOptions,
) -> tuple[datasets.Dataset, DatasetFacts]:
    class_names = [name or "" for name in cells_of(rows, "label")] if "label" in rows.features else [""] * len(rows)
    reads_names = not (facts.has_settled_groups or facts.is_official)
    groups = settle_groups(GroupEvidence(names, class_names, columns, reads_names=reads_names), request)
    if groups is None:
        return rows, facts.regrouped("")
    own_groups = [group or digest.hex() for group, digest in zip(groups.values, rows[COPY_KEY][:], strict=True)]
    is_extracted = groups.origin == "the column 'group'" and bool(facts.unit)
    return rows.add_column("group", own_groups), facts if is_extracted else facts.regrouped(groups.origin)


def _sheet(home: Path, count: int, request: ReadOptions, is_ours: bool) -> Sheet:
    tables = [home / ITEMS] if (home / ITEMS).is_file() else list_files(home, _TABLE_SUFFIXES)
    arrays = [each for each in list_files(home) if each.name.lower() in LABEL_ARRAYS]
    if len(found := tables or arrays) > 1:
        raise InputError(
            f"{home} has several tables: {some(each.name for each in found)}. Keep one, or name it {ITEMS}."
        )
    if not found:
        if request.target != "none":
            raise InputError(f"{home} has no table of its rows. Add {ITEMS}, with the columns id and label.")
        return Sheet(str(home), {"id": [f"{home.name} row {row}" for row in range(count)]}, "row {}".format)
    path = str(found[0])
    if tables:
        sheet = read_sheet(path, (*HEADER_WORDS, *(name for names in request.columns.values() for name in names)))
    else:
        with explained(f"Cannot read {path} as an array"):
            labels = np.load(path, allow_pickle=False)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else np.atleast_1d(labels)
        sheet = Sheet(path, {"label": labels.tolist()}, f"{path}, row {{}}".format)
    if not sheet.has_header:
        if len(sheet.columns) > 1:
            raise InputError(f"{path} has no header to tell its columns. Add one, such as id,label.")
        sheet = dataclasses.replace(sheet, columns={"label": sheet.columns["0"]})
    if len(sheet) != count:
        raise InputError(
            f"{path} has {len(sheet):,} rows, but the arrays beside it have {count:,}. Give it one row for each of "
            "theirs, in their order."
        )
    restored = (
        {key: [*map(from_inert_cell, cells)] for key, cells in sheet.columns.items()} if is_ours else sheet.columns
    )
    return dataclasses.replace(sheet, columns=restored)


def _roles(sheet: Sheet, id_column: str, request: ReadOptions) -> SheetRoles:
    for name in (name for role, names in request.columns.items() for name in names if role != "image"):
        if column_key(name) not in sheet.columns:
            raise AbsentColumnError(f"{sheet.path}: {AbsentColumnError.among(name, sheet.columns)}", name)
    without_digest = dataclasses.replace(
        sheet,
        columns={key: cells for key, cells in sheet.columns.items() if key not in (DIGEST, COPY_KEY, PRETRAINED_ON)},
    )
    roles = sheet_roles(without_digest, id_column, request)
    if roles.doubt and request.target != "none":
        raise InputError(roles.doubt)
    return dataclasses.replace(
        roles,
        targets={
            role: keys for role, keys in roles.targets.items() if role in ("", "label", "class", "tags", "number")
        },
    )


def _splits(cells: list[Any], places: list[tuple[str, int]], roles: SheetRoles, place: Place) -> list[str]:
    """By folder or, where there is none, by the table's column."""
    if places[0][0] or roles.split is None:
        return [split for split, _ in places]
    splits = [split_of_cell(roles.split, str(cell)) for cell in cells]
    if None in splits:
        raise InputError(
            f"{place(at := splits.index(None))} has the split {cells[at]!r}. Use train, validation or test."
        )
    return [str(split) for split in splits]


def _with_digests(
    rows: datasets.Dataset,
    stated: list[Any],
    stated_copy_keys: list[Any],
    names: list[str],
    places: list[tuple[str, int]],
    feature_keys: list[bytes],
) -> datasets.Dataset:
    """An item is known by its content's digest, or else by its id; its copies then by their equal features."""
    if all(isinstance(each, str) and len(each) == 32 for each in stated):
        with explained(f"The column {DIGEST!r} or {COPY_KEY!r} is damaged", "Remove it."):
            digests = [bytes.fromhex(digest) for digest in stated]
            keys = [bytes.fromhex(key or digest) for key, digest in zip(stated_copy_keys, stated, strict=True)]
    else:
        is_unique = max(Counter(names).values()) == 1  # ids may start anew in each split
        digests = [
            xxhash.xxh3_128_digest((name if is_unique else f"{where} {name}").encode())
            for name, where in zip(names, places, strict=True)
        ]
        keys = (
            feature_keys if 10 * len(set(feature_keys)) > len(feature_keys) else digests
        )  # not of a collapsed encoder
    for name, values in ((DIGEST, digests), (COPY_KEY, keys)):
        rows = with_column(rows, name, pa.array(values, pa.binary()), datasets.Value("binary"))
    return rows


def _with_truth(
    rows: datasets.Dataset, facts: DatasetFacts, truth: Truth, splits: list[str], place: Place
) -> tuple[datasets.Dataset, DatasetFacts]:
    stated = {each for each in truth.values if isinstance(each, str)}
    is_a_class = str(UNLABELED) in facts.class_names or stated in ({"-1", "1"}, {"-1", "+1"})
    values = [None if each == str(UNLABELED) and not is_a_class else each for each in truth.values]
    labelled = {split for split, each in zip(splits, values, strict=True) if each is not None and each != []}
    values = [each if split in labelled else None for split, each in zip(splits, values, strict=True)]
    if lacking := [at for at, each in enumerate(values) if each is None and splits[at] in labelled]:
        raise InputError(
            f"{place(lacking[0])} has no {truth.column}, or -1. Fill it in, or remove the row and its features."
        )
    if truth.column == "numbers":
        column = pa.array(values, pa.list_(pa.float64()))
        return with_column(rows, "numbers", column, NUMBERS), dataclasses.replace(facts, number_names=truth.names)
    found = {name for each in values if each is not None for name in (each if truth.column == "tags" else [each])}
    names = list(facts.class_names) if found <= set(facts.class_names) else sorted(found)
    classes, ids = datasets.ClassLabel(names=names), {name: at for at, name in enumerate(names)}
    if truth.column == "tags":
        column = pa.array([tags and sorted(map(ids.__getitem__, tags)) for tags in values], pa.list_(pa.int64()))
        return with_column(rows, "tags", column, datasets.List(classes)), facts
    return with_column(rows, "label", [ids.get(each, UNLABELED) for each in values], classes), facts


def _seeded(rows: datasets.Dataset, names: list[str]) -> list[str]:
    keys = as_keys(np.frombuffer(b"".join(rows[COPY_KEY][:]), np.uint8).reshape(-1, 16))
    labels = rows["label"][:] if "label" in rows.features else ()
    held = set(
        seeded_split(rows["group"][:] if "group" in rows.features else names, keys=keys, labels=labels).get("test", ())
    )
    return ["test" if row in held else "train" for row in range(len(rows))]
