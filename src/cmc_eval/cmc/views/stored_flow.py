"""Optical flow kept on disk, keyed on the frames that it was computed from."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from cmc_eval.cmc.views.flow import stacked_flow
from cmc_eval.errors import InputError
from cmc_eval.features.store import FLOW_FOLDER
from cmc_eval.files.atomic import staged
from cmc_eval.version import __version__

_STEPS_PER_PIXEL = 16


def cached_flow(frames: np.ndarray, method: str, short_side: int, cache_dir: Path) -> np.ndarray:
    """Return the `stacked_flow` of (T, H, W, 3) frames resized to `short_side`.

    It is rounded to a sixteenth of a pixel, whether it comes from the cache or not.
    """
    path = _cache_path(frames, method, short_side, cache_dir)
    try:
        with path.open("rb") as stream:
            steps = np.load(stream)["steps"]
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):  # absent or damaged
        steps = _flow_in_steps(frames, method, short_side)
        # Where the cache is read-only or full, the flow is computed again next time.
        with suppress(OSError), staged(path) as draft, draft.open("wb") as stream:
            np.savez_compressed(stream, steps=steps)
    return steps.astype(np.float32) / _STEPS_PER_PIXEL


def _cache_path(frames: np.ndarray, method: str, short_side: int, cache_dir: Path) -> Path:
    import cv2

    recipe = f"{frames.shape} {method} {short_side} {_STEPS_PER_PIXEL} {cv2.__version__} {__version__}"
    digest = xxhash.xxh3_128(recipe.encode())
    digest.update(np.ascontiguousarray(frames).data)
    key = digest.hexdigest()
    return cache_dir / FLOW_FOLDER / key[:2] / f"{key}.npz"


def _flow_in_steps(frames: np.ndarray, method: str, short_side: int) -> np.ndarray:
    """Return the flow as int16, counted in sixteenths of a pixel."""
    import cv2

    cv2.setNumThreads(1)  # callers read many videos at once, and OpenCV's own threads do not survive a fork
    height, width = frames.shape[1:3]
    size = [round(side * short_side / min(height, width)) for side in (width, height)]
    resized = [cv2.resize(np.ascontiguousarray(frame), size, interpolation=cv2.INTER_AREA) for frame in frames]
    try:
        flow = stacked_flow(resized, method)
    except ValueError as error:
        raise InputError(str(error)) from error
    return np.rint(flow * _STEPS_PER_PIXEL).clip(-(2**15), 2**15 - 1).astype(np.int16, order="C")
