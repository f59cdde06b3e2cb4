"""Reduces a mask and its reference to how often each (reference, prediction) pair of labels occurs."""

from typing import NamedTuple

import numpy as np

from .inputs import as_class_ids

_MOST_BINS = 1 << 18
_LABEL_SPAN = 1 << 31


class PixelPairs(NamedTuple):
    """A sparse confusion matrix of raw labels. It depends on no option, so options can come later."""

    references: np.ndarray
    predictions: np.ndarray
    pixels: np.ndarray


def count_pixel_pairs(prediction: object, reference: object, *, where: str = "") -> PixelPairs:
    """Count the pairs in two label arrays of one shape. `where` follows the argument's name in errors."""
    prediction = as_class_ids(prediction, f"predictions{where}")
    reference = as_class_ids(reference, f"references{where}")
    if prediction.shape != reference.shape:
        raise ValueError(
            f"Expected masks of one shape, got {prediction.shape} in `predictions{where}` and {reference.shape} in "
            f"`references{where}`. Upsample the logits to the reference's size, then take their argmax."
        )
    prediction, reference = prediction.ravel(), reference.ravel()
    if not reference.size:
        return PixelPairs(*np.zeros((3, 0), np.uint8))
    run_lengths = None
    if _has_long_runs(prediction, reference):
        run_ends = np.append(np.flatnonzero(_changes(prediction, reference)), reference.size - 1)
        run_lengths = np.diff(run_ends, prepend=-1)
        prediction, reference = prediction[run_ends], reference[run_ends]
    return _count_pairs(prediction, reference, run_lengths, where)


def _changes(prediction: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return whether each pixel's pair differs from the next one's."""
    changes = prediction[1:] != prediction[:-1]
    changes |= reference[1:] != reference[:-1]
    return changes


def _has_long_runs(prediction: np.ndarray, reference: np.ndarray) -> bool:
    """Real masks are mostly runs of one pair, which are cheaper to count than pixels. Only speed depends on this."""
    sample = slice(reference.size // 2, reference.size // 2 + 4096)
    changes = _changes(prediction[sample], reference[sample])
    return bool(np.count_nonzero(changes) * 5 < changes.size)


def _count_pairs(prediction: np.ndarray, reference: np.ndarray, weights: np.ndarray | None, where: str) -> PixelPairs:
    """Count by coding each pair as its cell in a matrix, whose rows are references and whose columns predictions."""
    first_row, row_count = _label_range(reference, f"references{where}")
    first_column, column_count = _label_range(prediction, f"predictions{where}")
    cells = np.multiply(reference, column_count, dtype=np.int64)
    cells += prediction
    if first_row or first_column:
        cells -= first_row * column_count + first_column
    if row_count * column_count <= _MOST_BINS:
        pixels = np.bincount(cells, weights)
        filled_cells = np.flatnonzero(pixels)
        pixels = pixels[filled_cells]
    else:
        filled_cells, indices = np.unique(cells, return_inverse=True)
        pixels = np.bincount(indices, weights)
    return PixelPairs(
        references=_narrowed(filled_cells // column_count + first_row),
        predictions=_narrowed(filled_cells % column_count + first_column),
        pixels=_narrowed(pixels.astype(np.int64)),
    )


def _label_range(labels: np.ndarray, name: str) -> tuple[int, int]:
    """Return the start and length of a range that holds every label."""
    bits = int(np.bitwise_or.reduce(labels))  # one pass for an upper bound; negative if any label is
    if 0 <= bits < _LABEL_SPAN:
        return 0, bits + 1
    low, high = int(labels.min()), int(labels.max())
    if max(-low, high) >= _LABEL_SPAN // 2:
        raise ValueError(f"`{name}`: expected class ids, got the oversized label {high if high > -low else low}.")
    return low, high - low + 1


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Return the values in the smallest type that holds them, since every mask's pairs are kept."""
    return values.astype(np.int32 if values.min() < 0 else np.min_scalar_type(values.max()))
