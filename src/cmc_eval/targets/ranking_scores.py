"""AUROC and average precision, with each item's effect on them. They judge the order of the items alone.

A truth column holds booleans, or else 1, 0 and NaN for an item of which it is unknown.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cmc_eval.core.statistics import ScoreStatistics


def mean_auroc(columns: Iterable[tuple[np.ndarray, np.ndarray]], item_count: int) -> ScoreStatistics | None:
    """Return the mean AUROC of (values, truth) pairs, over those that have items of both kinds. None if none has.

    The statistics have one column, as a column for each of a thousand classes would take gigabytes.
    """
    areas = []
    shifts = np.zeros(item_count)
    weights = np.zeros(item_count)
    for values, truth in columns:
        positives = np.flatnonzero(truth == 1)
        negatives = np.flatnonzero(truth == 0)
        if not (len(positives) and len(negatives)):
            continue
        # DeLong's placements: the share of the other kind that each item is ranked rightly against.
        positive_placements = _share_below(values[positives], values[negatives])
        negative_placements = 1 - _share_below(values[negatives], values[positives])
        area = float(positive_placements.mean())
        areas.append(area)

        for side, placements, other_side in (
            (positives, positive_placements, negatives),
            (negatives, negative_placements, positives),
        ):
            shifts[side] += (placements - area) / max(len(side) - 1, 1)
            # The score rests mostly on the rarer kind, and so must the interval's count of observations.
            weights[side] += len(other_side) / len(side) / (len(side) + len(other_side))

    if not areas:
        return None
    weights *= item_count / weights.sum()
    return ScoreStatistics.linearised(np.array([np.mean(areas)]), shifts[:, None] / len(areas), weights[:, None])


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the share of `others` that lie below each value. A tie counts half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(others))


def mean_average_precision(values: np.ndarray, truth: np.ndarray) -> ScoreStatistics:
    """Return the mean over the columns of two (items, columns) arrays, without those that have no positive."""
    is_positive = truth == 1
    precisions = np.zeros(truth.shape[1])
    shifts = np.zeros(truth.shape)
    for column in np.flatnonzero(is_positive.any(axis=0)).tolist():
        known = np.flatnonzero(~np.isnan(truth[:, column]))
        precisions[column], shifts[known, column] = _average_precision(
            values[known, column], is_positive[known, column]
        )

    statistics = ScoreStatistics.linearised(precisions, shifts, is_positive.astype(np.float64))
    # Average precision is too high on few items, which does not average out over the tags. That bias falls only as
    # log(n) / n, so the jackknife sees less of it than of a ratio's.
    bias = -float(shifts.sum()) / max(int(is_positive.any(axis=0).sum()), 1)
    return replace(statistics, extra_bias=1.5 * bias)


def _average_precision(values: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean precision at each positive, with ties as one step, and how much each item's absence lowers it."""
    step_of_item = np.unique(-values, return_inverse=True)[1]
    positives = np.bincount(step_of_item, truth)
    total = positives.sum()
    positives_so_far = positives.cumsum()
    items_so_far = np.bincount(step_of_item).cumsum()
    terms = positives * positives_so_far / items_so_far
    precision = terms.sum() / total

    # Leaving an item out changes the terms from its own step on, and none before.
    earlier_terms = terms.cumsum() - terms
    other_items = np.maximum(items_so_far - 1, 1)
    without_negative = (earlier_terms + _sums_from_here(positives * positives_so_far / other_items)) / total
    later_terms = _sums_from_here(positives * (positives_so_far - 1) / other_items)
    without_positive = (earlier_terms + later_terms - (positives_so_far - 1) / other_items) / max(total - 1, 1)
    if total == 1:
        without_positive = np.full(len(terms), precision)
    without_item = np.where(truth, without_positive[step_of_item], without_negative[step_of_item])
    return float(precision), precision - without_item


def _sums_from_here(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum()[::-1]
