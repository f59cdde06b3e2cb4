"""JSON and JSON Lines: nested lists, records, or an object of named arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.column_names import PREDICTION_NAMES, REFERENCE_NAMES, find_columns
from cmc_eval.files.json_text import read_json
from cmc_eval.files.limits import Limits
from cmc_eval.files.listing import IMAGE_SUFFIXES, suffix


def read_json_arrays(path: Path, limits: Limits) -> ArrayFile:
    content, lines = read_json(path, object_pairs_hook=_with_unique_keys)
    if isinstance(content, dict):
        return _from_object(content, path)
    if isinstance(content, list):
        return _from_rows(content, path, lines)
    raise InputError(f"{path}: expected a JSON list or object, got {content!r:.40}.")


def to_array(items: list[Any]) -> np.ndarray:
    """Return numbers if that is all there is. Anything else is kept as it is, and refused only if it is used."""
    try:
        cells = np.array(items, dtype=object)
        types = set(map(type, cells.ravel()))
        if types <= {int, bool}:
            return cells.astype(np.int64)
        if types <= {int, float}:
            return cells.astype(np.float64)
        if types == {str}:
            return cells
    except (ValueError, OverflowError):
        pass
    return np.fromiter(items, object, len(items))


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r:.60} occurs twice")
        content[key] = value
    return content


def _from_rows(rows: list[Any], path: Path, lines: list[int] | None) -> ArrayFile:
    if not rows or not isinstance(rows[0], dict):
        return ArrayFile(path, [NamedArray("", to_array(rows))], lines=lines)
    keys = rows[0].keys()
    file = ArrayFile(path, [], is_table=True, lines=lines)
    for position, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != keys:
            raise InputError(f"{file.place(position)}: expected the keys of the first record, {list(keys)!r:.200}.")
    for key in keys:
        file.arrays.append(NamedArray(key, to_array([row[key] for row in rows])))
    return file


def _from_object(content: dict[str, Any], path: Path) -> ArrayFile:
    values = list(content.values())
    if not values:
        return ArrayFile(path, [])
    if content.keys() in ({"columns", "data"}, {"columns", "index", "data"}):
        return _from_pandas_split(content, path)
    if all(isinstance(value, dict) and value and value.keys() == values[0].keys() for value in values):
        return _from_nested_objects(content, path)
    # {"cat.jpg": 3, ...} or {"cat.jpg": [0.9, 0.1], ...}
    has_single_values = not any(isinstance(value, list | dict) for value in values)
    if has_single_values or all(map(_is_image_name, content)):
        columns = [NamedArray("id", to_array(list(content))), NamedArray("", to_array(values))]
        return ArrayFile(path, columns, is_table=True)
    arrays = [NamedArray(name, to_array(value)) for name, value in content.items() if isinstance(value, list)]
    return ArrayFile(path, arrays)


def _from_nested_objects(content: dict[str, dict[str, Any]], path: Path) -> ArrayFile:
    """pandas writes both {column: {row: value}} and {row: {column: value}}. The keys tell which, or nothing does."""
    outer_keys = list(content)
    inner_keys = list(content[outer_keys[0]])
    is_by_column = _name_rows(inner_keys) or _name_columns(outer_keys)
    is_by_row = _name_rows(outer_keys) or _name_columns(inner_keys)
    if is_by_column == is_by_row:
        raise InputError(f"Cannot tell rows from columns in {path}. Save it as a list of rows or of records.")
    if is_by_column:
        columns = [NamedArray(name, to_array([content[name][row] for row in inner_keys])) for name in outer_keys]
        return _as_table(inner_keys, columns, path)
    columns = [NamedArray(name, to_array([content[row][name] for row in outer_keys])) for name in inner_keys]
    return _as_table(outer_keys, columns, path)


def _name_rows(keys: list[str]) -> bool:
    return all(key.isdecimal() or _is_image_name(key) for key in keys)


def _name_columns(keys: list[str]) -> bool:
    return bool(find_columns(keys, (*PREDICTION_NAMES, *REFERENCE_NAMES)))


def _from_pandas_split(content: dict[str, Any], path: Path) -> ArrayFile:
    """Read what pandas writes with orient="split"."""
    try:
        rows = content["data"]
        index = content.get("index", range(len(rows)))
        row_names = [str(name) for name, _ in zip(index, rows, strict=True)]
        named_cells = list(zip(content["columns"], zip(*rows, strict=True), strict=True))
    except (TypeError, ValueError):
        raise InputError(f"{path}: expected `columns` and `index` that fit the rows of `data`.") from None
    columns = [NamedArray(str(name), to_array(list(cells))) for name, cells in named_cells]
    return _as_table(row_names, columns, path)


def _as_table(row_names: list[str], columns: list[NamedArray], path: Path) -> ArrayFile:
    if all(name.isdecimal() for name in row_names):
        return ArrayFile(path, columns, is_table=True, index=to_array(row_names))
    return ArrayFile(path, [NamedArray("id", to_array(row_names)), *columns], is_table=True)


def _is_image_name(key: str) -> bool:
    return suffix(key) in IMAGE_SUFFIXES
