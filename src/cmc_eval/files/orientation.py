"""EXIF orientations, which say how stored pixels are turned to be upright. 1 is upright already."""

import numpy as np

ORIENTATIONS = range(1, 9)
SIDEWAYS = (5, 6, 7, 8)
_REVERSED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # after a sideways image is transposed


def turned(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """Return (H, W, ...) values, turned as an image with this orientation is."""
    if orientation in SIDEWAYS:
        values = values.swapaxes(0, 1)
    return np.flip(values, _REVERSED_AXES.get(orientation or 1, ()))
