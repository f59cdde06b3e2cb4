"""Lays a layer's output out as a map, where only its shape tells how."""

import math
from collections.abc import Iterable

import torch

from cmc_eval.encoders.backbone import LayerOutput, tokens_to_grid


def from_tokens(tokens: torch.Tensor, size: Iterable[int], leading: Iterable[int]) -> tuple[LayerOutput, int] | None:
    """(B, N, C) tokens of an image of `size` as their map, and how many of `leading` came before the patches."""
    height, width = size
    for count in leading:
        for rounded in (math.floor, math.ceil):
            for stride in range(1, min(height, width) + 1):
                rows, columns = rounded(height / stride), rounded(width / stride)
                if count + rows * columns == tokens.shape[1]:
                    return LayerOutput(tokens_to_grid(tokens[:, count:], rows, columns)), count
    return None


def has_channels_last(grid: torch.Tensor) -> bool:
    """Of the (B, ?, ?, ?) map of a square image, whose two equal sides show where the channels are."""
    return grid.shape[1] == grid.shape[2] != grid.shape[3]


def as_map(vectors: torch.Tensor) -> LayerOutput:
    return LayerOutput(vectors.flatten(1)[:, :, None, None])
