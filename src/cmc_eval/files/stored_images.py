"""An image as it is stored, from any form in which people save or hold one.

A `source` is a path, bytes, a PIL image, an array, a tensor or an undecoded `datasets` cell.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from cmc_eval.errors import InputError, explained
from cmc_eval.files.cells import open_source, source_name
from cmc_eval.files.dicom import SIGNATURE_END, dicom_shape, is_dicom, read_dicom
from cmc_eval.files.listing import DICOM_SUFFIXES, suffix
from cmc_eval.files.orientation import SIDEWAYS
from cmc_eval.files.photos import decode_photo, open_photo, orientation_of
from cmc_eval.files.rasters import Raster, range_of_type, spatial_axes, with_bands_last
from cmc_eval.files.tiffs import TIFF_SIGNATURES, read_tiff, tiff_shape

StoredImage = Image.Image | Raster  # a photo has 8 bits of grey or colour, and perhaps transparency

_JPEG_2000_SIGNATURES = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")


class ImageHeader(NamedTuple):
    size: tuple[int, int]  # the width and height, before `orientation` is applied
    orientation: int | None  # from EXIF
    band_count: int


def read_stored(source: object, kind: str = "image") -> StoredImage:
    """Return the upright image with nothing dropped or scaled. `kind` is what a message calls one with no name."""
    name = source_name(source, kind)
    if isinstance(source, Raster):
        return source
    if _is_array(source):
        return _from_array(source, name)
    if isinstance(source, Image.Image):
        with _decoding(name):
            return decode_photo(source, None, name)

    with _decoding(name), open_source(source) as stream:
        container = _container_of(stream, name)
        if container == "npy":
            return _from_array(np.lib.format.read_array(stream, allow_pickle=False), name)
        if container == "dicom":
            return _photo_if_possible(read_dicom(stream, name))
        if container == "jpeg2000":
            import imagecodecs  # Pillow keeps 8 bits of each colour, and four bands at most

            return _from_array(imagecodecs.jpeg2k_decode(stream.read()), name)
        if container == "tiff" and (raster := read_tiff(stream, name)):
            return _photo_if_possible(raster)
        stream.seek(0)
        return decode_photo(open_photo(stream, name), stream, name)


def read_header(source: object, kind: str = "image") -> ImageHeader:
    """Return an image's shape. Nothing that is compressed is decoded."""
    name = source_name(source, kind)
    if isinstance(source, Raster | Image.Image) or _is_array(source):
        return _header_of(source if isinstance(source, Image.Image) else read_stored(source, kind))

    with _decoding(name), open_source(source) as stream:
        container = _container_of(stream, name)
        if container == "npy":
            return _header_of(read_stored(source, kind))
        if container in ("tiff", "dicom"):
            height, width, band_count = tiff_shape(stream, name) if container == "tiff" else dicom_shape(stream, name)
            return ImageHeader((width, height), None, band_count)
        return _header_of(open_photo(stream, name))


def upright_size(source: object, kind: str = "image") -> tuple[int, int]:
    """Return (width, height) as `read_stored` gives it."""
    (width, height), orientation, _ = read_header(source, kind)
    return (height, width) if orientation in SIDEWAYS else (width, height)


def frame_count(source: object) -> int:
    """Return how many frames a photo's file has: more than one for an animation."""
    name = source_name(source, "image")
    with _decoding(name), open_source(source) as stream:
        if _container_of(stream, name) != "photo":
            return 1
        photo = open_photo(stream, name)
        # A phone's JPEG may hold a preview or a gain map, which Pillow counts as frames of an MPO file.
        return 1 if photo.format == "MPO" else getattr(photo, "n_frames", 1)


@contextmanager
def opened_jpeg(source: object) -> Iterator[Image.Image | None]:
    """Yield a JPEG file before it is decoded, or None for any other source."""
    name = source_name(source, "image")
    if isinstance(source, Raster | Image.Image) or _is_array(source):
        yield None
        return
    with _decoding(name), open_source(source) as stream:
        is_jpeg = stream.read(2) == b"\xff\xd8"
        stream.seek(0)
        yield open_photo(stream, name) if is_jpeg else None


def _decoding(name: str) -> Any:
    return explained(f"Cannot decode {name}", "Replace or remove it.")


def _container_of(stream: BinaryIO, name: str) -> str:
    """Return the kind of file by its first bytes, as a cell may have no name and a name may be wrong."""
    head = stream.read(SIGNATURE_END)
    stream.seek(0)
    if is_dicom(head):
        return "dicom"
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return "npy"
    if head.startswith(TIFF_SIGNATURES):
        return "tiff"
    if head.startswith(_JPEG_2000_SIGNATURES):
        return "jpeg2000"
    return "dicom" if suffix(name) in DICOM_SUFFIXES else "photo"  # the oldest have no signature


def _header_of(image: StoredImage) -> ImageHeader:
    if isinstance(image, Raster):
        return ImageHeader(image.size, None, image.band_count)
    return ImageHeader(image.size, orientation_of(image), len(image.getbands()))


def _is_array(source: object) -> bool:
    return not isinstance(source, Image.Image) and (isinstance(source, list) or hasattr(source, "__array__"))


def _from_array(array: Any, name: str) -> StoredImage:
    with explained(f"Cannot read {name} as an array"):
        values = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if values.dtype.kind not in "buif" or values.size == 0:
        raise InputError(f"Expected numbers in {name}, got {values.dtype} of shape {values.shape}.")
    values = with_bands_last(values, spatial_axes(values.shape, name))
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _photo_if_possible(Raster(values, name, range_of_type(values.dtype)))


def _photo_if_possible(raster: Raster) -> StoredImage:
    """Eight bits of grey or RGB are a photo in whatever container they come."""
    values = raster.values
    if values.dtype == bool and raster.band_count == 1:
        return Image.fromarray(values[..., 0])
    is_eight_bits = values.dtype == np.uint8 and raster.type_range == (0, 255)
    if is_eight_bits and raster.band_count in (1, 3):
        return Image.fromarray(values[..., 0] if raster.band_count == 1 else values)
    return raster
