"""CSV and TSV files as people, spreadsheets and pandas save them."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmc_eval.errors import InputError, explained
from cmc_eval.files.column_names import find_columns
from cmc_eval.files.listing import is_media_name, suffix
from cmc_eval.files.text import read_text
from cmc_eval.findings import info, report

_DELIMITERS = "\t;|,"  # of those that fit equally, the first wins: commas also occur in numbers and sentences
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"[-+\u2212]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_INDEX_NAME = re.compile(r"(unnamed: \d+(\.\d+)?)?", re.IGNORECASE)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)

_Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class TextTable:
    """Rows of one width, with cells stripped of surrounding spaces."""

    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file, for messages
    index: list[str] | None = None  # pandas' row numbers, taken out of `header` and `rows`


def read_table(path: str | os.PathLike[str], *, column_names: Collection[str] = ()) -> TextTable:
    """Read a table, finding its encoding, delimiter and header, and leaving out titles and blank rows.

    A header is a row that has one of `column_names`, pandas' empty first cell, or words above numbers or file
    names. A table of other text therefore needs `column_names` for its header to be seen.
    """
    numbered_rows = _split_into_rows(read_text(path), path)
    if not numbered_rows:
        raise InputError(f"{path} is empty.")
    sample = [cells for _, cells in numbered_rows[:_SAMPLE_ROWS]]
    start, has_header = _find_start(sample, column_names)
    numbered_rows = numbered_rows[start:]
    lines = [line for line, _ in numbered_rows]
    if start:
        message = f"{Path(path).name}: reading from line {lines[0]}; what is above is taken as a title."
        report(info("title_skipped", message))

    rows = _of_one_width(numbered_rows, path)
    if not has_header:
        return TextTable(None, rows, lines)
    header, *body = rows
    if not body:
        raise InputError(f"{path} has a header and no rows.")
    header[0] = header[0].removeprefix("#").strip()  # as numpy.savetxt writes it
    return _with_index_taken_out(header, body, lines[1:])


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def _with_index_taken_out(header: list[str], rows: list[list[str]], lines: list[int]) -> TextTable:
    """pandas adds a column of row numbers each time that a table is saved. The oldest is the index."""
    index_columns = 0
    for position, name in enumerate(header[:-1]):
        if not _INDEX_NAME.fullmatch(name) or not all(row[position].isdecimal() for row in rows):
            break
        index_columns += 1
    if not index_columns:
        return TextTable(header, rows, lines)
    index = [row[index_columns - 1] for row in rows]
    return TextTable(header[index_columns:], [row[index_columns:] for row in rows], lines, index)


def _split_into_rows(text: str, path: str | os.PathLike[str]) -> list[_Row]:
    hint = _EXCEL_HINT.match(text)
    if hint and hint[1] in _DELIMITERS:
        delimiter = hint[1]
        text = text[hint.end() :]
    else:
        delimiter = _find_delimiter(text, usual="\t" if suffix(path) in (".tsv", ".token") else ",")

    # Files with tabs or bars are often written with no quoting at all, so that a quote is only a quote.
    may_be_unquoted = delimiter not in ",;"
    rows: list[_Row] = []
    try:
        for row in _parse(text, delimiter, strict=True):
            rows.append(row)
    except csv.Error as error:
        if may_be_unquoted:
            return _parse_unquoted(text, delimiter, path)
        last_line = rows[-1][0] if rows else 0
        raise InputError(
            f"{path}, after line {last_line}: {error}. "
            'Put quotes around the whole of a cell that holds a quote, and double the ones inside ("").'
        ) from None
    if may_be_unquoted and _has_rows_inside_a_cell(rows, delimiter):
        return _parse_unquoted(text, delimiter, path)
    return _split_on_spaces(rows)


def _parse(text: str, delimiter: str, **dialect: Any) -> Iterator[_Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, **dialect)
    line = 1
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield line, stripped
        line = reader.line_num + 1


def _parse_unquoted(text: str, delimiter: str, path: str | os.PathLike[str]) -> list[_Row]:
    with explained(f"Cannot read {path} as a table"):
        return list(_parse(text, delimiter, quoting=csv.QUOTE_NONE))


def _has_rows_inside_a_cell(rows: list[_Row], delimiter: str) -> bool:
    return any(delimiter in cell and "\n" in cell for _, cells in rows for cell in cells)


def _find_delimiter(text: str, usual: str) -> str:
    """Return the delimiter that splits most rows into the same number of cells.

    Sniffers take a decimal comma for the delimiter.
    """
    shares = {}
    for delimiter in _DELIMITERS:
        widths = _sample_widths(text, delimiter)
        if widths and widths[-1] > 1:
            rows_by_width = Counter(width for width in widths if width > 1)
            shares[delimiter] = max(rows_by_width.values()) / len(widths)
    if not shares or (usual == "\t" and usual in shares):
        return usual
    best = max(shares, key=lambda delimiter: shares[delimiter])
    return best if shares[best] > 0.5 or usual not in text else usual


def _sample_widths(text: str, delimiter: str) -> list[int]:
    """Return the number of cells in each of the first rows."""
    if delimiter not in text:
        return []
    widths = []
    try:
        for _, cells in itertools.islice(_parse(text, delimiter), _SAMPLE_ROWS):
            widths.append(len(cells))
    except csv.Error:
        pass  # the rows read so far still vote, and the fault is reported if this delimiter wins
    return widths


def _split_on_spaces(rows: list[_Row]) -> list[_Row]:
    """Numbers with only spaces between them are columns too: numpy.savetxt writes them so."""
    if not rows or any(len(cells) > 1 for _, cells in rows):
        return rows
    _, [last_cell] = rows[-1]
    words = last_cell.split()
    if len(words) < 2 or not all(map(is_number, words)):
        return rows
    return [(line, cells[0].removeprefix("# ").split()) for line, cells in rows]


def _find_start(rows: list[list[str]], names: Collection[str]) -> tuple[int, bool]:
    """Return the position of the first row below any titles, and whether that row is a header."""
    lower_half = rows[len(rows) // 2 :]
    if max(map(_filled_width, lower_half)) == 1:
        return _find_start_of_one_column([cells[0] for cells in rows], names)
    width = _filled_width(rows[-1])
    latest_start = min(_MOST_TITLE_ROWS, len(rows) - 1)
    start = 0
    while start < latest_start and _could_be_title(rows[start], rows[start + 1 :], names, width):
        start += 1
    if _is_header(rows[start], rows[start + 1 :], names):
        return start, True
    # With no header, a short first row may as well be a row with a cell missing. Only words above values are not.
    if _is_value(rows[start][0]):
        return start, False
    return 0, False


def _find_start_of_one_column(cells: list[str], names: Collection[str]) -> tuple[int, bool]:
    for position in sorted(find_columns(cells[:_MOST_TITLE_ROWS], names)):
        if cells[position] not in cells[position + 1 :]:
            return position, True
    worded_rows = len(list(itertools.takewhile(_is_words, cells)))
    below = cells[worded_rows:]
    if 0 < worded_rows <= _MOST_TITLE_ROWS and below and all(map(_is_value, below)):
        return worded_rows - 1, True
    return 0, False


def _could_be_title(cells: list[str], below: list[list[str]], names: Collection[str], width: int) -> bool:
    if not cells[0] or _is_value(cells[0]):
        return False
    if len(cells) >= width and find_columns(cells, names):
        return False
    if _filled_width(cells) == 1:
        return True
    if _filled_width(cells) == width:
        return False
    # An unquoted title that holds the delimiter is told by the header under it.
    for position, row in enumerate(below[:_MOST_TITLE_ROWS]):
        if _filled_width(row) == width and _is_header(row, below[position + 1 :], names):
            return True
    return False


def _is_header(cells: list[str], below: list[list[str]], names: Collection[str]) -> bool:
    columns = []
    for position in range(len(cells)):
        columns.append([row[position] for row in below if position < len(row)])

    # A usual name that recurs below is a value, such as the class "image".
    if any(cells[position] not in columns[position] for position in find_columns(cells, names)):
        return True
    if not below:
        return False
    starts_with_index = _INDEX_NAME.fullmatch(cells[0]) is not None and all(columns[0])
    if starts_with_index and len(cells) > 1 and all(cells[1:]):
        return True
    above_values = [cell for cell, column in zip(cells, columns, strict=True) if column and all(map(_is_value, column))]
    if any(above_values) and not any(map(_is_value, above_values)):
        return True
    # pandas names columns 0, 1, 2 by default; above fractions those are not a row of values.
    counts_columns = len(cells) > 1 and cells == [str(position) for position in range(len(cells))]
    return counts_columns and any(is_number(cell) and not cell.lstrip("-").isdecimal() for cell in below[0])


def _is_value(cell: str) -> bool:
    """Return whether a cell cannot be a column's name: a number, or a file's name with perhaps a label after it."""
    return is_number(cell) or is_media_name(cell) or is_media_name(cell.rpartition(" ")[0])


def _is_words(cell: str) -> bool:
    """Numbers with spaces between them are a row, whose neighbour may have lost a cell."""
    is_row_of_numbers = bool(cell) and all(map(is_number, cell.split()))
    return not _is_value(cell) and not is_row_of_numbers


def _of_one_width(rows: list[_Row], path: str | os.PathLike[str]) -> list[list[str]]:
    """Return the rows' cells, less the empty columns that spreadsheets leave at the right."""
    first_line, first_cells = rows[0]
    width = _filled_width(first_cells)
    if any(_filled_width(cells) > width for _, cells in rows):
        width = len(first_cells)
    for line, cells in rows:
        if len(cells) < width or _filled_width(cells) > width:
            raise InputError(
                f"{path}, line {line}: expected {width} cells as on line {first_line}, got {len(cells)}. "
                "Give every row the same columns, and put quotes around a cell that holds the delimiter."
            )
    return [cells[:width] for _, cells in rows]


def _filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width
