"""Images, masks and depth maps, from any form in which people save or hold them.

A `source` is a path, bytes, a PIL image, an array or an undecoded `datasets` cell.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from cmc_eval.errors import InputError, explained
from cmc_eval.files.cells import open_source, read_bytes, source_name

Image.init()
# Pillow's limit of 1 MB also applies to colour profiles, and printers' are larger.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 << 20)
# Named, because some of Pillow's other formats hand the file to an outside program.
_FORMATS: list[str] = [
    name for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000") if name in Image.OPEN
]
_HEIC = re.compile(rb".{4}ftyp.*(hei[cxms]|hev[cx])", re.DOTALL)
# What makes an image upright, by its EXIF orientation. 1 is upright already.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


def read_image(source: object) -> Image.Image:
    """Return an upright 8-bit RGB image. Transparent pixels are laid on white."""
    if _is_array(source):
        return _image_from_array(_as_array(source, "image"), source_name(source, "image"))
    with _opened(source, "image") as stored:
        image = _upright(stored)
        if image.mode.startswith("I;16") or _is_sixteen_bit_ppm(stored):
            return _image_from_array(np.asarray(image).astype(np.uint16), source_name(source, "image"))
        if image.mode in ("I", "F"):
            return _image_from_array(np.asarray(image), source_name(source, "image"))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def read_reduced(source: object, side: int) -> Image.Image:
    """Return what `read_image` gives, as a small square. A large JPEG is decoded at a fraction of its size."""
    if _is_array(source):
        return read_image(source).resize((side, side), Image.Resampling.BILINEAR)
    with _opened(source, "image") as stored:
        reduction = stored.draft(None, (4 * side, 4 * side))
        if reduction is None:
            return read_image(stored).resize((side, side), Image.Resampling.BILINEAR)
        # The box is the part that the picture fills, as a reduced JPEG is rounded up to whole pixels.
        _, box = reduction
        return read_image(stored.resize((side, side), Image.Resampling.BILINEAR, box=box))


def read_mask(source: object) -> np.ndarray:
    """Return upright class ids, (H, W) integers. A palette image gives its indices, not its colours."""
    values = _read_map(source, "mask")
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind == "f":
        are_whole_numbers = (np.abs(values) < 2**31).all() and (values == np.rint(values)).all()
        if not are_whole_numbers:
            raise InputError(f"{source_name(source, 'mask')} holds non-integer values. Save class ids in a mask.")
        return values.astype(np.int32)
    # torch has few operations for uint16.
    return values if values.dtype in (np.uint8, np.int32, np.int64) else values.astype(np.int64)


def read_depth(source: object) -> np.ndarray:
    """Return upright depth, (H, W) float32, in the file's own units."""
    return _read_map(source, "depth map").astype(np.float32)


def read_channels(source: object, kind: str) -> np.ndarray:
    """Return the upright values as they are stored, (H, W, C)."""
    name = source_name(source, kind)
    if _is_array(source):
        return _channels_last(_as_array(source, kind), name)
    with _opened(source, kind) as image:
        if not _has_sixteen_bit_colour(image):
            return _channels_last(np.array(_upright(image)), name)
        import cv2  # Pillow keeps only the high byte of 16-bit colour

        values = cv2.imdecode(np.frombuffer(read_bytes(source), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if values is None:
            raise ValueError("its 16-bit colours cannot be read")
        return values[..., ::-1]  # from BGR


def is_sixteen_bit(source: object) -> bool:
    with _opened(source, "image") as image:
        return _has_sixteen_bits(image)


def read_header(source: object, kind: str = "image") -> tuple[tuple[int, int], int | None]:
    """Return the stored (width, height) and the EXIF orientation, if any, without decoding pixels."""
    if _is_array(source):
        height, width = read_channels(source, kind).shape[:2]
        return (width, height), None
    with _opened(source, kind) as image:
        return image.size, _orientation(image)


def upright_size(source: object, kind: str = "image") -> tuple[int, int]:
    """Return (width, height) as the readers here give it, without decoding pixels."""
    (width, height), orientation = read_header(source, kind)
    return (height, width) if orientation in _SIDEWAYS_ORIENTATIONS else (width, height)


def turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """Return a mask or depth map turned as an image with this EXIF orientation is."""
    return np.array(_map_as_image(values).transpose(_TURNS[orientation]))


def encode_image(image: Image.Image, *, compress_level: int = 1) -> bytes:
    """Return the image as a PNG file."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=compress_level)
    return buffer.getvalue()


def encode_map(values: np.ndarray) -> bytes:
    """Return a mask or depth map as a lossless file: PNG where its values fit, else TIFF."""
    image = _map_as_image(values)
    if image.mode not in ("I", "F"):
        return encode_image(image)
    buffer = io.BytesIO()
    image.save(buffer, "TIFF")
    return buffer.getvalue()


def _map_as_image(values: np.ndarray) -> Image.Image:
    if values.dtype.kind == "f":
        return Image.fromarray(values.astype(np.float32))
    if values.min() < 0 or values.max() > 65535:
        return Image.fromarray(values.astype(np.int32))
    return Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16))


@contextmanager
def _opened(source: object, kind: str) -> Iterator[Image.Image]:
    with explained(f"Cannot decode {source_name(source, kind)}", "Replace or remove it."):
        if isinstance(source, Image.Image):
            yield source
            return
        with open_source(source) as stream:
            is_heic = _HEIC.match(stream.read(32))
            stream.seek(0)
            try:
                if is_heic:
                    yield _open_heic(stream, source_name(source, kind))
                else:
                    yield Image.open(stream, formats=_FORMATS)
            except Image.UnidentifiedImageError:
                raise ValueError("it is not an image file") from None


def _open_heic(stream: BinaryIO, name: str) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise InputError(f"{name} is a HEIC photo. Run `pip install pillow-heif`, or save it as JPEG.") from None
    return HeifImageFile(stream)  # it turns the pixels itself, and resets the tag


def _has_sixteen_bits(image: Image.Image) -> bool:
    """Return whether the file stores 16 bits a channel. Pillow's mode shows that only for one channel."""
    if _is_sixteen_bit_ppm(image):
        return True
    if image.format == "BMP":  # its 16 bits are a whole pixel's
        return False
    raw_modes = [str(tile[3]) for tile in getattr(image, "tile", ())]
    return any(";16" in mode for mode in (image.mode, *raw_modes))


def _has_sixteen_bit_colour(image: Image.Image) -> bool:
    return len(image.getbands()) > 1 and _has_sixteen_bits(image)


def _is_sixteen_bit_ppm(image: Image.Image) -> bool:
    return image.format == "PPM" and image.mode == "I"


def _orientation(image: Image.Image) -> int | None:
    """Return the image's EXIF orientation, if it has a valid one that is still to be applied."""
    has_metadata = any(key in image.info for key in ("exif", "xmp", "Raw profile type exif"))
    # Pillow turns a TIFF itself, and would decode a whole PNG to look for a tag.
    if image.format == "TIFF" or not has_metadata:
        return None
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError):  # viewers, too, show an image with damaged metadata as it is stored
        return None
    return orientation if orientation == 1 or orientation in _TURNS else None


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    orientation = _orientation(image)
    if orientation not in _TURNS:
        return image
    upright = image.transpose(_TURNS[orientation])
    # Without its tags, so that reading the result again does not turn it twice.
    upright.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return upright


def _is_array(source: object) -> bool:
    if isinstance(source, Image.Image):
        return False
    return _is_array_in_memory(source) or source_name(source, "").lower().endswith(".npy")


def _is_array_in_memory(source: object) -> bool:
    return isinstance(source, list) or hasattr(source, "__array__")


def _as_array(source: object, kind: str) -> np.ndarray:
    name = source_name(source, kind)
    with explained(f"Cannot read {name} as an array"):
        if _is_array_in_memory(source):
            values = np.asarray(source)
        else:
            with open_source(source) as stream:
                values = np.lib.format.read_array(stream, allow_pickle=False)
    if values.dtype.kind not in "buif" or values.size == 0:
        raise InputError(f"Expected numbers in {name}, got {values.dtype} of shape {values.shape}.")
    return values


def _channels_last(values: np.ndarray, name: str) -> np.ndarray:
    if values.ndim == 2:
        return values[..., None]
    if values.ndim == 3 and values.shape[2] <= 4:
        return values
    if values.ndim == 3 and values.shape[0] <= 4:
        return values.transpose(1, 2, 0)
    raise InputError(f"Expected {name} to be (H, W), (H, W, C) or (C, H, W) with C at most 4, got {values.shape}.")


def _image_from_array(values: np.ndarray, name: str) -> Image.Image:
    values = _channels_last(values, name)
    if values.dtype != np.uint8:
        values = _scaled_to_eight_bits(values, name)
    if values.shape[2] == 1:
        values = values[..., 0]
    return read_image(Image.fromarray(values))


def _scaled_to_eight_bits(values: np.ndarray, name: str) -> np.ndarray:
    low, high = values.min(), values.max()
    if values.dtype == np.uint16:
        white = 65535
    elif values.dtype.kind in "bf" and high <= 1.001:
        white = 1
    else:
        white = 255
    if not (low >= -0.001 and high <= white + 0.001):
        raise InputError(
            f"{name} has values from {low:g} to {high:g}. Give pixels from 0 to 255, or from 0.0 to 1.0, "
            "not normalised: the encoder applies its own preprocessing."
        )
    return np.rint(values * (255 / white)).astype(np.uint8)


def _read_map(source: object, kind: str) -> np.ndarray:
    """Return the one channel of a mask or a depth map, upright and (H, W)."""
    name = source_name(source, kind)
    if kind == "mask":
        advice = "Save it as a PNG with one channel or a palette."
    else:
        advice = "Save it as a PNG with one channel, or as a float TIFF."
    if _is_array(source):
        values = _as_array(source, kind)
    else:
        with _opened(source, kind) as image:
            if kind == "mask" and image.format in ("JPEG", "MPO"):
                raise InputError(f"{name} is a JPEG, whose compression changes class ids. {advice}")
            if _has_sixteen_bit_colour(image):
                raise InputError(f"{name} has several 16-bit channels, which cannot be read exactly. {advice}")
            values = np.array(_upright(image))
    values = _channels_last(values, name)
    has_colours = values.shape[2] >= 3 and (values[..., 1:3] != values[..., :1]).any()
    if has_colours:
        meaning = "class ids" if kind == "mask" else "depths"
        raise InputError(f"{name} is a colour image, and colours are not {meaning}. {advice}")
    return np.ascontiguousarray(values[..., 0])
