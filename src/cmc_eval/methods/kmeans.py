"""`cluster` and `mieb-cluster`: k-means on the test items' features. It sees none of their labels."""

import warnings
from functools import partial

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.methods.base import Method
from cmc_eval.methods.feature_request import FeatureRequest, request_as_mieb
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.targets.clusters import Clusters
from cmc_eval.targets.known_classes import unit_vectors_of

_STARTS = 10
_REFITS = 7
_MIEB_SEED = 42
_MIEB_BATCH = 500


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


class MiebClustering(KMeansClustering):
    """One start of mini-batch k-means, on the features as they are."""

    name = "mieb-cluster"
    is_published_protocol = True

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        return request_as_mieb(encoder, self.target.dataset, self.options)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return super().describe(train, best) | {"starts": 1, "batch_size": _MIEB_BATCH, "normalized": False}

    def _clusters(self, layer: str, seed: int, features: LayerFeatures) -> np.ndarray:
        kmeans = MiniBatchKMeans(self.target.cluster_count, batch_size=_MIEB_BATCH, n_init="auto")
        return _fit_and_refit(kmeans, features[layer][:], _MIEB_SEED + seed)


def kmeans_clusters(vectors: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each fit keeps the start whose clusters are tightest."""
    return _fit_and_refit(KMeans(count, n_init=_STARTS), vectors, seed)


def _fit_and_refit(kmeans: KMeans | MiniBatchKMeans, vectors: np.ndarray, seed: int) -> np.ndarray:
    """Return the prediction that `Clusters` scores: the clusters, and those of other starts on resampled items."""
    rng = np.random.default_rng(seed)
    # Random weights resample the items, and leave none of them out.
    all_weights = [None, *rng.exponential(size=(_REFITS, len(vectors)))]
    fits = []
    for number, weights in enumerate(tqdm(all_weights, "Clustering", unit="fit", delay=3, leave=False)):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a collapsed encoder gives fewer
            fits.append(kmeans.set_params(random_state=seed + number).fit_predict(vectors, sample_weight=weights))
    return np.stack(fits, axis=1).astype(np.int64)
