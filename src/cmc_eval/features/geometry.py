"""Which pixels of a depth map count, and how one image's depth and normals are scored."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from cmc_eval.errors import InputError
from cmc_eval.features.masks import upsampled
from cmc_eval.files.cells import source_name
from cmc_eval.files.maps import read_depth

LEAST_DEPTH = 0.001
USUAL_MAX_DEPTH = 10.0
_SATURATED = 65535  # the most that 16 bits hold, which sensors write where they measure nothing
DEPTH_SCORES = ("rmse", "abs_rel", "log10", "delta1", "delta2", "delta3")
ANGLE_LIMITS = {"under_11_25": 11.25, "under_22_5": 22.5, "under_30": 30.0}
# Eigen's crop, in pixels of a frame of 480 x 640.
_EIGEN_ROWS = (45, 471)
_EIGEN_COLUMNS = (41, 601)


@dataclass(frozen=True)
class DepthRules:
    scale: float  # metres per stored unit
    max_depth: float = USUAL_MAX_DEPTH
    crop: str = "none"
    holes: float | None = None  # a further stored value that marks no depth

    def metres(self, cell: object) -> np.ndarray:
        """Return a depth map in metres, with 0 in the holes."""
        stored = read_depth(cell)
        is_hole = ~np.isfinite(stored) | (stored == _SATURATED)
        if self.holes is not None:
            is_hole |= stored == np.float32(self.holes)
        stored[is_hole] = 0
        if stored.min() < 0:
            raise InputError(
                f"{source_name(cell, 'depth map')} has negative depths. If {stored.min():g} marks its holes, give "
                f"--depth-holes {stored.min():g}."
            )
        return stored * np.float32(self.scale)

    def read(self, cell: object) -> np.ndarray:
        """Return a depth map in metres, with 0 wherever nothing is trained on or scored."""
        metres = self.metres(cell)
        is_in_range = (metres > np.float32(LEAST_DEPTH)) & (metres < self.max_depth)
        return metres * (is_in_range & in_crop(self.crop, metres.shape))


def in_crop(crop: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return which pixels of a map of `shape` lie inside the crop, which is `none` or Eigen's."""
    if crop == "none":
        return np.ones(shape, bool)
    top, bottom = (row * shape[0] // 480 for row in _EIGEN_ROWS)
    left, right = (column * shape[1] // 640 for column in _EIGEN_COLUMNS)
    is_inside = np.zeros(shape, bool)
    is_inside[top:bottom, left:right] = True
    return is_inside


def predicted_depth(log_depth: torch.Tensor, size: tuple[int, ...], max_depth: float) -> torch.Tensor:
    """Return (H, W) metres from a coarse (1, h, w) map of their logarithm."""
    return upsampled(log_depth[None].float(), size)[0, 0].exp().clamp(LEAST_DEPTH, max_depth)


def predicted_normals(vectors: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """Return (3, H, W) unit vectors from a coarse (3, h, w) map."""
    return functional.normalize(upsampled(vectors[None].float(), size)[0], dim=0)


def depth_scores(predicted: np.ndarray, truth: np.ndarray) -> list[float]:
    """Return the `DEPTH_SCORES` of one image, over the pixels whose truth is above 0."""
    is_known = truth > 0
    predicted = predicted[is_known]
    truth = truth[is_known]
    errors = np.abs(predicted - truth)
    ratios = np.maximum(predicted / truth, truth / predicted)
    rmse = float(np.square(errors).mean(dtype=np.float64)) ** 0.5
    abs_rel = float((errors / truth).mean(dtype=np.float64))
    log10 = float(np.log10(ratios).mean(dtype=np.float64))
    deltas = [float((ratios < 1.25**power).mean()) for power in (1, 2, 3)]
    return [rmse, abs_rel, log10, *deltas]


def angles_between(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the angles in degrees between two (3, H, W) maps of unit vectors."""
    return np.degrees(np.arccos(np.einsum("chw,chw->hw", predicted, truth).clip(-1, 1)))
