"""Settings for AUROC, average precision, macro F1, log loss, ECE, sensitivity and specificity."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from benchmarks.simulation.coverage import RESAMPLES, Rng, Setting, quantiles
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.targets.decision_scores import macro_f1, rates_of_decisions
from cmc_eval.targets.probability_scores import calibration_error, log_loss
from cmc_eval.targets.ranking_scores import mean_auroc, mean_average_precision

POPULATION = 400_000
SHARED_NOISE = 0.7  # of an item's variance: with its group, and between two runs


@dataclass
class OfClasses(Setting):
    """A probe's outputs are normal, and higher for the true class by its `signal`. A group is of one class."""

    key: str
    shares: tuple[float, ...]
    signals: tuple[float, ...]  # one for each run
    items: int
    group_size: int = 1
    sharpness: float = 1.0  # 1 is calibrated, and more is too sure
    most_bootstraps: float = 50

    def __post_init__(self) -> None:
        self.bounds = (0.0, math.inf) if self.key == "log_loss" else (0.0, 1.0)

    def truth(self) -> float:
        labels, runs, _ = self._draw(np.random.default_rng(0), POPULATION, group_size=1)
        return self._difference(labels, runs)

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        while True:
            self._labels, self._runs, self._groups = self._draw(rng, self.items // self.group_size, self.group_size)
            if len(np.unique(self._labels)) > 1:  # else the run has no such score
                return [self._statistics(self._labels, run, self._groups).by_group(self._groups) for run in self._runs]

    def bootstrap(self, statistics: list[ScoreStatistics], rng: Rng) -> np.ndarray:
        by_group = np.arange(len(self._labels)).reshape(-1, self.group_size)
        resamples = by_group[rng.integers(len(by_group), size=(RESAMPLES, len(by_group)))].reshape(RESAMPLES, -1)
        usable = [rows for rows in resamples if len(np.unique(self._labels[rows])) > 1]
        return quantiles([self._difference(self._labels[rows], [run[rows] for run in self._runs]) for rows in usable])

    def _draw(self, rng: Rng, group_count: int, group_size: int) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        groups = np.repeat(np.arange(group_count), group_size)
        labels = rng.choice(len(self.shares), group_count, p=self.shares)[groups]
        shape = (len(groups), len(self.shares))
        shared = rng.normal(size=shape)[groups]
        runs = []
        for signal in self.signals:
            outputs = math.sqrt(SHARED_NOISE) * shared + math.sqrt(1 - SHARED_NOISE) * rng.normal(size=shape)
            outputs[np.arange(len(labels)), labels] += signal
            runs.append(softmax(self.sharpness * (signal * outputs + np.log(self.shares)), axis=1))
        return labels, runs, groups

    def _difference(self, labels: np.ndarray, runs: list[np.ndarray]) -> float:
        first, *second = (self._statistics(labels, run, np.arange(len(labels))).score for run in runs)
        return first - sum(second)

    def _statistics(self, labels: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> ScoreStatistics:
        predicted = probabilities.argmax(axis=1)
        match self.key:
            case "auroc":
                return mean_auroc(((column, labels == k) for k, column in enumerate(probabilities.T)), len(labels))
            case "average_precision":
                return mean_average_precision(probabilities[:, -1:], labels[:, None] == 1)
            case "macro_f1":
                return macro_f1(labels, predicted)
            case "log_loss":
                return log_loss(probabilities[np.arange(len(labels)), labels])
            case "ece":
                return calibration_error(probabilities.max(axis=1), predicted == labels, groups)
        return rates_of_decisions(probabilities[:, -1] > self.shares[-1], labels == 1)[self.key]


_RARE = (0.95, 0.05)
_FIVE = (0.4, 0.25, 0.2, 0.1, 0.05)
_OF_ANY = {"auroc": "AUROC", "macro_f1": "macro F1", "log_loss": "log loss", "ece": "ECE"}
_OF_TWO = {"average_precision": "average precision", "sensitivity": "sensitivity", "specificity": "specificity"}


def _settings(*signals: float) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for key, label in (_OF_ANY | _OF_TWO).items():
        settings[f"{label}, 100 items, 5% positive"] = OfClasses(key, _RARE, signals, 100)
        settings[f"{label}, 1000 items, 5% positive"] = OfClasses(key, _RARE, signals, 1000)
        settings[f"{label}, 100 groups of 10, 5% positive"] = OfClasses(key, _RARE, signals, 1000, group_size=10)
    for key, label in _OF_ANY.items():
        settings[f"{label}, 300 items of 5 classes, too sure"] = OfClasses(key, _FIVE, signals, 300, sharpness=2)
    return settings


SCORES = _settings(1.5) | {"AUROC near 1, 200 items, 5% positive": OfClasses("auroc", _RARE, (2.5,), 200)}
DIFFERENCES = _settings(1.5, 1.0)
