import av
import numpy as np
import pytest
import torch
from PIL import Image

from cmc_eval import CMCConfig, InputError
from cmc_eval.cmc.encoder.view_reader import ViewReader
from cmc_eval.cmc.views import stored_flow as view_flow
from cmc_eval.data.facts import DatasetFacts, Intrinsics
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.features.camera import read_camera
from tests.views.scenes import plane, sliding_frames

SCENE = ("image", "mask", "depth")
ROOMS = DatasetFacts("rooms", columns=SCENE, depth_scale=0.001, ignore_index=255, intrinsics=read_camera("nyu"))
CLIPS = DatasetFacts("clips", columns=("video", "label"))
SMALL = Preprocessing(resize=32, crop=(32, 32), interpolation="bilinear")


def reader(views, facts, cache_dir=None, **options):
    config = CMCConfig(views=views, mask_classes=80, **options)
    sampling = FrameSampling(frames=2) if "video" in facts.columns else None
    return ViewReader(config, config.view_set(), SMALL, facts, sampling, cache_dir)


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=25)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "bgr0"
        for frame in [*(av.VideoFrame.from_ndarray(np.ascontiguousarray(each), "rgb24") for each in frames), None]:
            container.mux(stream.encode(frame))
    return {"video": str(path)}


@pytest.mark.parametrize("min_area", [0.2, None])
def test_crops_and_flips_keep_every_view_aligned(min_area):
    """The image's red channel and the mask both hold the column, so each tells where the window lay."""
    v, u = np.mgrid[:60, :80]
    depth = plane((-0.36, 0.48, -0.8), 60, 80)
    row = {"image": np.dstack([3 * u, 4 * v, u]).astype(np.uint8), "depth": depth * 1000, "mask": u}
    rooms, flips = reader("L,depth,normals,labels", ROOMS), set()
    for seed in range(8):
        stack = rooms.draw(row, np.random.default_rng(seed), min_area).numpy()
        (red, green, _, metres), normals, labels = stack[:4], stack[4:7], stack[7]
        flipped = red[0, 0] > red[0, -1]
        flips.add(flipped)
        assert np.abs(red / 3 - labels).max() <= 0.85
        assert np.abs(metres / depth[np.rint(green / 4).astype(int), labels.astype(int)] - 1).max() < 0.03
        assert np.isin(labels, u).all()
        assert np.abs(normals - np.reshape([0.36 if flipped else -0.36, 0.48, -0.8], (3, 1, 1))).max() < 1e-3
        if min_area is None:
            assert (np.abs(np.diff(labels)) == 1).all()
    assert flips == {True, False}


def test_normals_use_the_datasets_own_camera_at_the_images_size():
    facts = DatasetFacts("wide", columns=SCENE, depth_scale=1, intrinsics=Intrinsics(100, 100, 80, 60, 160, 120))
    x = (np.arange(80) - 40) / 50
    row = {"image": np.zeros((60, 80, 3), np.uint8), "depth": np.tile(2 / (0.8 - 0.6 * x), (60, 1))}
    assert reader("normals", facts).read(row)[0].mean((1, 2)).tolist() == pytest.approx([0.6, 0, -0.8], abs=1e-3)


def test_colour_is_read_as_for_any_other_encoder_and_holes_stay_holes():
    image = Image.fromarray(sliding_frames(1, 0, 0)[0])
    row = {"image": image, "depth": np.full((64, 80), np.nan), "mask": np.full((64, 80), 255)}
    stacks = reader("L,depth,normals,labels", ROOMS).read(row)
    assert torch.equal(stacks[:, :3], StackReader(SMALL).read(row).float())
    assert stacks[0, 3:].flatten(1).unique(dim=1).flatten().tolist() == [0, 0, 0, 0, -1]


def test_flow_is_in_the_crops_pixels_and_follows_the_flip(tmp_path):
    frames = sliding_frames(9, dx=4, dy=-2, size=(160, 200))
    clips = reader("RGB,flow", CLIPS, tmp_path, flow_frames=2)
    row = write_video(tmp_path / "clip.mkv", frames)
    assert clips.read(row)[:, 3:].flatten(2).median(2)[0].flatten().tolist() == pytest.approx([0.8, -0.4] * 4, abs=0.05)
    flips = set()
    for seed in range(6):
        stack = clips.draw(row, np.random.default_rng(seed), None)
        patch = stack[0].numpy().astype(np.uint8)
        flipped = not any(patch[0].tobytes() in frame[..., 0].tobytes() for frame in frames)
        flips.add(flipped)
        assert stack[3:].flatten(1).median(1)[0].tolist() == pytest.approx([-4 if flipped else 4, -2] * 2, abs=0.3)
    assert flips == {True, False}


def test_the_later_frame_keeps_its_gap_and_a_short_clip_repeats_its_last(tmp_path):
    row = write_video(tmp_path / "clip.mkv", [np.full((32, 32, 3), number, np.uint8) for number in range(12)])
    clips = reader("RGB,later_frame", CLIPS, frame_gap=3)
    drawn = {tuple(clips.draw(row, np.random.default_rng(seed), 0.5)[::3, 0, 0].tolist()) for seed in range(60)}
    assert drawn == {(first, first + 3) for first in range(9)}
    assert reader("RGB,later_frame", CLIPS, frame_gap=20).read(row)[:, ::3, 0, 0].tolist() == [[0, 11], [0, 11]]


def test_flow_is_computed_once_and_again_when_damaged_or_for_other_frames(tmp_path, monkeypatch):
    calls, compute = [], view_flow.stacked_flow
    monkeypatch.setattr(view_flow, "stacked_flow", lambda *given: calls.append(1) or compute(*given))
    frames = np.stack(sliding_frames(2, 1, 0))
    first = view_flow.cached_flow(frames, "dis", 64, tmp_path)
    assert np.array_equal(view_flow.cached_flow(frames, "dis", 64, tmp_path), first)
    assert len(calls) == 1
    (stored,) = tmp_path.rglob("*.npz")
    stored.write_bytes(stored.read_bytes()[:100])
    assert np.array_equal(view_flow.cached_flow(frames, "dis", 64, tmp_path), first)
    assert np.median(view_flow.cached_flow(frames[::-1], "dis", 64, tmp_path)[0]) == -1
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("views", "facts", "message"),
    [
        ("RGB,flow", ROOMS, "flow is made from a video column"),
        ("L,depth", CLIPS, "depth is made from a depth column"),
        ("L,normals", DatasetFacts("rooms", columns=SCENE), "--depth-scale"),
        ("L,normals", DatasetFacts("rooms", columns=SCENE, depth_scale=1), "need the camera"),
    ],
)
def test_a_view_that_the_dataset_cannot_give_is_refused(views, facts, message):
    with pytest.raises(InputError, match=message):
        reader(views, facts)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depth": np.ones((40, 20))}, "is 20 x 40, but its image is 40 x 40"),
        ({"depth": -np.ones((40, 40))}, "negative depths"),
        ({"mask": np.full((40, 40), 80)}, "label 80, but the classes are 0 to 79"),
        ({"image": np.zeros((20, 40, 3), np.uint8)}, "smaller than the 32 x 32 patch"),
    ],
)
def test_a_bad_row_is_explained(change, message):
    row = {"image": np.zeros((40, 40, 3), np.uint8), "depth": np.ones((40, 40)), "mask": np.ones((40, 40), int)}
    with pytest.raises(InputError, match=message):
        reader("L,depth,labels", ROOMS).draw(row | change, np.random.default_rng(0), None)
