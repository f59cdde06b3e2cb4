"""Reads a model's own preprocessing from its transformers image processor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError

_MAX_MEAN_ERROR = 1.5 / 255


def read_processor(processor: object, name: str, image_size: int | None, *, is_video: bool = False) -> Preprocessing:
    """Processors state their steps in many ways, so colours are measured and the geometry is checked against it."""
    process = partial(_process, processor, is_video=is_video)
    black, white, red = (process(Image.new("RGB", (64, 64), c)) for c in ("black", "white", "red"))
    if black.ndim != 3 or len(black) != 3:
        raise InputError(
            f"The image processor of {name} gives shape {black.shape}, not one RGB image. "
            "Wrap the model with FrozenEncoder.from_module."
        )
    zero, one, only_red = (values[:, values.shape[1] // 2, values.shape[2] // 2] for values in (black, white, red))
    bgr = bool(only_red[2] > zero[2])
    order = slice(None, None, -1 if bgr else 1)
    common: dict[str, Any] = {
        "mean": tuple(round(float(value), 6) + 0.0 for value in (-zero / (one - zero))[order]),
        "std": tuple(round(float(value), 6) for value in (1 / (one - zero))[order]),
        "bgr": bgr,
        "floor_offset": True,
        "interpolation": Image.Resampling(int(getattr(processor, "resample", 3))).name.lower(),
    }
    if image_size is not None:
        return Preprocessing(**common).with_image_size(image_size)
    crop = (black.shape[1], black.shape[2])
    for resize in _possible_resizes(processor, crop):
        candidate = Preprocessing(resize=resize, crop=crop, **common)
        if _agrees(candidate, process):
            return candidate
    raise InputError(f"The image processor of {name} is not one resize and one centre crop. Pass --image-size.")


def _process(processor: Any, picture: Image.Image, *, is_video: bool) -> np.ndarray:
    if is_video:
        return next(iter(processor([[picture] * 2], return_tensors="pt").values()))[0, 0].double().numpy()
    return processor(images=picture, return_tensors="pt")["pixel_values"][0].double().numpy()


def _possible_resizes(processor: Any, crop: tuple[int, int]) -> list[int | tuple[int, int]]:
    size = processor.to_dict().get("size") or {}
    found: list[int | tuple[int, int]] = [crop]
    if short_side := size.get("shortest_edge"):
        found += [short_side, int(short_side / (getattr(processor, "crop_pct", None) or 1))]
    if size.get("height"):
        found.append((size["height"], size["width"]))
    return [resize for resize in found if np.all(np.asarray(resize) >= crop)]


def _agrees(candidate: Preprocessing, process: Callable[[Image.Image], np.ndarray]) -> bool:
    rows, columns = np.mgrid[:300, :420]
    waves = np.stack([np.sin(rows / 20), np.sin(columns / 20), np.sin((rows + columns) / 30)], axis=-1)
    picture = Image.fromarray((127 + 100 * waves).astype(np.uint8))
    theirs = process(picture)[:: -1 if candidate.bgr else 1].transpose(1, 2, 0)
    ours = candidate.to_stack(picture).permute(1, 2, 0).numpy() / 255
    if theirs.shape != ours.shape:
        return False
    return bool(np.abs(theirs * candidate.std + candidate.mean - ours).mean() < _MAX_MEAN_ERROR)
