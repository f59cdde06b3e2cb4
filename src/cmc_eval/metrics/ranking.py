"""Where the right answer stands among a row's scores, found by counting, with no sort."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .inputs import as_label_vector, as_matrix, check_same_length, is_integer

TIE_RULES = ("first", "worst")
_BLOCK_VALUES = 1 << 17  # a block stays in cache between its two comparisons


class Rivals(NamedTuple):
    """For each query, how many wrong candidates compete with the right one. Any k and tie rule follows from these."""

    above: np.ndarray
    equal: np.ndarray
    equal_earlier: np.ndarray

    @classmethod
    def zeros(cls, query_count: int) -> "Rivals":
        return cls(*np.zeros((3, query_count), np.int64))

    @classmethod
    def joined(cls, parts: Iterable[np.ndarray]) -> "Rivals":
        """Return the rivals of all batches, each of which was kept as an array of shape (3, queries)."""
        return cls(*np.concatenate(list(parts), axis=1))

    @property
    def tied(self) -> np.ndarray:
        return self.equal > 0

    def ranks(self, ties: str = "first") -> np.ndarray:
        """Return ranks from 0. Ties go to the smallest index (`first`) or against the right answer (`worst`)."""
        check_tie_rule(ties)
        return self.above + (self.equal if ties == "worst" else self.equal_earlier)


def true_class_ranks(scores: object, labels: object, *, ties: str = "first") -> tuple[np.ndarray, np.ndarray]:
    """Return each row's zero-based rank of its true class, and whether a wrong class has the same score.

    >>> true_class_ranks([[0.6, 0.3, 0.1], [0.5, 0.5, 0.0]], [2, 1])
    (array([2, 1]), array([False,  True]))
    """
    rivals = class_rivals(scores, labels)
    return rivals.ranks(ties), rivals.tied


def hit_rate(ranks: np.ndarray, k: int) -> float:
    """Return the share of queries answered within the top `k`: top-k accuracy, and recall at k."""
    return int(np.count_nonzero(ranks < k)) / len(ranks)


def class_rivals(scores: object, labels: object, *, name: str = "predictions") -> Rivals:
    """Return the rivals of each row's true class. `name` is what errors call the scores."""
    scores = as_matrix(scores, name, "(rows, classes)")
    labels = as_label_vector(labels, "references")
    check_same_length(**{name: scores, "references": labels})
    classes = scores.shape[1]
    outside = (labels < 0) | (labels >= classes)
    if outside.any():
        row = int(outside.argmax())
        raise ValueError(
            f"`references`: expected class ids from 0 to {classes - 1}, as `{name}` has {classes} columns, "
            f"got {labels[row]} in row {row}."
        )
    rivals = Rivals.zeros(len(scores))
    for rows, block in _row_blocks(scores):
        true_scores = block[np.arange(len(block)), labels[rows], None]
        rivals.above[rows] = count_per_row(block > true_scores)
        # Every score but the true one is above or below it, unless there is a tie or a NaN.
        unequal_count = rivals.above[rows].sum() + np.count_nonzero(block < true_scores)
        if classes == 1 or unequal_count != block.size - len(block):
            _refuse_nan(block, rows, name)
            equal = block == true_scores
            rivals.equal[rows] = count_per_row(equal) - 1
            rivals.equal_earlier[rows] = count_per_row(equal & (np.arange(classes) < labels[rows, None]))
    return rivals


def match_rivals(scores: np.ndarray, row_ids: np.ndarray, column_ids: np.ndarray, *, name: str) -> Rivals:
    """Return the rivals of each row's best match. Every column with the row's id is a match, and it must have one."""
    rivals = Rivals.zeros(len(scores))
    for rows, block in _row_blocks(scores):
        _refuse_nan(block, rows, name)
        matches = row_ids[rows, None] == column_ids
        best = np.where(matches, block, block.min()).max(axis=1, keepdims=True)
        equal = block == best
        first_best = (equal & matches).argmax(axis=1)
        equal &= ~matches
        rivals.above[rows] = count_per_row(block > best)
        rivals.equal[rows] = count_per_row(equal)
        rivals.equal_earlier[rows] = count_per_row(equal & (np.arange(len(column_ids)) < first_best[:, None]))
    return rivals


def count_per_row(flags: np.ndarray) -> np.ndarray:
    """Return how many flags are true in each row."""
    width = flags.shape[1]
    if width < 64 or not flags.flags.c_contiguous:
        return np.add.reduce(flags.view(np.uint8), axis=1, dtype=np.min_scalar_type(width)).astype(np.int64)
    # Adds eight flags at a time as one word, several times faster than `sum`. A byte holds the sum of 255.
    width_in_words = width - width % 8
    words = flags[:, :width_in_words].view(np.uint64)
    sums = np.add.reduceat(words, np.arange(0, words.shape[1], 255), axis=1)
    return sums.view(np.uint8).sum(axis=1, dtype=np.int64) + flags[:, width_in_words:].sum(axis=1)


def as_cutoffs(k: Any) -> tuple[int, ...]:
    """Return the option `k`, which is one number or several, in rising order."""
    is_scalar_array = getattr(k, "shape", None) == ()
    values = list(k) if isinstance(k, Iterable) and not is_scalar_array else [k]
    if not values or not all(is_integer(value) and value >= 1 for value in values):
        raise ValueError(f"`k`: expected a whole number of at least 1, or several, got {k!r}.")
    return tuple(sorted({int(value) for value in values}))


def check_tie_rule(ties: object) -> None:
    if ties not in TIE_RULES:
        raise ValueError(f"`ties`: expected 'first' or 'worst', got {ties!r}.")


def _row_blocks(scores: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    step = max(1, _BLOCK_VALUES // scores.shape[1])
    dtype = np.float32 if scores.dtype == np.float16 else scores.dtype  # NumPy compares float16 slowly
    for start in range(0, len(scores), step):
        rows = slice(start, start + step)
        yield rows, np.ascontiguousarray(scores[rows], dtype=dtype)


def _refuse_nan(block: np.ndarray, rows: slice, name: str) -> None:
    missing = np.isnan(block)
    if missing.any():
        row, column = np.argwhere(missing)[0]
        raise ValueError(f"`{name}`: expected scores, got NaN in row {rows.start + row}, column {column}.")
