"""Scores of the decisions made: macro F1, and with two classes the sensitivity and specificity at a threshold."""

from dataclasses import replace

import numpy as np

from cmc_eval.core.statistics import ScoreStatistics


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> ScoreStatistics:
    """Return the mean F1 of the classes that occur or are predicted, as scikit-learn does."""
    class_count = max(labels.max(), predicted.max()) + 1
    is_right = labels == predicted
    twice_right = 2 * np.bincount(labels[is_right], minlength=class_count)
    sizes = np.bincount(labels, minlength=class_count) + np.bincount(predicted, minlength=class_count)
    f1 = twice_right / np.maximum(sizes, 1)

    def shift_without(hits: int, size: int) -> np.ndarray:
        """Return how each class's F1 falls without such an item. A class's last item leaves it as it is."""
        return np.where(sizes > size, f1 - (twice_right - hits) / np.maximum(sizes - size, 1), 0)

    of_a_hit = shift_without(hits=2, size=2)
    of_a_miss = shift_without(hits=0, size=1)
    shifts = np.where(is_right, of_a_hit[labels], of_a_miss[labels] + of_a_miss[predicted]) / np.count_nonzero(sizes)

    # A class that holds nearly all the items has an F1 near 1 whatever happens, so the score rests on the others.
    class_weights = (1 - sizes / (sizes.sum() + 1)) / np.maximum(sizes, 1)
    weights = class_weights[labels] + class_weights[predicted]
    weights *= len(labels) / weights.sum()
    statistics = ScoreStatistics.linearised(np.array([f1[sizes > 0].mean()]), shifts[:, None], weights[:, None])
    return replace(statistics, extra_bias=-float(shifts.sum()))


def best_threshold(values: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Return the threshold with the highest sum of sensitivity and specificity (Youden's J), if there is a choice.

    It lies halfway between two neighbouring values. Of equally good ones it is the middle one.
    """
    steps, step_of_item = np.unique(values, return_inverse=True)
    if len(steps) < 2 or is_positive.all() or not is_positive.any():
        return None
    positives_up_to = np.bincount(step_of_item, is_positive).cumsum()
    negatives_up_to = np.bincount(step_of_item, ~is_positive).cumsum()
    # J times both counts, so that it is a whole number and ties are exact.
    gains = (negatives_up_to * positives_up_to[-1] - positives_up_to * negatives_up_to[-1])[:-1]
    best_steps = np.flatnonzero(gains == gains.max())
    best = best_steps[len(best_steps) // 2]
    return float(steps[best] + steps[best + 1]) / 2


def rates_of_decisions(is_called: np.ndarray, is_positive: np.ndarray) -> dict[str, ScoreStatistics]:
    """Return the sensitivity and the specificity, each if it has items. `is_called` says which were called positive."""
    is_right = is_called == is_positive
    rates = {}
    for key, counts in (("sensitivity", is_positive), ("specificity", ~is_positive)):
        if counts.any():
            rates[key] = ScoreStatistics.of_items(is_right, counts.astype(np.int64))
    return rates
