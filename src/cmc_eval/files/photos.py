"""The formats that Pillow opens: JPEG, PNG and their kin."""

import re
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from cmc_eval.errors import InputError
from cmc_eval.files.orientation import ORIENTATIONS, turned
from cmc_eval.files.rasters import Raster, range_of_type

Image.init()
# Pillow's limit of 1 MB also applies to colour profiles, and printers' are larger.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 << 20)
# Named, because some of Pillow's other formats hand the file to an outside program.
_FORMATS: list[str] = [
    name for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000") if name in Image.OPEN
]
_HEIC = re.compile(rb".{4}ftyp.*(hei[cxms]|hev[cx])", re.DOTALL)
_PNG_BIT_DEPTH_OFFSET = 24
_WEBP_FLAGS_OFFSET, _WEBP_ANIMATION_FLAG = 20, 2
HEAD_BYTES = 4096  # enough to get past a usual colour profile


def open_photo(stream: BinaryIO, name: str) -> Image.Image:
    """Return the image with only its header read."""
    is_heic = _HEIC.match(stream.read(32))
    stream.seek(0)
    if is_heic:
        return _open_heic(stream, name)
    try:
        return Image.open(stream, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError("it is not an image file in a format that is read here") from None


def is_plain_photo(head: bytes) -> bool:
    """Return whether a file's first `HEAD_BYTES` show it to be one 8-bit picture, so that it need not be decoded."""
    if head.startswith(b"\x89PNG"):
        # An animation says so in an acTL chunk, anywhere before the pixels.
        metadata, pixels_start, _ = head.partition(b"IDAT")
        is_deep = head[_PNG_BIT_DEPTH_OFFSET : _PNG_BIT_DEPTH_OFFSET + 1] == b"\x10"
        return bool(pixels_start) and b"acTL" not in metadata and not is_deep
    if head[8:12] == b"WEBP":
        flags = head[_WEBP_FLAGS_OFFSET : _WEBP_FLAGS_OFFSET + 1] if head[12:16] == b"VP8X" else b""
        return not int.from_bytes(flags) & _WEBP_ANIMATION_FLAG
    if head[4:8] == b"ftyp":  # AVIF or HEIC, whose first box lists the brands
        brands = head[8 : int.from_bytes(head[:4])]
        return b"avis" not in brands and b"msf1" not in brands
    return head.startswith((b"\xff\xd8", b"BM"))


def decode_photo(image: Image.Image, stream: BinaryIO | None, name: str) -> Image.Image | Raster:
    """Return an 8-bit picture upright and in its own mode, and a deeper one as a raster. `stream` is its file."""
    if stream is not None and _has_sixteen_bit_colour(image):
        return _sixteen_bit_colour(stream, orientation_of(image), name)

    is_sixteen_bit_pgm = image.format == "PPM" and image.mode == "I"
    image = _upright(image)
    if image.mode.startswith("I;16") or is_sixteen_bit_pgm:
        values = np.asarray(image).astype(np.uint16)
    elif image.mode in ("I", "F"):
        values = np.asarray(image)
    else:
        return image
    return Raster(values[..., None], name, range_of_type(values.dtype))


def as_rgb(image: Image.Image) -> Image.Image:
    """Return an 8-bit picture as RGB. Transparent pixels are laid on white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def orientation_of(image: Image.Image) -> int | None:
    """Return the image's EXIF orientation, if it has a valid one that is still to be applied."""
    has_metadata = any(key in image.info for key in ("exif", "xmp", "Raw profile type exif"))
    # Pillow turns a TIFF itself, and would decode a whole PNG to look for a tag.
    if image.format == "TIFF" or not has_metadata:
        return None
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError):  # viewers, too, show an image with damaged metadata as it is stored
        return None
    return orientation if orientation in ORIENTATIONS else None


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    orientation = orientation_of(image)
    if orientation in (None, 1):
        return image

    # Without its other tags, which may be damaged. What comes back has none, so it is not turned twice.
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(bare)
    upright.format = image.format
    return upright


def _open_heic(stream: BinaryIO, name: str) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise InputError(f"{name} is a HEIC photo. Run `pip install pillow-heif`, or save it as JPEG.") from None
    return HeifImageFile(stream)  # it turns the pixels itself, and resets the tag


def _has_sixteen_bit_colour(image: Image.Image) -> bool:
    """Pillow's mode shows 16 bits only for one channel. Its decoder's arguments do for the others."""
    if len(image.getbands()) == 1 or not getattr(image, "tile", None):
        return False
    arguments = image.tile[0].args  # type: ignore[attr-defined]
    if image.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return image.format == "PNG" and ";16" in str(arguments)


def _sixteen_bit_colour(stream: BinaryIO, orientation: int | None, name: str) -> Raster:
    import cv2  # Pillow keeps only the high byte of 16-bit colour

    stream.seek(0)
    stored = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise ValueError("its 16-bit colours cannot be read")
    stored = turned(stored, orientation)
    opacity = stored[..., 3:] / np.float32(65535) if stored.shape[2] == 4 else None
    return Raster(stored[..., 2::-1], name, range_of_type(stored.dtype), opacity=opacity)  # from BGR
