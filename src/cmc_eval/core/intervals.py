"""The 95% interval of one run's score. docs/benchmarks.md gives its measured coverage.

The sample's variance comes from the jackknife over groups: an item with its copies, or a patient's items. Each end then
adds one imagined group at the worst value for that end, and takes the quantile of the Beta distribution with those
moments. For items that are each right or wrong, this is exactly Clopper and Pearson's interval. The imagined group
keeps it honest near 0 and 1, and on few groups.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

NAME = "jackknife Beta"
ALPHA = 0.05
_TAIL = ALPHA / 2
# In cross-validation each item trains the fits that score the others, so outcomes are correlated. On pure noise, that
# multiplies a score's variance by 1.4 to 2. One run cannot estimate the factor, so it is fixed by simulation.
FOLDS_DESIGN_EFFECT = 1.7
# Draws have a long tail of bad scores, which a few of them often miss. The interval reaches this much further there.
_BAD_DRAWS_ALLOWANCE = 1.5


@dataclass(frozen=True)
class TrainingNoise:
    """The variance that a score has from its few-shot draws or its seed, estimated from a few of them."""

    variance: float
    degrees_of_freedom: float
    already_counted: float = 0.0  # the part that is luck on single test groups, which the jackknife has counted

    @classmethod
    def of_draws(cls, scores: np.ndarray, shifts: np.ndarray) -> Self:
        """Return the noise of the mean of `scores`. `shifts` has a row for each group and a column for each draw."""
        draws = len(scores)
        return cls(
            variance=float(scores.var(ddof=1)) / draws,
            degrees_of_freedom=draws - 1,
            already_counted=float(shifts.var(axis=1, ddof=1).sum()) / draws,
        )

    @classmethod
    def sum_of(cls, parts: Sequence[Self]) -> Self | None:
        """Return the noise of a sum of independent parts, with Welch's degrees of freedom. None if nothing varies."""
        variance = sum(part.variance for part in parts)
        if not variance:
            return None
        degrees_of_freedom = 1 / sum((part.variance / variance) ** 2 / part.degrees_of_freedom for part in parts)
        return cls(variance, degrees_of_freedom, sum(part.already_counted for part in parts))

    def widen(self, margin: float, alpha: float = ALPHA) -> float:
        """Return the test set's `margin` with that of Student's t over the draws. The two add as squares."""
        from scipy.special import ndtri, stdtrit

        squared_margin = stdtrit(self.degrees_of_freedom, alpha / 2) ** 2 * self.variance
        counted_twice = ndtri(alpha / 2) ** 2 * self.already_counted
        return math.sqrt(margin**2 + max(float(squared_margin - counted_twice), 0))


def interval(
    estimate: float,
    shifts: np.ndarray,
    weights: np.ndarray,
    bounds: tuple[float, float],
    *,
    bias: float = 0.0,
    design_effect: float = 1.0,
    training: TrainingNoise | None = None,
    higher_is_better: bool = True,
) -> list[float]:
    """Return the lower and the upper end of a score's 95% interval.

    Args:
        estimate: The score.
        shifts: For each group, the estimate less what it is without that group.
        weights: Each group's share in the score. They sum to 1.
        bounds: The least and the most that the score can be. Either may be infinite.
        bias: The jackknife's estimate of how much too high the estimate is.
        design_effect: The variance is this many times that of independent groups.
        training: The noise of the few-shot draws, where the interval covers them too.
        higher_is_better: Tells on which side the bad draws lie.
    """
    group_count = effective_groups(weights)
    sum_of_squares = float(np.square(shifts).sum()) * (group_count - 1) ** 2 / design_effect
    group_count /= design_effect
    low, high = _finite_bounds(estimate, shifts, weights, bounds)
    lower_end = _beta_end(estimate, sum_of_squares, group_count, (low, high), worst=low, quantile=_TAIL)
    upper_end = _beta_end(estimate, sum_of_squares, group_count, (low, high), worst=high, quantile=1 - _TAIL)

    # The jackknife sees only a part of the bias where a class has few groups, so its estimate is doubled.
    below = max(estimate - lower_end + 2 * max(bias, 0), 0)
    above = max(upper_end - estimate + 2 * max(-bias, 0), 0)
    if training:
        below, above = _widened_by_draws(below, above, training, higher_is_better)
    return [min(max(estimate - below, bounds[0]), estimate), max(min(estimate + above, bounds[1]), estimate)]


def effective_groups(weights: np.ndarray) -> float:
    """Return Kish's effective sample size: as many equal groups as would give the same precision."""
    return 1 / float(np.square(weights).sum())


def group_deviations(shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return how far each group's own value lies from the estimate, for the groups that have any weight."""
    has_weight = weights > 0
    return shifts[has_weight] * (1 / weights[has_weight] - 1)


def _finite_bounds(
    estimate: float, shifts: np.ndarray, weights: np.ndarray, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Return the score's bounds. Where it lacks one, twice as far out as the most unusual group stands in for them."""
    low, high = bounds
    if not math.isinf(high - low):
        return low, high
    reach = 2 * float(np.abs(group_deviations(shifts, weights)).max())
    return max(low, estimate - reach), min(high, estimate + reach)


def _beta_end(
    estimate: float,
    sum_of_squares: float,
    group_count: float,
    bounds: tuple[float, float],
    *,
    worst: float,
    quantile: float,
) -> float:
    """Return a quantile of the Beta distribution that has the sample's moments with one more group, at `worst`."""
    from scipy.special import betaincinv  # takes longer to import than a record takes to print

    low, high = bounds
    mean = (group_count * estimate + worst) / (group_count + 1)
    squares_about_mean = sum_of_squares + group_count * (estimate - mean) ** 2 + (worst - mean) ** 2
    variance = squares_about_mean / ((group_count + 1) * (group_count + 2))
    largest_variance = (mean - low) * (high - mean)
    if variance <= 0 or largest_variance <= variance:
        return worst
    concentration = largest_variance / variance - 1
    scaled_mean = (mean - low) / (high - low)
    scaled_end = betaincinv(concentration * scaled_mean, concentration * (1 - scaled_mean), quantile)
    return low + (high - low) * float(scaled_end)


def _widened_by_draws(
    below: float, above: float, training: TrainingNoise, higher_is_better: bool
) -> tuple[float, float]:
    """Return both margins with the noise of the draws, and with more of it on the side of the bad scores."""
    with_bad_draws = replace(training, variance=training.variance * _BAD_DRAWS_ALLOWANCE**2)
    if higher_is_better:
        return with_bad_draws.widen(below), training.widen(above)
    return training.widen(below), with_bad_draws.widen(above)
