"""Images as a person sees them, and as lossless files. A `source` is anything that `read_stored` takes."""

import io

import numpy as np
from PIL import Image

from cmc_eval.files.photos import as_rgb
from cmc_eval.files.pixels import PHOTOS, PixelReading, known_values, scaled
from cmc_eval.files.rasters import Raster
from cmc_eval.files.stored_images import opened_jpeg, read_stored
from cmc_eval.files.tiffs import encode_tiff

_LEAST_VISIBLE_SHARE = 0.25  # of the range from black to white


def read_image(source: object, reading: PixelReading = PHOTOS) -> Image.Image:
    """Return an upright 8-bit RGB picture to look at. Transparent pixels are laid on white.

    Of many bands it shows the first three, or those that a dataset's `reading` chooses. Values that would be too
    faint to see are stretched. To give an image to a probe, pass the file itself.
    """
    stored = read_stored(source)
    if isinstance(stored, Image.Image):
        if reading.bands is None:
            return as_rgb(stored)
        stored = Raster(np.asarray(as_rgb(stored)), "the image", (0, 255))

    chosen = [band for band in reading.bands or () if band < stored.band_count] or list(range(stored.band_count))
    values = known_values(stored, chosen[:3] if len(chosen) >= 3 else chosen[:1] * 3)
    usual_range = stored.type_range if stored.number_type == "uint8" else reading.value_range or stored.type_range
    levels = scaled(stored, values, _visible_range(values, usual_range))
    return Image.fromarray(np.rint(levels).astype(np.uint8))


def read_reduced_jpeg(source: object, side: int) -> Image.Image | None:
    """Return what `read_image` gives as a small square, decoded at a fraction of its size; None if it is no JPEG."""
    with opened_jpeg(source) as jpeg:
        reduction = None if jpeg is None else jpeg.draft(None, (4 * side, 4 * side))
        if jpeg is None or reduction is None:
            return None
        # The box is the part that the picture fills, as a reduced JPEG is rounded up to whole pixels.
        _, box = reduction
        return read_image(jpeg.resize((side, side), Image.Resampling.BILINEAR, box=box))


def read_channels(source: object, kind: str) -> np.ndarray:
    """Return the upright values as they are stored, (H, W, C). A palette image gives its indices."""
    stored = read_stored(source, kind)
    return stored.values if isinstance(stored, Raster) else np.atleast_3d(np.array(stored))


def as_photo(source: object) -> Image.Image | None:
    """Return the image as 8-bit RGB if that loses nothing, as for what `ToTensor` made of a photo; else None."""
    stored = read_stored(source)
    if isinstance(stored, Image.Image):
        return as_rgb(stored)
    if stored.band_count not in (1, 3) or stored.type_range not in ((0, 1), (0, 255)):
        return None

    values = stored.values.astype(np.float64)
    if stored.number_type == "float" and values.max() <= 1:
        values *= 255
    whole = np.rint(values)
    if not (whole.min() >= 0 and whole.max() <= 255 and np.abs(values - whole).max() < 1e-3):
        return None
    return Image.fromarray(np.broadcast_to(whole, (*whole.shape[:2], 3)).astype(np.uint8))


def encode_stored(source: object) -> bytes:
    """Return an image that is in memory as a lossless file: a PNG for a photo, and else a TIFF."""
    stored = read_stored(source)
    return encode_tiff(stored.values) if isinstance(stored, Raster) else encode_image(as_rgb(stored))


def encode_image(image: Image.Image, *, compress_level: int = 1) -> bytes:
    """Return the image as a PNG file."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=compress_level)
    return buffer.getvalue()


def _visible_range(values: np.ndarray, usual_range: tuple[float, float] | None) -> tuple[float, float]:
    """Return the usual range, or the image's own where it would be nearly flat in that."""
    if np.isnan(values).all():
        return 0, 1
    low, high = np.nanpercentile(values, (0.5, 99.5)).tolist()
    if usual_range is not None:
        black, white = usual_range
        lies_within = black <= low and high <= white
        is_visible = high - low >= _LEAST_VISIBLE_SHARE * (white - black)
        if low == high or (lies_within and is_visible):
            return usual_range
    return low, max(high, np.nextafter(np.float32(low), np.inf).item())
