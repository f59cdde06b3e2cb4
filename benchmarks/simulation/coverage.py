"""Counts how often the product's intervals hold a setting's true score, beside the percentile bootstrap's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cmc_eval.core.differences import paired_difference
from cmc_eval.core.statistics import ScoreStatistics

RESAMPLES = 400
Rng = np.random.Generator


def quantiles(resampled: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.quantile(resampled, [0.025, 0.975], method="weibull")  # the default is too narrow on few resamples


class Setting(ABC):
    bounds = (0.0, 1.0)
    same_draws = False
    most_bootstraps = math.inf

    @abstractmethod
    def truth(self) -> float:
        """The score, or the difference, that the interval should hold."""

    @abstractmethod
    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        """One run's statistics, or two whose difference is wanted."""

    def bootstrap(self, statistics: list[ScoreStatistics], rng: Rng) -> np.ndarray:
        """Over the units of the last sample, and paired where there are two runs."""
        counts = _resampled_counts(len(statistics[0].hits))
        first, *second = (part.reduce(counts @ part.hits, counts @ part.totals) for part in statistics)
        return quantiles(first - sum(second))


@lru_cache(maxsize=1)
def _resampled_counts(units: int) -> np.ndarray:
    """How often each resample holds each unit. The units are random, so one set of resamples serves every run."""
    return np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES).astype(float)


class Coverage(NamedTuple):
    held: float  # of the intervals that are printed; NaN where those are under 50
    withheld: float  # the share of runs that get none
    held_regardless: float  # if all were printed
    bootstrap: float
    width: float  # of the printed ones, on average
    width_ratio: float  # in times the bootstrap's


def simulate(setting: Setting, runs: int, *, with_bootstrap: bool = False) -> Coverage:
    bootstraps = int(min(runs, setting.most_bootstraps)) if with_bootstrap else 0
    rng, truth = np.random.default_rng(1), setting.truth()
    ours, theirs, printed = np.empty((runs, 2)), np.empty((bootstraps, 2)), np.empty(runs, bool)
    for run in range(runs):
        statistics = setting.sample(rng)
        if len(statistics) == 1:
            ours[run] = statistics[0].unchecked_interval(setting.bounds)
        else:
            ours[run] = paired_difference(*statistics, setting.bounds, same_draws=setting.same_draws).interval()
        printed[run] = not any(part.doubt(setting.bounds) for part in statistics)
        if run < bootstraps:
            theirs[run] = setting.bootstrap(statistics, np.random.default_rng(run))

    def share_held(intervals: np.ndarray) -> float:
        if len(intervals) < 50:
            return math.nan
        return float(((intervals[:, 0] <= truth + 1e-12) & (truth - 1e-12 <= intervals[:, 1])).mean())

    return Coverage(
        held=share_held(ours[printed]),
        withheld=1 - float(printed.mean()),
        held_regardless=share_held(ours),
        bootstrap=share_held(theirs),
        width=float(np.diff(ours[printed]).mean()) if printed.any() else math.nan,
        width_ratio=float(np.diff(ours[: len(theirs)]).sum() / np.diff(theirs).sum()) if bootstraps else math.nan,
    )
