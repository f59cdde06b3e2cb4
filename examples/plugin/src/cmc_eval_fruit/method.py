from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import cmc_eval


class NearestCentroid(cmc_eval.Method):
    """Each item goes to the class whose mean feature is nearest. Validation chooses how distance is measured."""

    name = "centroid"
    kinds = ("class",)

    def fit(self, train: cmc_eval.TrainingSet, selection: cmc_eval.Selection) -> None:
        for layer in train.layers:
            features = train.features[layer][:]
            centroids = {label: features[train.truth == label].mean(axis=0) for label in np.unique(train.truth)}
            for distance in ("cosine", "euclidean"):
                predict = partial(self._logits, layer, centroids, distance)
                selection.offer(cmc_eval.Candidate(layer, {"distance": distance}, predict))

    def _logits(self, layer: str, centroids: dict[int, np.ndarray], distance: str, features: Any) -> np.ndarray:
        rows = features[layer][:]
        logits = np.full((len(rows), len(self.target.names)), -1e30)  # for a class that no training item has
        logits[:, list(centroids)] = -cdist(rows, list(centroids.values()), distance)
        return logits
