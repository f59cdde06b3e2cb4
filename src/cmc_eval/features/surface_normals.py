"""The views made from a depth map. Depth is in metres, and 0 marks a hole."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

# fx, fy, cx, cy of NYU-Depth-V2's 640 x 480 colour camera, as fractions of the image's width and height.
NYU_INTRINSICS = (518.8579 / 640, 519.4696 / 480, 325.5824 / 640, 253.7362 / 480)

NORMALS_REACH = 5  # a normal is fitted to the pixels this near

_TYPICAL_METRES = 3.0


def log_depth(depth: Tensor) -> Tensor:
    """Return the logarithm of depth over a typical indoor distance. Holes become 0."""
    return torch.where(depth > 0, depth / _TYPICAL_METRES, 1.0).log()


def surface_normals(depth: Tensor, camera: Sequence[float]) -> Tensor:
    """Return the unit normals (N, 3, H, W) of depth maps (N, 1, H, W), facing the camera, and zero in holes.

    `camera` is fx, fy, cx, cy in pixels, and the axes are x to the right, y down, z forward.

    On a plane, 1 / depth is `a x + b y + c` in the ray's coordinates and (a, b, c) is perpendicular to it,
    so averaging the slopes removes noise without bending walls.
    """
    height, width = depth.shape[-2:]
    fx, fy, cx, cy = camera
    x = (torch.arange(width, device=depth.device) - cx) / fx
    y = (torch.arange(height, device=depth.device)[:, None] - cy) / fy
    known = depth > 0
    inverse = torch.where(known, 1 / depth, 0.0)
    a = _smooth_slope(inverse, known) * fx
    b = _smooth_slope(inverse.mT, known.mT).mT * fy
    away = torch.cat([a, b, inverse - a * x - b * y], dim=1)
    inverse_length = away.square().sum(dim=1, keepdim=True).clamp_min(1e-30).rsqrt()
    return -away * inverse_length * known


def _smooth_slope(values: Tensor, known: Tensor) -> Tensor:
    """Return the mean step along the last axis in a window around each pixel, over pairs of known neighbours."""
    usable = (known[..., 1:] & known[..., :-1]).to(values.dtype)
    steps_and_counts = functional.pad(torch.cat([values.diff() * usable, usable], dim=1), (NORMALS_REACH,) * 4)
    window_side = 2 * NORMALS_REACH + 1
    # A window's row holds one step fewer than it has pixels.
    row_sums = steps_and_counts.unfold(-1, window_side - 1, 1).sum(-1)
    window_sums = row_sums.unfold(-2, window_side, 1).sum(-1)
    return window_sums[:, :1] / window_sums[:, 1:].clamp_min(1)
