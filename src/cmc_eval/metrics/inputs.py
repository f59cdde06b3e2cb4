"""Turns lists, arrays, tensors, dataset columns and PIL images into checked NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_LARGEST_ID = 2**31 - 1
_PIL_ID_MODES = ("1", "L", "P", "I", "F")


def as_array(value: Any, name: str) -> np.ndarray:
    """Return `value` as an array, without a copy where possible. Tensors are recognised without importing torch."""
    if value is None:
        raise ValueError(f"`{name}` is missing.")
    if hasattr(value, "detach"):
        return _from_tensor(value)
    if hasattr(value, "getbands"):  # a PIL image
        if value.mode.partition(";")[0] not in _PIL_ID_MODES:
            raise ValueError(
                f"`{name}`: expected one class id per pixel, got a colour image (mode {value.mode}). "
                "Colours do not say which class they mean: use a palette or greyscale image."
            )
    elif type(value).__module__.startswith("datasets."):
        return as_array(value[:], name)  # one read of the column, not one per row
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"`{name}`: expected plain values, got a masked array. Fill in what is masked.")
    if isinstance(value, list | tuple) and _holds_tensors(value):
        value = [as_array(item, name) for item in value]
    try:
        array = np.asarray(value)
        return np.array(array.tolist()) if array.dtype == object else array  # as in a pandas column of rows
    except ValueError:
        raise ValueError(f"`{name}`: expected rows of one length, got {_describe_odd_row(value)}.") from None


def as_numbers(value: object, name: str) -> np.ndarray:
    array = as_array(value, name)
    if array.dtype.kind == "b":
        return array.astype(np.uint8)  # not a view: Pillow stores true as 255
    if array.dtype.kind not in "iuf":
        raise ValueError(f"`{name}`: expected numbers, got {_describe_non_number(array)}.")
    return array


def as_matrix(value: object, name: str, layout: str) -> np.ndarray:
    array = as_numbers(value, name)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"`{name}`: expected shape {layout}, got {array.shape}.")
    return array


def as_class_ids(value: object, name: str) -> np.ndarray:
    """Return an integer array. Floats pass only if whole: truncating probabilities would give a score and no error."""
    array = as_numbers(value, name)
    if array.dtype.kind == "i" or array.dtype in (np.uint8, np.uint16, np.uint32):
        return array
    is_whole = (array == np.trunc(array)) & (np.abs(array) <= np.float64(_LARGEST_ID))
    if not is_whole.all():
        position = tuple(int(axis) for axis in np.argwhere(~is_whole)[0])
        raise ValueError(
            f"`{name}`: expected integer labels, got the non-integer or oversized value {array[position]} "
            f"at {list(position)}. If these are scores, take their argmax."
        )
    return array.astype(np.int64)


def as_label_vector(value: object, name: str) -> np.ndarray:
    labels = as_class_ids(value, name)
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"`{name}`: expected one class id per row, shape (N,), got {labels.shape}.")
    return labels


def as_sequence(value: object, name: str) -> Any:
    """Return `value` if it holds items that can be counted and walked, which masks of several sizes need."""
    if value is None:
        raise ValueError(f"`{name}` is missing.")
    has_length = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    if not has_length or isinstance(value, str | bytes | Mapping):
        raise ValueError(f"`{name}`: expected a list or array of items, got {type(value).__name__}.")
    return value


def check_same_length(**named: Any) -> None:
    if len({len(value) for value in named.values()}) > 1:
        counts = " and ".join(f"{len(value)} in `{name}`" for name, value in named.items())
        raise ValueError(f"Expected the same number of items, got {counts}.")


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _from_tensor(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()  # NumPy has no bfloat16 or float8; widening is exact
    return tensor.to_dense().numpy()


def _holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    first: Any = items
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return hasattr(first, "detach")


def _describe_odd_row(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for index, length in enumerate(lengths):
        if length != lengths[0]:
            return f"{lengths[0]} values in row 0 and {length} in row {index}"
    return "rows of different shapes"


def _describe_non_number(array: np.ndarray) -> str:
    for position, item in np.ndenumerate(array):
        if not isinstance(item, int | float):
            value = item.item() if isinstance(item, np.generic) else item
            return f"{value!r:.60} at {list(position)}" if position else f"{value!r:.60}"
    return f"values of type {array.dtype}"
