"""Masks and depth maps. A `source` is anything that `read_stored` takes."""

import numpy as np
from PIL import Image

from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.images import encode_image, read_channels
from cmc_eval.files.rasters import Raster
from cmc_eval.files.stored_images import StoredImage, read_stored
from cmc_eval.files.tiffs import encode_tiff


def read_mask(source: object) -> np.ndarray:
    """Return upright class ids, (H, W) integers. A palette image gives its indices, not its colours."""
    name = source_name(source, "mask")
    advice = "Save it as a PNG with one channel or a palette."
    stored = read_stored(source, "mask")
    if isinstance(stored, Image.Image) and stored.format in ("JPEG", "MPO"):
        raise InputError(f"{name} is a JPEG, whose compression changes class ids. {advice}")

    values = _only_channel(stored, f"{name} is a colour image, and colours are not class ids. {advice}")
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind == "f":
        are_whole_numbers = (np.abs(values) < 2**31).all() and (values == np.rint(values)).all()
        if not are_whole_numbers:
            raise InputError(f"{name} holds non-integer values. Save class ids in a mask.")
        return values.astype(np.int32)
    # torch has few operations for uint16.
    return values if values.dtype in (np.uint8, np.int32, np.int64) else values.astype(np.int64)


def read_depth(source: object) -> np.ndarray:
    """Return upright depth, (H, W) float32, in the file's own units. It is NaN where the file declares no data."""
    stored = read_stored(source, "depth map")
    complaint = (
        f"{source_name(source, 'depth map')} is a colour image, and colours are not depths. Save it as a PNG with one "
        "channel, or as a float TIFF."
    )
    depth = _only_channel(stored, complaint).astype(np.float32)
    if isinstance(stored, Raster) and stored.is_missing is not None:
        depth[stored.is_missing[..., 0]] = np.nan
    return depth


def encode_map(values: np.ndarray) -> bytes:
    """Return a mask or depth map as a lossless file: PNG where its values fit, else TIFF."""
    if values.dtype.kind == "f":
        return encode_tiff(values.astype(np.float32)[..., None])
    if values.min() < 0 or values.max() > 65535:
        return encode_tiff(values.astype(np.int32)[..., None])
    return encode_image(Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16)))


def _only_channel(stored: StoredImage, complaint: str) -> np.ndarray:
    """Return the (H, W) values. A map that was saved as grey RGB, or with alpha, still has only one channel."""
    values = read_channels(stored, "map")
    if values.shape[2] in (2, 4) and (isinstance(stored, Image.Image) or stored.ends_in_opaque_alpha):
        values = values[..., :-1]
    if values.shape[2] > 1 and (values != values[..., :1]).any():
        raise InputError(complaint)
    return np.ascontiguousarray(values[..., 0])
