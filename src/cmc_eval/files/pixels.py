"""PixelReading: from an image's stored bands and values to an encoder's channels."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.photos import as_rgb
from cmc_eval.files.rasters import Raster
from cmc_eval.files.stored_images import read_stored

# An image from 0 for black to 255 for white, in the form that Pillow resizes: one RGB image, or one of floats for
# each channel.
Planes = list[Image.Image]

SEVERAL_TYPES = "several"
_HIGHEST_DARK_VALUE = 4095  # of 65,535
_LEAST_EIGHT_BIT_PEAK = 8  # floats that end between 1 and this could be on either scale


@dataclass(frozen=True)
class PixelReading:
    """How every image of one dataset is read. The default suits photos.

    Attributes:
        bands: The ones that the encoder sees, in order. None is all of them.
        value_range: The stored values of black and white. With None, each file's type gives them.
        stored_bands: How many bands the dataset's files have.
        stored_type: Their `Raster.number_type`, or `SEVERAL_TYPES`.
    """

    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] | None = None
    stored_bands: int | None = None
    stored_type: str | None = None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
        }
        return cls(**fields)

    def to_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    def planes(self, source: object, channels: int) -> Planes:
        """Return an image as an encoder of that many channels is given it, before it is resized."""
        stored = read_stored(source)
        name = source_name(source, "image")
        is_for_photos = self.bands is None and self.value_range is None and self.stored_bands in (None, 1, 3)
        if isinstance(stored, Image.Image):
            stored = as_rgb(stored)
            if is_for_photos and channels == 3:
                return [stored]
            stored = Raster(np.asarray(stored), name, (0, 255))

        levels = _as_channels(self.levels(stored, channels), channels, name)
        if is_for_photos and channels == 3:  # so that one deep file among photos shares their batches
            return planes_of(np.rint(levels).astype(np.uint8))
        return planes_of(levels)

    def levels(self, raster: Raster, channels: int = 3) -> np.ndarray:
        """Return the chosen bands as float32 (H, W, C), from 0 for black to 255 for white."""
        bands = self._bands_of(raster, channels)
        values = known_values(raster, bands)
        return scaled(raster, values, self._range_for(raster, values))

    def require_channels(self, channels: int, dataset_name: str) -> None:
        """Refuse now what `planes` would refuse for every image. Only a photo's pixels show whether it is grey."""
        count = len(self.bands) if self.bands else self.stored_bands or 3
        if count != channels and {count, channels} != {1, 3}:
            subject = "--bands names" if self.bands else f"The images of {dataset_name} have"
            raise _wrong_band_count(subject, count, channels)

    def _bands_of(self, raster: Raster, channels: int) -> list[int]:
        count = raster.band_count
        if count != (self.stored_bands or channels) and raster.ends_in_opaque_alpha:
            count -= 1
        if self.stored_bands not in (None, count) and {count, self.stored_bands} != {1, 3}:
            raise InputError(
                f"{raster.filename} has {count_of_bands(count)}, and the training images have {self.stored_bands}. "
                "Give images with the same bands."
            )
        if self.bands is None:
            return list(range(count))
        return [0] * len(self.bands) if count == 1 else list(self.bands)

    def _range_for(self, raster: Raster, values: np.ndarray) -> tuple[float, float]:
        if raster.number_type == "uint8" and self.stored_type != "uint8":
            return raster.type_range or (0, 255)  # a picture that was saved to be looked at, whatever it came from
        if self.value_range is None:
            return _range_by_type(raster, values, is_vouched_for=self.stored_type == SEVERAL_TYPES)
        if self.stored_type not in (raster.number_type, SEVERAL_TYPES):
            low, high = self.value_range
            raise InputError(
                f"{raster.filename} holds {raster.number_type} values, and the training images {self.stored_type} "
                f"ones from {low:g} to {high:g}. Give images of that type and in those units."
            )
        return self.value_range


PHOTOS = PixelReading()


def known_values(raster: Raster, bands: list[int]) -> np.ndarray:
    """Return those bands as floats, with NaN where the file says that it has no data. Any other NaN is refused."""
    values = raster.values[..., bands].astype(np.result_type(raster.values.dtype, np.float32))
    is_missing = False if raster.is_missing is None else raster.is_missing[..., bands]
    is_unexplained = ~(np.isfinite(values) | is_missing)
    if is_unexplained.any():
        row, column, position = np.argwhere(is_unexplained)[0]
        raise InputError(
            f"{raster.filename} has NaN or infinite pixels, such as in band {bands[position]} at row {row}, column "
            f"{column}. Replace them, or declare them in a TIFF's GDAL_NODATA tag."
        )
    return values if raster.is_missing is None else np.where(is_missing, np.nan, values)


def scaled(raster: Raster, values: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Return a raster's `known_values` from 0 to 255. Missing pixels are black, and transparent ones white."""
    low, high = value_range
    levels = (values.clip(low, high) - low) * (255 / (high - low))
    levels = np.nan_to_num(levels, copy=False).astype(np.float32, copy=False)
    if raster.opacity is None:
        return levels
    return levels * raster.opacity + 255 * (1 - raster.opacity)


def planes_of(levels: np.ndarray) -> Planes:
    """Return (H, W, C) values, which are uint8 RGB or float32, as planes."""
    if levels.dtype == np.uint8:
        return [Image.fromarray(levels)]
    return [Image.fromarray(levels[..., channel]) for channel in range(levels.shape[2])]


def count_of_bands(count: int) -> str:
    return "1 band" if count == 1 else f"{count} bands"


def _range_by_type(raster: Raster, values: np.ndarray, *, is_vouched_for: bool) -> tuple[float, float]:
    """For an image with no dataset's range to go by. `is_vouched_for`: its dataset's files fill their types."""
    if is_vouched_for and raster.type_range is not None:
        return raster.type_range

    low, high = float(np.nanmin(values, initial=0)), float(np.nanmax(values, initial=0))
    black, white = raster.type_range or (0, 0)
    if raster.number_type == "float" and raster.type_range and high >= _LEAST_EIGHT_BIT_PEAK:
        white = 255
    looks_black = white == 65535 and 0 < high <= _HIGHEST_DARK_VALUE
    if looks_black or black < 0 or low < -0.001 or high > white + 0.001:
        raise InputError(
            f"{raster.filename} has values from {np.nanmin(values):g} to {high:g}, which do not tell black and white. "
            "Give pixels from 0 to 255, or from 0.0 to 1.0, not normalised; or train the probe on such files."
        )
    return black, max(white, 1)


def _as_channels(levels: np.ndarray, channels: int, name: str) -> np.ndarray:
    count = levels.shape[2]
    if count == channels:
        return levels
    if (count, channels) == (1, 3):
        return levels.repeat(3, axis=2)
    if (count, channels) == (3, 1) and (levels == levels[..., :1]).all():  # grey that was saved as RGB
        return levels[..., :1]
    raise _wrong_band_count(f"{name} has", count, channels)


def _wrong_band_count(subject: str, count: int, channels: int) -> InputError:
    example = ",".join(str(band % count) for band in range(channels))
    takes = "1 channel" if channels == 1 else f"{channels} channels"
    return InputError(
        f"{subject} {count_of_bands(count)}, and the encoder takes {takes}. Say which it sees with --bands, counted "
        f"from 0, such as --bands {example}; or use an encoder that was trained on these bands."
    )
