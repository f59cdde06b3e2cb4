"""`knn`: the nearest training items by cosine vote, with weights of softmax(similarity / 0.07)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.features.float32 import refuse_lost_variation, sample_rows, unit_vectors
from cmc_eval.features.rows import Features, Rows, row_blocks
from cmc_eval.methods.base import Method
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.targets.base import Target

_UNTUNED_COUNT = 20
_COUNTS = (10, 20, 100, 200)
_TEMPERATURE = 0.07
_NARROW = 1e-4  # the mean of 1 - cosine, below which float32's rounding would choose among the neighbours
_SIMILARITIES_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 27}


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest training rows, nearest first, and its similarity to the nearest row of every class."""

    similarities: torch.Tensor
    labels: torch.Tensor
    nearest_by_class: torch.Tensor

    def log_votes(self, k: int) -> np.ndarray:
        """Return, as (queries, classes), the logarithm of each class's share of the votes of the nearest `k`.

        Classes with no vote lie far below all that have one, in the order of their nearest rows.
        """
        weights = (self.similarities[:, :k] / _TEMPERATURE).softmax(1)
        votes = torch.zeros_like(self.nearest_by_class).scatter_add_(1, self.labels[:, :k], weights)
        return torch.where(votes > 0, votes.log(), 50 * self.nearest_by_class - 200).numpy()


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
    return Candidate(layer, {"k": k}, lambda features: search(features[layer]).log_votes(k))


def find_neighbours(
    train: Features, labels: np.ndarray, class_count: int, queries: Features, k: int, device: torch.device
) -> Neighbours:
    """The training features pass by once for each block of queries, so neither set need fit in memory."""
    dtype = torch.float64 if _point_one_way(train) else torch.float32
    if dtype == torch.float64 and device.type != "cuda":
        device = torch.device("cpu")  # MPS has no float64
    train_labels = torch.tensor(labels, dtype=torch.int64, device=device)
    parts = []
    for _, block in row_blocks(queries, device, values=1 << 24):
        parts.append(_neighbours_of_block(train, train_labels, class_count, unit_vectors(block.to(dtype)), k))
    return Neighbours(
        torch.cat([part.similarities for part in parts]),
        torch.cat([part.labels for part in parts]),
        torch.cat([part.nearest_by_class for part in parts]),
    )


def _point_one_way(features: Features) -> bool:
    """Return whether the features' directions hardly differ, as when they share a large offset."""
    directions = unit_vectors(torch.from_numpy(sample_rows(features)).double())
    return float(directions.var(0, correction=0).sum()) < _NARROW


def _neighbours_of_block(
    train: Features, labels: torch.Tensor, class_count: int, queries: torch.Tensor, k: int
) -> Neighbours:
    best_similarities = queries.new_empty(len(queries), 0)
    best_labels = torch.empty_like(best_similarities, dtype=torch.int64)
    nearest_by_class = queries.new_full((len(queries), class_count), -2)
    for rows, block in row_blocks(train, queries.device):
        block = unit_vectors(block.to(queries.dtype))
        block_labels = labels[rows]
        step = max(_SIMILARITIES_AT_ONCE.get(queries.device.type, 1 << 25) // len(block), 1)
        tops = []
        for some_queries, their_nearest in zip(queries.split(step), nearest_by_class.split(step), strict=True):
            similarities = some_queries @ block.T
            tops.append(similarities.topk(min(k, len(block)), sorted=False))
            their_nearest.scatter_reduce_(1, block_labels.expand_as(similarities), similarities, "amax")

        # The block's nearest compete with the nearest so far.
        rival_similarities = torch.cat([best_similarities, torch.cat([top.values for top in tops])], dim=1)
        rival_labels = torch.cat([best_labels, block_labels[torch.cat([top.indices for top in tops])]], dim=1)
        best_similarities, winners = rival_similarities.topk(min(k, rival_similarities.shape[1]))
        best_labels = rival_labels.gather(1, winners)
    return Neighbours(best_similarities.cpu(), best_labels.cpu(), nearest_by_class.cpu())
