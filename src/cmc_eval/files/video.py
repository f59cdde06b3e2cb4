"""Frames of a video, as uint8 RGB arrays. A `source` is a path, bytes or an undecoded `datasets` cell.

Frames are numbered in the order that the decoder gives them, because headers miscount and timestamps come out of
order. A clip that is too short repeats frames, so the result always has the shape that was asked for.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from cmc_eval.errors import InputError, explained
from cmc_eval.files.cells import open_source, source_name

# Containers only: FFmpeg's playlist formats would open other files and addresses.
_OPTIONS = {"format_whitelist": "avi,mov,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,gif", "protocol_whitelist": "none"}
_HEADER_EXCESS = 2  # by how many frames the header of a sound file commonly overcounts
_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"


def evenly_spaced_frames(source: object, count: int) -> np.ndarray:
    """Return (count, H, W, 3): the middle frame of each of `count` equal parts of the video."""
    return read_frames(source, lambda total: _centres(total, count))


def consecutive_runs(source: object, runs: int, length: int) -> np.ndarray:
    """Return (runs, length, H, W, 3): evenly spaced runs of consecutive frames, as optical flow needs."""

    def choose(total: int) -> np.ndarray:
        starts = _centres(max(total - length + 1, 1), runs)
        return np.minimum(starts[:, None] + np.arange(length), total - 1)

    return read_frames(source, choose)


def count_frames(source: object) -> int:
    """Return how many frames decode. Raises `InputError` for a damaged or truncated file."""
    _, total = _decode(source, lambda expected_total: set())
    return total


def read_frames(source: object, choose: Callable[[int], Sequence[int] | np.ndarray]) -> np.ndarray:
    """Return the frames that `choose(total)` numbers, shaped as its result followed by (H, W, 3).

    `choose` is called with several totals, and must give the same answer for the same one.
    """

    def chosen_numbers(total: int) -> set[int]:
        return set(np.ravel(choose(total)).tolist())

    def likely_numbers(expected_total: int) -> set[int]:
        numbers = set()
        for total in range(max(expected_total - _HEADER_EXCESS, 1), expected_total + 1):
            numbers |= chosen_numbers(total)
        return numbers

    kept_frames, total = _decode(source, likely_numbers)
    numbers = np.asarray(choose(total))
    if numbers.size == 0 or numbers.min() < 0 or numbers.max() >= total:
        raise InputError(f"{source_name(source, 'video')} has frames 0 to {total - 1}; asked for {numbers.tolist()}.")
    if not chosen_numbers(total).issubset(kept_frames):  # the header was far off, and now the count is known
        kept_frames, _ = _decode(source, lambda expected_total: chosen_numbers(total))
    frames = _as_rgb([kept_frames[number] for number in numbers.ravel().tolist()])
    return frames.reshape(*numbers.shape, *frames.shape[1:])


def _centres(total: int, count: int) -> np.ndarray:
    """Return the middle of each of `count` equal parts of `total` frames."""
    return (2 * np.arange(count) + 1) * total // (2 * count)


def _as_rgb(frames: Sequence[av.VideoFrame]) -> np.ndarray:
    first = frames[0]
    converter = VideoReformatter()
    rgb = np.empty((len(frames), first.height, first.width, 3), np.uint8)
    for target, frame in zip(rgb, frames, strict=True):
        target[:] = converter.reformat(frame, first.width, first.height, "rgb24", threads=1).to_ndarray()
    return np.ascontiguousarray(_as_shown(rgb, first))


def _as_shown(rgb: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Return the frames as a player shows them. Phones store upright video on its side, and mirror a front camera."""
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return rgb
    # A pixel (x, y) shows at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(display_matrix), np.int32)[:5].tolist()
    is_sideways = abs(b) > abs(a)
    if is_sideways:
        rgb = rgb.swapaxes(1, 2)
    horizontal_scale, vertical_scale = (c, b) if is_sideways else (a, d)
    if vertical_scale < 0:
        rgb = np.flip(rgb, axis=1)
    if horizontal_scale < 0:
        rgb = np.flip(rgb, axis=2)
    return rgb


@contextmanager
def _opened(source: object) -> Iterator[tuple[Any, bool]]:
    """Yield the container, and whether the file is shorter than it declares."""
    name = source_name(source, "video")
    with explained(f"Cannot decode the video {name}", "Replace or remove it."), open_source(source) as stream:
        declared_size = _declared_size(stream.read(128))
        actual_size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        with av.open(stream, "r", container_options=_OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise InputError(f"{name} holds no video that can be decoded. Replace or remove it.")
            yield container, actual_size < declared_size


def _declared_size(head: bytes) -> int:
    """Return the size that an AVI or Matroska file gives itself, else 0. FFmpeg reads a cut one without complaint."""
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size
    _, _, segment = head.partition(_MATROSKA_SEGMENT_ID)
    if not head.startswith(_MATROSKA_MAGIC) or not segment or segment[0] == 0:
        return 0
    # The leading zeros of its first byte tell how many bytes the size has. With every other bit set, it is unknown.
    byte_count = 9 - segment[0].bit_length()
    all_bits = (1 << (7 * byte_count)) - 1
    size = int.from_bytes(segment[:byte_count]) & all_bits
    return 0 if size == all_bits else size


def _decode(source: object, wanted: Callable[[int], set[int]]) -> tuple[dict[int, av.VideoFrame], int]:
    """Decode every frame. Return those that `wanted(the header's count)` numbers, unconverted, and the true count."""
    kept_frames = {}
    total = 0
    with _opened(source) as (container, is_cut_short):
        stream = container.streams.video[0]
        stream.thread_count = 1  # callers decode several videos at once
        declared_total = stream.frames
        estimated_total = round((container.duration or 0) / av.time_base * (stream.average_rate or 0))
        wanted_numbers = wanted(min(declared_total or estimated_total, 2**31))
        for packet in container.demux(stream):
            if packet.is_corrupt:
                is_cut_short = True
            for frame in packet.decode():
                if total in wanted_numbers:
                    kept_frames[total] = frame
                total += 1
    name = source_name(source, "video")
    if total == 0:
        raise InputError(f"The video {name} has no frames. Replace or remove it.")
    has_declared_frames = 0 < declared_total <= total + _HEADER_EXCESS
    if is_cut_short and not has_declared_frames:
        raise InputError(f"The video {name} is truncated: it ends after {total} frames. Replace or remove it.")
    return kept_frames, total
