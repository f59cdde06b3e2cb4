"""Depth maps and frames whose normals and flow are known."""

import numpy as np
from scipy import ndimage


def plane(normal, height, width):
    """The depth of the plane `normal . point = -2`, seen by NYU's camera at this size."""
    v, u = np.mgrid[:height, :width]
    x, y = (u * 640 / width - 325.5824) / 518.8579, (v * 480 / height - 253.7362) / 519.4696
    return (-2 / (normal[0] * x + normal[1] * y + normal[2])).astype(np.float32)


def sliding_frames(count, dx, dy, size=(64, 80)):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=size), 2, mode="wrap")
    grey = (128 + 40 * texture / texture.std()).clip(0, 255).astype(np.uint8)
    return [np.roll(grey, (dy * step, dx * step), (0, 1))[..., None].repeat(3, 2) for step in range(count)]
