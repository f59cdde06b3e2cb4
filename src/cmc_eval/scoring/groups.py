"""The column of a file of predictions or labels that says which rows share a patient, a slide or a clip."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from cmc_eval.data.group_names import may_name_groups, names_groups, names_people
from cmc_eval.files.array_file import NamedArray
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import composed
from cmc_eval.files.tables import is_number
from cmc_eval.findings import info, report


def without_group_columns(columns: Sequence[NamedArray]) -> list[NamedArray]:
    """Return the columns less those that name groups and cannot be scores, unless that would leave none."""
    beside_fractions = any(map(_has_fractions, columns))
    kept = [column for column in columns if not _is_surely_about_groups(column, beside_fractions)]
    return kept or list(columns)


def possible_group_columns(
    columns: Iterable[NamedArray], row_count: int, classes: Collection[str]
) -> dict[str, np.ndarray]:
    """Return, by name, the columns that are named like a group, with a key for each row and "" for a blank."""
    possible = {}
    for column in columns:
        if column.values.shape != (row_count,) or column.name in classes:
            continue
        if may_name_groups(column.name) and not _has_fractions(column):
            possible[column.name] = _as_keys(column.values)
    return possible


def find_groups(columns: Mapping[str, np.ndarray], labels: np.ndarray) -> np.ndarray | None:
    """Return each row's group, numbered from 0, or None where no column plainly joins any rows.

    `columns` come from `possible_group_columns`. Of several, `group` is taken first, then one of people, and then
    the one with the fewest groups.
    """
    if not columns:
        return None
    label_keys = _as_keys(labels)
    groupings = {}
    for name, keys in columns.items():
        distinct = set(keys) - {""}
        if not names_groups(name, distinct):
            continue
        if column_key(name) != "group" and (len(distinct) < 2 or np.array_equal(keys, label_keys)):
            continue
        groups = _numbered(keys)
        if groups.max() + 1 < len(groups):
            groupings[name] = groups
    if not groupings:
        return None

    def preference(name: str) -> tuple[bool, bool, int]:
        return column_key(name) == "group", names_people(name), -int(groupings[name].max())

    best = max(groupings, key=preference)
    groups = groupings[best]
    message = (
        f"{groups.max() + 1:,} groups are taken from the column {best!r}, and each is one observation in the "
        "intervals. If the items are independent, remove that column."
    )
    report(info("groups_found", message))
    return groups


def _is_surely_about_groups(column: NamedArray, beside_fractions: bool) -> bool:
    """The name alone does not tell: "person", "mouse" and "group" are also classes, and scores may be whole."""
    if column.values.ndim != 1 or not may_name_groups(column.name) or _has_fractions(column):
        return False
    key = column_key(column.name)
    if key.endswith("id"):
        return True
    if column.is_numeric:
        return key == "group" and beside_fractions and bool((column.values > 1).any())
    return column.is_text and not any(is_number(str(cell)) for cell in column.values)


def _has_fractions(column: NamedArray) -> bool:
    return column.is_float and not np.array_equal(column.values, np.trunc(column.values), equal_nan=True)


def _as_keys(values: np.ndarray) -> np.ndarray:
    """Return text that is equal for P07 and p07, and for 7 and the 7.0 that pandas writes in a column with a gap."""
    keys = []
    for cell in values.tolist():
        is_blank = cell is None or (isinstance(cell, float) and np.isnan(cell))
        keys.append("" if is_blank else composed(str(cell).strip()).casefold().removesuffix(".0"))
    return np.array(keys, object)


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Return a number for each row's group. A row with a blank is a group by itself."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(key or row, len(numbers)) for row, key in enumerate(keys)])
