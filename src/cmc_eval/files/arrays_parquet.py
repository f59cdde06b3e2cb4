"""Parquet files, as pandas and `datasets` write them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.arrays_binary import damage_named
from cmc_eval.files.column_names import find_columns
from cmc_eval.files.limits import Limits

_PANDAS_INDEX = "__index_level_0__"
_SCALAR_TESTS = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_binary,
    pa.types.is_large_binary,
)


def read_parquet(path: Path, limits: Limits) -> ArrayFile:
    columns = []
    with damage_named(path, "a Parquet"):
        table = _read_arrow_table(path, limits)
        index = _range_index(path, table.num_rows)
        for name, cells in zip(table.column_names, table.columns, strict=True):
            values = _to_numpy(cells.combine_chunks())
            if values is None:
                values = np.full(table.num_rows, None)
            if name != _PANDAS_INDEX:
                columns.append(NamedArray(name, values))
            elif values.dtype == object:  # such as file names
                columns.append(NamedArray("index" if find_columns(table.column_names, ["id"]) else "id", values))
            else:
                index = values
    return ArrayFile(path, columns, is_table=True, index=index)


def _range_index(path: Path, row_count: int) -> np.ndarray | None:
    """Return an index that only counts, which pandas keeps in the file's metadata and not as a column."""
    for description in (pq.read_schema(path).pandas_metadata or {}).get("index_columns", ()):
        if isinstance(description, dict) and description["kind"] == "range":
            return description["start"] + description["step"] * np.arange(row_count)
    return None


def _read_arrow_table(path: Path, limits: Limits) -> pa.Table:
    metadata = pq.read_metadata(path)
    chunks = []
    for number in range(metadata.num_row_groups):
        row_group = metadata.row_group(number)
        chunks += [row_group.column(position) for position in range(row_group.num_columns)]
    limits.check_bytes(sum(8 * abs(chunk.num_values) + abs(chunk.total_uncompressed_size) for chunk in chunks), path)

    # As dictionaries, so that a long string repeated on every row is held once.
    string_columns = list({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    with pq.ParquetFile(path, read_dictionary=string_columns) as file:
        parts = [file.read_row_group(number, use_threads=False) for number in range(metadata.num_row_groups)]
    if not any(part.num_rows for part in parts):
        raise InputError(f"{path} is empty.")
    table = pa.concat_tables(parts)
    table.validate(full=True)
    return table


def _to_numpy(column: pa.Array) -> np.ndarray | None:
    """Return None for a type that cannot hold scores or labels. Such a column is refused only if it is used."""
    kind = column.type
    if isinstance(column, pa.ExtensionArray):
        values = _to_numpy(column.storage)
        if values is not None and isinstance(kind, pa.FixedShapeTensorType):
            return column.to_numpy_ndarray()
        return values
    if column.null_count:
        return _with_none_for_nulls(column)
    if pa.types.is_dictionary(kind):
        values = _to_numpy(column.dictionary)
        return None if values is None else values[column.indices.to_numpy()]
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:  # an image
        return _to_numpy(column.field("bytes"))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _as_rows(_to_numpy(column.flatten()), column.value_lengths().to_numpy())
    if any(is_kind(kind) for is_kind in _SCALAR_TESTS):
        return column.to_numpy(zero_copy_only=False)
    return None


def _with_none_for_nulls(column: pa.Array) -> np.ndarray:
    cells = np.full(len(column), None)
    values = _to_numpy(column.drop_null())
    if values is not None:
        for row, value in zip(np.flatnonzero(column.is_valid()), values, strict=False):
            cells[row] = value.item() if isinstance(value, np.generic) else value
    return cells


def _as_rows(items: np.ndarray | None, lengths: np.ndarray) -> np.ndarray | None:
    """Return `items` cut into rows of these lengths: a matrix if they are numbers and the lengths are equal."""
    if items is None or not len(lengths):
        return None
    if (lengths == lengths[0]).all() and items.dtype != object:
        return items.reshape(len(lengths), lengths[0], *items.shape[1:])
    return np.fromiter(np.split(items, np.cumsum(lengths)[:-1]), object, len(lengths))
