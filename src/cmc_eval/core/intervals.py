"""The 95% interval of one run's score. docs/benchmarks.md gives its measured coverage.

The sample's variance comes from the jackknife over units. Each end then adds one imagined unit at the worst value for
that end, and takes the quantile of the Beta distribution with those moments. For items that are each right or wrong,
this is exactly Clopper and Pearson's interval. The imagined unit keeps it honest near 0 and 1, and on few units.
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
    counted: float = 0.0  # the part that is luck on single test units, which the jackknife has counted already

    @classmethod
    def of_draws(cls, scores: np.ndarray, shifts: np.ndarray) -> Self:
        """Of the mean of `scores`. `shifts` has a row for each unit and a column for each draw."""
        draws = len(scores)
        return cls(float(scores.var(ddof=1)) / draws, draws - 1, float(shifts.var(axis=1, ddof=1).sum()) / draws)

    @classmethod
    def sum_of(cls, parts: Sequence[Self]) -> Self | None:
        """Of independent parts, with Welch's degrees of freedom. None if nothing varies."""
        variance = sum(part.variance for part in parts)
        if not variance:
            return None
        degrees_of_freedom = 1 / sum((part.variance / variance) ** 2 / part.degrees_of_freedom for part in parts)
        return cls(variance, degrees_of_freedom, sum(part.counted for part in parts))

    def widen(self, margin: float, alpha: float = ALPHA) -> float:
        """The test set's margin and that of Student's t over the draws add as squares."""
        from scipy.special import ndtri, stdtrit

        own = stdtrit(self.degrees_of_freedom, alpha / 2) ** 2 * self.variance - ndtri(alpha / 2) ** 2 * self.counted
        return math.sqrt(margin**2 + max(float(own), 0))


def interval(
    estimate: float,
    shifts: np.ndarray,
    weights: np.ndarray,
    bounds: tuple[float, float],
    *,
    bias: float = 0.0,
    design_effect: float = 1.0,
    training: TrainingNoise | None = None,
) -> list[float]:
    """`shifts` is, for each unit, the estimate less what it is without that unit; `weights` sum to 1.

    `bias` is the jackknife's estimate of how much too high the estimate is. The variance is `design_effect` times
    that of independent units.
    """
    from scipy.special import betaincinv  # takes longer to import than a record takes to print

    units = effective_units(weights)
    scatter = float(np.square(shifts).sum()) * (units - 1) ** 2 / design_effect
    units /= design_effect
    low, high = bounds
    if math.isinf(high - low):  # twice as far out as the most unusual unit stands in for the worst
        counted = weights > 0
        reach = 2 * float(np.abs(shifts[counted] * (1 / weights[counted] - 1)).max())
        low, high = max(low, estimate - reach), min(high, estimate + reach)

    def end(worst: float, tail: float) -> float:
        mean = (units * estimate + worst) / (units + 1)
        variance = (scatter + units * (estimate - mean) ** 2 + (worst - mean) ** 2) / ((units + 1) * (units + 2))
        room = (mean - low) * (high - mean)
        if variance <= 0 or room <= variance:
            return worst
        size, share = room / variance - 1, (mean - low) / (high - low)
        return low + (high - low) * float(betaincinv(size * share, size * (1 - share), tail))

    # The jackknife sees only a part of the bias where a class has few units, so its estimate is doubled.
    below = max(estimate - end(low, _TAIL) + 2 * max(bias, 0), 0)
    above = max(end(high, 1 - _TAIL) - estimate + 2 * max(-bias, 0), 0)
    if training:
        skewed = replace(training, variance=training.variance * _BAD_DRAWS_ALLOWANCE**2)
        is_error = math.isinf(bounds[1])  # so that its bad scores are the high ones
        below = (training if is_error else skewed).widen(below)
        above = (skewed if is_error else training).widen(above)
    return [min(max(estimate - below, bounds[0]), estimate), max(min(estimate + above, bounds[1]), estimate)]


def effective_units(weights: np.ndarray) -> float:
    """Kish's: as many equal units as would give the same precision."""
    return 1 / float(np.square(weights).sum())
