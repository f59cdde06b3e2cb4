"""What the decoders, our reader and an encoder make of fixed items. No version number shows a change in code."""

import importlib.metadata
import io
from typing import Any

import av
import numpy as np
import PIL.features
import torch
from PIL import Image

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.readers import StackReader
from cmc_eval.files.maps import encode_map
from cmc_eval.files.pixels import PHOTOS
from cmc_eval.files.tiffs import encode_tiff

_HEIGHT = 32
_WIDTH = 48
_VIDEO_FRAMES = 12
_CODECS = ("jpg", "libjpeg_turbo", "zlib", "libtiff", "webp", "jpg_2000", "avif")
_SUMS = 8
# Another thread count moves a float32 feature by about a millionth, so it seldom crosses a step of a thousandth.
_STEP = 1e-3


def rounded_signature(values: torch.Tensor) -> list[int]:
    """Return a few integers that follow a change of a thousandth in `values`, and seldom follow their last bits.

    They are the size of `values` and a few sums of them under fixed random signs. If every value were rounded,
    some would always lie at the edge of a step.
    """
    flat = np.nan_to_num(values.detach().cpu().numpy().astype(np.float64).ravel(), posinf=0, neginf=0)
    norm = np.sqrt(np.square(flat).sum())
    if norm == 0:
        return []
    signs = 2 * np.random.default_rng(0).integers(0, 2, len(flat), np.int8) - 1
    signed = np.pad(flat * signs, (0, -len(flat) % _SUMS))
    sums = signed.reshape(-1, _SUMS).sum(axis=0) * np.sqrt(_SUMS) / norm
    return [round(value / _STEP) for value in (np.log(norm), *sums)]


def decoder_versions(reader: StackReader) -> dict[str, object]:
    """Return the versions of the libraries that decode the items that `reader` reads."""
    versions: dict[str, object] = {"pillow": PIL.__version__}
    for codec in _CODECS:
        versions[codec] = PIL.features.version(codec)
    if reader.preprocessing.pixels != PHOTOS:
        versions |= {name: importlib.metadata.version(name) for name in ("tifffile", "imagecodecs")}
    if reader.sampling:
        versions["av"] = av.__version__
        versions["ffmpeg"] = av.library_versions
    return versions


def read_fixed_items(reader: StackReader) -> list[torch.Tensor]:
    """Return the stacks that `reader` makes of a video, of a TIFF of the dataset's kind, or of three photos."""
    noise = np.random.default_rng(0).integers(0, 256, (_HEIGHT, _WIDTH, 4), np.uint8)
    if reader.sampling:
        colours = noise[..., :3] if reader.preprocessing.channels == 3 else np.full_like(noise[..., :3], 128)
        return [reader.read({"video": _video_cell(colours)})]
    images = [
        _image_cell(noise[..., :3], "JPEG"),
        _image_cell(noise, "PNG"),
        _image_cell(noise[..., 0].astype(np.uint16) * 257, "PNG"),
    ]
    if reader.preprocessing.pixels != PHOTOS or reader.preprocessing.channels != 3:
        images = [_raster_cell(reader.preprocessing)]
    maps = {
        "depth": _cell(encode_map(noise[..., 0].astype(np.uint16) + 1000)),
        "mask": _cell(encode_map(np.zeros((_HEIGHT, _WIDTH), np.uint8))),
    }
    return [reader.read({"image": image, **maps}) for image in images]


def _cell(content: bytes) -> dict[str, Any]:
    return {"bytes": content, "path": None}


def _image_cell(pixels: np.ndarray, file_format: str) -> dict[str, Any]:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format)
    return _cell(buffer.getvalue())


def _raster_cell(preprocessing: Preprocessing) -> dict[str, Any]:
    """Return noise with the bands, the type and the range that the reader expects."""
    reading = preprocessing.pixels
    band_count = reading.stored_bands or preprocessing.channels
    low, high = reading.value_range or (0, 255)
    dtype = {"float": np.float32, "integer": np.int64}.get(reading.stored_type or "", np.uint8)
    if dtype is np.uint8:
        low, high = 0, 255
    # One band's noise in all, unless they are shifted apart: an encoder of one channel takes RGB only if it is grey.
    noise = np.random.default_rng(0).uniform(low, high, (_HEIGHT, _WIDTH))
    shifts = range(band_count) if preprocessing.channels > 1 else [0] * band_count
    return _cell(encode_tiff(np.dstack([np.roll(noise, shift) for shift in shifts]).astype(dtype)))


def _video_cell(pixels: np.ndarray) -> dict[str, Any]:
    """Return a video in which the picture moves by a pixel in each frame, so that the choice of frames shows."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="avi") as container:
        stream = container.add_stream("mpeg4", rate=25)
        stream.width = _WIDTH
        stream.height = _HEIGHT
        stream.codec_context.thread_count = 1
        for shift in range(_VIDEO_FRAMES):
            frame = av.VideoFrame.from_ndarray(np.roll(pixels, shift, axis=1), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return _cell(buffer.getvalue())
