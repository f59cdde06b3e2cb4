"""Whether probabilities can be taken at their word: log loss, calibration error, and a temperature that mends them."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.targets.class_values import ClassValues

BINS = 15

_LEAST_PROBABILITY = np.finfo(np.float64).eps  # where scikit-learn clips
_LOG_TEMPERATURES = (math.log(1e-4), math.log(1e4))
_MOST_VALUES_TO_FIT_ON = 10_000_000


def log_loss(true_probabilities: np.ndarray) -> ScoreStatistics:
    """Return the mean cross-entropy, in nats, from the probability that each item's own class was given."""
    return ScoreStatistics.of_items(-np.log(np.clip(true_probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)))


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Return each item's bin. A bin holds its upper edge."""
    return np.clip(np.ceil(confidence * BINS).astype(np.int64) - 1, 0, BINS - 1)


def calibration_error(confidence: np.ndarray, is_right: np.ndarray, groups: np.ndarray) -> ScoreStatistics:
    """Return the ECE: over equal bins of confidence, the mean gap between accuracy and confidence."""
    item_count = len(confidence)
    bins = confidence_bins(confidence)
    gaps = is_right - confidence
    gap_of_bin = np.bincount(bins, gaps, BINS)
    score = np.abs(gap_of_bin).sum() / item_count
    shifts = (np.sign(gap_of_bin)[bins] * gaps - score) / max(item_count - 1, 1)
    statistics = ScoreStatistics.linearised(np.array([score]), shifts[:, None], np.ones((item_count, 1)))

    # Chance gives every bin a gap, so even perfect probabilities have an ECE: the mean size of that noise.
    gaps_by_group = np.bincount(groups * BINS + bins, gaps, (groups.max() + 1) * BINS).reshape(-1, BINS)
    seen_variances = np.square(gaps_by_group).sum(axis=0)
    # A bin whose rare mistakes did not happen to occur shows too little of it.
    stated_variances = np.bincount(bins, confidence * (1 - confidence), BINS)
    noise = math.sqrt(2 / math.pi) * np.sqrt(seen_variances + stated_variances).sum() / item_count
    return replace(statistics, extra_bias=float(noise) / 2)  # an interval allows for twice the bias


def fit_temperature(probabilities: ClassValues, labels: np.ndarray) -> float:
    """Return the temperature with the least log loss. Where every item is right, ever lower ones win, so it is 1."""
    stride = math.ceil(probabilities.size / _MOST_VALUES_TO_FIT_ON)
    is_used = np.arange(len(labels)) % stride == 0
    is_used &= probabilities.of_own_class(labels) > 0  # no temperature helps an untrained class
    if (probabilities.best_class() == labels)[is_used].all():
        return 1.0

    below_top = []  # logarithms, by blocks of items
    of_true_class = []
    for items, block in probabilities.blocks():
        used = block[is_used[items]]
        below_top.append(_logarithms(used) - np.log(used.max(axis=1, keepdims=True)))
        of_true_class.extend(below_top[-1][np.arange(len(used)), labels[items][is_used[items]]])
    mean_of_true_class = np.mean(of_true_class)

    def loss(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        totals = np.concatenate([np.exp(block / temperature).sum(axis=1) for block in below_top])
        return float(np.log(totals).mean() - mean_of_true_class / temperature)

    return math.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x)


def at_temperatures(
    probabilities: ClassValues, labels: np.ndarray, temperatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of each item's own class and its highest one, at that item's temperature."""
    of_true_class = np.empty(len(labels))
    confidence = np.empty(len(labels))
    for items, block in probabilities.blocks():
        scaled = softmax(_logarithms(block) / temperatures[items, None], axis=1)
        of_true_class[items] = scaled[np.arange(len(scaled)), labels[items]]
        confidence[items] = scaled.max(axis=1)
    return of_true_class, confidence


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
