"""The difference between two runs' scores on the same groups of test items: its interval and its test.

The interval is Student's t, with the jackknife's variance of the paired difference. Each end adds one imagined group
that goes against it, which is a correction for continuity: as large as the differences that were seen, or as large as
can be where hardly any were seen. The end that is far from 0 also allows for a long tail of hard groups, on which the
worse run loses most. docs/benchmarks.md gives its measured coverage and width.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmc_eval.core.intervals import ALPHA, TrainingNoise, effective_groups, group_deviations
from cmc_eval.core.statistics import ScoreStatistics

_SMALLEST_P_VALUE = 1e-12
_SWAPS = 10_000
_SWAPS_AT_A_TIME = 250
_ENOUGH_EXTREME_SWAPS = 200


class IntervalEnd(NamedTuple):
    """An end of the interval lies `offset` and a number of standard errors from the estimate."""

    offset: float
    standard_error: float


@dataclass(frozen=True)
class Difference:
    estimate: float
    lower: IntervalEnd
    upper: IntervalEnd
    degrees_of_freedom: float
    largest: float  # that a difference can be; may be infinite
    training: TrainingNoise | None = None

    def margin(self, direction: float, alpha: float = ALPHA) -> float:
        """Return how far the interval reaches below the estimate, or for a positive `direction` above it."""
        from scipy.special import stdtrit  # takes longer to import than a record takes to print

        end = self.upper if direction > 0 else self.lower
        critical_value = -float(stdtrit(self.degrees_of_freedom, alpha / 2))
        margin = max(end.offset + critical_value * end.standard_error, 0)
        return self.training.widen(margin, alpha) if self.training else margin

    def interval(self) -> tuple[float, float]:
        """Return the lower and the upper end, at 95%."""
        low = max(self.estimate - self.margin(-1), -self.largest)
        high = min(self.estimate + self.margin(1), self.largest)
        return low, high

    def p_value(self) -> float:
        """Return the two-sided p-value, which is under 0.05 exactly where the interval excludes 0."""
        return p_value_of_mean([self])


class _SeenDifferences(NamedTuple):
    """What the groups' own differences say of the size of the imagined one."""

    median: float  # of their deviations from the estimate
    typical_step: float
    tail_step: float
    differing_groups: float  # how many, in effect, have another outcome in each run


def paired_difference(
    first: ScoreStatistics,
    second: ScoreStatistics,
    bounds: tuple[float, float] = (0.0, 1.0),
    *,
    same_draws: bool = False,
    other_noise: Sequence[TrainingNoise] = (),
) -> Difference:
    """Return the first score less the second. With `same_draws`, both were trained on the same items in each draw."""
    estimate = first.score - second.score
    largest = bounds[1] - bounds[0]
    weights = (first.weights + second.weights) / 2
    group_count = effective_groups(weights)

    variance = _jackknife_variance(first, second, group_count)
    seen = _seen_differences(first, second, weights, largest)
    shrinkage = _shrinkage_by_absent_classes(first, estimate)

    def interval_end(direction: int) -> IntervalEnd:
        step = _imagined_step(seen, estimate, direction, largest)
        offset = max(step / (group_count + 1), direction * shrinkage)
        variance_with_step = (variance * group_count**2 + step**2) / (group_count * (group_count + 1))
        return IntervalEnd(offset, math.sqrt(variance_with_step))

    return Difference(
        estimate=estimate,
        lower=interval_end(-1),
        upper=interval_end(1),
        degrees_of_freedom=max(group_count - 1, 1),
        largest=largest,
        training=TrainingNoise.sum_of([*_noise_of_draws(first, second, same_draws), *other_noise]),
    )


def p_value_of_mean(differences: Sequence[Difference]) -> float:
    """Return the p-value for a mean of 0 among independent differences. Their margins add as squares."""
    total = sum(difference.estimate for difference in differences)

    def margin_towards_zero(alpha: float) -> float:
        return math.hypot(*(difference.margin(-total, alpha) for difference in differences))

    return _level_at_which_margin_reaches(abs(total), margin_towards_zero)


def swap_test(first: ScoreStatistics, second: ScoreStatistics) -> float:
    """Return the p-value of swapping the two runs' outcomes within groups, which is exact however few the groups.

    The swaps are seeded, and end early once the difference is plainly ordinary (Besag and Clifford's rule).
    """
    differs = _differing_groups(first, second)
    hit_gaps = second.hits[differs].astype(float) - first.hits[differs]
    total_gaps = second.totals[differs].astype(float) - first.totals[differs]
    first_hits, first_totals = first.hits.sum(axis=0), first.totals.sum(axis=0)
    second_hits, second_totals = second.hits.sum(axis=0), second.totals.sum(axis=0)
    least_extreme = abs(first.score - second.score) * (1 - 1e-9) - 1e-12  # the observed gap, less any rounding

    rng = np.random.default_rng(0)
    swap_count = 0
    extreme_count = 0
    while swap_count < _SWAPS and extreme_count < _ENOUGH_EXTREME_SWAPS:
        is_swapped = rng.integers(2, size=(_SWAPS_AT_A_TIME, len(hit_gaps))).astype(float)
        moved_hits = is_swapped @ hit_gaps
        moved_totals = is_swapped @ total_gaps
        first_scores = first.reduce(first_hits + moved_hits, first_totals + moved_totals)
        second_scores = second.reduce(second_hits - moved_hits, second_totals - moved_totals)
        extreme_count += int((np.abs(first_scores - second_scores) >= least_extreme).sum())
        swap_count += _SWAPS_AT_A_TIME
    return (extreme_count + 1) / (swap_count + 1)


def holm(p_values: Sequence[float]) -> list[bool]:
    """Return whether each is significant, with a chance of at most 5% that any of them is so by luck."""
    is_significant = [False] * len(p_values)
    for rank, index in enumerate(np.argsort(p_values, kind="stable").tolist()):
        if p_values[index] >= ALPHA / (len(p_values) - rank):
            break
        is_significant[index] = True
    return is_significant


def _jackknife_variance(first: ScoreStatistics, second: ScoreStatistics, group_count: float) -> float:
    design_effect = max(first.design_effect, second.design_effect)
    sum_of_squares = float(np.square(first.shifts - second.shifts).sum())
    return design_effect * sum_of_squares * ((group_count - 1) / group_count) ** 2


def _seen_differences(
    first: ScoreStatistics, second: ScoreStatistics, weights: np.ndarray, largest: float
) -> _SeenDifferences:
    estimate = first.score - second.score
    group_count = effective_groups(weights)
    shifts = first.shifts - second.shifts
    deviations = group_deviations(shifts, weights)
    tail_step = _tail_step(first, estimate, deviations, largest)

    if first.reduction == "linearised" and math.isfinite(largest):
        # In mAP one misranked item moves every other a little, so differences count by size, and come in no steps.
        differing_groups = group_count * float(np.abs(shifts).sum())
        # Nothing is known of a score that is only a function, so it may come in steps as large as those seen.
        step = float(np.sqrt(np.square(deviations).mean())) if first.is_resampled else 0.0
        return _SeenDifferences(median=0.0, typical_step=step, tail_step=tail_step, differing_groups=differing_groups)

    median = float(np.median(deviations))
    sizes = np.abs(deviations - median)
    vary_beyond_rounding = sizes.max() > 1e-9 * np.abs(deviations).max() and sizes.max() > 1e-12 * abs(estimate)
    if not vary_beyond_rounding:
        return _SeenDifferences(median, typical_step=0.0, tail_step=tail_step, differing_groups=0.0)

    typical_size = float(np.average(sizes, weights=sizes * weights[weights > 0]))
    # Items that are right or wrong need a whole step, as in McNemar's test. Finer scores need a quarter of one.
    share_of_step = (1 + 3 * min(typical_size / largest, 1)) / 4
    differing_groups = group_count * float(weights[_differing_groups(first, second)].sum())
    return _SeenDifferences(median, typical_size * share_of_step, tail_step, differing_groups)


def _tail_step(first: ScoreStatistics, estimate: float, deviations: np.ndarray, largest: float) -> float:
    """Return how far out a hard group that the test set missed may lie. The shares are fixed by simulation."""
    most_unusual = float(np.abs(deviations).max())
    if math.isinf(largest):
        return most_unusual + abs(estimate)
    # In a mean over classes the most unusual group is a rare class's, which lies far out already.
    is_over_classes = first.hits.shape[1] > first.repeats
    return most_unusual * (1 / 3 if is_over_classes else 3 / 4)


def _imagined_step(seen: _SeenDifferences, estimate: float, direction: int, largest: float) -> float:
    """Return how far the imagined group lies from the estimate: below it for a `direction` of -1, above it for 1."""
    step = direction * seen.median + seen.typical_step
    is_away_from_zero = direction * estimate > 0
    if is_away_from_zero:
        step = max(step, seen.tail_step)
    if math.isfinite(largest):
        # A few small differences do not rule out a large one. Each that is seen halves the allowance for it.
        worst_step = largest - direction * estimate
        step = min(step + (worst_step - step) * 0.5**seen.differing_groups, worst_step)
    return step


def _shrinkage_by_absent_classes(statistics: ScoreStatistics, estimate: float) -> float:
    """Return how much of the difference is lost because a class that the test set missed counts as 0 in both runs."""
    if statistics.skip_empty:
        return 0.0
    absent, seen_once, seen = statistics.class_counts()
    return estimate * min(absent, 2 * seen_once) / max(seen, 1)


def _noise_of_draws(first: ScoreStatistics, second: ScoreStatistics, same_draws: bool) -> list[TrainingNoise]:
    """Return the noise of the paired draws' differences, or else that of each run which has draws."""
    if same_draws and first.draws == second.draws > 1:
        first_scores, first_shifts = first.scores_and_shifts_by_draw
        second_scores, second_shifts = second.scores_and_shifts_by_draw
        return [TrainingNoise.of_draws(first_scores - second_scores, first_shifts - second_shifts)]
    return [noise for noise in (first.draw_noise(), second.draw_noise()) if noise is not None]


def _differing_groups(first: ScoreStatistics, second: ScoreStatistics) -> np.ndarray:
    """Return whether each group has another outcome in each run."""
    if first.hits.shape != second.hits.shape:
        shifts = first.shifts - second.shifts
        return np.abs(shifts - np.median(shifts)) > 1e-12
    return ((first.hits != second.hits) | (first.totals != second.totals)).any(axis=1)


def _level_at_which_margin_reaches(distance: float, margin: Callable[[float], float]) -> float:
    """Return the alpha at which `margin(alpha)` equals `distance`."""
    from scipy.optimize import brentq

    if margin(1.0) >= distance:
        return 1.0
    if margin(_SMALLEST_P_VALUE) <= distance:
        return _SMALLEST_P_VALUE
    log_alpha = brentq(lambda log_level: margin(math.exp(log_level)) - distance, math.log(_SMALLEST_P_VALUE), 0)
    return math.exp(log_alpha)
