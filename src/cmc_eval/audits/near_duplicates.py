"""Each item's nearest neighbour in its own split and in each earlier one, by the cosine of centred features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from tqdm.auto import tqdm

from cmc_eval.core.runtime.products import product
from cmc_eval.features.rows import Rows, row_blocks

_ROWS_AT_ONCE = 4096


class NearPairs(NamedTuple):
    """Pairs of rows of the features, the most similar first."""

    rows: np.ndarray
    other_rows: np.ndarray
    similarities: np.ndarray


def find_near_pairs(features: Rows, splits: Sequence[np.ndarray], device: torch.device) -> NearPairs:
    """`splits` are each split's rows. The search is exact, and holds two blocks of features at a time."""
    # Features share a large mean, beside which any two would look alike.
    sums = sum(block.cpu().double().sum(0) for _, block in row_blocks(features, device))
    mean = torch.as_tensor(sums / len(features)).float().to(device)

    found = []
    for number, rows in enumerate(splits):
        for other_rows in splits[: number + 1]:
            if other_rows is not rows or len(rows) > 1:
                found.append(_nearest(features, rows, other_rows, mean))
    if not found:
        return NearPairs(np.arange(0), np.arange(0), np.zeros(0))
    rows, other_rows, similarities = (np.concatenate(part) for part in zip(*found, strict=True))

    # Two items may each be the other's nearest.
    pairs = np.stack([np.maximum(rows, other_rows), np.minimum(rows, other_rows)], axis=1)
    distinct = np.unique(pairs, axis=0, return_index=True)[1]
    order = distinct[np.argsort(-similarities[distinct], kind="stable")]
    return NearPairs(pairs[order, 0], pairs[order, 1], similarities[order].clip(-1, 1))


def _nearest(features: Rows, rows: np.ndarray, other_rows: np.ndarray, mean: torch.Tensor) -> NearPairs:
    is_one_split = other_rows is rows
    best = torch.full((len(rows),), -2.0, device=mean.device)
    nearest = torch.zeros(len(rows), dtype=torch.int64, device=mean.device)

    def keep_nearer(start: int, similarities: torch.Tensor, other_start: int) -> None:
        """Only the few rows that have found a nearer item need to know which it is."""
        improved = (similarities.amax(1) > best[start : start + len(similarities)]).nonzero()[:, 0]
        best[start + improved], columns = similarities[improved].max(1)
        nearest[start + improved] = other_start + columns

    blocks = _unit_blocks(features, rows, mean)
    block_count = -(-len(rows) // _ROWS_AT_ONCE)
    for start, block in tqdm(blocks, "Comparing items", block_count, unit="block", delay=2, leave=False):
        # Within a split, each pair of blocks is multiplied once and serves both.
        candidates = other_rows[: start + len(block)] if is_one_split else other_rows
        for other_start, other_block in _unit_blocks(features, candidates, mean):
            similarities = product(block, other_block.T)
            if is_one_split and other_start == start:
                similarities.fill_diagonal_(-2)
            elif is_one_split:
                keep_nearer(other_start, similarities.T, start)
            keep_nearer(start, similarities, other_start)
    return NearPairs(rows, other_rows[nearest.cpu().numpy()], best.cpu().numpy())


def _unit_blocks(features: Rows, rows: np.ndarray, mean: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
    for place, block in row_blocks(Rows(features, rows), mean.device, _ROWS_AT_ONCE * features.shape[1]):
        yield place.start, functional.normalize(block - mean, eps=1e-30)
