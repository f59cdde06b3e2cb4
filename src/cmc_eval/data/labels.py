"""Reads and replaces single columns of a `Dataset`, without touching its images."""

from collections.abc import Collection
from typing import Any

import datasets
import pyarrow as pa
from datasets.table import ConcatenationTable

from cmc_eval.data.roles import TARGET_COLUMNS
from cmc_eval.data.source import UNLABELED


def column_values(dataset: datasets.Dataset, column: str) -> pa.ChunkedArray:
    """Return one column in row order, without reading the others."""
    return dataset.select_columns(column).with_format("arrow")[:].column(0)


def cells_of(dataset: datasets.Dataset, column: str) -> list[Any]:
    """Return one column as Python values, with classes as their names."""
    cells = column_values(dataset, column).to_pylist()
    names = declared_classes(dataset.features[column])
    if names is None:
        return cells
    name_of = dict(enumerate(names))
    return [[name_of.get(label) for label in cell] if isinstance(cell, list) else name_of.get(cell) for cell in cells]


def declared_classes(feature: object) -> list[str] | None:
    """Return the names of a `ClassLabel`, or of a list of those. For any other type, None."""
    inner = getattr(feature, "feature", feature)
    return inner.names if isinstance(inner, datasets.ClassLabel) else None


def is_unlabeled(dataset: datasets.Dataset, columns: Collection[str] = TARGET_COLUMNS) -> bool:
    """Return whether a standardized split has none of these targets, as a test split with withheld labels has not."""
    present = [column for column in columns if column in dataset.features]
    if "label" in present:
        return bool((column_values(dataset, "label").to_numpy() == UNLABELED).all())
    # The first row settles nearly every split, and spares reading all of its maps.
    if any(column_values(dataset.select([0]), column).null_count == 0 for column in present):
        return False
    return all(column_values(dataset, column).null_count == len(dataset) for column in present)


def with_column(dataset: datasets.Dataset, name: str, values: object, feature: object) -> datasets.Dataset:
    """Add or replace a column. Unlike `map`, this does not copy the images."""
    if name in dataset.features:
        dataset = dataset.remove_columns(name)
    if isinstance(dataset.data, ConcatenationTable):
        # A block that was left with no column loses its rows in a cast, after which `add_column` fails.
        dataset.data.blocks = [[block for block in row if block.num_columns] for row in dataset.data.blocks]
    if isinstance(values, list):
        values = pa.array(values, datasets.Features(column=feature).arrow_schema.types[0])
    return dataset.add_column(name, values, feature=feature)
