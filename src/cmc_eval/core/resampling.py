"""The statistics of a score that is known only as a function, from a bootstrap over groups.

The jackknife, which the built-in scores use, would call the function once for each group, and fails for scores that
are not smooth, such as a median. docs/benchmarks.md gives the measured coverage.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cmc_eval.core.statistics import ScoreStatistics

_RESAMPLES = 200


def bootstrap_statistics(
    score: float, score_of_items: Callable[[np.ndarray], float], groups: np.ndarray, weights: np.ndarray
) -> ScoreStatistics:
    """Return statistics, with a row for each item, that give `score` and have the bootstrap's variance and bias.

    Args:
        score_of_items: Gives the score of the items with these indices, or NaN where it has none.
        groups: The number of each item's group, from 0.
        weights: How much the score may rest on each item. The interval allows for one more such item, gone wrong.
    """
    group_count = int(groups.max()) + 1
    # Every run draws the same resamples, so that two runs' statistics are paired.
    rng = np.random.default_rng(0)
    deviations = []
    count_sums = np.zeros(group_count)
    product_sums = np.zeros(group_count)
    for _ in range(_RESAMPLES):
        counts = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        deviation = score_of_items(np.repeat(np.arange(len(groups)), counts[groups])) - score
        if math.isfinite(deviation):  # a resample may lack a class that the score needs
            deviations.append(deviation)
            count_sums += counts
            product_sums += counts * deviation
    if len(deviations) < _RESAMPLES / 2:
        return statistics_without_interval(score, len(groups))

    # A group moves the score as its count covaries with the score over the resamples.
    bias = float(np.mean(deviations))
    shifts = product_sums - count_sums * bias
    shifts -= shifts.mean()
    if shifts.any():
        variance = np.var(deviations, ddof=1) * group_count / (group_count - 1)
        shifts *= math.sqrt(variance / np.square(shifts).sum())

    # Each group's first item stands for all of it.
    first_items = np.unique(groups, return_index=True)[1]
    item_shifts = np.zeros((len(groups), 1))
    item_weights = np.zeros((len(groups), 1))
    item_shifts[first_items, 0] = shifts
    item_weights[first_items, 0] = np.bincount(groups, weights) * len(groups) / weights.sum()
    return replace(
        ScoreStatistics.linearised(np.array([score]), item_shifts, item_weights), extra_bias=bias, is_resampled=True
    )


def statistics_without_interval(score: float, item_count: int) -> ScoreStatistics:
    """Return statistics that give `score`, and show nothing of how it varies."""
    flat = ScoreStatistics.linearised(np.array([score]), np.zeros((item_count, 1)), np.ones((item_count, 1)))
    return replace(flat, is_resampled=True)


def balanced_weights(truth: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Return a weight for each item that gives every class the same, as AUROC and macro F1 do. Numbers weigh alike.

    `truth` holds classes, numbers, or a boolean for each tag.
    """
    if truth.dtype.kind == "f":
        return np.ones(len(truth))
    if output.dtype.kind == "i":  # a class that is only ever predicted counts too, and rests on those items
        truth = np.where(np.isin(output, truth), truth, output)
    weights = np.zeros(len(truth))
    for column in truth.reshape(len(truth), -1).T:
        _, class_of_item, class_sizes = np.unique(column, return_inverse=True, return_counts=True)
        weights += 1 / class_sizes[class_of_item]
    return weights
