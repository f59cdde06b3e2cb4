"""`knn`: the nearest training items by cosine vote, with weights of softmax(similarity / 0.07)."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Rows
from cmc_eval.methods.base import Method
from cmc_eval.methods.nearest_rows import Neighbours, find_neighbours
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.targets.base import Target

_UNTUNED_COUNT = 20
_COUNTS = (10, 20, 100, 200)
_TEMPERATURE = 0.07
_QUERIES_AT_ONCE = 1024


class NearestNeighbours(Method[Target[np.ndarray]]):
    name = "knn"
    gives_probabilities = True

    @property
    def how_to_skip_validation(self) -> str | None:
        return None if "shots" in self.options else "Use --protocol logreg with --l2"

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        counts = self._neighbour_counts(train)
        for layer in tqdm(train.layers, desc="Choosing k", unit="layer", delay=1):
            search = self._search_function(train, layer, max(counts))
            for k in counts:
                selection.offer(_candidate(layer, k, search))

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        k = best.params["k"]
        return _candidate(best.layer, k, self._search_function(train, best.layer, k))

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {"neighbour_counts": self._neighbour_counts(train), "temperature": _TEMPERATURE, "similarity": "cosine"}

    def _neighbour_counts(self, train: TrainingSet) -> list[int]:
        if train.has_validation:
            return list(_COUNTS)
        return [min(self.shots or _UNTUNED_COUNT, _UNTUNED_COUNT)]

    def _search_function(self, train: TrainingSet, layer: str, k: int) -> Callable[[Rows], Neighbours]:
        bank = train.features[layer]
        refuse_lost_variation(bank)

        @functools.lru_cache(maxsize=1)  # so that one search of the validation items serves every k
        def search(queries: Rows) -> Neighbours:
            return find_neighbours(bank, train.truth, len(self.target.names), queries, k, train.runtime.device)

        return search


def _candidate(layer: str, k: int, search: Callable[[Rows], Neighbours]) -> Candidate:
    return Candidate(layer, {"k": k}, lambda features: log_votes(search(features[layer]), k))


def log_votes(neighbours: Neighbours, k: int) -> np.ndarray:
    """Return, as (queries, classes), the logarithm of each class's share of the votes of the nearest `k`.

    Classes with no vote lie far below all that have one, in the order of their nearest rows.
    """
    logits = 50 * neighbours.nearest_by_class - 200
    for start in range(0, len(logits), _QUERIES_AT_ONCE):
        rows = slice(start, start + _QUERIES_AT_ONCE)
        weights = (neighbours.similarities[rows, :k] / _TEMPERATURE).softmax(1)
        votes = torch.zeros_like(logits[rows]).scatter_add_(1, neighbours.labels[rows, :k].long(), weights)
        logits[rows] = torch.where(votes > 0, votes.log(), logits[rows])
    return logits.numpy()
