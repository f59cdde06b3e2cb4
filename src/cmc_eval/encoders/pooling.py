"""Pools a layer's map to a small square, for `--pooling grid`."""

import torch
from torch.nn import functional

_GRID_VALUES = 9000


def grid_pooled(grid: torch.Tensor, side: int | None = None, *, by_max: bool = False) -> torch.Tensor:
    """Return (B, C, H, W) maps pooled to a square, never enlarged, and flattened to about 9,000 values by default."""
    _, channels, height, width = grid.shape
    if side is None:
        side = _side_for_usual_size(channels)
    return pooled_to(grid, min(side, height, width), by_max=by_max).flatten(1)


def pooled_to(grid: torch.Tensor, side: int, *, by_max: bool = False) -> torch.Tensor:
    """Return (B, C, H, W) maps pooled to (B, C, side, side)."""
    pool = functional.adaptive_max_pool2d if by_max else functional.adaptive_avg_pool2d
    if grid.device.type == "mps":  # which pools only sizes that divide evenly
        return pool(grid.cpu(), side).to(grid.device)
    return pool(grid, side)


def _side_for_usual_size(channels: int) -> int:
    smaller = max(1, int((_GRID_VALUES / channels) ** 0.5))
    return min(smaller, smaller + 1, key=lambda side: abs(side * side * channels - _GRID_VALUES))
