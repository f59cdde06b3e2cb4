"""The difference between two runs on the same test items, with its paired 95% interval."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from cmc_eval.results.comparison_runs import Run
from cmc_eval.results.tally import Tally, percentile_interval

_Z = NormalDist().inv_cdf(0.975)
# Five units that all favour one run do so by chance once in 16 times, whatever a bootstrap says.
_FEWEST_DIFFERING = 6


@dataclass(frozen=True)
class Pair:
    """`difference` is the first run's score less the second's, as a fraction."""

    first: str
    second: str
    dataset: str
    score: str
    difference: float
    interval: tuple[float, float]
    better: str | None  # None unless the difference is beyond the noise of the test set, and of the seeds
    verdict: str
    differing_settings: tuple[str, ...]


def pair_runs(runs: Sequence[Run], key: str) -> Iterator[Pair]:
    """Every two of `runs`, which share their test data and have outcomes for `key`."""
    draws = cache(lambda index: runs[index].tallies[key].resampled())
    for (one, first), (other, second) in itertools.combinations(enumerate(runs), 2):
        a, b = first.tallies[key], second.tallies[key]
        differing = _differing_units(a, b)
        if not differing and first.model == second.model:
            low, high = 0.0, 0.0
        elif a.method == b.method == "wilson":
            low, high = paired_proportions_interval(
                int((a.hits > b.hits).sum()), int((a.hits < b.hits).sum()), len(a.hits)
            )
        else:
            low, high = percentile_interval(draws(one) - draws(other))
        difference = a.score - b.score
        leader = first.name if difference > 0 else second.name
        doubt = _doubt(first, second, key, difference, (low, high), differing)
        yield Pair(
            first=first.name,
            second=second.name,
            dataset=first.dataset,
            score=key,
            difference=difference,
            interval=(low, high),
            better=None if doubt else leader,
            verdict=doubt or f"{leader} is better",
            differing_settings=tuple(differing_settings([first, second])),
        )


def paired_proportions_interval(first_only: int, second_only: int, count: int) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval, from the items that only one run gets right.

    Unlike a bootstrap, it keeps its coverage when those are few.
    """
    first, second = (first_only + 1) / (count + 2), (second_only + 1) / (count + 2)
    radius = _Z * math.sqrt((first + second - (first - second) ** 2) / (count + 2))
    return max(first - second - radius, -1.0), min(first - second + radius, 1.0)


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """A setting that only some protocols have is not listed beside the protocol itself."""
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [name for name in names if len({run.settings[name] for run in runs if name in run.settings}) > 1]


def _differing_units(a: Tally, b: Tally) -> int:
    if a.hits.shape == b.hits.shape:
        return int(((a.hits != b.hits) | (a.totals != b.totals)).any(axis=1).sum())
    shares = [each.hits.sum(axis=1) / np.maximum(each.totals.sum(axis=1), 1) for each in (a, b)]
    return int((shares[0] != shares[1]).sum())


def _doubt(
    first: Run, second: Run, key: str, difference: float, interval: tuple[float, float], differing: int
) -> str | None:
    if not differing and not difference:
        return "no difference"
    if interval[0] <= 0 <= interval[1] or differing < _FEWEST_DIFFERING:
        return "within the test set's noise"
    if abs(difference) <= _Z * math.hypot(first.training_noise(key), second.training_noise(key)):
        return f"within the spread over {first.repeated_over or second.repeated_over}"
    return None
