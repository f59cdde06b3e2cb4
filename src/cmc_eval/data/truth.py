"""Whether a column holds classes, tags or numbers, and its values as that. Tags and numbers never become classes."""

import ast
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cmc_eval.data.roles import is_usual_name
from cmc_eval.data.spellings import NO_VALUE, usual_spellings
from cmc_eval.errors import InputError
from cmc_eval.files.listing import composed
from cmc_eval.files.numbers import check_decimal_marks, to_number
from cmc_eval.files.tables import column_key, is_number

Place = Callable[[int], str]
_QUANTITY = re.compile(
    r"(.*_)?(age|count|years?|price|weight|mass|size|length|area|score|speed|angle|distance|temperature|met(re|er)s|"
    r"mm|cm|kg|months?|days?|value|amount|number)(_.*)?|(n|num)_.*"
)
_MEASUREMENT = re.compile(r"\W?-?\d+([.,]\d+)+\s?\S{0,5}")  # 1.5 m, $3.20, 1,234.5
_WRITTEN_LIST = re.compile(r"[\[({].*[\])}]", re.DOTALL)
_BITS = re.compile(r"[01]([ ,;|]+[01])+")
_FEWEST_ROWS_TO_JUDGE = 20


class Truth(NamedTuple):
    column: str  # label, tags or numbers
    values: list[Any]  # a name, a list of names or a list of floats; None where a row has none
    names: tuple[str, ...] = ()  # of the numbers


def read_truth(
    columns: Mapping[str, Sequence[Any]], role: str, target: str | None, place: Place, *, is_declared: bool = False
) -> Truth:
    """`role` is the columns' stated one, or "" where they were found unasked. `target` is what the run predicts.

    Names that are declared, as in a `ClassLabel`, were not typed row by row, so each is taken as it is written.
    """
    if len(columns) > 1:
        return _from_several(columns, role if role in ("tags", "number") else target, place)
    [(name, given)] = columns.items()
    cells = [_plain(cell) for cell in given]
    if "number" not in (role, target) and (places := _as_indicators(cells)):
        return _from_several(places, "tags" if "tags" in (role, target) else None, place)
    kind = role if role in ("class", "tags", "number") else _kind(name, cells, role == "label", target)
    if kind == "number":
        return _numbers({name: cells}, place)
    if kind == "tags":
        separator = _separator(Counter(cell for cell in cells if isinstance(cell, str) and cell), are_tags=True)
        tags = [_tags(cell, separator) for cell in cells]
        if is_declared:
            return Truth("tags", tags)
        if role != "tags":
            _refuse_no_value(name, "tags", [own[0] if own and len(own) == 1 else None for own in tags], place)
        usual = usual_spellings(tag for own in tags for tag in own or ())
        return Truth("tags", [own and list(dict.fromkeys(usual.get(tag, tag) for tag in own)) for own in tags])
    labels = [None if cell in (None, "") else str(cell) for cell in cells]
    if is_declared:
        return Truth("label", labels)
    if role != "class":
        _refuse_no_value(name, "class", labels, place)
    names = set(filter(None, labels))
    whole = {name: name[:-2] for name in names if name.endswith(".0") and name[:-2] in names}
    labels = [label and whole.get(label, label) for label in labels]
    usual = usual_spellings(filter(None, labels))
    return Truth("label", [label and usual.get(label, label) for label in labels])


def _refuse_no_value(column: str, role: str, labels: Sequence[str | None], place: Place) -> None:
    for row, label in enumerate(labels):
        if label in NO_VALUE:
            raise InputError(
                f"{place(row)} has {label!r} as its {column}, which usually marks a missing value. Fill it in, or "
                f"remove the row. If it is a name, give --columns {role}={column}."
            )


def written_list(cell: object) -> Any:
    """pandas writes a cell that holds a list as Python would."""
    if not (isinstance(cell, str) and _WRITTEN_LIST.fullmatch(cell)):
        return cell
    try:
        with warnings.catch_warnings(action="ignore"):
            found = ast.literal_eval(re.sub(r"(?<=['\d])\s+(?=['\d])", ", ", cell) if "," not in cell else cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return cell
    return (
        sorted(found, key=str) if isinstance(found, set) else list(found) if isinstance(found, list | tuple) else cell
    )


def are_flags(cells: Sequence[Any]) -> bool:
    """Whether a column only says yes or no."""
    return all(_flag(cell) is not None for cell in set(map(str, cells)) - {"", "None"})


def _plain(cell: object) -> Any:
    if isinstance(cell, str):
        return written_list(composed(cell.strip()))
    return cell if cell is None or isinstance(cell, list) else None if cell != cell else str(cell)


def _as_indicators(cells: list[Any]) -> dict[str, list[Any]]:
    """Vectors of zeros and ones, as a column for each place. Read as tags, every item would have "0" and "1"."""
    vectors, width = [], 0
    for cell in cells:
        vector = re.split("[ ,;|]+", cell) if isinstance(cell, str) and _BITS.fullmatch(cell) else cell or None
        if vector is not None:
            width = width or len(vector)
            if not (
                isinstance(vector, list)
                and len(vector) == width > 1
                and all(each in (0, 1, "0", "1") for each in vector)
            ):
                return {}
        vectors.append(vector)
    return {str(at): [vector and str(vector[at]) for vector in vectors] for at in range(width)}


def _kind_of_lists(name: str, lists: list[list[Any]], target: str | None) -> str:
    values = [each for cell in lists for each in cell]
    if target == "number" or any(isinstance(each, float) and not each.is_integer() for each in values):
        return "number"
    are_points = len(set(map(len, lists))) == 1 and all(isinstance(each, int | float) for each in values)
    is_varied = are_points and len(lists) >= _FEWEST_ROWS_TO_JUDGE and len(set(values)) > 0.6 * len(lists)
    if is_varied and target != "tags" and not is_usual_name("tags", name):
        raise InputError(
            f"The column {name!r} has {len(lists[0])} whole numbers in every row, which could be tags or a position. "
            f"Give --columns number={name} or --columns tags={name}."
        )
    return "tags"


def _kind(name: str, cells: list[Any], is_stated: bool, target: str | None) -> str:
    if lists := [cell for cell in cells if isinstance(cell, list)]:
        return _kind_of_lists(name, lists, target)
    counts = Counter(cell for cell in cells if cell)
    numbers = {cell: to_number(cell) for cell in counts if is_number(cell)}
    is_named_tags = target == "tags" or is_usual_name("tags", name)
    separator = _separator(counts, are_tags=is_named_tags)
    if is_named_tags or separator in (";", "|") or (separator and target != "class" and len(numbers) < len(counts)):
        return "tags"
    is_varied = counts.total() >= _FEWEST_ROWS_TO_JUDGE and len(counts) > 0.6 * counts.total()
    has_fractions = any(math.isfinite(value) and not value.is_integer() for value in numbers.values())
    if target == "number" or (has_fractions and 2 * len(numbers) >= len(counts)):
        return "number"
    if is_varied and all(map(_MEASUREMENT.fullmatch, counts)):
        return "number"
    if not numbers or len(numbers) < len(counts) or target == "class":
        return "class"
    is_label = is_stated or is_usual_name("label", re.sub("_(number|num|no|value)$", "", column_key(name)))
    if not is_label and _QUANTITY.fullmatch(column_key(name)):
        return "number"
    has_gaps = max(numbers.values()) - min(numbers.values()) >= 2 * len(numbers)
    if is_varied and (has_gaps or not is_label):
        raise InputError(
            f"The column {name!r} has {len(counts):,} different whole numbers in {counts.total():,} rows, which could "
            f"be classes or a quantity. Give --columns number={name} or --columns class={name}."
        )
    return "class"


def _separator(counts: Counter[str], *, are_tags: bool) -> str | None:
    """Names of classes hold commas and spaces too, but their words seldom come again in other combinations."""
    for mark in ";|,+/ ":
        if not any(mark in cell for cell in counts):
            continue
        split = [_tags(cell, mark) or [] for cell in counts]
        uses = Counter(part for parts in split for part in parts)
        if mark in "+/" and not are_tags and all(map(str.isdecimal, uses)):
            continue  # grades such as 3+4 and 4+3
        recur = 2 * sum(count > 1 for count in uses.values()) >= len(uses)
        alone = sum(len(parts) == 1 and uses[parts[0]] > 1 for parts in split)
        shared = any(uses[part] > 1 for parts in split if len(parts) > 1 for part in parts)
        if mark in ";|" and (are_tags or shared or 2 * sum(mark in cell for cell in counts) >= len(counts)):
            return mark
        if mark == "," and (are_tags or (recur and (alone or len(split) > len(uses)))):
            return mark
        are_ids = mark == " " and all(map(str.isdecimal, uses))
        if are_ids or (recur and (are_tags or (alone > 1 and len(split) >= 1.5 * len(uses)))):
            return mark
    return None


def _tags(cell: object, separator: str | None) -> list[str] | None:
    if cell is None:
        return None
    parts = cell if isinstance(cell, list) else str(cell).split(separator) if separator else [cell]
    return list(dict.fromkeys(filter(None, (composed(str(part).strip()) for part in parts))))


def _flag(cell: str) -> bool | None:
    word = cell.strip().lower().removesuffix(".0").removesuffix(",0")
    return True if word in ("1", "true", "yes") else False if word in ("0", "-1", "false", "no") else None


def _from_several(columns: Mapping[str, Sequence[Any]], kind: str | None, place: Place) -> Truth:
    """A column for each class or tag, or for each number."""
    texts = {name: [_plain(cell) for cell in cells] for name, cells in columns.items()}
    if kind == "number" or (kind != "tags" and not all(map(are_flags, texts.values()))):
        return _numbers(texts, place)
    rows: list[list[str] | None] = []
    for row, own in enumerate(zip(*texts.values(), strict=True)):
        flags = {name: _flag(str(cell)) for name, cell in zip(texts, own, strict=True)}
        if any(own) and (odd := [name for name, flag in flags.items() if flag is None]):
            raise InputError(f"{place(row)}: expected 0 or 1 as {odd[0]}, got {texts[odd[0]][row] or ''!r:.40}.")
        rows.append([name for name, flag in flags.items() if flag] if any(own) else None)
    for name, cells in texts.items():
        if {"0", "-1"} <= {str(cell).removesuffix(".0") for cell in cells}:
            raise InputError(f"The column {name!r} has 1, 0 and -1. Decide whether -1 is present, and write 1 or 0.")
    if kind != "tags" and all(tags is None or len(tags) == 1 for tags in rows):
        return Truth("label", [tags and tags[0] for tags in rows])
    return Truth("tags", rows)


def _numbers(columns: Mapping[str, list[Any]], place: Place) -> Truth:
    [(name, cells), *others] = columns.items()
    if not others and (width := max((len(cell) for cell in cells if isinstance(cell, list)), default=0)):
        for row, cell in enumerate(cells):
            if cell and not (isinstance(cell, list) and len(cell) == width):
                raise InputError(f"{place(row)}: expected {width} numbers as {name}, got {cell!r:.40}.")
        columns = {f"{name}_{at}": [str(cell[at]) if cell else None for cell in cells] for at in range(width)}
    is_filled = [any(row) for row in zip(*columns.values(), strict=True)]
    for name, cells in columns.items():
        for row, cell in enumerate(cells):
            if is_filled[row] and not (isinstance(cell, str) and is_number(cell) and math.isfinite(to_number(cell))):
                raise InputError(
                    f"{place(row)}: expected a number as {name}, got {cell or ''!r:.40}. Write the number alone, or "
                    "remove the row."
                )
    check_decimal_marks([[cell or "" for cell in cells] for cells in columns.values()], place)
    rows = zip(*columns.values(), strict=True)
    return Truth("numbers", [[*map(to_number, row)] if any(row) else None for row in rows], tuple(columns))
