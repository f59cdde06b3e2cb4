"""Lays a layer's output out as a map, where only its shape tells how."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch


class PatchGrid(NamedTuple):
    grid: torch.Tensor  # (B, C, rows, columns)
    prefix_tokens: int  # the class and register tokens that came before the patches


def tokens_to_grid(patches: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Return (B, rows x columns, C) tokens as (B, C, rows, columns), without a copy."""
    return patches.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


def find_patch_grid(tokens: torch.Tensor, image_size: Iterable[int], prefix_counts: Iterable[int]) -> PatchGrid | None:
    """Return the map that (B, N, C) tokens of an image make after one of `prefix_counts` others, or None."""
    height, width = image_size
    for prefix_tokens in prefix_counts:
        for rounded in (math.floor, math.ceil):
            for stride in range(1, min(height, width) + 1):
                rows = rounded(height / stride)
                columns = rounded(width / stride)
                if prefix_tokens + rows * columns == tokens.shape[1]:
                    return PatchGrid(tokens_to_grid(tokens[:, prefix_tokens:], rows, columns), prefix_tokens)
    return None


def has_channels_last(grid: torch.Tensor) -> bool:
    """Return whether the 4-D map of a square image is (B, H, W, C), which its two equal sides show."""
    return grid.shape[1] == grid.shape[2] != grid.shape[3]


def vectors_to_grid(vectors: torch.Tensor) -> torch.Tensor:
    """Return one vector for each image as a map of one place, (B, D, 1, 1)."""
    return vectors.flatten(1)[:, :, None, None]
