"""A `DatasetDict` as a source: from the Hub, from Parquet, or the caller's own."""

import dataclasses
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import datasets
import numpy as np

from cmc_eval.data.column_roles import BY_VALUES, Roles
from cmc_eval.data.content import as_keys, item_digests, media_column, paths_of
from cmc_eval.data.copies import copy_keys_of_splits
from cmc_eval.data.facts import DatasetFacts, attach_facts, describe, with_findings
from cmc_eval.data.groups import below_common_folder
from cmc_eval.data.labels import column_values, declared_classes, with_column
from cmc_eval.data.listed_rows import ListedRows, Place
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.roles import (
    FILE_COLUMNS,
    ID_COLUMNS,
    LABEL_ROLES,
    OWN_ID,
    ROLES,
    UNKNOWN_TAGS,
    are_ids,
    is_usual_name,
    kind_of,
)
from cmc_eval.data.settling import SettledRows, settle
from cmc_eval.data.source import NUMBERS, UNLABELED
from cmc_eval.data.sources.dataset_cells import with_standard_cells
from cmc_eval.data.sources.dataset_columns import cells_of_all, find_dataset_roles, with_standard_names
from cmc_eval.data.sources.streams import standardize_stream
from cmc_eval.data.splits import name_splits, read_split_column
from cmc_eval.data.truth import Truth
from cmc_eval.data.truth_columns import read_target_columns
from cmc_eval.errors import InputError
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import is_media_name
from cmc_eval.findings import info, report

Splits = dict[str, datasets.Dataset]


@with_findings
def standardize(data: object, options: ReadOptions | None = None, *, is_unsplit: bool = False) -> Any:
    """Return a `DatasetDict` with only these columns, found by type, and `val` or `valid` named `validation`:

    image or video; label, tags or numbers; group; mask, depth, normals; captions

    Labels are one `ClassLabel`; a split with none has -1 throughout. The input is left as it is, and a second call
    changes nothing. With `is_unsplit`, its one split is all the data, and a seeded part of it is held out.
    """
    options = options or ReadOptions()
    splits = _named_splits(data)
    if any(isinstance(split, datasets.IterableDataset) for split in splits.values()):
        return standardize_stream(splits, options)

    media, roles = find_dataset_roles(splits, options)
    facts = describe(splits)
    if roles.split is not None:
        facts = dataclasses.replace(facts, split_origin=f"the column {roles.split!r}")
    # Pictures and captions stay in the dataset's own table. All else is listed, and put back once it is settled.
    kept = {role: names for role, names in roles.targets.items() if role not in (BY_VALUES, *LABEL_ROLES)}
    standard = {name: with_standard_names(split, name, media | kept) for name, split in splits.items()}
    standard, facts = with_standard_cells(standard, facts)
    rows = _list_rows(splits, standard, roles, facts, options, is_unsplit=is_unsplit)
    settled = settle(rows, facts, options)

    result = datasets.DatasetDict(_with_settled_rows(standard, settled))
    attach_facts(result, settled.facts)
    return result


def _named_splits(data: object) -> dict[str, Any]:
    kinds = datasets.Dataset | datasets.IterableDataset
    if not (isinstance(data, Mapping) and data and all(isinstance(split, kinds) for split in data.values())):
        raise InputError(
            f"Expected a DatasetDict with at least one split, got {type(data).__name__}. "
            "Name the splits: datasets.DatasetDict(train=..., test=...)."
        )
    splits = {}
    for name, given_name in name_splits(data, "The dataset").items():
        split = data[given_name]
        if isinstance(split, datasets.Dataset) and len(split) == 0:
            raise InputError(f"The {name} split has no rows. Fill it or leave it out.")
        splits[name] = split.with_format(None)
    return splits


def _list_rows(
    splits: Splits, standard: Splits, roles: Roles, facts: DatasetFacts, options: ReadOptions, *, is_unsplit: bool
) -> ListedRows:
    """`standard` has the same rows as `splits`, with the pictures under their standard names."""
    starts = [0, *accumulate(map(len, splits.values()))]
    media = media_column(next(iter(standard.values())).features)

    def place(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return f"Row {row - starts[index]} of the {list(splits)[index]} split"

    def digests() -> list[np.ndarray]:
        return [item_digests(split, media, cache_dir=options.cache_dir) for split in standard.values()]

    def copy_keys(rows: Sequence[int]) -> np.ndarray:
        keys = copy_keys_of_splits(list(standard.values()), digests(), options.cache_dir)
        return as_keys(np.concatenate(keys)[list(rows)])

    truth = _read_truth(splits, roles, facts, options.target, place)
    if roles.split is not None:
        split_names = read_split_column(column_key(roles.split), cells_of_all(splits, roles.split), place)
    elif is_unsplit and roles.targets and "captions" not in roles.targets:
        split_names = [""] * starts[-1]
    else:
        split_names = [name for name, split in splits.items() for _ in range(len(split))]

    reads_names = not (facts.has_settled_groups or facts.is_official)
    needs_paths = reads_names or options.group_pattern is not None
    return ListedRows(
        ids=[str(row) for row in range(starts[-1])],
        paths=_paths(splits, standard, media) if needs_paths else [""] * starts[-1],
        splits=split_names,
        truth={} if truth is None else truth.columns,
        place=place,
        copy_keys=copy_keys,
        lone_group_names=lambda: [digest.tobytes().hex() for digest in np.concatenate(digests())],
        own_ids=_own_ids(splits) if options.keeps_ids else None,
        declared_names=() if truth is None else truth.names,
        group_columns={name: _group_cells(splits, name, options) for name in roles.groups},
        is_video=media == "video",
        reads_names=reads_names,
    )


def _read_truth(splits: Splits, roles: Roles, facts: DatasetFacts, target: str | None, place: Place) -> Truth | None:
    """Return the classes, tags or numbers, with their names in the order that their type gives them."""
    role = next((role for role in (BY_VALUES, *LABEL_ROLES) if role in roles.targets), None)
    if role is None:
        return None
    columns = {name: cells_of_all(splits, name) for name in roles.targets[role]}
    name, cells = next(iter(columns.items()))
    features = [split.features[name] for split in splits.values() if name in split.features]
    kinds = {kind_of(feature) for feature in features}
    declared = list(dict.fromkeys(label for feature in features for label in declared_classes(feature) or ()))
    if "integer" in kinds and kinds & {"class", "text"}:
        raise InputError("Some splits have class names as labels and others numbers. Give them all the same kind.")
    if "class" in kinds:
        _require_known_labels(splits, name)

    if list(columns) == ["numbers"] and features[0] == NUMBERS:
        width = len(next((numbers for numbers in cells if numbers), ()))
        return Truth("numbers", cells, facts.number_names or tuple(f"number {index}" for index in range(width)))
    if len(columns) == 1 and kinds == {"class"} and role not in ("tags", "number") and target not in ("tags", "number"):
        if role == BY_VALUES and not is_usual_name("label", name):
            report(info("target_guessed", f"the labels are taken from {name!r}"))
        return Truth("label", cells, tuple(declared))

    truth = read_target_columns(columns, role, target, place, is_guess=roles.is_guess, is_declared=bool(declared))
    if truth.column == "label" and len(columns) == 1 and kinds == {"integer"}:
        truth = _integer_labels(cells)
    elif truth.column == "label" and declared:
        others = sorted(set(truth.values) - {None, *declared})
        truth = Truth("label", truth.values, (*declared, *others))
    elif truth.column == "tags":
        tags = {tag for row_tags in truth.values for tag in row_tags or ()}
        in_order = sorted(tags, key=lambda tag: (int(tag) if tag.isdecimal() else 0, tag))
        truth = truth._replace(names=tuple(declared or in_order))
        if UNKNOWN_TAGS in next(iter(splits.values())).features:
            truth = truth._replace(unknown_tags=cells_of_all(splits, UNKNOWN_TAGS))
    if roles.is_guess and truth.column == "label" and len(set(truth.values)) == len(truth.values):
        raise InputError(
            f"The dataset has no label column: {name!r} has another value in every row. "
            "Name its column 'label' or 'captions'."
        )
    return truth


def _integer_labels(cells: Sequence[int | None]) -> Truth:
    """They are in numerical order, and -1 marks a row that has none."""
    labels = [None if cell == UNLABELED else cell for cell in cells]
    names = tuple(str(label) for label in sorted({label for label in labels if label is not None}))
    return Truth("label", [None if label is None else str(label) for label in labels], names)


def _require_known_labels(splits: Splits, column: str) -> None:
    for name, split in splits.items():
        feature = split.features.get(column)
        if not isinstance(feature, datasets.ClassLabel):
            continue
        for label in column_values(split, column).unique().to_pylist():
            if label is not None and not UNLABELED <= label < feature.num_classes:
                raise InputError(f"The {name} split has label {label}, but {feature.num_classes} classes.")


def _group_cells(splits: Splits, column: str, options: ReadOptions) -> list[Any]:
    """A column that is plainly the group must be filled. One that is only named like a group may have gaps."""
    stated = [column_key(name) for name in options.columns.get("group", ())]
    if column_key(column) in ("group", *stated):
        for name, split in splits.items():
            if column not in split.features:
                if name != "unlabeled":
                    raise InputError(f"The {name} split lacks the column {column!r}, which other splits have.")
                continue
            is_empty = column_values(split, column).is_null().to_numpy(zero_copy_only=False)
            if is_empty.any():
                raise InputError(f"Row {is_empty.argmax()} of the {name} split has no group.")
    return cells_of_all(splits, column)


def _own_ids(splits: Splits) -> list[str] | None:
    """Return the cells of a column of ids or of file names, if there is one. Each split may number its own."""
    features = next(iter(splits.values())).features
    names = {column_key(name): name for name, feature in features.items() if kind_of(feature) in ("text", "integer")}
    for key in (OWN_ID, *ID_COLUMNS, *FILE_COLUMNS):
        if key in names and all(are_ids(cells_of_all({"": split}, names[key])) for split in splits.values()):
            return [str(cell) for cell in cells_of_all(splits, names[key])]
    return None


def _paths(splits: Splits, standard: Splits, media: str) -> list[str]:
    """Return each picture's own path or, where that tells less, a column of text that names its file."""
    paths = [path for split in standard.values() for path in paths_of(split, media)]
    features = next(iter(splits.values())).features
    text_columns = {column_key(name): name for name, feature in features.items() if kind_of(feature) == "text"}
    for key in (*FILE_COLUMNS, "key"):
        if key in text_columns:
            names = [cell or "" for cell in cells_of_all(splits, text_columns[key])]
            if not all(paths) or all(map(is_media_name, names)):
                paths = names
            break
    return below_common_folder(paths)


def _with_settled_rows(splits: Splits, settled: SettledRows) -> Splits:
    filled = {}
    rows_as_given = {}
    start = 0
    for name, split in splits.items():
        end = start + len(split)
        for column, values in settled.columns.items():
            split = with_column(split, column, values[start:end], settled.features[column])
        filled[name] = split.select_columns([column for column in ROLES if column in split.features])
        rows_as_given[name] = list(range(start, end))
        start = end
    if settled.rows_by_split == rows_as_given:
        return filled
    whole = datasets.concatenate_datasets(list(filled.values()))
    return {name: whole.select(rows) for name, rows in settled.rows_by_split.items()}
