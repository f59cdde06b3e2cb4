"""Parquet files, as pandas and `datasets` write them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile, Entry, Limits
from cmc_eval.files.arrays_binary import damage_named

_PANDAS_INDEX = "__index_level_0__"


def read_parquet(path: Path, limits: Limits) -> ArrayFile:
    with damage_named(path, "a Parquet"):
        metadata = pq.read_metadata(path)
        groups = [metadata.row_group(position) for position in range(metadata.num_row_groups)]
        chunks = [group.column(position) for group in groups for position in range(group.num_columns)]
        limits.check_bytes(
            sum(8 * abs(chunk.num_values) + abs(chunk.total_uncompressed_size) for chunk in chunks), path
        )
        # As dictionaries, so that a long string repeated on every row is held once.
        strings = list({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
        with pq.ParquetFile(path, read_dictionary=strings) as file:
            groups = [file.read_row_group(position, use_threads=False) for position in range(len(groups))]
        table = pa.concat_tables(groups) if groups else None
        if table is None or table.num_rows == 0:
            raise InputError(f"{path} is empty.")
        table.validate(full=True)
        entries = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            values = _to_numpy(column.combine_chunks())
            entries.append(Entry(name, np.full(table.num_rows, None) if values is None else values))
    index = next((entry.values for entry in entries if entry.name == _PANDAS_INDEX and not entry.is_text), None)
    entries = [Entry("", entry.values) if entry.name == _PANDAS_INDEX else entry for entry in entries]
    return ArrayFile(path, [entry for entry in entries if entry.values is not index], is_table=True, index=index)


def _to_numpy(column: pa.Array) -> np.ndarray | None:
    """None for a type that cannot hold scores or labels. Such a column is refused only if it is used."""
    if isinstance(column, pa.ExtensionArray):
        values = _to_numpy(column.storage)
        is_tensor = isinstance(column.type, pa.FixedShapeTensorType) and values is not None
        return column.to_numpy_ndarray() if is_tensor else values
    kind = column.type
    if column.null_count:
        filled, cells = _to_numpy(column.drop_null()), np.full(len(column), None)
        for row, value in zip(np.flatnonzero(column.is_valid()), () if filled is None else filled, strict=False):
            cells[row] = value.item() if isinstance(value, np.generic) else value
        return cells
    if pa.types.is_dictionary(kind):
        values = _to_numpy(column.dictionary)
        return None if values is None else values[column.indices.to_numpy()]
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:  # an image
        return _to_numpy(column.field("bytes"))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _rows_of(_to_numpy(column.flatten()), column.value_lengths().to_numpy())
    plain = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_string, pa.types.is_binary)
    if any(test(kind) for test in (*plain, pa.types.is_large_string, pa.types.is_large_binary)):
        return column.to_numpy(zero_copy_only=False)
    return None


def _rows_of(items: np.ndarray | None, lengths: np.ndarray) -> np.ndarray | None:
    if items is None or not len(lengths):
        return None
    if (lengths == lengths[0]).all() and items.dtype != object:
        return items.reshape(len(lengths), lengths[0], *items.shape[1:])
    rows = np.empty(len(lengths), object)
    for position, row in enumerate(np.split(items, np.cumsum(lengths)[:-1])):
        rows[position] = row
    return rows
