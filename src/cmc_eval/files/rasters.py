"""Raster: an image that is more than an 8-bit photo, with its bands and values as they are stored."""

from dataclasses import dataclass

import numpy as np

from cmc_eval.errors import InputError

MOST_VALUES = 1 << 30
_MOST_BANDS_OF_A_PHOTO = 4


@dataclass(frozen=True, eq=False)
class Raster:
    values: np.ndarray  # upright, (H, W, bands)
    filename: str  # what a message calls it
    # What black and white are if the values fill their type. None where the type says nothing, as for CT numbers.
    type_range: tuple[float, float] | None
    is_missing: np.ndarray | None = None  # like `values`: where the file itself says that there is no data
    opacity: np.ndarray | None = None  # (H, W, 1) from 0 to 1: a PNG's alpha, which is no band

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height, as a PIL image gives them."""
        return self.values.shape[1], self.values.shape[0]

    @property
    def band_count(self) -> int:
        return self.values.shape[2]

    @property
    def number_type(self) -> str:
        """`uint8`, `integer` or `float`."""
        if self.values.dtype == np.uint8:
            return "uint8"
        return "float" if self.values.dtype.kind == "f" else "integer"

    @property
    def ends_in_opaque_alpha(self) -> bool:
        """Whether it may be grey or RGB with an alpha that hides nothing. Any other last band is data.

        A TIFF's own tag cannot tell: most programs mark a fourth band as alpha, also when it is infrared.
        """
        if self.band_count not in (2, 4) or self.type_range is None:
            return False
        return bool((self.values[..., -1] == self.type_range[1]).all())


def range_of_type(dtype: np.dtype) -> tuple[float, float]:
    """Return the usual black and white of a type. Wide integers mostly hold 8-bit values, as Python's lists do."""
    if dtype.kind in "fb":
        return 0, 1
    if dtype.itemsize > 2:
        return 0, 255
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def spatial_axes(shape: tuple[int, ...], name: str) -> tuple[int, int]:
    """Return the axes of the rows and the columns in an array that is (H, W), (H, W, C) or (C, H, W)."""
    if len(shape) == 2:
        return 0, 1
    if len(shape) != 3:
        raise InputError(f"Expected {name} to be one image, (H, W), (H, W, C) or (C, H, W); got the shape {shape}.")

    first, middle, last = shape
    bands_last, bands_first = (0, 1), (1, 2)
    if last in (1, 3) or (last <= _MOST_BANDS_OF_A_PHOTO and last <= first):
        return bands_last
    if first == last:
        raise InputError(
            f"The shape {shape} of {name} does not tell which axis holds the bands. Save it as a TIFF with "
            "planarconfig='contig' or 'separate'."
        )
    if first <= _MOST_BANDS_OF_A_PHOTO or middle == last:
        return bands_first
    if first == middle:
        return bands_last
    return bands_first if first < last else bands_last


def with_bands_last(values: np.ndarray, axes: tuple[int, int]) -> np.ndarray:
    """Return (H, W, bands). Every axis other than the rows' and the columns' counts as bands."""
    values = np.moveaxis(values, axes, (0, 1))
    return values.reshape(*values.shape[:2], -1)


def require_tile(value_count: int, name: str) -> None:
    if value_count > MOST_VALUES:
        raise InputError(f"{name} holds {value_count:,} values, over the limit of {MOST_VALUES:,}. Cut it into tiles.")
