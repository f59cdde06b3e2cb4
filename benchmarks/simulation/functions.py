"""Settings for scores that `make_score` knows only as functions. These are in NumPy, as each is called very often."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.simulation.coverage import RESAMPLES, Rng, Setting, quantiles
from cmc_eval.core.resampling import balanced_weights, bootstrap_statistics
from cmc_eval.core.statistics import ScoreStatistics

POPULATION = 200_000
Function = Callable[[np.ndarray, np.ndarray], float]
Outputs = Callable[[Rng, int], tuple[np.ndarray, list[np.ndarray]]]  # the truth, and each run's outputs


@dataclass
class ByFunction(Setting):
    function: Function
    outputs: Outputs
    items: int
    bounds: tuple[float, float] = (0.0, 1.0)
    group_size: int = 1  # the items of a group are equal, which is the worst case
    most_bootstraps: float = 200

    def truth(self) -> float:
        return self._score(*self.outputs(np.random.default_rng(0), POPULATION))

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        while True:
            self._truth, self._runs = self.outputs(rng, self.items // self.group_size)
            if math.isfinite(self._score(self._truth, self._runs)):  # else the run is refused
                break
        groups = np.repeat(np.arange(len(self._truth)), self.group_size)
        return [self._statistics(self._truth[groups], run[groups], groups) for run in self._runs]

    def bootstrap(self, statistics: list[ScoreStatistics], rng: Rng) -> np.ndarray:
        resamples = rng.integers(len(self._truth), size=(RESAMPLES, len(self._truth)))
        scores = np.array([self._score(self._truth[rows], [run[rows] for run in self._runs]) for rows in resamples])
        return quantiles(scores[np.isfinite(scores)])

    def _statistics(self, truth: np.ndarray, output: np.ndarray, groups: np.ndarray) -> ScoreStatistics:
        def score_of_items(rows: np.ndarray) -> float:
            return self.function(truth[rows], output[rows])

        score = self.function(truth, output)
        return bootstrap_statistics(score, score_of_items, groups, balanced_weights(truth, output)).by_group(groups)

    def _score(self, truth: np.ndarray, runs: list[np.ndarray]) -> float:
        first, *second = (self.function(truth, run) for run in runs)
        return first - sum(second)


def _confusion(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    count = max(truth.max(), predicted.max()) + 1
    return np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count)


def kappa(truth: np.ndarray, predicted: np.ndarray) -> float:
    shares = _confusion(truth, predicted) / len(truth)
    by_chance = shares.sum(axis=0) @ shares.sum(axis=1)
    return (shares.trace() - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    counts = _confusion(truth, predicted)
    sizes = counts.sum(axis=0) + counts.sum(axis=1)
    return float((2 * counts.diagonal()[sizes > 0] / sizes[sizes > 0]).mean())


def auroc(truth: np.ndarray, output: np.ndarray) -> float:
    negatives = np.sort(output[truth == 0])
    positives = output[truth == 1]
    if not (len(negatives) and len(positives)):
        return math.nan
    return float(np.searchsorted(negatives, positives).mean() / len(negatives))


def median_error(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.median(np.abs(predicted - truth)))


def correlation(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.corrcoef(truth, predicted)[0, 1])


def classes(shares: list[float], *accuracies: float) -> Outputs:
    """Two runs find the same items hard."""

    def outputs(rng: Rng, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        truth = rng.choice(len(shares), count, p=shares)
        hardness = rng.random(count)
        runs = []
        for accuracy in accuracies:
            is_right = np.where(rng.random(count) < 0.7, hardness, rng.random(count)) < accuracy
            runs.append(np.where(is_right, truth, (truth + rng.integers(1, len(shares), count)) % len(shares)))
        return truth, runs

    return outputs


def ranked(share: float, *signals: float) -> Outputs:
    def outputs(rng: Rng, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        truth = (rng.random(count) < share).astype(int)
        shared = rng.normal(0, 0.8, count)
        return truth, [rng.normal(signal * truth + shared, 0.6) for signal in signals]

    return outputs


def numbers(*noises: float) -> Outputs:
    def outputs(rng: Rng, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        truth = rng.lognormal(0, 0.4, count)
        return truth, [truth * rng.lognormal(0, noise, count) for noise in noises]

    return outputs


_EVEN = [0.4, 0.3, 0.3]
_ONE_RARE = [0.6, 0.35, 0.05]
_NO_BOUNDS = (-math.inf, math.inf)

SCORES: dict[str, Setting] = {
    **{f"kappa, {n} items": ByFunction(kappa, classes(_EVEN, 0.7), n, (-1, 1)) for n in (30, 300)},
    "kappa, 100 items, 95% right, no bounds given": ByFunction(kappa, classes(_EVEN, 0.95), 100, _NO_BOUNDS),
    "kappa, 20 groups of 5": ByFunction(kappa, classes(_EVEN, 0.7), 100, (-1, 1), group_size=5),
    **{
        f"macro F1, {n} items, a class of 5%": ByFunction(macro_f1, classes(_ONE_RARE, 0.85), n) for n in (60, 140, 400)
    },
    **{f"AUROC, {n} items, 5% positive": ByFunction(auroc, ranked(0.05, 1.5), n) for n in (100, 400)},
    "AUROC near 1, 100 items, no bounds given": ByFunction(auroc, ranked(0.3, 3), 100, _NO_BOUNDS),
    **{f"median error, {n} items": ByFunction(median_error, numbers(0.2), n, _NO_BOUNDS) for n in (30, 300)},
    "correlation, 40 items, skewed": ByFunction(correlation, numbers(0.3), 40, (-1, 1)),
}
DIFFERENCES: dict[str, Setting] = {
    **{f"kappa, {n} items": ByFunction(kappa, classes(_EVEN, 0.8, 0.7), n, (-1, 1)) for n in (30, 300)},
    "kappa, 1000 items, equal runs": ByFunction(kappa, classes(_EVEN, 0.8, 0.8), 1000, (-1, 1)),
    "macro F1, 200 items, a class of 5%": ByFunction(macro_f1, classes(_ONE_RARE, 0.85, 0.8), 200),
    **{f"AUROC, {n} items, 5% positive": ByFunction(auroc, ranked(0.05, 1.5, 1.0), n) for n in (100, 400)},
    "median error, 100 items": ByFunction(median_error, numbers(0.2, 0.25), 100, _NO_BOUNDS),
    "correlation, 40 items, skewed": ByFunction(correlation, numbers(0.3, 0.4), 40, (-1, 1)),
}
