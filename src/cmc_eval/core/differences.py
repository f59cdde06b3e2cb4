"""The difference between two runs' scores on the same units: its interval and its test.

The interval is Student's t, with the jackknife's variance of the paired difference. Each end adds one imagined unit
that goes against it, which is a correction for continuity: as large as the differences that were seen, or as large as
can be where hardly any were seen. The end that is far from 0 also allows for a long tail of hard units, on which the
worse run loses most. docs/benchmarks.md gives its measured coverage and width.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmc_eval.core.intervals import ALPHA, TrainingNoise, effective_units
from cmc_eval.core.statistics import ScoreStatistics

_SMALLEST_P_VALUE = 1e-12
_SWAPS = 10_000
_SWAPS_AT_A_TIME = 250
_ENOUGH_EXTREME_SWAPS = 200


class End(NamedTuple):
    """An end of the interval lies `offset` and a number of standard errors from the estimate."""

    offset: float
    standard_error: float


@dataclass(frozen=True)
class Difference:
    estimate: float
    lower: End
    upper: End
    degrees_of_freedom: float
    largest: float  # that a difference can be; may be infinite
    training: TrainingNoise | None = None

    def margin(self, direction: float, alpha: float = ALPHA) -> float:
        """How far the interval reaches below the estimate, or for a positive `direction` above it."""
        from scipy.special import stdtrit  # takes longer to import than a record takes to print

        end = self.upper if direction > 0 else self.lower
        margin = max(end.offset - float(stdtrit(self.degrees_of_freedom, alpha / 2)) * end.standard_error, 0)
        return self.training.widen(margin, alpha) if self.training else margin

    def interval(self) -> tuple[float, float]:
        return max(self.estimate - self.margin(-1), -self.largest), min(self.estimate + self.margin(1), self.largest)

    def p_value(self) -> float:
        """Under 0.05 exactly where the interval excludes 0."""
        return p_value_of_mean([self])


def paired_difference(
    first: ScoreStatistics,
    second: ScoreStatistics,
    bounds: tuple[float, float] = (0.0, 1.0),
    *,
    same_draws: bool = False,
    other_noise: Sequence[TrainingNoise] = (),
) -> Difference:
    """The first score less the second. With `same_draws`, both were trained on the same items in each draw."""
    estimate, largest = first.score - second.score, bounds[1] - bounds[0]
    weights, design_effect = (first.weights + second.weights) / 2, max(first.design_effect, second.design_effect)
    units = effective_units(weights)
    shifts = first.shifts - second.shifts
    variance = design_effect * float(np.square(shifts).sum()) * ((units - 1) / units) ** 2
    deviations = shifts[weights > 0] * (1 / weights[weights > 0] - 1)  # of each unit's own difference from the estimate
    usual = float(np.median(deviations))
    sizes = np.abs(deviations - usual)
    is_varied = bool(sizes.max() > 1e-9 * np.abs(deviations).max() and sizes.max() > 1e-12 * abs(estimate))
    typical = float(np.average(sizes, weights=sizes * weights[weights > 0])) if is_varied else 0.0
    # Items that are right or wrong need a whole step, as in McNemar's test. Finer scores need a quarter of one.
    typical *= (1 + 3 * min(typical / largest, 1)) / 4
    differing = units * float(weights[_differing_units(first, second)].sum()) if is_varied else 0.0
    if first.reduction == "linearised" and math.isfinite(largest):
        # In mAP one misranked item moves every other a little, so differences count by size, and come in no steps.
        differing, usual, typical = units * float(np.abs(shifts).sum()), 0.0, 0.0
    tail = _tail_step(first, estimate, deviations, largest)

    # A class that the test set missed counts as 0 in both runs, which shrinks their difference.
    absent, seen_once, seen = first.class_counts()
    shrinkage = 0.0 if first.skip_empty else estimate * min(absent, 2 * seen_once) / max(seen, 1)

    def end(direction: int) -> End:
        step = direction * usual + typical
        if direction * estimate > 0:
            step = max(step, tail)
        if math.isfinite(largest):
            # A few small differences do not rule out a large one. Each that is seen halves the allowance for it.
            worst = largest - direction * estimate
            step = min(step + (worst - step) * 0.5**differing, worst)
        offset = max(step / (units + 1), direction * shrinkage)
        return End(offset, math.sqrt((variance * units**2 + step**2) / (units * (units + 1))))

    if same_draws and first.draws == second.draws > 1:
        (scores, shifts), (other_scores, other_shifts) = (tally.scores_and_shifts_by_draw for tally in (first, second))
        noise = [TrainingNoise.of_draws(scores - other_scores, shifts - other_shifts)]
    else:
        noise = [part for part in (first.draw_noise(), second.draw_noise()) if part]
    training = TrainingNoise.sum_of([*noise, *other_noise])
    return Difference(estimate, end(-1), end(1), max(units - 1, 1), largest, training)


def p_value_of_mean(differences: Sequence[Difference]) -> float:
    """That the mean of independent differences is 0. Their margins add as squares."""
    total = sum(difference.estimate for difference in differences)
    return _p_value(total, lambda alpha: math.hypot(*(difference.margin(-total, alpha) for difference in differences)))


def swap_test(first: ScoreStatistics, second: ScoreStatistics) -> float:
    """The p-value of swapping the two runs' outcomes within units, which is exact for equal runs however few the units.

    The swaps are seeded, and end early once the difference is plainly ordinary (Besag and Clifford's rule).
    """
    rows = _differing_units(first, second)
    hit_gaps = second.hits[rows].astype(float) - first.hits[rows]
    total_gaps = second.totals[rows].astype(float) - first.totals[rows]
    first_hits, first_totals = first.hits.sum(axis=0), first.totals.sum(axis=0)
    second_hits, second_totals = second.hits.sum(axis=0), second.totals.sum(axis=0)
    observed, rng = abs(first.score - second.score), np.random.default_rng(0)
    tried = extreme = 0
    while tried < _SWAPS and extreme < _ENOUGH_EXTREME_SWAPS:
        swapped = rng.integers(2, size=(_SWAPS_AT_A_TIME, len(hit_gaps))).astype(float)
        hits, totals = swapped @ hit_gaps, swapped @ total_gaps
        first_scores = first.reduce(first_hits + hits, first_totals + totals)
        second_scores = second.reduce(second_hits - hits, second_totals - totals)
        extreme += int((np.abs(first_scores - second_scores) >= observed * (1 - 1e-9) - 1e-12).sum())
        tried += _SWAPS_AT_A_TIME
    return (extreme + 1) / (tried + 1)


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which are significant, with a chance of at most 5% that any of them is so by luck."""
    significant = [False] * len(p_values)
    for rank, index in enumerate(np.argsort(p_values, kind="stable").tolist()):
        if p_values[index] >= ALPHA / (len(p_values) - rank):
            break
        significant[index] = True
    return significant


def _tail_step(first: ScoreStatistics, estimate: float, deviations: np.ndarray, largest: float) -> float:
    """How far out a hard unit that the test set missed may lie. The shares are fixed by simulation."""
    most_unusual = float(np.abs(deviations).max())
    if math.isinf(largest):
        return most_unusual + abs(estimate)
    # In a mean over classes the most unusual unit is a rare class's, which lies far out already.
    is_over_classes = first.hits.shape[1] > first.repeats
    return most_unusual * (1 / 3 if is_over_classes else 3 / 4)


def _differing_units(first: ScoreStatistics, second: ScoreStatistics) -> np.ndarray:
    if first.hits.shape != second.hits.shape:
        return np.abs(first.shifts - second.shifts - np.median(first.shifts - second.shifts)) > 1e-12
    return ((first.hits != second.hits) | (first.totals != second.totals)).any(axis=1)


def _p_value(estimate: float, margin: Callable[[float], float]) -> float:
    """The level at which the margin just reaches 0."""
    from scipy.optimize import brentq

    if margin(1.0) >= abs(estimate):
        return 1.0
    if margin(_SMALLEST_P_VALUE) <= abs(estimate):
        return _SMALLEST_P_VALUE
    return math.exp(brentq(lambda log: margin(math.exp(log)) - abs(estimate), math.log(_SMALLEST_P_VALUE), 0))
