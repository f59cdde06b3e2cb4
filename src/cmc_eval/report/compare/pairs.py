"""The difference between two runs on the same test items, with its paired 95% interval."""

from dataclasses import dataclass, replace

import numpy as np

from cmc_eval.core.differences import Difference, paired_difference, swap_test
from cmc_eval.core.intervals import ALPHA
from cmc_eval.core.score import Score
from cmc_eval.report.compare.differing_settings import differing_settings
from cmc_eval.report.compare.runs import ComparedRun


@dataclass(frozen=True)
class Pair:
    """`difference` is the first run's score less the second's; for a score in percent, as a fraction."""

    first: str
    second: str
    dataset: str
    score: str
    difference: float
    interval: tuple[float, float] | None  # None where no reliable one can be given
    better: str | None  # None unless the difference is beyond the noise of the test set, and of the draws or seeds
    verdict: str
    differing_settings: tuple[str, ...]


def compare_pair(first: ComparedRun, second: ComparedRun, key: str) -> Pair:
    """Return the difference in one score, and its verdict. Both runs have statistics for it, on the same groups."""
    difference = difference_of(first, second, key)
    if _interval_is_unreliable(first, second, key):
        interval = None
    elif _have_same_outcomes(first, second, key) and first.model == second.model:
        interval = (0.0, 0.0)
    else:
        interval = difference.interval()

    better = None
    verdict = _why_neither_is_better(first, second, key, difference, interval)
    if verdict is None:
        first_leads = first.scores[key].kind.sign * difference.estimate > 0
        better = first.name if first_leads else second.name
        verdict = f"{better} is better"
    return Pair(
        first=first.name,
        second=second.name,
        dataset=first.dataset,
        score=key,
        difference=difference.estimate,
        interval=interval,
        better=better,
        verdict=verdict,
        differing_settings=tuple(differing_settings([first, second])),
    )


def difference_of(first: ComparedRun, second: ComparedRun, key: str) -> Difference:
    """Return the paired difference, with the noise of both runs' seeds or draws."""
    spread_noises = [first.spread_noise(key), second.spread_noise(key)]
    return paired_difference(
        first.statistics[key],
        second.statistics[key],
        first.scores[key].kind.bounds,
        same_draws=first.draws_identity == second.draws_identity,
        other_noise=[noise for noise in spread_noises if noise is not None],
    )


def paired_p_value(first: ComparedRun, second: ComparedRun, key: str) -> float:
    """Return the paired interval's p-value; or where there is none, the swap test's, which holds for few groups."""
    if has_one_draw(first, second, key):
        return 1.0
    first_statistics, second_statistics = first.statistics[key], second.statistics[key]
    difference = difference_of(first, second, key)
    # Swapping holds the two probes fixed, so it cannot weigh draws, seeds or folds.
    has_folds = first_statistics.cross_validated or second_statistics.cross_validated
    probes_are_fixed = difference.training is None and not has_folds
    can_swap = probes_are_fixed and first_statistics.hits.shape == second_statistics.hits.shape
    if can_swap and _interval_is_unreliable(first, second, key):
        return swap_test(first_statistics, second_statistics)
    return difference.p_value()


def has_one_draw(first: ComparedRun, second: ComparedRun, key: str) -> bool:
    """Return whether either is a few-shot run with a single draw."""
    return first.statistics[key].draws == 1 or second.statistics[key].draws == 1


def _why_neither_is_better(
    first: ComparedRun, second: ComparedRun, key: str, difference: Difference, interval: tuple[float, float] | None
) -> str | None:
    """Return the verdict on a difference that may be chance, and None for one that is real."""
    kind = first.scores[key].kind
    if _have_same_outcomes(first, second, key):
        return "no difference"
    if interval is None:
        is_real = paired_p_value(first, second, key) < ALPHA
    else:
        is_real = not _holds_zero_as_printed(interval, kind)
    if is_real:
        return None
    if has_one_draw(first, second, key):
        return "one draw cannot tell"
    if difference.training:
        interval_of_test_set = replace(difference, training=None).interval()
        if not _holds_zero_as_printed(interval_of_test_set, kind):
            return f"within the spread over {first.repeated_over or second.repeated_over}"
    return "within the test set's noise"


def _holds_zero_as_printed(interval: tuple[float, float], kind: Score) -> bool:
    """A verdict must agree with the digits that its reader sees."""
    low, high = interval
    return float(kind.show_difference(low)) <= 0 <= float(kind.show_difference(high))


def _interval_is_unreliable(first: ComparedRun, second: ComparedRun, key: str) -> bool:
    return any(run.statistics[key].doubt(run.scores[key].kind.bounds) for run in (first, second))


def _have_same_outcomes(first: ComparedRun, second: ComparedRun, key: str) -> bool:
    same_hits = np.array_equal(first.statistics[key].hits, second.statistics[key].hits)
    return same_hits and np.array_equal(first.statistics[key].totals, second.statistics[key].totals)
