"""`knn`: the nearest training items by cosine vote, with weights of softmax(similarity / 0.07)."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.data.examples import Examples
from cmc_eval.features.float32 import refuse_lost_variation, sample_rows, unit_vectors
from cmc_eval.features.rows import Features, row_blocks
from cmc_eval.methods.base import Ballot, Candidate, Method, Plan
from cmc_eval.targets.base import Facts
from cmc_eval.targets.classes import Classes

UNTUNED_COUNT = 20
_COUNTS = (10, 20, 100, 200)
_TEMPERATURE = 0.07
_NARROW = 1e-4  # the mean of 1 - cosine, below which float32's rounding would choose among the neighbours
_SIMILARITIES_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 27}


class NearestNeighbours(Method[Classes]):
    name = "knn"

    @property
    def fix(self) -> str | None:
        return None if "shots" in self.options else "Use --protocol logreg with --l2"

    def counts(self, plan: Plan) -> list[int]:
        untuned = min(self.options.get("shots") or UNTUNED_COUNT, UNTUNED_COUNT)
        return [untuned] if plan.validation is None else list(_COUNTS)

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        counts = self.counts(plan)
        for layer in tqdm(self.layers, desc="Choosing k", unit="layer", delay=1):
            # One search serves every k. These candidates are only ever asked about validation.
            found = None if plan.validation is None else self._search(plan.fitting, layer, plan.validation, counts[-1])
            for k in counts:
                ballot.offer(Candidate(layer, {"k": k}, lambda _, own=found, k=k: own.log_votes(k), k))  # type: ignore[misc]

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        k = cast(int, best.head)
        search = partial(self._search, plan.train, best.layer, k=k)
        return Candidate(best.layer, best.chosen, lambda examples: search(examples).log_votes(k))

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        own = {"neighbour_counts": self.counts(plan), "temperature": _TEMPERATURE, "similarity": "cosine"}
        return super().describe(plan, selected) | own

    def _search(self, bank: Examples, layer: str, queries: Examples, k: int) -> "Neighbours":
        classes, device = len(self.target.names), self.job.runtime.device
        refuse_lost_variation(bank.features(layer))
        return find_neighbours(bank.features(layer), bank.clip_truth, classes, queries.features(layer), k, device)


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest training rows, nearest first, and its similarity to the nearest row of every class."""

    similarities: torch.Tensor
    labels: torch.Tensor
    by_class: torch.Tensor

    def log_votes(self, k: int) -> np.ndarray:
        """(queries, classes): the logarithm of each class's share of the votes of the nearest `k`.

        Classes with no vote lie far below all that have one, in the order of their nearest rows.
        """
        weights = (self.similarities[:, :k] / _TEMPERATURE).softmax(1)
        votes = torch.zeros_like(self.by_class).scatter_add_(1, self.labels[:, :k], weights)
        return torch.where(votes > 0, votes.log(), 50 * self.by_class - 200).numpy()


def find_neighbours(
    train: Features, labels: np.ndarray, classes: int, queries: Features, k: int, device: torch.device
) -> Neighbours:
    """The training features pass by once per block of queries, so neither set need fit in memory."""
    dtype = torch.float64 if _point_one_way(train) else torch.float32
    if dtype == torch.float64 and device.type != "cuda":
        device = torch.device("cpu")  # MPS has no float64
    on_device = torch.tensor(labels, dtype=torch.int64, device=device)
    blocks = row_blocks(queries, device, values=1 << 24)
    found = [_nearest(train, on_device, classes, unit_vectors(block.to(dtype)), k) for _, block in blocks]
    return Neighbours(*(torch.cat(parts) for parts in zip(*found, strict=True)))


def _point_one_way(features: Features) -> bool:
    """As features do that share a large offset."""
    directions = unit_vectors(torch.from_numpy(sample_rows(features)).double())
    return float(directions.var(0, correction=0).sum()) < _NARROW


def _nearest(train: Features, labels: torch.Tensor, classes: int, queries: torch.Tensor, k: int) -> list[torch.Tensor]:
    best, by_class = queries.new_empty(len(queries), 0), queries.new_full((len(queries), classes), -2)
    best_labels = torch.empty_like(best, dtype=torch.int64)
    for rows, block in row_blocks(train, queries.device):
        block, own, tops = unit_vectors(block.to(queries.dtype)), labels[rows], []
        step = max(_SIMILARITIES_AT_ONCE.get(queries.device.type, 1 << 25) // len(block), 1)
        for part, nearest in zip(queries.split(step), by_class.split(step), strict=True):
            similarities = part @ block.T
            tops.append(similarities.topk(min(k, len(block)), sorted=False))
            nearest.scatter_reduce_(1, own.expand_as(similarities), similarities, "amax")
        candidates = torch.cat([best, torch.cat([top.values for top in tops])], dim=1)
        candidate_labels = torch.cat([best_labels, own[torch.cat([top.indices for top in tops])]], dim=1)
        best, kept = candidates.topk(min(k, candidates.shape[1]))
        best_labels = candidate_labels.gather(1, kept)
    return [best.cpu(), best_labels.cpu(), by_class.cpu()]
