import io

import av
import numpy as np
import pytest

from cmc_eval.errors import InputError
from cmc_eval.files import video as decoding
from cmc_eval.files.video import consecutive_runs, count_frames, evenly_spaced_frames
from tests.data.builders import frame_numbers, video, write


@pytest.mark.parametrize(
    ("format", "codec"), [("avi", "mpeg4"), ("mp4", "h264"), ("matroska", "h264"), ("mpegts", "h264")]
)
def test_which_frames_are_taken(format, codec):
    clip = video(24, format, codec)
    assert frame_numbers(evenly_spaced_frames(clip, 4)) == [3, 9, 15, 21]
    assert frame_numbers(evenly_spaced_frames(clip, 1)) == [12]
    assert frame_numbers(consecutive_runs(clip, 2, 3)) == [[5, 6, 7], [16, 17, 18]]
    assert frame_numbers(consecutive_runs({"bytes": clip, "path": None}, 1, 2)) == [[11, 12]]


def test_a_short_clip_repeats_frames():
    frames = evenly_spaced_frames(video(3), 8)
    assert (frames.shape, frames.dtype) == ((8, 32, 64, 3), np.uint8)
    assert frame_numbers(frames) == [0, 0, 0, 1, 1, 2, 2, 2]
    assert frame_numbers(consecutive_runs(video(3), 1, 5)) == [[0, 1, 2, 2, 2]]


@pytest.mark.parametrize("claimed", [0, 5, 25, 1000])
def test_the_header_is_not_trusted(claimed):
    clip = bytearray(video(24))
    at = clip.index(b"strh") + 40
    assert int.from_bytes(clip[at : at + 4], "little") == 24
    clip[at : at + 4] = claimed.to_bytes(4, "little")
    assert frame_numbers(evenly_spaced_frames(bytes(clip), 4)) == [3, 9, 15, 21]


def test_only_used_frames_are_converted(monkeypatch):
    converted, as_rgb = [], decoding._as_rgb
    monkeypatch.setattr(decoding, "_as_rgb", lambda frames: converted.extend(frames) or as_rgb(frames))
    evenly_spaced_frames(video(24), 4)
    assert len(converted) == 4


def test_a_phone_video_comes_upright():
    frame = evenly_spaced_frames(video(2, "mp4", rotation=-90), 1)[0]  # a quarter turn clockwise: left becomes top
    assert frame.shape == (64, 32, 3)
    assert frame[:24].min() > 230 and frame[40:].max() < 30


@pytest.mark.parametrize("format", ["avi", "mp4", "matroska"])
@pytest.mark.parametrize("share", [0, 0.3, 0.8])
def test_a_truncated_video_is_named(tmp_path, format, share):
    clip = video(200, format)
    write(tmp_path, {"cut.vid": clip[: int(share * len(clip))]})
    with pytest.raises(InputError, match=r"cut\.vid"):
        evenly_spaced_frames(tmp_path / "cut.vid", 2)


def test_a_playlist_does_not_open_other_files(tmp_path):
    write(tmp_path, {"other.avi": video(3), "list.avi": "ffconcat version 1.0\nfile other.avi\n"})
    with pytest.raises(InputError, match=r"list\.avi"):
        count_frames(tmp_path / "list.avi")


def test_hmdb_frames_come_in_the_decoders_order(real_data):
    (path,) = (real_data / "hmdb51").glob("*/cartwheel/*.avi")
    with av.open(str(path), metadata_errors="ignore") as container:
        every = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    np.testing.assert_array_equal(evenly_spaced_frames(path, 83), every)
    np.testing.assert_array_equal(evenly_spaced_frames(path, 1), every[41:42])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("flip", [{}, {"hflip": True}, {"vflip": True}])
def test_the_display_matrix_turns_and_then_mirrors(degrees, flip):
    def clip(shown):
        buffer, pixels = io.BytesIO(), np.zeros((32, 64, 3), np.uint8)
        pixels[:16, :16] = 255
        with av.open(buffer, "w", "mp4") as container:
            stream = container.add_stream("mpeg4", rate=25, width=64, height=32, pix_fmt="yuv420p")
            if shown:
                stream.set_display_rotation(degrees, **flip)
            container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")), *stream.encode()])
        return evenly_spaced_frames(buffer.getvalue(), 1)[0]

    expected = np.flip(
        np.rot90(clip(False), degrees // 90), [at for at, name in enumerate(("vflip", "hflip")) if name in flip]
    )
    np.testing.assert_array_equal(clip(True), expected)
