"""Surface normals, from pictures whose channels run from -1 to 1, or from arrays."""

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.images import read_channels

_LEAST_SHARE_OF_UNIT_LENGTH = 0.8


def read_normals(source: object) -> np.ndarray:
    """Return unit vectors, (H, W, 3) float32. Holes, which files mark with zeros, black, white, grey or NaN, are 0."""
    name = source_name(source, "normals")
    stored = read_channels(source, "normals")
    if stored.shape[2] < 3:
        raise InputError(f"{name} has {stored.shape[2]} channel, and normals have three. Save x, y and z.")
    stored = stored[..., :3]
    vectors = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
    if stored.dtype.kind != "f":
        white = 255 if stored.max() < 256 else 65535
        vectors = vectors * (2 / white) - 1
        is_black_or_white = np.abs(vectors.sum(axis=2)) > 2.99
        vectors[is_black_or_white] = 0
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    known = lengths > 0.1
    has_unit_length = np.abs(lengths - 1) < 0.2
    if has_unit_length.sum() < _LEAST_SHARE_OF_UNIT_LENGTH * known.sum():
        raise InputError(
            f"{name} does not hold unit vectors: their typical length is {np.median(lengths[known]):.2f}. Save floats "
            "from -1 to 1, or a PNG whose darkest value means -1 and whose lightest means 1."
        )
    return np.where(known, vectors / np.maximum(lengths, 0.1), np.float32(0))


def encode_normals(vectors: np.ndarray) -> bytes:
    """Return the vectors as a 16-bit PNG, which keeps them to a thousandth of a degree."""
    import cv2  # Pillow has no 16-bit colour

    bgr = np.rint((vectors[..., ::-1] + 1) * 32767.5).astype(np.uint16)
    _, png = cv2.imencode(".png", bgr)
    return png.tobytes()
