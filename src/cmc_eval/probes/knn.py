"""k nearest neighbours by cosine, with votes weighted by softmax(similarity / 0.07)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cmc_eval.probes.design import row_blocks

NEIGHBOUR_COUNTS = (10, 20, 100, 200)
TEMPERATURE = 0.07
_SIMILARITIES_AT_ONCE = {"cpu": 1 << 22, "mps": 1 << 25, "cuda": 1 << 27}


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest training rows, nearest first."""

    similarities: torch.Tensor
    labels: torch.Tensor

    def log_votes(self, k: int, classes: int) -> np.ndarray:
        """(queries, classes): the logarithm of each class's share of the votes of the nearest `k`."""
        weights = (self.similarities[:, :k] / TEMPERATURE).softmax(1)
        return torch.zeros(len(weights), classes).scatter_add_(1, self.labels[:, :k], weights).log().numpy()


def find_neighbours(train: Any, labels: np.ndarray, queries: Any, k: int, device: torch.device) -> Neighbours:
    """The training features pass by once per block of queries, so neither set need fit in memory."""
    similarities, rows = [], []
    for _, block in row_blocks(queries, device, values=1 << 24):
        found = _nearest(train, functional.normalize(block, eps=1e-30), k)
        similarities.append(found[0].cpu())
        rows.append(found[1].cpu())
    return Neighbours(torch.cat(similarities), torch.tensor(labels, dtype=torch.int64)[torch.cat(rows)])


def _nearest(train: Any, queries: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    best = queries.new_empty(len(queries), 0)
    best_rows = torch.empty_like(best, dtype=torch.int64)
    for rows, block in row_blocks(train, queries.device):
        block = functional.normalize(block, eps=1e-30)
        parts = queries.split(max(_SIMILARITIES_AT_ONCE[queries.device.type] // len(block), 1))
        tops = [(part @ block.T).topk(min(k, len(block)), sorted=False) for part in parts]
        candidates = torch.cat([best, torch.cat([top.values for top in tops])], dim=1)
        candidate_rows = torch.cat([best_rows, torch.cat([top.indices for top in tops]) + rows.start], dim=1)
        best, kept = candidates.topk(min(k, candidates.shape[1]))
        best_rows = candidate_rows.gather(1, kept)
    return best, best_rows
