"""Whether two files show the same picture. docs/leaks.md gives the measurements behind the limits."""

import numpy as np
from PIL import Image

from cmc_eval.files.images import read_image, read_reduced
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


def read_picture(cell: object, is_video: bool) -> Image.Image:
    """Return the image, or four of a video's frames in a square."""
    if not is_video:
        return read_image(cell)
    frames = evenly_spaced_frames(cell, 4)
    return Image.fromarray(np.vstack([np.hstack(list(frames[:2])), np.hstack(list(frames[2:]))]))


def thumbnail_of(cell: object, is_video: bool) -> bytes:
    """Return 16 x 16 greys, then 4 x 4 colours."""
    small = read_reduced(read_picture(cell, is_video) if is_video else cell, _GREY_SIDE)
    return small.convert("L").tobytes() + small.reduce(_GREY_SIDE // _COLOUR_SIDE).tobytes()


def search_radius(thumbnails: np.ndarray) -> np.ndarray:
    """Return how far a copy's thumbnail can lie from each. Only within that are the full pictures worth comparing."""
    contrast = thumbnails[:, :_GREY_VALUES].std(axis=1)
    typical_change = 1 + np.minimum(_MOST_TYPICAL_CHANGE, 2 * _MOST_TYPICAL_SHARE * contrast)  # 1 for rounding
    return typical_change * np.sqrt(THUMBNAIL_BYTES)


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
