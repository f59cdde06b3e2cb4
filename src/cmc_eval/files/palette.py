"""The colours of class ids and of depths, which are the same in every picture that we draw."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb

# tab20's strong shades, then their pale twins.
_FIRST_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3]
_STRIDES = 1 / 1.2207440846 ** np.arange(1, 4)  # these fill a cube most evenly, at any count
# Any hue, and neither too grey nor too dark.
_LEAST_HSV = (0, 0.35, 0.4)
_HSV_RANGES = (1, 0.65, 0.6)


def class_colours(ids: np.ndarray | int) -> np.ndarray:
    """Return RGB as uint8, along a new last axis. No colour is black, and none repeats within 2,000 classes."""
    distinct_ids, indices = np.unique(ids, return_inverse=True)
    points_in_cube = distinct_ids[:, None] * _STRIDES % 1
    colours = np.rint(255 * hsv_to_rgb(points_in_cube * _HSV_RANGES + _LEAST_HSV)).astype(np.uint8)
    is_among_first = (distinct_ids >= 0) & (distinct_ids < len(_FIRST_COLOURS))
    colours[is_among_first] = _FIRST_COLOURS[distinct_ids[is_among_first]]
    return colours[indices.reshape(np.shape(ids))]


def depth_colours(depth: np.ndarray, near: float, far: float) -> np.ndarray:
    """Return RGB as uint8, along a new last axis: dark blue at `near`, through green, to yellow at `far`."""
    return colormaps["viridis"]((depth - near) / max(far - near, 1e-9), bytes=True)[..., :3]
