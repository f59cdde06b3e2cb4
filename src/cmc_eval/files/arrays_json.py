"""JSON and JSON Lines: nested lists, records, or an object of named arrays."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import PREDICTION_NAMES, REFERENCE_NAMES, ArrayFile, Entry, Limits
from cmc_eval.files.listing import IMAGE_SUFFIXES, suffix
from cmc_eval.files.tables import column_key
from cmc_eval.files.text import read_text


def read_json(path: Path, limits: Limits) -> ArrayFile:
    text = read_text(path)
    try:
        content = _parse(text, path, 0)
    except InputError as error:
        # `Dataset.to_json` writes lines, whatever the file is called.
        if getattr(error.__cause__, "msg", "") == "Extra data":
            return _from_lines(text, path)
        raise
    if isinstance(content, dict):
        return _from_object(content, path)
    if not isinstance(content, list):
        raise InputError(f"{path}: expected a JSON list or object, got {content!r:.40}.")
    return _from_rows(content, path, None)


def read_json_lines(path: Path, limits: Limits) -> ArrayFile:
    return _from_lines(read_text(path), path)


def _from_lines(text: str, path: Path) -> ArrayFile:
    filled = {number: line for number, line in enumerate(io.StringIO(text, newline=None), start=1) if line.strip()}
    return _from_rows([_parse(line.rstrip(), path, number - 1) for number, line in filled.items()], path, list(filled))


def _parse(text: str, path: Path, lines_above: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {lines_above + error.lineno}: not valid JSON: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r:.60} occurs twice")
        content[key] = value
    return content


def _from_rows(rows: list[Any], path: Path, lines: list[int] | None) -> ArrayFile:
    file = ArrayFile(path, [], is_table=bool(rows) and isinstance(rows[0], dict), lines=lines)
    if not file.is_table:
        file.entries.append(Entry("", to_array(rows)))
        return file
    for position, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            raise InputError(f"{file.place(position)}: expected the keys of the first record, {list(rows[0])!r:.200}.")
    file.entries.extend(Entry(key, to_array([row[key] for row in rows])) for key in rows[0])
    return file


def _from_object(content: dict[str, Any], path: Path) -> ArrayFile:
    values = list(content.values())
    if not values:
        return ArrayFile(path, [])
    if content.keys() in ({"columns", "data"}, {"columns", "index", "data"}):
        return _from_split(content, path)
    if all(isinstance(value, dict) and value and value.keys() == values[0].keys() for value in values):
        return _from_nested_objects(content, path)
    # {"cat.jpg": 3, ...} or {"cat.jpg": [0.9, 0.1], ...}
    if not any(isinstance(value, list | dict) for value in values) or all(map(_is_image_name, content)):
        return ArrayFile(path, [Entry("id", to_array(list(content))), Entry("", to_array(values))], is_table=True)
    return ArrayFile(path, [Entry(key, to_array(value)) for key, value in content.items() if isinstance(value, list)])


def _from_nested_objects(content: dict[str, dict[str, Any]], path: Path) -> ArrayFile:
    """pandas writes both {column: {row: value}} and {row: {column: value}}. The keys tell which, or nothing does."""
    outer, inner = list(content), list(next(iter(content.values())))

    def name_rows(keys: list[str]) -> bool:
        return all(key.isdecimal() or _is_image_name(key) for key in keys)

    def name_columns(keys: list[str]) -> bool:
        return any(column_key(key) in (*PREDICTION_NAMES, *REFERENCE_NAMES) for key in keys)

    by_column, by_row = name_rows(inner) or name_columns(outer), name_rows(outer) or name_columns(inner)
    if by_column == by_row:
        raise InputError(f"Cannot tell rows from columns in {path}. Save it as a list of rows or of records.")
    if by_column:
        return _from_columns(inner, {name: [content[name][row] for row in inner] for name in outer}.items(), path)
    return _from_columns(outer, {name: [content[row][name] for row in outer] for name in inner}.items(), path)


def _from_split(content: dict[str, Any], path: Path) -> ArrayFile:
    """pandas' orient="split"."""
    try:
        rows = list(zip(content.get("index", range(len(content["data"]))), content["data"], strict=True))
        columns = list(zip(content["columns"], zip(*content["data"], strict=True), strict=True))
    except (TypeError, ValueError):
        raise InputError(f"{path}: expected `columns` and `index` that fit the rows of `data`.") from None
    return _from_columns([str(row) for row, _ in rows], columns, path)


def _from_columns(rows: list[str], columns: Iterable[tuple[Any, Any]], path: Path) -> ArrayFile:
    entries = [Entry(str(name), to_array(list(cells))) for name, cells in columns]
    if all(row.isdecimal() for row in rows):
        return ArrayFile(path, entries, is_table=True, index=to_array(rows))
    return ArrayFile(path, [Entry("id", to_array(rows)), *entries], is_table=True)


def _is_image_name(key: str) -> bool:
    return suffix(key) in IMAGE_SUFFIXES


def to_array(items: list[Any]) -> np.ndarray:
    """Numbers if that is all there is. Anything else is kept as it is, and refused only if it is used."""
    try:
        cells = np.array(items, dtype=object)
        kinds = set(map(type, cells.ravel()))
        if kinds <= {int, bool}:
            return cells.astype(np.int64)
        if kinds <= {int, float}:
            return cells.astype(np.float64)
        if kinds == {str}:
            return cells
    except (ValueError, OverflowError):
        pass
    cells = np.empty(len(items), object)
    for position, item in enumerate(items):
        cells[position] = item
    return cells
