"""Labels of any type become one `ClassLabel` that every split shares."""

from collections.abc import Collection, Mapping
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from cmc_eval.data.roles import TARGET_COLUMNS
from cmc_eval.data.source import UNLABELED
from cmc_eval.errors import InputError


def column_values(dataset: datasets.Dataset, column: str) -> pa.ChunkedArray:
    """One column in row order, without reading the others."""
    return dataset.select_columns(column).with_format("arrow")[:].column(0)


def cells_of(dataset: datasets.Dataset, column: str) -> list[Any]:
    """As Python values, with classes as their names."""
    cells, feature = column_values(dataset, column).to_pylist(), dataset.features[column]
    if not isinstance(classes := getattr(feature, "feature", feature), datasets.ClassLabel):
        return cells
    known = dict(enumerate(classes.names))
    return [[*map(known.get, cell)] if isinstance(cell, list) else known.get(cell) for cell in cells]


def is_unlabeled(dataset: datasets.Dataset, columns: Collection[str] = TARGET_COLUMNS) -> bool:
    """Whether a standardized split has none of these targets, as a test split with withheld labels has not."""

    def is_empty(column: str) -> bool:
        if column == "label":
            return bool((column_values(dataset, "label").to_numpy() == UNLABELED).all())
        return column in ("tags", "numbers") and column_values(dataset, column).null_count == len(dataset)

    present = [column for column in columns if column in dataset.features]
    return all(map(is_empty, ["label"] if "label" in present else present))


def with_column(dataset: datasets.Dataset, name: str, values: object, feature: object) -> datasets.Dataset:
    """Add or replace a column. Unlike `map`, this does not copy the images."""
    if name in dataset.features:
        dataset = dataset.remove_columns(name)
    return dataset.add_column(name, values, feature=feature)


def share_labels(splits: Mapping[str, datasets.Dataset]) -> dict[str, datasets.Dataset]:
    labeled = {name: split for name, split in splits.items() if "label" in split.features}
    values = {name: column_values(split, "label") for name, split in labeled.items()}
    declared = [split.features["label"] for split in labeled.values() if _has_names(split)]
    # Per split, each distinct stored value and the class that it stands for.
    classes = {name: _classes(labeled[name], name, values[name]) for name in labeled}
    seen = {each for split in classes.values() for each in split.values() if each is not None}
    names = list(dict.fromkeys(name for feature in declared for name in feature.names))
    if len({type(each) for each in [*seen, *names]}) > 1:
        raise InputError("Some splits have class names as labels and others numbers. Give them all the same kind.")
    if declared and all(feature == declared[0] for feature in declared) and seen <= set(names):
        shared = declared[0]
    else:
        shared = datasets.ClassLabel(names=[str(each) for each in [*names, *sorted(seen - set(names))]])
    ids = {name: index for index, name in enumerate(shared.names)}
    result = dict(splits)
    for name, split in splits.items():
        if split.features.get("label") == shared and not values[name].null_count:
            continue
        labels = np.full(len(split), UNLABELED)
        if name in labeled:
            to_id = {value: UNLABELED if each is None else ids[str(each)] for value, each in classes[name].items()}
            labels = np.array([to_id[value] for value in values[name].to_pylist()], np.int64)
        result[name] = with_column(split, "label", labels, shared)
    return result


def _has_names(split: datasets.Dataset) -> bool:
    return isinstance(split.features["label"], datasets.ClassLabel)


def _classes(split: datasets.Dataset, name: str, values: pa.ChunkedArray) -> dict[Any, Any]:
    classes: dict[Any, Any] = {}
    for value in values.unique().to_pylist():
        if value in (None, "", UNLABELED):
            classes[value] = None
        elif not _has_names(split):
            classes[value] = value
        elif 0 <= value < split.features["label"].num_classes:
            classes[value] = split.features["label"].names[value]
        else:
            raise InputError(f"The {name} split has label {value}, but {split.features['label'].num_classes} classes.")
    if None in classes.values() and any(each is not None for each in classes.values()):
        row = next(row for row, value in enumerate(values.to_pylist()) if classes[value] is None)
        raise InputError(
            f"Row {row} of the {name} split has no label (it is {values[row].as_py()!r}), though other rows have. "
            "Label such rows, or move them to a split named 'unlabeled'."
        )
    return classes
