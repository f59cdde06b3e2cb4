"""The exact search for each query's nearest rows by cosine, in memory that does not grow with the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from cmc_eval.core.runtime.products import product
from cmc_eval.features.float32 import sample_rows, unit_vectors
from cmc_eval.features.rows import Features, Rows, row_blocks

_NARROW = 1e-4  # the mean of 1 - cosine, below which float32's rounding would choose among the neighbours
_VALUES_TO_READ = 1 << 19
_QUERY_VALUES = 1 << 23
_BANK_VALUES = 1 << 24
_MOST_BANK_ROWS = 1 << 15
_SIMILARITIES_ON_CPU = 1 << 22
_SIMILARITIES_ON_ACCELERATOR = 1 << 26


@dataclass(frozen=True)
class Neighbours:
    """Each query's nearest training rows, nearest first, and its similarity to the nearest row of every class."""

    similarities: torch.Tensor
    labels: torch.Tensor
    nearest_by_class: torch.Tensor


def find_neighbours(
    train: Features, labels: np.ndarray, class_count: int, queries: Features, k: int, device: torch.device
) -> Neighbours:
    """The training features pass by once for each block of queries, so neither set need fit in memory.

    Every result is written in place: a small tensor that outlived a large one would keep the heap from shrinking.
    """
    dtype = torch.float64 if _point_one_way(train) else torch.float32
    if dtype == torch.float64 and device.type != "cuda":
        device = torch.device("cpu")  # MPS has no float64
    query_count, width = queries.shape
    k = min(k, train.shape[0])
    similarities = torch.full((query_count, k), -torch.inf, dtype=dtype, device=device)
    nearest_labels = torch.zeros((query_count, k), dtype=torch.int32, device=device)
    nearest_by_class = torch.full((query_count, class_count), -2, dtype=dtype, device=device)
    train_labels = torch.tensor(labels, dtype=torch.int64, device=device)
    bank_rows = min(_BANK_VALUES // width, _MOST_BANK_ROWS)
    at_once = _SIMILARITIES_ON_CPU if device.type == "cpu" else _SIMILARITIES_ON_ACCELERATOR

    for query_rows, query_block in _unit_blocks(queries, _QUERY_VALUES // width, dtype, device):
        results = (similarities[query_rows], nearest_labels[query_rows], nearest_by_class[query_rows])
        for rows, bank in _unit_blocks(train, bank_rows, dtype, device):
            step = max(at_once // max(len(bank), class_count), 1)
            for some_queries, *so_far in zip(*(values.split(step) for values in (query_block, *results)), strict=True):
                _improve(Neighbours(*so_far), product(bank, some_queries.T), train_labels[rows])
    return Neighbours(similarities.cpu(), nearest_labels.cpu(), nearest_by_class.cpu())


def _point_one_way(features: Features) -> bool:
    """Return whether the features' directions hardly differ, as when they share a large offset."""
    directions = unit_vectors(torch.from_numpy(sample_rows(features)).double())
    return float(directions.var(0, correction=0).sum()) < _NARROW


def _unit_blocks(
    features: Features, most_rows: int, dtype: torch.dtype, device: torch.device
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield equal blocks of rows as unit vectors. Each overwrites the one before."""
    row_count, width = features.shape
    block_rows = math.ceil(row_count / math.ceil(row_count / max(most_rows, 1)))
    buffer = torch.empty((block_rows, width), dtype=dtype, device=device)
    for start in range(0, row_count, block_rows):
        end = min(start + block_rows, row_count)
        for rows, part in row_blocks(Rows(features, np.arange(start, end)), device, _VALUES_TO_READ):
            buffer[rows] = unit_vectors(part.to(dtype))
        yield slice(start, end), buffer[: end - start]


def _improve(so_far: Neighbours, similarities: torch.Tensor, labels: torch.Tensor) -> None:
    """Let a block's rows compete with the nearest so far. `similarities` is (rows, queries)."""
    by_class = so_far.nearest_by_class.T.contiguous()
    by_class.scatter_reduce_(0, labels[:, None].expand_as(similarities), similarities, "amax")
    so_far.nearest_by_class.copy_(by_class.T)

    k = so_far.labels.shape[1]
    rows = _contenders(similarities, so_far.similarities[:, -1], k)
    rivals = torch.cat([so_far.similarities, similarities.T.gather(1, rows)], dim=1)
    best, winners = rivals.topk(k)
    so_far.labels.copy_(torch.cat([so_far.labels, labels.int()[rows]], dim=1).gather(1, winners))
    so_far.similarities.copy_(best)


def _contenders(similarities: torch.Tensor, to_beat: torch.Tensor, k: int) -> torch.Tensor:
    """Return, as (queries, some), rows that include each of a query's `k` highest that is above its `to_beat`.

    Those lie in the `k` sets of rows with the highest maxima, and a maximum is far quicker to find than an order.
    """
    row_count, query_count = similarities.shape
    set_size = max(math.isqrt(row_count // k), 1)
    set_count = row_count // set_size
    in_sets = set_size * set_count
    maxima = similarities[:in_sets].view(set_size, set_count, query_count).amax(0)
    needed = min(k, int((maxima > to_beat).sum(0).max()))
    best_sets = maxima.T.topk(needed, sorted=False).indices
    offsets = torch.arange(0, in_sets, set_count, device=similarities.device)
    left_over = torch.arange(in_sets, row_count, device=similarities.device).expand(query_count, -1)
    return torch.cat([(best_sets[:, :, None] + offsets).flatten(1), left_over], dim=1)
