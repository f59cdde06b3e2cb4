"""Settings in which the probe is given, and the test set is drawn from a population whose score is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from benchmarks.simulation.coverage import RESAMPLES, Rng, Setting, quantiles
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.targets.numbers import explained_variance
from cmc_eval.targets.ranking_scores import mean_average_precision

POPULATION = 40_000
UNBOUNDED = (0.0, math.inf)
Population = Callable[[Rng], list[ScoreStatistics]]  # one run's statistics or two runs', with a row per unit


@dataclass
class Sampled(Setting):
    population: Population
    units: int
    bounds: tuple[float, float] = (0.0, 1.0)

    def truth(self) -> float:
        first, *second = _made(self.population)
        return first.score - sum(part.score for part in second)

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        rows = rng.integers(POPULATION, size=self.units)
        return [replace(part, hits=part.hits[rows], totals=part.totals[rows]) for part in _made(self.population)]


@lru_cache(maxsize=1)
def _made(population: Population) -> list[ScoreStatistics]:
    return population(np.random.default_rng(0))


def items(accuracy: float) -> Population:
    return lambda rng: [ScoreStatistics.of_items(rng.random(POPULATION) < accuracy)]


def paired_items(first_only: float, second_only: float) -> Population:
    def population(rng: Rng) -> list[ScoreStatistics]:
        kinds = rng.choice(3, POPULATION, p=[first_only, second_only, 1 - first_only - second_only])
        return [ScoreStatistics.of_items(kinds != 1), ScoreStatistics.of_items(kinds != 0)]

    return population


def groups(*accuracies: float, unequal: bool = False) -> Population:
    """Clips of one video tend to be all right or all wrong."""

    def population(rng: Rng) -> list[ScoreStatistics]:
        sizes = np.ceil(rng.lognormal(2, 1, (POPULATION, 1))).astype(int) if unequal else np.full((POPULATION, 1), 7)
        return [
            ScoreStatistics(rng.binomial(sizes, rng.beta(mean, 1 - mean, sizes.shape)), sizes) for mean in accuracies
        ]

    return population


def masks(
    classes: int, rarity: float, *qualities: float, noise: float = 0.5, unused: int = 0, size: int = POPULATION
) -> Population:
    """Class c is in a share c ** -rarity of the images, and an image tends to be easy or hard as a whole.

    `noise` is what a run has of its own. The last `unused` classes are in no image at all.
    """

    def population(rng: Rng) -> list[ScoreStatistics]:
        shape = (size, classes)
        present = rng.random(shape) < 0.9 * np.arange(1.0, classes + 1) ** -rarity
        present[:, classes - unused :] = False
        unions = present * np.ceil(rng.lognormal(7, 1, shape))
        ease = rng.normal(0, 1, (size, 1)) + rng.normal(0, 1, classes) + rng.normal(0, 1, shape)
        by_run = (np.exp(ease + rng.normal(0, noise, shape)) * quality / (1 - quality) for quality in qualities)
        return [ScoreStatistics(np.rint(unions * odds / (1 + odds)), unions) for odds in by_run]

    return population


def one_class(share: float) -> Population:
    """The IoU of a class that is in this share of the images."""

    def population(rng: Rng) -> list[ScoreStatistics]:
        [part] = masks(1, 0, 0.5)(rng)
        present = rng.random((POPULATION, 1)) < share
        return [ScoreStatistics(part.hits * present, part.totals * present)]

    return population


def errors(*scales: float, reduction: str = "root") -> Population:
    """Skewed errors. Two runs find the same items hard."""

    def population(rng: Rng) -> list[ScoreStatistics]:
        hardness = rng.lognormal(0, 0.4, POPULATION)
        by_run = [scale * hardness * rng.lognormal(0, 0.3, POPULATION) for scale in scales]
        return [ScoreStatistics.of_items(own**2 if reduction == "root" else own, reduction=reduction) for own in by_run]

    return population


class PerClass(Setting):
    """Per-class accuracy. Each class has a fixed number of test items, as in a benchmark's split."""

    def __init__(self, counts: list[int], accuracy: float, second_keeps: float | None = None) -> None:
        """A second run gets right a share `second_keeps` of what the first does."""
        self.labels = np.repeat(np.arange(len(counts)), counts)
        self.accuracies = np.random.default_rng(0).beta(4 * accuracy, 4 * (1 - accuracy), len(counts))
        self.shares = [1.0] if second_keeps is None else [1.0, second_keeps]

    def truth(self) -> float:
        return float(self.accuracies.mean()) * (1 - sum(self.shares[1:]))

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        luck, weights = rng.random(len(self.labels)), 1 / np.bincount(self.labels)[self.labels]
        return [ScoreStatistics.of_items(luck < share * self.accuracies[self.labels], weights) for share in self.shares]


Outputs = Callable[[Rng, int], tuple[list[np.ndarray], np.ndarray]]  # each run's outputs, and the truth


@dataclass
class Whole(Setting):
    """A score that is no ratio of sums, so that a bootstrap must score each resample anew."""

    outputs: Outputs
    statistics_of: Callable[[np.ndarray, np.ndarray], ScoreStatistics]
    units: int
    bounds: tuple[float, float] = (0.0, 1.0)
    most_bootstraps: float = 20  # which give its width, but not its coverage

    def truth(self) -> float:
        return self._score(*self.outputs(np.random.default_rng(0), 3 * POPULATION))

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        self._runs, self._truth = self.outputs(rng, self.units)
        return [self.statistics_of(run, self._truth) for run in self._runs]

    def bootstrap(self, statistics: list[ScoreStatistics], rng: Rng) -> np.ndarray:
        resamples = rng.integers(self.units, size=(RESAMPLES // 4, self.units))
        scores = [self._score([run[rows] for run in self._runs], self._truth[rows]) for rows in resamples]
        return quantiles(scores)

    def _score(self, runs: list[np.ndarray], truth: np.ndarray) -> float:
        first, *second = (self.statistics_of(run, truth).score for run in runs)
        return first - sum(second)


def tags(shares: list[float], units: int, *signals: float, folds: int = 0, first_only: bool = False) -> Whole:
    def outputs(rng: Rng, count: int) -> tuple[list[np.ndarray], np.ndarray]:
        truth = rng.random((count, len(shares))) < shares
        shared = rng.normal(0, 0.8, truth.shape)
        return [rng.normal(signal * truth + shared, 0.6) for signal in signals], truth

    def statistics_of(logits: np.ndarray, truth: np.ndarray) -> ScoreStatistics:
        if not folds:
            whole = mean_average_precision(logits, truth)
            return whole.column(0) if first_only else whole
        fold_of = np.arange(len(truth)) % folds
        parts = [mean_average_precision(logits[fold_of == fold], truth[fold_of == fold]) for fold in range(folds)]
        return replace(ScoreStatistics.mean_over_folds(parts, fold_of), cross_validated=True)

    return Whole(outputs, statistics_of, units, most_bootstraps=200 if len(signals) > 1 else Whole.most_bootstraps)


def numbers(units: int, *noises: float) -> Whole:
    def outputs(rng: Rng, count: int) -> tuple[list[np.ndarray], np.ndarray]:
        truth = rng.lognormal(0, 0.4, (count, 1))
        return [truth * rng.lognormal(0, noise, truth.shape) for noise in noises], truth

    return Whole(outputs, lambda predicted, truth: explained_variance(predicted - truth, truth), units, (-math.inf, 1))


_LONG_TAIL = [100 // rank**2 + 1 for rank in range(1, 21)]
_FIVE_TAGS = [0.5, 0.3, 0.2, 0.1, 0.05]

SCORES: dict[str, Setting] = {
    **{f"{n} items, {p:.0%} right": Sampled(items(p), n) for n in (20, 1000) for p in (0.02, 0.5, 0.99)},
    **{f"{n} groups, {p:.0%} right": Sampled(groups(p), n) for n in (5, 25) for p in (0.6, 0.95)},
    **{f"{n} unequal groups, 80% right": Sampled(groups(0.8, unequal=True), n) for n in (8, 100)},
    "per-class accuracy, 20 classes of 1 to 100 items": PerClass(_LONG_TAIL, 0.7),
    "per-class accuracy, 2 items beside 500": PerClass([500, 500, 2], 0.9),
    **{f"mIoU, {n} masks, 13 classes": Sampled(masks(13, 0.3, 0.5), n) for n in (4, 15, 100)},
    "mIoU, 30 masks, 13 classes and 7 unused": Sampled(masks(20, 0.3, 0.5, unused=7), 30),
    **{f"mIoU, {n} masks, 30 classes, most rare": Sampled(masks(30, 1.0, 0.5), n) for n in (40, 200, 1000)},
    **{f"mIoU, {n} masks, 150 classes, most rare": Sampled(masks(150, 1.0, 0.9), n) for n in (20, 100)},
    **{f"mIoU near {name}, 100 masks": Sampled(masks(13, 0.3, p), 100) for name, p in ((0, 0.01), (1, 0.99))},
    "IoU of a class in 4 of 100 masks": Sampled(one_class(0.045), 100),
    **{f"RMSE, {n} items, skewed errors": Sampled(errors(1), n, UNBOUNDED) for n in (5, 10, 50, 1000)},
    **{f"MAE, {n} items, skewed errors": Sampled(errors(1, reduction="mean"), n, UNBOUNDED) for n in (5, 10)},
    **{f"R², {n} items, skewed": numbers(n, 0.2) for n in (5, 10, 40, 1000)},
    **{f"mAP, {n} items, 5 tags": tags(_FIVE_TAGS, n, 1.5) for n in (50, 200, 1000)},
    **{f"mAP, {n} items, 20 tags, weak": tags(4 * _FIVE_TAGS, n, 0.3) for n in (50, 300)},
    "mAP, 50 items, 10 rare tags, weak": tags(10 * [0.03], 50, 0.3),
    **{f"mAP in 5 folds, {n} items, 5 tags, weak": tags(_FIVE_TAGS, n, 0.3, folds=5) for n in (60, 200)},
    **{f"AP of a tag on {n // 20} of {n} items": tags([0.05], n, 1.5, first_only=True) for n in (60, 600)},
}
DIFFERENCES: dict[str, Setting] = {
    **{f"{n} items, 1% and 0.2% differ": Sampled(paired_items(0.01, 0.002), n) for n in (50, 400, 1000)},
    **{f"{n} items, 20% and 10% differ": Sampled(paired_items(0.2, 0.1), n) for n in (15, 30, 100)},
    "20 items, 85% and 2% differ": Sampled(paired_items(0.85, 0.02), 20),
    **{f"{n} groups, 80% and 70% right": Sampled(groups(0.8, 0.7), n) for n in (5, 15)},
    **{f"{n} groups, 99% and 93% right": Sampled(groups(0.99, 0.93), n) for n in (25, 100)},
    "25 groups, 99.9% and 90% right": Sampled(groups(0.999, 0.9), 25),
    **{f"{n} unequal groups": Sampled(groups(0.8, 0.7, unequal=True), n) for n in (8, 40, 100)},
    "per-class accuracy, 20 classes of 1 to 100 items": PerClass(_LONG_TAIL, 0.7, 0.85),
    "per-class accuracy, 2 items beside 500": PerClass([500, 500, 2], 0.9, 0.85),
    **{f"mIoU, {n} masks, 13 classes": Sampled(masks(13, 0.3, 0.2, 0.07), n) for n in (15, 30, 100)},
    "mIoU, 30 masks, 5 classes in most": Sampled(masks(5, 0, 0.6, 0.5), 30),
    "mIoU, 30 masks, 13 classes, nearly equal runs": Sampled(masks(13, 0.3, 0.5, 0.5, noise=0.05), 30),
    "mIoU near 1, 100 masks": Sampled(masks(13, 0.3, 0.99, 0.98), 100),
    "mIoU near 0, 15 masks": Sampled(masks(13, 0.3, 0.1, 0.01), 15),
    **{f"mIoU, {n} masks, 30 classes, most rare": Sampled(masks(30, 1.0, 0.6, 0.5), n) for n in (40, 100, 400)},
    **{f"mIoU, {n} masks, 150 classes, most rare": Sampled(masks(150, 1.0, 0.9, 0.6), n) for n in (20, 100)},
    **{f"RMSE, {n} items, skewed errors": Sampled(errors(1, 0.8), n, UNBOUNDED) for n in (10, 50, 1000)},
    **{f"RMSE, {n} items, one run far better": Sampled(errors(1, 0.2), n, UNBOUNDED) for n in (10, 30)},
    **{f"R², {n} items, skewed": numbers(n, 0.2, 0.25) for n in (10, 300)},
    "R², 30 items, one run far better": numbers(30, 0.02, 0.2),
    **{f"mAP, {n} items, 5 tags": tags(_FIVE_TAGS, n, 1.5, 1.0) for n in (50, 200)},
    **{f"mAP near 1, {n} items, 5 tags": tags(_FIVE_TAGS, n, 5.0, 4.0) for n in (50, 1000)},
    "mAP in 5 folds, 200 items, 5 tags": tags(_FIVE_TAGS, 200, 1.5, 1.0, folds=5),
}
