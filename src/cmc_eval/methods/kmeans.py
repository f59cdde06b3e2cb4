"""`cluster`: k-means on the test items' unit vectors. It sees none of their labels."""

import warnings
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.methods.base import Method
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.targets.clusters import Clusters
from cmc_eval.targets.known_classes import unit_vectors_of

_STARTS = 10
_REFITS = 7


class KMeansClustering(Method[Clusters]):
    name = "cluster"
    trains = False

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        for layer in train.layers:
            selection.offer(Candidate(layer, {}, partial(self._clusters, layer, train.seed)))

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {"layer_choice": "as the deepest", "clusters": self.target.cluster_count, "starts": _STARTS}

    def _clusters(self, layer: str, seed: int, features: LayerFeatures) -> np.ndarray:
        return kmeans_clusters(unit_vectors_of(features[layer]).numpy(), self.target.cluster_count, seed)


def kmeans_clusters(vectors: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the prediction that `Clusters` scores. Each fit keeps the start whose clusters are tightest."""
    rng = np.random.default_rng(seed)
    # Random weights resample the items, and leave none of them out.
    all_weights = [None, *rng.exponential(size=(_REFITS, len(vectors)))]
    fits = []
    for number, weights in enumerate(tqdm(all_weights, "Clustering", unit="fit", delay=3, leave=False)):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a collapsed encoder gives fewer
            kmeans = KMeans(count, n_init=_STARTS, random_state=seed + number)
            fits.append(kmeans.fit_predict(vectors, sample_weight=weights))
    return np.stack(fits, axis=1).astype(np.int64)
