"""Whether a column holds classes, tags or numbers, judged by its name and its values."""

import math
import re
from collections import Counter
from typing import Any

from cmc_eval.data.roles import is_usual_name
from cmc_eval.errors import InputError
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import composed
from cmc_eval.files.numbers import to_number
from cmc_eval.files.tables import is_number

_QUANTITY = re.compile(
    r"(.*_)?(age|count|years?|price|weight|mass|size|length|area|score|speed|angle|distance|temperature|met(re|er)s|"
    r"mm|cm|kg|months?|days?|value|amount|number)(_.*)?|(n|num)_.*"
)
_MEASUREMENT = re.compile(r"\W?-?\d+([.,]\d+)+\s?\S{0,5}")  # 1.5 m, $3.20, 1,234.5
_FEWEST_ROWS_TO_JUDGE = 20
_MOST_CLASSES_PER_ROW = 0.6


def guess_kind(name: str, cells: list[Any], target: str | None, *, is_stated_label: bool) -> str:
    """Return "class", "tags" or "number". Each cell is text, a list or None, and `target` is what the run predicts."""
    lists = [cell for cell in cells if isinstance(cell, list)]
    if lists:
        return _kind_of_lists(name, lists, target)
    if target == "tags" or is_usual_name("tags", name):
        return "tags"

    counts = Counter(cell for cell in cells if cell)
    numbers = [to_number(cell) for cell in counts if is_number(cell)]
    has_words = len(numbers) < len(counts)
    separator = tag_separator(counts, are_tags=False)
    if separator in (";", "|") or (separator and has_words and target != "class"):
        return "tags"

    has_fractions = any(math.isfinite(number) and not number.is_integer() for number in numbers)
    if target == "number" or (has_fractions and 2 * len(numbers) >= len(counts)):
        return "number"
    if _is_varied(len(counts), counts.total()) and all(map(_MEASUREMENT.fullmatch, counts)):
        return "number"
    if not numbers or has_words or target == "class":
        return "class"
    return _kind_of_whole_numbers(name, numbers, counts.total(), is_stated_label)


def tag_separator(counts: Counter[str], *, are_tags: bool) -> str | None:
    """Return the mark between the tags of a cell, if any. `counts` has the column's distinct cells."""
    for mark in ";|,+/ ":
        if any(mark in cell for cell in counts) and _separates_tags(mark, counts, are_tags):
            return mark
    return None


def split_tags(cell: object, separator: str | None) -> list[str]:
    """Return a cell's distinct tags, in order."""
    if isinstance(cell, list):
        parts = cell
    elif separator:
        parts = str(cell).split(separator)
    else:
        parts = [cell]
    tags = [composed(str(part).strip()) for part in parts]
    return list(dict.fromkeys(tag for tag in tags if tag))


def _is_varied(distinct_values: int, rows: int) -> bool:
    """Return whether so few values recur that they are unlike classes."""
    return rows >= _FEWEST_ROWS_TO_JUDGE and distinct_values > _MOST_CLASSES_PER_ROW * rows


def _kind_of_lists(name: str, lists: list[list[Any]], target: str | None) -> str:
    values = [value for cell in lists for value in cell]
    if target == "number" or any(isinstance(value, float) and not value.is_integer() for value in values):
        return "number"
    if target == "tags" or is_usual_name("tags", name):
        return "tags"
    could_be_points = len(set(map(len, lists))) == 1 and all(isinstance(value, int | float) for value in values)
    if could_be_points and _is_varied(len(set(values)), len(lists)):
        raise InputError(
            f"The column {name!r} has {len(lists[0])} whole numbers in every row, which could be tags or a position. "
            f"Give --columns number={name} or --columns tags={name}."
        )
    return "tags"


def _kind_of_whole_numbers(name: str, distinct_numbers: list[float], rows: int, is_stated_label: bool) -> str:
    key = column_key(name)
    is_label = is_stated_label or is_usual_name("label", re.sub("_(number|num|no|value)$", "", key))
    if not is_label and _QUANTITY.fullmatch(key):
        return "number"
    has_gaps = max(distinct_numbers) - min(distinct_numbers) >= 2 * len(distinct_numbers)
    if _is_varied(len(distinct_numbers), rows) and (has_gaps or not is_label):
        raise InputError(
            f"The column {name!r} has {len(distinct_numbers):,} different whole numbers in {rows:,} rows, which could "
            f"be classes or a quantity. Give --columns number={name} or --columns class={name}."
        )
    return "class"


def _separates_tags(mark: str, counts: Counter[str], are_tags: bool) -> bool:
    """Names of classes hold commas and spaces too, but their words seldom come again in other combinations."""
    combinations = [split_tags(cell, mark) for cell in counts]
    uses = Counter(part for parts in combinations for part in parts)
    are_numbers = all(map(str.isdecimal, uses))
    if mark in "+/" and are_numbers and not are_tags:
        return False  # grades such as 3+4 and 4+3
    if mark == " " and are_numbers:
        return True
    if mark in ";|," and are_tags:
        return True
    if mark in ";|":
        is_in_most_cells = 2 * sum(mark in cell for cell in counts) >= len(counts)
        joined_parts = [part for parts in combinations if len(parts) > 1 for part in parts]
        if is_in_most_cells or any(uses[part] > 1 for part in joined_parts):
            return True

    most_parts_recur = 2 * sum(count > 1 for count in uses.values()) >= len(uses)
    if not most_parts_recur:
        return False
    parts_also_alone = sum(len(parts) == 1 and uses[parts[0]] > 1 for parts in combinations)
    if mark == ",":
        return parts_also_alone > 0 or len(combinations) > len(uses)
    return are_tags or (parts_also_alone > 1 and len(combinations) >= 1.5 * len(uses))
