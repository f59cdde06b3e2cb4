"""From a layer's map or tokens to one vector per image."""

import torch
from torch.nn import functional

_GRID_VALUES = 9000


def grid_side(channels: int) -> int:
    """The side of the square that gives nearest to 9,000 values."""
    below = max(1, int((_GRID_VALUES / channels) ** 0.5))
    return min(below, below + 1, key=lambda side: abs(side * side * channels - _GRID_VALUES))


def adaptive_grid(grid: torch.Tensor) -> torch.Tensor:
    """Average-pool (B, C, H, W) to about 9,000 values, never enlarging it, and flatten."""
    side = min(grid_side(grid.shape[1]), *grid.shape[2:])
    if grid.device.type == "mps":  # MPS pools only sizes that divide evenly
        return functional.adaptive_avg_pool2d(grid.cpu(), side).flatten(1).to(grid.device)
    return functional.adaptive_avg_pool2d(grid, side).flatten(1)


def global_average(grid: torch.Tensor) -> torch.Tensor:
    return grid.mean(dim=(2, 3))
