"""CSV and TSV columns as numbers, with a decimal point or a decimal comma."""

from pathlib import Path

import numpy as np

from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.column_names import PREDICTION_NAMES, REFERENCE_NAMES, ROW_NAMES, TEXT_ID_NAMES, find_columns
from cmc_eval.files.limits import Limits
from cmc_eval.files.numbers import check_decimal_marks, to_numbers
from cmc_eval.files.tables import is_number, read_table

_BYTES_PER_COLUMN = 1000  # its own objects, which outweigh the cells of a wide, short table
_ID_NAMES = (*ROW_NAMES, *TEXT_ID_NAMES)


def read_table_columns(path: Path, limits: Limits) -> ArrayFile:
    table = read_table(path, column_names=(*PREDICTION_NAMES, *REFERENCE_NAMES, *_ID_NAMES))
    limits.check_bytes(len(table.rows[0]) * _BYTES_PER_COLUMN, path)
    columns = list(zip(*table.rows, strict=True))
    header = table.header or [""] * len(columns)

    numeric = {position for position, cells in enumerate(columns) if all(map(is_number, cells))}
    for position in find_columns(header, _ID_NAMES):
        if all(cell.isdecimal() for cell in columns[position]):
            numeric.discard(position)  # ids stay as they are written: 007 is not 7
    numeric_columns = [columns[position] for position in sorted(numeric)]
    check_decimal_marks(numeric_columns, lambda row: f"{path}, line {table.lines[row]}")

    arrays = []
    for position, (name, cells) in enumerate(zip(header, columns, strict=True)):
        if position in numeric:
            arrays.append(NamedArray(name, to_numbers(cells)))
        elif name or any(cells):  # not a spreadsheet's empty margin
            arrays.append(NamedArray(name, np.array(cells, object)))
    index = None if table.index is None else np.array(table.index, object)
    return ArrayFile(path, arrays, is_table=True, lines=table.lines, index=index)
