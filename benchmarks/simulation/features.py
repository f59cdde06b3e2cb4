"""Settings for retrieval and clustering, whose scores rest on all the test items together."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.simulation.coverage import Rng, Setting
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.methods.kmeans import kmeans_clusters
from cmc_eval.targets.clusters import clustering_statistics
from cmc_eval.targets.neighbours import retrieval_statistics

WIDTH = 16
SAMPLES_FOR_TRUTH = 100


@dataclass
class OfFeatures(Setting):
    """These scores change with the number of items, so the true value is their mean over test sets of that size."""

    key: str
    classes: int
    signals: tuple[float, ...]  # one for each run
    items: int
    group_size: int = 1
    most_bootstraps: float = 0  # a resample's repeated items would find each other

    def __post_init__(self) -> None:
        self.bounds = (-1.0, 1.0) if self.key == "ari" else (0.0, 1.0)
        rng = np.random.default_rng(2)
        self._centres = rng.normal(size=(self.classes, WIDTH)) * rng.uniform(0.5, 1.5, (self.classes, 1))

    def truth(self) -> float:
        rng = np.random.default_rng(0)
        first, *second = np.mean([[run.score for run in self.sample(rng)] for _ in range(SAMPLES_FOR_TRUTH)], axis=0)
        return first - sum(second)

    def sample(self, rng: Rng) -> list[ScoreStatistics]:
        groups = np.arange(self.items) // self.group_size
        labels = rng.integers(self.classes, size=self.items)[groups]
        shared = rng.normal(size=(self.items, WIDTH))[groups]
        runs = []
        for signal in self.signals:
            features = signal * self._centres[labels] + math.sqrt(0.5) * (shared + rng.normal(size=shared.shape))
            vectors = features / np.linalg.norm(features, axis=1, keepdims=True)
            if self.key in ("nmi", "ari", "cluster_accuracy"):
                statistics = clustering_statistics(labels, kmeans_clusters(vectors, self.classes, seed=0), groups)
            else:
                statistics, _ = retrieval_statistics(torch.from_numpy(vectors), labels, groups)
            runs.append(statistics[self.key].by_group(groups))
        return runs


_LABELS = {"recall_at_1": "R@1", "mean_average_precision": "mAP", "nmi": "NMI", "cluster_accuracy": "cluster accuracy"}
SCORES: dict[str, Setting] = {
    **{f"{label}, 200 items of 5 classes": OfFeatures(key, 5, (0.7,), 200) for key, label in _LABELS.items()},
    **{f"{label}, 60 groups of 5, 10 classes": OfFeatures(key, 10, (1.0,), 300, 5) for key, label in _LABELS.items()},
    "R@5, 200 items of 40 classes": OfFeatures("recall_at_5", 40, (1.0,), 200),
    "ARI, 300 items of 10 classes": OfFeatures("ari", 10, (1.0,), 300),
    "cluster accuracy, 1000 items of 10 close classes": OfFeatures("cluster_accuracy", 10, (0.5,), 1000),
}
DIFFERENCES: dict[str, Setting] = {
    f"{label}, 300 items of 10 classes": OfFeatures(key, 10, (1.0, 0.85), 300) for key, label in _LABELS.items()
}
