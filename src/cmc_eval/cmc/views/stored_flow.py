"""Optical flow kept on disk, keyed on the frames that it was computed from."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from cmc_eval.cmc.views.flow import stacked_flow
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged
from cmc_eval.version import __version__

FLOW_FOLDER = "flow"
_STEPS_PER_PIXEL = 16


def cached_flow(frames: np.ndarray, method: str, short_side: int, cache_dir: Path) -> np.ndarray:
    """`stacked_flow` of (T, H, W, 3) frames resized to `short_side`, to a sixteenth of a pixel, cached or not."""
    import cv2

    recipe = f"{frames.shape} {method} {short_side} {_STEPS_PER_PIXEL} {cv2.__version__} {__version__}"
    key = xxhash.xxh3_128(recipe.encode())
    key.update(np.ascontiguousarray(frames).data)
    path = cache_dir / FLOW_FOLDER / key.hexdigest()[:2] / f"{key.hexdigest()}.npz"
    try:
        with path.open("rb") as stream:
            steps = np.load(stream)["steps"]
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):  # absent or damaged
        cv2.setNumThreads(1)  # callers read many videos at once, and OpenCV's own threads do not survive a fork
        height, width = frames.shape[1:3]
        size = [round(side * short_side / min(height, width)) for side in (width, height)]
        small = [cv2.resize(np.ascontiguousarray(frame), size, interpolation=cv2.INTER_AREA) for frame in frames]
        try:
            flow = stacked_flow(small, method)
        except ValueError as error:
            raise InputError(str(error)) from error
        steps = np.rint(flow * _STEPS_PER_PIXEL).clip(-(2**15), 2**15 - 1).astype(np.int16, order="C")
        # Where the cache is read-only or full, the flow is computed again next time.
        with suppress(OSError), staged(path) as draft, draft.open("wb") as stream:
            np.savez_compressed(stream, steps=steps)
    return steps.astype(np.float32) / _STEPS_PER_PIXEL
