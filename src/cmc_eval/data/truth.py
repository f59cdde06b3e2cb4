"""A column's values as classes, tags or numbers. Tags and numbers never become classes."""

import ast
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cmc_eval.data.roles import UNKNOWN_TAGS
from cmc_eval.data.spellings import NO_VALUE, usual_spellings
from cmc_eval.data.truth_kind import guess_kind, split_tags, tag_separator
from cmc_eval.errors import InputError
from cmc_eval.files.listing import composed
from cmc_eval.files.numbers import check_decimal_marks, to_number
from cmc_eval.files.tables import is_number

Place = Callable[[int], str]  # names a row, for messages
_WRITTEN_LIST = re.compile(r"[\[({].*[\])}]", re.DOTALL)
_SPACE_BETWEEN_ITEMS = re.compile(r"(?<=['\d])\s+(?=['\d])")
_BITS = re.compile(r"[01]([ ,;|]+[01])+")


class Truth(NamedTuple):
    column: str  # label, tags or numbers
    values: list[Any]  # a name, a list of names or a list of floats; None where a row has none
    names: tuple[str, ...] = ()  # of the numbers
    unknown_tags: list[list[str]] | None = None  # for each row, where any cell is unknown

    @property
    def columns(self) -> dict[str, list[Any]]:
        """The values by standard column."""
        if self.unknown_tags is None:
            return {self.column: self.values}
        return {self.column: self.values, UNKNOWN_TAGS: self.unknown_tags}


def read_truth(
    columns: Mapping[str, Sequence[Any]], role: str, target: str | None, place: Place, *, is_declared: bool = False
) -> Truth:
    """Return what the columns say of each row.

    `role` is the columns' stated one, or "" where they were found unasked. `target` is what the run predicts. Names
    that are declared, as in a `ClassLabel`, were not typed row by row, so each is taken as it is written.
    """
    if len(columns) > 1:
        return _read_several_columns(columns, role if role in ("tags", "number") else target, place)
    [(name, given_cells)] = columns.items()
    cells = [_normalised(cell) for cell in given_cells]
    if "number" not in (role, target):
        indicators = _as_indicator_columns(cells)
        if indicators:
            return _read_several_columns(indicators, "tags" if "tags" in (role, target) else None, place)

    is_kind_stated = role in ("class", "tags", "number")
    kind = role if is_kind_stated else guess_kind(name, cells, target, is_stated_label=role == "label")
    if kind == "number":
        return _read_numbers({name: cells}, place)
    if kind == "tags":
        tags = _split_into_tags(cells)
        if is_declared:
            return Truth("tags", tags)
        if not is_kind_stated:
            only_tags = [row_tags[0] if row_tags and len(row_tags) == 1 else None for row_tags in tags]
            _refuse_no_value(name, "tags", only_tags, place)
        return Truth("tags", _tags_in_usual_spellings(tags))
    labels = [None if cell in (None, "") else str(cell) for cell in cells]
    if is_declared:
        return Truth("label", labels)
    if not is_kind_stated:
        _refuse_no_value(name, "class", labels, place)
    return Truth("label", _labels_in_usual_spellings(labels))


def written_list(cell: object) -> Any:
    """Return the list that a cell's text spells, as pandas writes one; and any other cell as it is."""
    if not isinstance(cell, str) or not _WRITTEN_LIST.fullmatch(cell):
        return cell
    text = cell if "," in cell else _SPACE_BETWEEN_ITEMS.sub(", ", cell)  # NumPy writes no commas
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return cell
    if isinstance(value, set):
        return sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(value)
    return cell


def are_flags(cells: Sequence[Any]) -> bool:
    """Return whether a column only says yes or no, where it says anything."""
    return all(_as_flag(str(cell)) is not None or _is_unknown(cell) for cell in set(map(str, cells)) - {"None"})


def _is_unknown(cell: object) -> bool:
    return not cell or str(cell) in NO_VALUE or str(cell).lower() == "unknown"


def _normalised(cell: object) -> Any:
    """Return the cell as text, a list or None."""
    if isinstance(cell, str):
        return written_list(composed(cell.strip()))
    if cell is None or isinstance(cell, list):
        return cell
    if cell != cell:  # NaN is not itself
        return None
    return str(cell)


def _split_into_tags(cells: list[Any]) -> list[list[str] | None]:
    counts = Counter(cell for cell in cells if isinstance(cell, str) and cell)
    separator = tag_separator(counts, are_tags=True)
    return [None if cell is None else split_tags(cell, separator) for cell in cells]


def _tags_in_usual_spellings(tags: list[list[str] | None]) -> list[list[str] | None]:
    usual = usual_spellings(tag for row_tags in tags if row_tags for tag in row_tags)
    respelt: list[list[str] | None] = []
    for row_tags in tags:
        if row_tags is None:
            respelt.append(None)
        else:
            respelt.append(list(dict.fromkeys(usual.get(tag, tag) for tag in row_tags)))
    return respelt


def _labels_in_usual_spellings(labels: list[str | None]) -> list[str | None]:
    names = {label for label in labels if label}
    whole_numbers = {name: name[:-2] for name in names if name.endswith(".0") and name[:-2] in names}
    labels = _renamed(labels, whole_numbers)
    return _renamed(labels, usual_spellings(label for label in labels if label))


def _renamed(labels: list[str | None], new_names: Mapping[str, str]) -> list[str | None]:
    return [None if label is None else new_names.get(label, label) for label in labels]


def _refuse_no_value(column: str, role: str, labels: Sequence[str | None], place: Place) -> None:
    for row, label in enumerate(labels):
        if label in NO_VALUE:
            raise InputError(
                f"{place(row)} has {label!r} as its {column}, which usually marks a missing value. Fill it in, or "
                f"remove the row. If it is a name, give --columns {role}={column}."
            )


def _as_indicator_columns(cells: list[Any]) -> dict[str, list[str | None]]:
    """Return vectors of zeros and ones as a column for each position, and nothing for other cells.

    Read as tags, every item would have "0" and "1".
    """
    vectors: list[list[Any] | None] = []
    width = 0
    for cell in cells:
        if not cell:
            vectors.append(None)
            continue
        vector = re.split("[ ,;|]+", cell) if isinstance(cell, str) and _BITS.fullmatch(cell) else cell
        if not isinstance(vector, list) or not all(value in (0, 1, "0", "1") for value in vector):
            return {}
        width = width or len(vector)
        if width == 1 or len(vector) != width:
            return {}
        vectors.append(vector)
    return {str(position): _texts_at(position, vectors) for position in range(width)}


def _texts_at(position: int, vectors: Sequence[Sequence[Any] | None]) -> list[str | None]:
    return [str(vector[position]) if vector else None for vector in vectors]


def _as_flag(cell: str) -> bool | None:
    word = cell.strip().lower().removesuffix(".0").removesuffix(",0")
    if word in ("1", "true", "yes"):
        return True
    if word in ("0", "-1", "false", "no"):
        return False
    return None


def _read_several_columns(columns: Mapping[str, Sequence[Any]], kind: str | None, place: Place) -> Truth:
    """Read a column for each class or tag, or for each number."""
    columns = {name: [_normalised(cell) for cell in cells] for name, cells in columns.items()}
    if kind == "number" or (kind != "tags" and not all(map(are_flags, columns.values()))):
        return _read_numbers(columns, place)

    tags = _flagged_columns(columns, place)
    for name, cells in columns.items():
        if {"0", "-1"} <= {str(cell).removesuffix(".0") for cell in cells}:
            raise InputError(
                f"The column {name!r} has 1, 0 and -1. Write 1 for present, 0 for absent and ? for unknown."
            )
    unknown_tags = _unknown_cells(columns, tags)
    if any(unknown_tags):
        return Truth("tags", tags, unknown_tags=unknown_tags)
    is_one_hot = all(row_tags is None or len(row_tags) == 1 for row_tags in tags)
    if is_one_hot and kind != "tags":
        return Truth("label", [row_tags[0] if row_tags else None for row_tags in tags])
    return Truth("tags", tags)


def _flagged_columns(columns: Mapping[str, Sequence[Any]], place: Place) -> list[list[str] | None]:
    """Return, for each row, the names of the columns that say yes; and None for a row that is blank."""
    tags: list[list[str] | None] = []
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        if not any(cells):
            tags.append(None)
            continue
        row_tags = []
        for name, cell in zip(columns, cells, strict=True):
            flag = _as_flag(str(cell))
            if flag is None and not _is_unknown(cell):
                raise InputError(f"{place(row)}: expected 0 or 1 as {name}, got {cell or ''!r:.40}.")
            if flag:
                row_tags.append(name)
        tags.append(row_tags)
    return tags


def _unknown_cells(columns: Mapping[str, Sequence[Any]], tags: Sequence[list[str] | None]) -> list[list[str]]:
    """Return, for each row that has truth, the names of the columns that do not say."""
    unknown_tags: list[list[str]] = [[] for _ in tags]
    for name, cells in columns.items():
        rows = [row for row, cell in enumerate(cells) if tags[row] is not None and _is_unknown(cell)]
        has_blanks = any(not cells[row] for row in rows)
        if has_blanks and {_as_flag(str(cell)) for cell in cells} == {True, None}:
            raise InputError(
                f"The column {name!r} has blank cells and no 0, so a blank could mean absent or unknown. Write 0 for "
                "absent, and ? for unknown."
            )
        for row in rows:
            unknown_tags[row].append(name)
    return unknown_tags


def _read_numbers(columns: Mapping[str, Sequence[Any]], place: Place) -> Truth:
    if len(columns) == 1:
        [(name, cells)] = columns.items()
        columns = _with_lists_as_columns(name, cells, place)
    rows = list(zip(*columns.values(), strict=True))
    is_filled = [any(row) for row in rows]
    for name, cells in columns.items():
        for row, cell in enumerate(cells):
            if is_filled[row] and not _is_finite_number(cell):
                raise InputError(
                    f"{place(row)}: expected a number as {name}, got {cell or ''!r:.40}. Write the number alone, or "
                    "remove the row."
                )
    check_decimal_marks([[cell or "" for cell in cells] for cells in columns.values()], place)
    numbers = [list(map(to_number, row)) if any(row) else None for row in rows]
    return Truth("numbers", numbers, tuple(columns))


def _with_lists_as_columns(name: str, cells: Sequence[Any], place: Place) -> dict[str, Sequence[Any]]:
    """Return a column of lists as a column for each position, and any other as it is."""
    width = max((len(cell) for cell in cells if isinstance(cell, list)), default=0)
    if not width:
        return {name: cells}
    for row, cell in enumerate(cells):
        if cell and not (isinstance(cell, list) and len(cell) == width):
            raise InputError(f"{place(row)}: expected {width} numbers as {name}, got {cell!r:.40}.")
    return {f"{name}_{position}": _texts_at(position, cells) for position in range(width)}


def _is_finite_number(cell: object) -> bool:
    return isinstance(cell, str) and is_number(cell) and math.isfinite(to_number(cell))
