"""JSON and JSON Lines: nested lists, records, or an object of named arrays."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile, Entry, Limits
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
    filled = {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}
    return _from_rows([_parse(line, path, number - 1) for number, line in filled.items()], path, list(filled))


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
        file.entries.append(Entry("", _to_array(rows)))
        return file
    for position, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            raise InputError(f"{file.place(position)}: expected the keys of the first record, {list(rows[0])!r:.200}.")
    file.entries.extend(Entry(key, _to_array([row[key] for row in rows])) for key in rows[0])
    return file


def _from_object(content: dict[str, Any], path: Path) -> ArrayFile:
    values = list(content.values())
    if values and not any(isinstance(value, list | dict) for value in values):  # {"cat.jpg": 3, ...}
        return ArrayFile(path, [Entry("id", _to_array(list(content))), Entry("", _to_array(values))], is_table=True)
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if not all(key.isdecimal() for key in values[0]):  # {"cat.jpg": {"label": 3}, ...}
            file = _from_rows(values, path, None)
            return ArrayFile(path, [Entry("id", _to_array(list(content))), *file.entries], is_table=True)
        rows = list(values[0])  # pandas' default: {column: {row number: value}}
        columns = [Entry(name, _to_array([column[row] for row in rows])) for name, column in content.items()]
        return ArrayFile(path, columns, is_table=True, index=_to_array(rows))
    return ArrayFile(path, [Entry(key, _to_array(value)) for key, value in content.items() if isinstance(value, list)])


def _to_array(items: list[Any]) -> np.ndarray:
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
