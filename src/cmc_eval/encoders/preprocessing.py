"""How a picture becomes an encoder's input: one resize, one crop and a normalisation."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from cmc_eval.core.options.groups import LARGEST_IMAGE_SIZE
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.pixels import PHOTOS, PixelReading, Planes

_FILTERS = {member.name.lower(): member for member in Image.Resampling}
_RANDOM_CROP_ATTEMPTS = 10
UINT16_STEPS = 257  # in each step of uint8


@dataclass(frozen=True)
class Window:
    """The part of a picture that is kept (left, top, right, bottom), and the (height, width) it is resized to."""

    box: tuple[float, float, float, float]
    size: tuple[int, int]
    flip: bool = False

    def cut(self, picture: Image.Image, interpolation: str) -> Image.Image:
        height, width = self.size
        crop = picture.resize((width, height), _FILTERS[interpolation], box=self.box)
        if self.flip:
            return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return crop

    def cut_planes(self, planes: Planes, interpolation: str) -> np.ndarray:
        """Return (h, w, C) from 0 to 255: uint8 for a photo, and else float32 in steps that uint16 can hold."""
        crops = [np.asarray(self.cut(plane, interpolation)) for plane in planes]
        if crops[0].dtype == np.uint8:
            return crops[0]
        return np.rint(np.stack(crops, axis=2).clip(0, 255) * UINT16_STEPS) / np.float32(UINT16_STEPS)


@dataclass(frozen=True)
class Preprocessing:
    """Resize the short side (or to an exact height and width), take the centre `crop`, and normalise.

    `mean` and `std` have a value for each channel, which runs from 0 to 1; `bgr` then reverses the channels.
    `pixels` says how a file's bands and values become those channels. An odd margin is
    halved with `round`, as in torchvision and timm, or with `floor_offset` rounded down, as in transformers.
    """

    resize: int | tuple[int, int] = 256
    crop: tuple[int, int] = (224, 224)
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    bgr: bool = False
    floor_offset: bool = False
    pixels: PixelReading = PHOTOS

    def __post_init__(self) -> None:
        for field in fields(self):  # NumPy's and torch's numbers would not go into a record
            value = np.asarray(getattr(self, field.name)).tolist()
            object.__setattr__(self, field.name, tuple(value) if isinstance(value, list) else value)
        if max(self.crop) > LARGEST_IMAGE_SIZE:
            raise InputError(f"--image-size must be at most {LARGEST_IMAGE_SIZE:,}, got {max(self.crop):,}.")
        if self.interpolation not in _FILTERS:
            raise unknown_name("interpolation", self.interpolation, _FILTERS)
        if not self.mean or len(self.mean) != len(self.std) or min(self.std) <= 0:
            raise InputError(
                f"mean and std need a value for each channel, std above 0; got {self.mean} and {self.std}."
            )
        resized = (self.resize, self.resize) if isinstance(self.resize, int) else self.resize
        if min(self.crop) < 1 or any(crop > side for crop, side in zip(self.crop, resized, strict=True)):
            raise InputError(f"The image size must be at least 1 and fit in the resize {self.resize}; got {self.crop}.")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        others = {key: value for key, value in values.items() if key != "pixels"}
        return cls(**others, pixels=PixelReading.from_dict(values.get("pixels", {})))

    def to_dict(self) -> dict[str, Any]:
        values = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}
        del values["pixels"]
        return values if self.pixels == PHOTOS else values | {"pixels": self.pixels.to_dict()}

    @property
    def channels(self) -> int:
        return len(self.mean)

    def read(self, image: object) -> Planes:
        """Return an image as the encoder's channels, at its own size."""
        return self.pixels.planes(image, self.channels)

    def with_image_size(self, size: int | None) -> Self:
        """Return a copy that resizes the short side to `size` and takes the centre square."""
        if size is None:
            return self
        return replace(self, resize=size, crop=(size, size))

    def test_window(self, height: int, width: int) -> Window:
        """Return the centre crop in the picture's own coordinates, so that what falls outside is never resized."""
        resized_height, resized_width = self._resized_shape(height, width)
        crop_height, crop_width = self.crop
        to_pixel = math.floor if self.floor_offset else round
        top = to_pixel((resized_height - crop_height) / 2)
        left = to_pixel((resized_width - crop_width) / 2)
        box = (
            left * width / resized_width,
            top * height / resized_height,
            (left + crop_width) * width / resized_width,
            (top + crop_height) * height / resized_height,
        )
        return Window(box, self.crop)

    def random_window(self, height: int, width: int, rng: np.random.Generator, min_area: float) -> Window:
        """Return a random resized crop with an aspect ratio from 3:4 to 4:3, flipped half the time."""
        flip = bool(rng.random() < 0.5)
        for _ in range(_RANDOM_CROP_ATTEMPTS):
            area = height * width * rng.uniform(min_area, 1.0)
            aspect = (4 / 3) ** rng.uniform(-1.0, 1.0)
            box_width = math.sqrt(area * aspect)
            box_height = math.sqrt(area / aspect)
            if box_width <= width and box_height <= height:
                left = rng.uniform(0, width - box_width)
                top = rng.uniform(0, height - box_height)
                return Window((left, top, left + box_width, top + box_height), self.crop, flip)
        return replace(self.test_window(height, width), flip=flip)

    def to_stack(self, image: object) -> torch.Tensor:
        """Return an image's test crop as (C, H, W): uint8 for a photo, and else uint16."""
        planes = self.read(image)
        crop = self.test_window(planes[0].height, planes[0].width).cut_planes(planes, self.interpolation)
        if crop.dtype != np.uint8:
            crop = np.rint(crop * UINT16_STEPS).astype(np.uint16)
        return torch.from_numpy(crop.copy()).permute(2, 0, 1)

    def to_batch(self, images: object) -> torch.Tensor:
        """Return (B, C, H, W) for one image or a list of them (PIL images, arrays or paths)."""
        listed_images = images if isinstance(images, list | tuple) else [images]
        stacks = [self.to_stack(image) for image in listed_images]
        if len({stack.shape for stack in stacks}) > 1:
            raise InputError("Images of different shapes cannot share a batch. Give them one at a time.")
        return torch.stack(stacks)

    def _resized_shape(self, height: int, width: int) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize
        long_side = int(self.resize * max(height, width) / min(height, width))
        return (self.resize, long_side) if height <= width else (long_side, self.resize)
