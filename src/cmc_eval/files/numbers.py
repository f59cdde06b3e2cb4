"""Cells of text as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cmc_eval.errors import InputError

_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand and more, or one and a bit
# Beside whole numbers the two readings rank differently. A point is doubted only beside large ones.
_DIGITS_THAT_RAISE_DOUBT = {",": 1, ".": 3}


def to_numbers(cells: Sequence[str]) -> np.ndarray:
    """Return integers if every cell is one, and otherwise floats."""
    try:
        return np.array([int(cell) for cell in cells], np.int64)
    except (ValueError, OverflowError):
        return np.array([to_number(cell) for cell in cells])


def to_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def check_decimal_marks(columns: Sequence[Sequence[str]], place: Callable[[int], str]) -> None:
    """Refuse numbers whose point or comma could be a thousands separator. `place` names a row."""
    all_text = "".join("".join(column) for column in columns)
    if "," in all_text and "." in all_text:
        comma_row, comma_cell = next(_cells_with(",", columns))
        point_row, point_cell = next(_cells_with(".", columns))
        raise InputError(
            f"There are both {comma_cell!r} ({place(comma_row)}) and {point_cell!r} ({place(point_row)}). "
            "Use one decimal mark and no thousands separator."
        )
    for mark in ",.":
        if mark in all_text and _could_separate_thousands(mark, columns):
            row, cell = next(_cells_with(mark, columns))
            raise InputError(
                f"{place(row)}: {cell!r} could have a decimal mark or a thousands separator. "
                "Save whole numbers with no separator, or fractions with other than three decimals."
            )


def _cells_with(mark: str, columns: Sequence[Sequence[str]]) -> Iterator[tuple[int, str]]:
    """Yield the row and the text of each cell that holds `mark`."""
    for column in columns:
        for row, cell in enumerate(column):
            if mark in cell:
                yield row, cell


def _could_separate_thousands(mark: str, columns: Sequence[Sequence[str]]) -> bool:
    most_digits = 0
    for column in columns:
        for cell in column:
            if mark not in cell:
                most_digits = max(most_digits, len(cell.lstrip("-")))
            elif not _GROUPED.fullmatch(cell):
                return False
    return most_digits >= _DIGITS_THAT_RAISE_DOUBT[mark]
