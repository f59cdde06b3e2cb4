"""Dense optical flow between consecutive frames, by OpenCV on the CPU."""

import itertools
from collections.abc import Sequence

import numpy as np

FLOW_METHODS = ("dis", "tvl1")
MIN_FLOW_SIDE = 32  # DIS works on a pyramid of 8-pixel patches


def stacked_flow(frames: Sequence[np.ndarray], method: str = "dis") -> np.ndarray:
    """Return the flow from each (H, W, 3) uint8 RGB frame to the next, in pixels: (2 * pairs, H, W), x then y."""
    import cv2

    if method not in FLOW_METHODS:
        raise ValueError(f"flow_method must be one of {', '.join(FLOW_METHODS)}, got {method!r}.")
    if min(frames[0].shape[:2]) < MIN_FLOW_SIDE:
        raise ValueError(f"Optical flow needs frames of {MIN_FLOW_SIDE} pixels a side, got {frames[0].shape[:2]}.")
    solver: cv2.DenseOpticalFlow
    if method == "dis":
        solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    elif hasattr(cv2, "optflow"):
        solver = cv2.optflow.createOptFlow_DualTVL1()
    else:
        raise ValueError("TV-L1 flow needs opencv-contrib-python-headless. Reinstall it after any other OpenCV build.")
    greys = [cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY) for frame in frames]
    fields = [solver.calc(first, second, None) for first, second in itertools.pairwise(greys)]  # type: ignore
    return np.concatenate(fields, axis=2).transpose(2, 0, 1)
