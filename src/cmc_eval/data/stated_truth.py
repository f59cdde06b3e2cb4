"""Tags, numbers and splits in the columns of a `DatasetDict`."""

from bisect import bisect_right
from itertools import accumulate

import datasets
import numpy as np
import pyarrow as pa

from cmc_eval.data.content import as_keys, item_digests, media_column
from cmc_eval.data.copies import copy_keys_of_splits
from cmc_eval.data.labels import cells_of, with_column
from cmc_eval.data.roles import LABEL_ROLES, kind_of
from cmc_eval.data.source import NUMBERS, CacheDir
from cmc_eval.data.splits import is_split_column, name_splits, seeded_split, split_of_cell
from cmc_eval.data.truth import read_truth
from cmc_eval.errors import InputError

Splits = dict[str, datasets.Dataset]
Roles = dict[str, list[str]]


def divided_by_column(splits: Splits, stated: list[str] | None) -> tuple[Splits, str | None]:
    """By the stated column; or, where there is one split only, by one that names splits. Also gives that column."""
    first = next(iter(splits.values()))
    found = [name for name in first.features if len(splits) == 1 and kind_of(first.features[name]) in ("text", "class")]
    found = [
        name
        for name in found
        if len(seen := set(cells_of(first, name))) > 1 and name != "label" and is_split_column("", seen)
    ]
    if (column := next(iter(stated or found), None)) is None:
        return splits, None
    rows = datasets.concatenate_datasets(list(splits.values()))
    cells = cells_of(rows, column)
    known = {cell: split_of_cell(column, str(cell)) for cell in set(cells)}
    if odd := [cell for cell in known if known[cell] is None]:
        raise InputError(f"Row {cells.index(odd[0])} has the split {odd[0]!r}. Use train, validation or test.")
    names = np.array([known[cell] for cell in cells])
    rows = rows.remove_columns(column)
    return {
        name: rows.select(np.flatnonzero(names == name)) for name in name_splits(set(names.tolist()), "The dataset")
    }, column


def with_seeded_test(data: datasets.DatasetDict, cache_dir: CacheDir) -> datasets.DatasetDict:
    """Of standardized data that has `train` alone."""
    rows = data["train"]
    digests = item_digests(rows, media_column(rows.features), cache_dir=cache_dir)
    keys = as_keys(copy_keys_of_splits([rows], [digests], cache_dir)[0])
    groups = cells_of(rows, "group") if "group" in rows.features else [*map(str, range(len(rows)))]
    parts = seeded_split(groups, keys=keys, labels=cells_of(rows, "label") if "label" in rows.features else ())
    return datasets.DatasetDict({name: rows.select(numbers) for name, numbers in parts.items()})


def with_truth_read(
    splits: Splits, roles: Roles, is_stated: bool, target: str | None
) -> tuple[Splits, Roles, tuple[str, ...]]:
    """Puts tags and numbers into their standard columns. Also gives the roles then, and the numbers' names."""
    role = next((each for each in LABEL_ROLES if each in roles), None)
    if role is None:
        return splits, roles, ()
    names, others = roles[role], {each: own for each, own in roles.items() if each not in LABEL_ROLES}
    holders = {key: rows for key, rows in splits.items() if set(names) <= rows.features.keys()}
    feature = next(iter(holders.values())).features[names[0]]
    as_classes = splits, others | {"label": names}, ()
    if (
        len(names) == 1
        and kind_of(feature) == "class"
        and role in ("label", "class")
        and target not in ("tags", "number")
    ):
        return as_classes
    if names == ["numbers"] and feature == NUMBERS:
        return splits, others | {"numbers": names}, ()
    starts = [0, *accumulate(map(len, holders.values()))]

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return f"Row {row - starts[at]} of the {list(holders)[at]} split"

    declared = getattr(getattr(feature, "feature", feature), "names", None)
    columns = {name: [cell for rows in holders.values() for cell in cells_of(rows, name)] for name in names}
    truth = read_truth(columns, role if is_stated or role != "label" else "", target, place, is_declared=bool(declared))
    if truth.column == "label" and len(names) == 1 and kind_of(feature) not in ("number", "list"):
        is_as_written = kind_of(feature) != "text" or set(truth.values) - {None} == set(columns[names[0]]) - {None, ""}
        if is_as_written:
            return as_classes
    values, kind = truth.values, NUMBERS if truth.column == "numbers" else datasets.Value("string")
    if truth.column == "tags":
        found = {tag for tags in values for tag in tags or ()}
        kind = datasets.List(
            datasets.ClassLabel(names=declared or sorted(found, key=lambda tag: (tag.isdecimal() and int(tag), tag)))
        )
        values = [tags and sorted(map(kind.feature.str2int, tags)) for tags in values]
    result, arrow_type = {}, datasets.Features(own=kind).arrow_schema.types[0]
    for key, rows in splits.items():
        start = starts[list(holders).index(key)] if key in holders else None
        own = [None] * len(rows) if start is None else values[start : start + len(rows)]
        if start is not None and truth.column != "label" and 0 < own.count(None) < len(own):
            raise InputError(f"{place(start + own.index(None))} has no {truth.column}. Fill it in, or remove the row.")
        rows = rows.remove_columns([name for name in names if name in rows.features])
        result[key] = with_column(rows, truth.column, pa.array(own, arrow_type), kind)
    return result, others | {truth.column: [truth.column]}, truth.names
