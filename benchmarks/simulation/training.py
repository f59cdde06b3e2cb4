"""Settings in which the training items are drawn too: few shots, fractions and folds, with real fits.

The true score is what the same procedure gives on average, over new training items and new test items.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.simulation.coverage import Rng, Setting
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.draws import draw_folds, draw_fraction

_WIDTH = 16
_FITS_FOR_THE_TRUTH = 1000
Classifier = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of train, its labels and test


def nearest_mean(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    members = np.eye(labels.max() + 1)[labels]
    means = members.T @ train / members.sum(axis=0)[:, None]
    return (test @ means.T - np.square(means).sum(axis=1) / 2).argmax(axis=1)


def ridge(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    members, centre = np.eye(labels.max() + 1)[labels], train.mean(axis=0)
    centred = train - centre
    weights = np.linalg.solve(centred.T @ centred + np.eye(train.shape[1]), centred.T @ members)
    return ((test - centre) @ weights + members.mean(axis=0)).argmax(axis=1)


def nearest_neighbour(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    return labels[(test @ train.T - np.square(train).sum(axis=1) / 2).argmax(axis=1)]


@dataclass(frozen=True)
class World:
    """Gaussian classes, seen by one encoder or two. `signals` gives each one's distance between the classes."""

    classes: int
    signals: tuple[float, ...]
    own_noise: float = 0.4  # the share of the noise's deviation that an encoder does not have in common with the other

    def features(self, labels: np.ndarray, rng: Rng, shift: float = 0.0) -> list[np.ndarray]:
        """By encoder. A further test set has a `shift` towards the first class."""
        shape = (len(labels), _WIDTH)
        shared = rng.standard_normal(shape) * np.sqrt(1 - self.own_noise**2) + shift * np.eye(_WIDTH)[0]
        own = [self.own_noise * rng.standard_normal(shape) if self.own_noise else 0 for _ in self.signals]
        return [
            shared + noise + signal * np.eye(_WIDTH)[labels] for signal, noise in zip(self.signals, own, strict=True)
        ]


class Trained(Setting):
    world: World
    most_bootstraps = 200

    def truth(self) -> float:
        signals = self.world.signals
        if len(signals) == 2 and signals[0] == signals[1]:
            return 0.0
        if not any(signals):
            return 1 / self.world.classes
        rng, small = np.random.default_rng(0), self.for_the_truth()
        first, *second = np.mean([[run.score for run in small.sample(rng)] for _ in range(_FITS_FOR_THE_TRUTH)], axis=0)
        return float(first - sum(second))

    def for_the_truth(self) -> "Trained":
        """A quicker setting with the same expected score."""
        return self


@dataclass
class Draws(Trained):
    """`--shots`; or with a `fraction`, that share of a training set that has `shots / fraction` items a class."""

    world: World
    shots: int
    draws: int
    test_size: int
    same_draws: bool = False
    shift: float = 0.0
    fraction: float | None = None

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        test_labels = rng.integers(self.world.classes, size=self.test_size)
        tests = self.world.features(test_labels, rng, self.shift)
        by_run: list[list[ScoreStatistics]] = [[] for _ in tests]
        for _ in range(self.draws):
            drawn = self._draw(rng)
            for run, test in enumerate(tests):
                labels, trains = drawn if self.same_draws or run == 0 else self._draw(rng)
                by_run[run].append(ScoreStatistics.of_items(nearest_mean(trains[run], labels, test) == test_labels))
        return [replace(ScoreStatistics.mean_of(statistics), draws=self.draws) for statistics in by_run]

    def for_the_truth(self) -> "Draws":
        return replace(self, draws=2, test_size=400)

    def _draw(self, rng: Rng) -> tuple[np.ndarray, list[np.ndarray]]:
        if self.fraction is None:
            labels = np.repeat(np.arange(self.world.classes), self.shots)
            return labels, self.world.features(labels, rng)
        labels = np.repeat(np.arange(self.world.classes), round(self.shots / self.fraction))
        rows = draw_fraction(labels, np.arange(len(labels)), self.fraction, int(rng.integers(2**31)))
        return labels[rows], [train[rows] for train in self.world.features(labels, np.random.default_rng(0))]


@dataclass
class Folds(Trained):
    world: World
    size: int
    folds: int = 5
    classifier: Classifier = nearest_mean
    same_folds: bool = True

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        labels, statistics = np.arange(self.size) % self.world.classes, []
        for run, features in enumerate(self.world.features(labels, rng)):
            if run == 0 or not self.same_folds:
                fold_of = draw_folds(labels, np.arange(self.size), self.folds, int(rng.integers(2**31)))
            predicted = np.empty_like(labels)
            for fold in range(self.folds):
                held = fold_of == fold
                predicted[held] = self.classifier(features[~held], labels[~held], features[held])
            statistics.append(replace(ScoreStatistics.of_items(predicted == labels), cross_validated=True))
        return statistics


_TEN, _TWO_ENCODERS = World(10, (3.5,)), World(10, (3.5, 3.2))
_SAME_FEATURES, _NOISE = World(10, (3.5, 3.5), own_noise=0), World(2, (0,))

SCORES: dict[str, Setting] = {
    **{f"1 shot, {draws} draws, 8000 items": Draws(_TEN, 1, draws, 8000) for draws in (2, 3, 5)},
    "1 shot, 1 draw, 8000 items": Draws(_TEN, 1, 1, 8000),
    "1 shot, 5 draws, 2 classes, 2000 items": Draws(World(2, (3,)), 1, 5, 2000),
    "1 shot, 5 draws, 97% right, 2000 items": Draws(World(10, (6,)), 1, 5, 2000),
    **{f"16 shots, {draws} draws, 2000 items": Draws(World(10, (2.8,)), 16, draws, 2000) for draws in (2, 5)},
    "5 shots, 5 draws, 100 items": Draws(_TEN, 5, 5, 100),
    "5 shots, 5 draws, a further test set of 2000": Draws(_TEN, 5, 5, 2000, shift=2),
    "a tenth of 300 labels, 3 draws, 2000 items": Draws(_TEN, 3, 3, 2000, fraction=0.1),
    **{f"{folds} folds, 200 items of noise": Folds(_NOISE, 200, folds) for folds in (2, 5, 10)},
    "5 folds, 1000 items of noise": Folds(_NOISE, 1000),
    "5 folds, 200 items of noise, ridge": Folds(_NOISE, 200, classifier=ridge),
    "5 folds, 200 items of noise, nearest neighbour": Folds(_NOISE, 200, classifier=nearest_neighbour),
    "5 folds, 200 items of noise, 10 classes": Folds(World(10, (0,)), 200),
    "5 folds, 200 items, weak signal": Folds(World(2, (0.4,)), 200),
    "5 folds, 200 items, strong signal": Folds(World(2, (1.5,)), 200),
}
DIFFERENCES: dict[str, Setting] = {
    **{f"1 shot, {draws} draws, two seeds, 2000 items": Draws(_SAME_FEATURES, 1, draws, 2000) for draws in (2, 5)},
    "5 shots, 5 draws, two seeds, a further test set": Draws(_SAME_FEATURES, 5, 5, 2000, shift=2),
    **{f"1 shot, {draws} shared draws, 2000 items": Draws(_TWO_ENCODERS, 1, draws, 2000, True) for draws in (2, 5)},
    **{f"16 shots, {draws} shared draws, 300 items": Draws(_TWO_ENCODERS, 16, draws, 300, True) for draws in (2, 3, 5)},
    "16 shots, 5 draws, two seeds, 300 items": Draws(_SAME_FEATURES, 16, 5, 300),
    "a tenth of 300 labels, 3 draws, two seeds": Draws(_SAME_FEATURES, 3, 3, 2000, fraction=0.1),
    "5 folds, 200 items of noise": Folds(World(2, (0, 0), own_noise=1), 200),
    "5 folds, 200 items of noise, two seeds": Folds(World(2, (0, 0), own_noise=0), 200, same_folds=False),
    "5 folds, 200 items, weak signals": Folds(World(2, (0.5, 0.3)), 200),
    "5 folds, 200 items, strong signals": Folds(World(2, (1.5, 1.2)), 200),
}
