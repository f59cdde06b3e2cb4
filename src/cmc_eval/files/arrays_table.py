"""CSV and TSV columns as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import (
    PREDICTION_NAMES,
    REFERENCE_NAMES,
    ROW_NAMES,
    TEXT_ID_NAMES,
    ArrayFile,
    Entry,
    Limits,
)
from cmc_eval.files.tables import Table, is_number, read_table

_BYTES_PER_COLUMN = 1000  # its own objects, which outweigh the cells of a wide, short table
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand and more, or one and a bit


def read_table_columns(path: Path, limits: Limits) -> ArrayFile:
    table = read_table(path, column_names=(*PREDICTION_NAMES, *REFERENCE_NAMES, *ROW_NAMES, *TEXT_ID_NAMES))
    limits.check_bytes(len(table.rows[0]) * _BYTES_PER_COLUMN, path)
    columns = list(zip(*table.rows, strict=True))
    # Ids stay as they are written: 007 is not 7.
    ids = {at for at in table.find((*ROW_NAMES, *TEXT_ID_NAMES)) if all(cell.isdecimal() for cell in columns[at])}
    numeric = {at for at, column in enumerate(columns) if at not in ids and all(map(is_number, column))}
    _check_decimal_marks([columns[at] for at in sorted(numeric)], table, path)
    entries = [
        Entry(name, _to_numbers(column) if at in numeric else np.array(column, object))
        for at, (name, column) in enumerate(zip(table.header or [""] * len(columns), columns, strict=True))
        if name or any(column)  # a spreadsheet's empty margin
    ]
    index = None if table.index is None else np.array(table.index, object)
    return ArrayFile(path, entries, is_table=True, lines=table.lines, index=index)


def _to_numbers(cells: Sequence[str]) -> np.ndarray:
    try:
        return np.array([int(cell) for cell in cells], np.int64)
    except (ValueError, OverflowError):
        return np.array([float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells])


def _check_decimal_marks(columns: list[tuple[str, ...]], table: Table, path: Path) -> None:
    """Refuse numbers whose point or comma could be a thousands separator."""

    def cells_with(mark: str) -> list[tuple[int, str]]:
        return [(row, cell) for column in columns for row, cell in enumerate(column) if mark in cell]

    text = "".join(map("".join, columns))
    marks = [mark for mark in ",." if mark in text]
    if len(marks) == 2:
        (comma_row, comma), (point_row, point) = cells_with(",")[0], cells_with(".")[0]
        raise InputError(
            f"{path} has both {comma!r} (line {table.lines[comma_row]}) and {point!r} (line {table.lines[point_row]}). "
            "Use one decimal mark and no thousands separator."
        )
    for mark in marks:
        if not all(_GROUPED.fullmatch(cell) for column in columns for cell in column if mark in cell):
            continue
        # Beside whole numbers the two readings rank differently. A point is doubted only beside large ones.
        digits = max((len(cell.lstrip("-")) for column in columns for cell in column if mark not in cell), default=0)
        if digits >= (1 if mark == "," else 3):
            row, cell = cells_with(mark)[0]
            raise InputError(
                f"{path}, line {table.lines[row]}: {cell!r} could have a decimal mark or a thousands separator. "
                "Save whole numbers with no separator, or fractions with other than three decimals."
            )
