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
from cmc_eval.files.listing import is_media_name
from cmc_eval.files.text import read_text
from cmc_eval.findings import info, report

_DELIMITERS = "\t;|,"  # of those that fit equally, the first wins: commas also occur in numbers and sentences
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"[-+\u2212]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_INDEX_NAME = re.compile(r"(unnamed: \d+(\.\d+)?)?", re.IGNORECASE)

_Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Table:
    """Rows of one width, with cells stripped of surrounding spaces."""

    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file, for messages
    index: list[str] | None = None  # pandas' row numbers, taken out of `header` and `rows`

    def find(self, names: Collection[str]) -> list[int]:
        """The positions of the columns that have any of these names, in any letter case."""
        wanted = {column_key(name) for name in names}
        return [position for position, name in enumerate(self.header or ()) if column_key(name) in wanted]


def read_table(path: str | os.PathLike[str], *, column_names: Collection[str] = ()) -> Table:
    """Read a table, finding its encoding, delimiter and header, and leaving out titles and blank rows.

    A header is a row that has one of `column_names`, pandas' empty first cell, or words above numbers or file
    names. A table of other text therefore needs `column_names` for its header to be seen.
    """
    rows = _split(read_text(path), path)
    if not rows:
        raise InputError(f"{path} is empty.")
    names = {column_key(name) for name in column_names}
    start, has_header = _find_start(rows, names)
    if start:
        message = f"{Path(path).name}: reading from line {rows[start][0]}; what is above is taken as a title."
        report(info("title_skipped", message))
    lines, cells = [line for line, _ in rows[start:]], _of_one_width(rows[start:], path)
    if not has_header:
        return Table(None, cells, lines)
    if len(cells) == 1:
        raise InputError(f"{path} has a header and no rows.")
    header, body, index = cells[0], cells[1:], None
    header[0] = header[0].removeprefix("#").strip() if header[0] != "#" else ""  # as numpy.savetxt writes it
    skip = 0
    while skip < len(header) - 1 and _INDEX_NAME.fullmatch(header[skip]) and all(row[skip].isdecimal() for row in body):
        index, skip = [row[skip] for row in body], skip + 1
    return Table(header[skip:], [row[skip:] for row in body] if skip else body, lines[1:], index)


def column_key(name: str) -> str:
    return re.sub(r"[\s_#-]+", "_", name.casefold()).strip("_")


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def _is_value(cell: str) -> bool:
    """Whether it cannot be a column's name: a number, or a file's name with perhaps a label after it."""
    return is_number(cell) or is_media_name(cell) or is_media_name(cell.rpartition(" ")[0])


def _is_words(cell: str) -> bool:
    """Numbers with spaces between them are a row, whose neighbour may have lost a cell."""
    return not _is_value(cell) and not (cell and all(map(is_number, cell.split())))


def _split(text: str, path: str | os.PathLike[str]) -> list[_Row]:
    declared = re.match(r'"?sep=(.)"?(?=[\r\n])', text, re.IGNORECASE)  # Excel's hint
    if declared and declared[1] in _DELIMITERS:
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = _find_delimiter(text, "\t" if Path(path).suffix.lower() in (".tsv", ".token") else ",")
    rows: list[_Row] = []
    try:
        rows.extend(_parse(text, delimiter, strict=True))
    except csv.Error as error:
        if delimiter in ",;":
            raise InputError(
                f"{path}, after line {rows[-1][0] if rows else 0}: {error}. "
                'Put quotes around the whole of a cell that holds a quote, and double the ones inside ("").'
            ) from None
    else:
        if delimiter in ",;" or not any(delimiter in cell and "\n" in cell for _, cells in rows for cell in cells):
            return _split_on_spaces(rows)
    # Files with tabs or bars are often written with no quoting at all, so that a quote is only a quote.
    with explained(f"Cannot read {path} as a table"):
        return list(_parse(text, delimiter, quoting=csv.QUOTE_NONE))


def _parse(text: str, delimiter: str, **dialect: Any) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, **dialect)
    line = 1
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield line, stripped
        line = reader.line_num + 1


def _find_delimiter(text: str, usual: str) -> str:
    """The one that splits most rows into the same number of cells. Sniffers take a decimal comma for the delimiter."""
    fits = {}
    for delimiter in _DELIMITERS:
        widths: list[int] = []
        try:
            sample = _parse(text, delimiter) if delimiter in text else ()
            widths.extend(len(cells) for _, cells in itertools.islice(sample, _SAMPLE_ROWS))
        except csv.Error:
            pass  # the rows read so far still vote, and the fault is reported if this delimiter wins
        split = Counter(width for width in widths if width > 1)
        if split and widths[-1] > 1:
            fits[delimiter] = max(split.values()) / len(widths)
    if usual == "\t" and "\t" in fits:
        return usual
    best = max(fits, key=fits.__getitem__, default=usual)
    return best if fits.get(best, 0) > 0.5 or usual not in text else usual


def _split_on_spaces(rows: list[_Row]) -> list[_Row]:
    """Numbers with only spaces between them are columns too: numpy.savetxt writes them so."""
    if any(len(cells) > 1 for _, cells in rows):
        return rows
    last = rows[-1][1][0].split() if rows else []
    if len(last) < 2 or not all(map(is_number, last)):
        return rows
    return [(line, cells[0].removeprefix("# ").split()) for line, cells in rows]


def _find_start(rows: list[_Row], names: set[str]) -> tuple[int, bool]:
    """The first row below any titles, and whether it is a header."""
    head = [cells for _, cells in rows[:_SAMPLE_ROWS]]
    if max(_filled_width(cells) for cells in head[len(head) // 2 :]) == 1:
        return _find_start_of_one_column([cells[0] for cells in head], names)
    width = _filled_width(head[-1])
    start = 0
    while start < min(_MOST_TITLE_ROWS, len(head) - 1) and _could_be_title(
        head[start], head[start + 1 :], names, width
    ):
        start += 1
    if _is_header(head[start], head[start + 1 :], names):
        return start, True
    # With no header, a short first row may as well be a row with a cell missing. Only words above values are not.
    return (start if _is_value(head[start][0]) else 0), False


def _find_start_of_one_column(cells: list[str], names: set[str]) -> tuple[int, bool]:
    for position, cell in enumerate(cells[:_MOST_TITLE_ROWS]):
        if column_key(cell) in names and cell not in cells[position + 1 :]:
            return position, True
    words = len(list(itertools.takewhile(_is_words, cells)))
    if 0 < words <= _MOST_TITLE_ROWS and cells[words:] and all(map(_is_value, cells[words:])):
        return words - 1, True
    return 0, False


def _could_be_title(cells: list[str], below: list[list[str]], names: set[str], width: int) -> bool:
    if not cells[0] or _is_value(cells[0]) or (len(cells) >= width and any(column_key(c) in names for c in cells)):
        return False
    filled = _filled_width(cells)
    if filled == 1:
        return True
    # An unquoted title that holds the delimiter is told by the header under it.
    return filled != width and any(
        _filled_width(row) == width and _is_header(row, below[position + 1 :], names)
        for position, row in enumerate(below[:_MOST_TITLE_ROWS])
    )


def _is_header(cells: list[str], below: list[list[str]], names: set[str]) -> bool:
    columns = [[row[position] for row in below if position < len(row)] for position in range(len(cells))]
    if any(column_key(cell) in names and cell not in column for cell, column in zip(cells, columns, strict=True)):
        return True
    if not below:
        return False
    if _INDEX_NAME.fullmatch(cells[0]) and len(cells) > 1 and all(cells[1:]) and all(columns[0]):
        return True
    above_values = [cell for cell, column in zip(cells, columns, strict=True) if column and all(map(_is_value, column))]
    if any(above_values) and not any(map(_is_value, above_values)):
        return True
    # pandas names columns 0, 1, 2 by default; above fractions those are not a row of values.
    numbered = len(cells) > 1 and cells == [str(position) for position in range(len(cells))]
    return numbered and all(
        any(is_number(cell) and not cell.lstrip("-").isdecimal() for cell in row) for row in below[:1]
    )


def _of_one_width(rows: list[_Row], path: str | os.PathLike[str]) -> list[list[str]]:
    """The rows' cells, less the empty columns that spreadsheets leave at the right."""
    width = _filled_width(rows[0][1])
    if any(_filled_width(cells) > width for _, cells in rows):
        width = len(rows[0][1])
    for line, cells in rows:
        if len(cells) < width or _filled_width(cells) > width:
            raise InputError(
                f"{path}, line {line}: expected {width} cells as on line {rows[0][0]}, got {len(cells)}. "
                "Give every row the same columns, and put quotes around a cell that holds the delimiter."
            )
    return [cells[:width] for _, cells in rows]


def _filled_width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width
