"""Whether two files show the same picture. docs/leaks.md gives the measurements behind the limits."""

import hashlib

import numpy as np
import xxhash
from PIL import Image

from cmc_eval.files.images import read_channels, read_image, read_reduced_jpeg
from cmc_eval.files.rasters import Raster
from cmc_eval.files.stored_images import StoredImage, read_stored
from cmc_eval.files.video import evenly_spaced_frames

_GREY_SIDE = 16
_COLOUR_SIDE = 4
_GREY_VALUES = _GREY_SIDE**2
THUMBNAIL_BYTES = _GREY_VALUES + 3 * _COLOUR_SIDE**2

# In levels of 255. Compression moves single pixels far, and the mean of a few neighbours hardly at all.
_MOST_PIXEL_CHANGE = 64
_MOST_LOCAL_CHANGE = 12
_MOST_TYPICAL_CHANGE = 3
_NEIGHBOURHOOD = 4  # pixels a side
# The same as shares of the picture's own contrast, or all faint pictures would be alike.
_MOST_TYPICAL_SHARE = 0.12
_MOST_COLOUR_SHARE = 0.25
_LEAST_PHOTO_CONTRAST = 0.25  # of its type's range, for a deeper image to be compared as a photo


def thumbnail_of(cell: object, is_video: bool) -> bytes:
    """Return 16 x 16 greys, then 4 x 4 colours. An image whose copies have its very values gives their hash."""
    small = None if is_video else read_reduced_jpeg(cell, _GREY_SIDE)
    if small is None:
        stored = _frames_in_a_square(cell) if is_video else read_stored(cell)
        if not _shows_all_as_a_photo(stored):
            values = read_channels(stored, "image").astype(np.float64)
            return hashlib.shake_128(xxhash.xxh3_128_digest(values.tobytes())).digest(THUMBNAIL_BYTES)
        small = read_image(stored).resize((_GREY_SIDE, _GREY_SIDE), Image.Resampling.BILINEAR)
    return small.convert("L").tobytes() + small.reduce(_GREY_SIDE // _COLOUR_SIDE).tobytes()


def search_radius(thumbnails: np.ndarray) -> np.ndarray:
    """Return how far a copy's thumbnail can lie from each. Only within that are the full pictures worth comparing."""
    contrast = thumbnails[:, :_GREY_VALUES].std(axis=1)
    typical_change = 1 + np.minimum(_MOST_TYPICAL_CHANGE, 2 * _MOST_TYPICAL_SHARE * contrast)  # 1 for rounding
    return typical_change * np.sqrt(THUMBNAIL_BYTES)


def are_copied_files(first: object, second: object, is_video: bool) -> bool:
    """Return whether two images or videos are copies."""
    if is_video:
        return are_copies(_frames_in_a_square(first), _frames_in_a_square(second))

    images = [read_stored(first), read_stored(second)]
    if all(map(_shows_all_as_a_photo, images)):
        return are_copies(*map(read_image, images))
    # Eight bits of three bands could hide all that tells these apart. No lossy format holds them.
    first_values, second_values = (read_channels(image, "image") for image in images)
    return np.array_equal(first_values, second_values, equal_nan=True)


def _frames_in_a_square(video: object) -> Image.Image:
    frames = evenly_spaced_frames(video, 4)
    return Image.fromarray(np.vstack([np.hstack(list(frames[:2])), np.hstack(list(frames[2:]))]))


def _shows_all_as_a_photo(image: StoredImage) -> bool:
    if not isinstance(image, Raster):
        return True
    if image.band_count not in (1, 3) or image.type_range is None:
        return False
    black, white = image.type_range
    low, high = np.percentile(image.values.astype(np.float32), (10, 90))
    return bool(black <= low and high <= white and high - low >= _LEAST_PHOTO_CONTRAST * (white - black))


def are_copies(first: Image.Image, second: Image.Image) -> bool:
    """Return whether two pictures differ by no more than saving again, or resizing, changes a picture.

    Two views of one scene from a fixed camera, with a small defect or mark in one, have the same thumbnail. They are
    told apart here.
    """
    first_grey, second_grey = first.convert("L"), second.convert("L")
    neighbourhood = _NEIGHBOURHOOD
    if first.size == second.size:
        if np.abs(_levels(first_grey) - _levels(second_grey)).max() > _MOST_PIXEL_CHANGE:
            return False
    elif _have_one_shape(first.size, second.size):
        neighbourhood *= 2  # a resize may shift the picture by a part of a pixel
    else:
        return False

    colour_size = (_COLOUR_SIDE, _COLOUR_SIDE)
    colour_change = np.abs(_levels(first, colour_size) - _levels(second, colour_size)).max()
    contrast = min(_levels(first_grey).std(), _levels(second_grey).std())
    if colour_change > min(_MOST_LOCAL_CHANGE, _MOST_COLOUR_SHARE * contrast):
        return False

    width, height = min(first.size, second.size)
    size = (max(width // neighbourhood, min(width, 4)), max(height // neighbourhood, min(height, 4)))
    smoothed = _levels(first_grey, size)
    changes = np.abs(smoothed - _levels(second_grey, size))
    typical_change = np.sqrt(np.square(changes).mean())
    is_small = typical_change <= min(_MOST_TYPICAL_CHANGE, _MOST_TYPICAL_SHARE * smoothed.std())
    return bool(is_small and changes.max() <= _MOST_LOCAL_CHANGE)


def _have_one_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    (small_width, small_height), (width, height) = sorted([first, second])
    return abs(small_width * height - small_height * width) <= max(width, height)  # to the nearest pixel


def _levels(image: Image.Image, size: tuple[int, int] | None = None) -> np.ndarray:
    """Return the pixels as floats, resized without rounding if a `size` is given."""
    if size is None:
        return np.asarray(image, np.float32)
    bands = [band.convert("F").resize(size, Image.Resampling.BILINEAR) for band in image.split()]
    return np.stack([np.asarray(band) for band in bands])
