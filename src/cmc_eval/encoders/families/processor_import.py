"""Reads a model's own preprocessing from its transformers image processor."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError

Process = Callable[[Image.Image], np.ndarray]  # from a picture to the model's (C, H, W) input
_MAX_MEAN_ERROR = 1.5 / 255


def read_processor(processor: object, name: str, image_size: int | None, *, is_video: bool = False) -> Preprocessing:
    """Return the preprocessing that does what `processor` does.

    Processors state their steps in many ways, so colours are measured and the geometry is checked against it.
    """
    means = getattr(processor, "image_mean", None)
    if isinstance(means, list | tuple) and len(means) != 3 and getattr(processor, "do_normalize", False):
        return _read_other_channels(processor, name, image_size, is_video=is_video)

    process = partial(_process, processor, is_video=is_video)
    input_shape = process(Image.new("RGB", (64, 64), "black")).shape
    if len(input_shape) != 3 or input_shape[0] != 3:
        raise InputError(
            f"The image processor of {name} gives shape {input_shape}, not one RGB image. "
            "Wrap the model with FrozenEncoder.from_module."
        )
    mean, std, is_bgr = _measure_normalisation(process)
    interpolation = Image.Resampling(int(getattr(processor, "resample", Image.Resampling.BICUBIC))).name.lower()
    preprocessing = Preprocessing(interpolation=interpolation, mean=mean, std=std, bgr=is_bgr, floor_offset=True)
    if image_size is not None:
        return preprocessing.with_image_size(image_size)
    crop = (input_shape[1], input_shape[2])
    for resize in _possible_resizes(processor, crop):
        candidate = replace(preprocessing, resize=resize, crop=crop)
        if _agrees(candidate, process):
            return candidate
    raise InputError(f"The image processor of {name} is not one resize and one centre crop. Pass --image-size.")


def _read_other_channels(processor: Any, name: str, image_size: int | None, *, is_video: bool) -> Preprocessing:
    """No RGB picture can pass through its normalisation, so that is taken as stated and the rest is measured."""
    for_rgb = copy.copy(processor)
    for_rgb.image_mean = for_rgb.image_std = (0.5, 0.5, 0.5)
    preprocessing = read_processor(for_rgb, name, image_size, is_video=is_video)
    std = np.broadcast_to(processor.image_std, len(processor.image_mean))
    return replace(preprocessing, mean=tuple(processor.image_mean), std=tuple(std))


def _process(processor: Any, picture: Image.Image, *, is_video: bool) -> np.ndarray:
    if is_video:
        inputs = processor([[picture, picture]], return_tensors="pt")
        videos = next(iter(inputs.values()))  # its key differs between processors
        return videos[0, 0].double().numpy()
    return processor(images=picture, return_tensors="pt")["pixel_values"][0].double().numpy()


def _measure_normalisation(process: Process) -> tuple[tuple[float, ...], tuple[float, ...], bool]:
    """Return the mean and std of red, green and blue, and whether the channels come out in reverse."""

    def centre_pixel(colour: str) -> np.ndarray:
        pixels = process(Image.new("RGB", (64, 64), colour))
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    black = centre_pixel("black")
    white = centre_pixel("white")
    is_bgr = bool(centre_pixel("red")[2] > black[2])
    if is_bgr:
        black = black[::-1]
        white = white[::-1]
    mean = tuple(round(float(value), 6) + 0.0 for value in -black / (white - black))  # adding 0.0 turns -0.0 into 0.0
    std = tuple(round(float(value), 6) for value in 1 / (white - black))
    return mean, std, is_bgr


def _possible_resizes(processor: Any, crop: tuple[int, int]) -> list[int | tuple[int, int]]:
    size = processor.to_dict().get("size") or {}
    resizes: list[int | tuple[int, int]] = [crop]
    short_side = size.get("shortest_edge")
    if short_side:
        crop_fraction = getattr(processor, "crop_pct", None) or 1
        resizes += [short_side, int(short_side / crop_fraction)]
    if size.get("height"):
        resizes.append((size["height"], size["width"]))
    return [resize for resize in resizes if np.all(np.asarray(resize) >= crop)]


def _agrees(candidate: Preprocessing, process: Process) -> bool:
    """Return whether both cut the same pixels out of an oblong test picture."""
    rows, columns = np.mgrid[:300, :420]
    waves = np.stack([np.sin(rows / 20), np.sin(columns / 20), np.sin((rows + columns) / 30)], axis=-1)
    picture = Image.fromarray((127 + 100 * waves).astype(np.uint8))
    theirs = process(picture).transpose(1, 2, 0)
    if candidate.bgr:
        theirs = theirs[..., ::-1]
    ours = candidate.to_stack(picture).permute(1, 2, 0).numpy() / 255
    if theirs.shape != ours.shape:
        return False
    return bool(np.abs(theirs * candidate.std + candidate.mean - ours).mean() < _MAX_MEAN_ERROR)
