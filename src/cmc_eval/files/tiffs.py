"""TIFF files of any depth. Their samples and their pages are all bands."""

import io
import math
from typing import Any, BinaryIO

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.orientation import SIDEWAYS, turned
from cmc_eval.files.rasters import Raster, range_of_type, require_tile, spatial_axes, with_bands_last

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# By the photometric tag.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_GDAL_NODATA_TAG = 42113


def read_tiff(stream: BinaryIO, name: str) -> Raster | None:
    """Return the upright values; or None for one picture in a palette, CMYK or the like, which Pillow converts."""
    with _opened(stream) as tiff:
        all_series = _full_size_series(tiff, name)
        page = all_series[0].keyframe
        is_one_page = len(all_series) == 1 and len(all_series[0].pages) == 1
        holds_intensities = page.photometric in (_BLACK_IS_ZERO, _RGB) and page.bitspersample >= 8
        if is_one_page and page.bitspersample <= 8 and page.samplesperpixel <= 4 and not holds_intensities:
            return None

        require_tile(sum(series.size for series in all_series), name)
        parts = [with_bands_last(series.asarray(), _axes_of(series, name)) for series in all_series]
        values = turned(np.concatenate(parts, axis=2), page.tags.valueof("Orientation"))
        no_data = page.tags.valueof(_GDAL_NODATA_TAG)

    if values.dtype.kind not in "buif":
        raise InputError(f"{name} holds {values.dtype} values. Save their amplitude and phase as two bands.")
    type_range = range_of_type(values.dtype)
    if values.dtype.kind == "u" and page.bitspersample <= 16:
        type_range = (0, 2**page.bitspersample - 1)
        if page.photometric == _WHITE_IS_ZERO:
            values = type_range[1] - values
    return Raster(values, name, type_range, is_missing=_marked_as_missing(values, no_data))


def tiff_shape(stream: BinaryIO, name: str) -> tuple[int, int, int]:
    """Return the upright height, the width and the number of bands, without decoding pixels."""
    with _opened(stream) as tiff:
        all_series = _full_size_series(tiff, name)
        height, width = _plane_shape(all_series[0], name)
        band_count = sum(math.prod(series.shape) for series in all_series) // (height * width)
        if all_series[0].keyframe.tags.valueof("Orientation") in SIDEWAYS:
            return width, height, band_count
        return height, width, band_count


def encode_tiff(values: np.ndarray) -> bytes:
    """Return (H, W, bands) values as a lossless file that says which axis is which."""
    import tifffile

    buffer = io.BytesIO()
    if values.shape[2] == 1:
        tifffile.imwrite(buffer, values[..., 0], photometric="minisblack", metadata=None)
    else:
        tifffile.imwrite(buffer, values, photometric="minisblack", planarconfig="contig", metadata=None)
    return buffer.getvalue()


def _opened(stream: BinaryIO) -> Any:
    import tifffile

    stream.seek(0)
    # With no name, and not as OME, whose metadata could send the reader to other files.
    return tifffile.TiffFile(stream, name="image", is_ome=False, is_mmstack=False, is_ndtiff=False)


def _full_size_series(tiff: Any, name: str) -> list[Any]:
    """Return the file's stacks of pages, without the previews and overviews that are made from them."""
    if not tiff.series:
        raise ValueError("it holds no image")
    first, *others = tiff.series
    all_series = [first, *(series for series in others if not series.keyframe.subfiletype & 0b101)]

    kinds = {(_plane_shape(series, name), series.dtype) for series in all_series}
    if len(kinds) > 1:
        raise InputError(
            f"The pages of {name} differ in size or type, so they are no bands of one image. Save each in a file of "
            "its own."
        )
    return all_series


def _axes_of(series: Any, name: str) -> tuple[int, int]:
    # Given a bare (H, W, C) array, tifffile writes H pages and notes only the array's shape.
    if series.axes == "QYX" and series.kind == "shaped":
        return spatial_axes(series.shape, name)
    return series.axes.index("Y"), series.axes.index("X")


def _plane_shape(series: Any, name: str) -> tuple[int, int]:
    row_axis, column_axis = _axes_of(series, name)
    return series.shape[row_axis], series.shape[column_axis]


def _marked_as_missing(values: np.ndarray, no_data: str | None) -> np.ndarray | None:
    if no_data is None:
        return None
    marker = float(no_data)
    return np.isnan(values) if math.isnan(marker) else values == marker
