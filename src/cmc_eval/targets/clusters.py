"""Clustering: how well clusters of the test items agree with their classes.

A prediction has a row for each item. Its first column is the item's cluster, which is scored. The others are its
cluster under fits on resampled items, which show how far other items would move the clusters.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy

from cmc_eval.core.resampling import bootstrap_statistics
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section, Table
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.targets.base import Outcome
from cmc_eval.targets.known_classes import KnownClassesTarget

_FEW_REFITS_ALLOWANCE = 1.25  # they may all miss another solution; fixed by simulation
_MOST_CLUSTERS_LISTED = 30


class Clusters(KnownClassesTarget[np.ndarray]):
    name = kind = "cluster"
    task = "clustering"
    scores = (Score("nmi", "NMI"), Score("ari", "ARI", bounds=(-1, 1)), Score("cluster_accuracy", "cluster accuracy"))
    cluster_count = 0  # as many as the test items have classes

    def check(self, train: Examples, test: Examples) -> None:
        super().check(train, test)
        self.cluster_count = len(np.unique(test.truth))

    def baseline(self, train: Examples, examples: Examples) -> np.ndarray:
        return np.zeros((len(examples), 1), np.int64)

    def evaluate(self, examples: Examples, prediction: np.ndarray, train: Examples) -> Outcome:
        statistics = clustering_statistics(examples.truth, prediction, examples.groups)
        return Outcome(statistics, items={"label": examples.truth, "prediction": prediction[:, 0]})

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        counts = _contingency(test.truth, outcome.items["prediction"])
        rows = []
        for cluster in np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_CLUSTERS_LISTED].tolist():
            members = counts[:, cluster]
            commonest = [label for label in np.argsort(-members, kind="stable")[:3].tolist() if members[label]]
            rows.append([f"{members.sum():,}", ", ".join(f"{self.names[at]} ({members[at]:,})" for at in commonest)])
        return [Section("Largest clusters", table=Table(["items", "its commonest classes"], rows))]


def clustering_statistics(labels: np.ndarray, clusters: np.ndarray, groups: np.ndarray) -> dict[str, ScoreStatistics]:
    """Return each score as scikit-learn and SciPy give it, with the statistics of a bootstrap over groups and fits."""

    def statistics_of(score_of_counts: Callable[[np.ndarray], float]) -> ScoreStatistics:
        score = score_of_counts(_contingency(labels, clusters[:, 0]))
        fits = itertools.cycle(clusters.T)

        def score_of_items(items: np.ndarray) -> float:
            deviation = score_of_counts(_contingency(labels[items], next(fits)[items])) - score
            return score + _FEW_REFITS_ALLOWANCE * deviation

        resampled = bootstrap_statistics(score, score_of_items, groups, np.ones(len(labels)))
        # These scores are defined on the items at hand, with the little that chance adds on so many. A resample's
        # repeated items add to that, and show no bias of the score.
        return replace(resampled, extra_bias=0.0)

    return {"nmi": statistics_of(_nmi), "ari": statistics_of(_ari), "cluster_accuracy": statistics_of(_accuracy)}


def _contingency(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the (classes, clusters) counts. Each score follows from them, far faster than from the items."""
    shape = (labels.max() + 1, clusters.max() + 1)
    return np.bincount(labels * shape[1] + clusters, minlength=math.prod(shape)).reshape(shape)


def _nmi(counts: np.ndarray) -> float:
    entropies = entropy(counts.sum(axis=0)) + entropy(counts.sum(axis=1))
    return float(np.clip(2 * (1 - entropy(counts[counts > 0]) / entropies), 0, 1)) if entropies else 1.0


def _ari(counts: np.ndarray) -> float:
    def pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1.0)).sum())

    in_a_class, in_a_cluster = pairs(counts.sum(axis=1)), pairs(counts.sum(axis=0))
    by_chance = in_a_class * in_a_cluster / pairs(counts.sum())
    most = (in_a_class + in_a_cluster) / 2
    return (pairs(counts) - by_chance) / (most - by_chance) if most > by_chance else 1.0


def _accuracy(counts: np.ndarray) -> float:
    """Each cluster stands for one class, in the way that gets most items right."""
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())
