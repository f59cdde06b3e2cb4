"""Calls the function of a score that `make_score` gave, and gets the statistics of its interval."""

import math
import warnings

import numpy as np

from cmc_eval.core.resampling import balanced_weights, bootstrap_statistics
from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.errors import InputError, explained


def call_score_function(score: Score, truth: np.ndarray, output: np.ndarray, where: str) -> float:
    """Return the function's value, which may be NaN. An error that it raises ends the run."""
    assert score.function is not None
    given = f"It was given the truth, of shape {truth.shape}, and the {score.needs}, of shape {output.shape}."
    with explained(f"The score {score.key} fails on {where}", given):
        # Copies, as the function may change its arguments.
        return float(score.function(truth.copy(), output.copy()))


def value_or_nan(score: Score, truth: np.ndarray, output: np.ndarray) -> float:
    """Return the function's value, or NaN where it has none, as AUROC has none on items of one class."""
    assert score.function is not None
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(score.function(truth.copy(), output.copy()))
    except (ValueError, ArithmeticError, IndexError):
        return math.nan


def statistics_on_test(
    score: Score, truth: np.ndarray, output: np.ndarray, groups: np.ndarray, where: str
) -> ScoreStatistics:
    value = call_score_function(score, truth, output, where)
    if not math.isfinite(value):
        raise InputError(f"The score {score.key} is {value} on {where}. Have it give a finite number, or leave it out.")
    low, high = score.bounds
    if not low <= value <= high:
        raise InputError(
            f"The score {score.key} is {value:g} on {where}, outside its bounds of {low:g} and {high:g}. "
            "A score in % is given as a fraction."
        )

    def score_of_items(items: np.ndarray) -> float:
        return value_or_nan(score, truth[items], output[items])

    return bootstrap_statistics(value, score_of_items, groups, balanced_weights(truth, output))
