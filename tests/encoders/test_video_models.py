"""Models that take a whole clip."""

import io

import av
import datasets
import numpy as np
import pytest
import torch
import transformers as hf

from benchmarks.families import error, own_feature, perturbed
from cmc_eval import FrozenEncoder, InputError, LinearProbe, probe
from cmc_eval.files.video import evenly_spaced_frames
from tests.tiny import save_tiny_vit, tinted_data

SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.1}
SHAPE = {"image_size": 16, "num_frames": 4, "intermediate_size": 32}
CROP = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
PREDICTOR = {"pred_hidden_size": 24, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2}
MODELS = {
    "videomae": lambda: (hf.VideoMAEConfig(patch_size=8, **SMALL, **SHAPE), hf.VideoMAEImageProcessor(**CROP)),
    "timesformer": lambda: (hf.TimesformerConfig(patch_size=8, **SMALL, **SHAPE), hf.VideoMAEImageProcessor(**CROP)),
    "vivit": lambda: (hf.VivitConfig(tubelet_size=[2, 8, 8], **SMALL, **SHAPE), hf.VivitImageProcessor(**CROP)),
    "vjepa2": lambda: (
        hf.VJEPA2Config(patch_size=8, crop_size=16, frames_per_clip=4, **SMALL, **PREDICTOR),
        hf.VJEPA2VideoProcessor(crop_size=16),
    ),
}


def saved(folder, name, kind=hf.AutoModel):
    config, processor = MODELS[name]()
    torch.manual_seed(0)
    model = perturbed(kind.from_config(config))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def moving_bars(count, seed):
    """Each clip of a bar that moves right, and the same frames in reverse."""
    rng, videos = np.random.default_rng(seed), []
    for _ in range(count):
        frames = rng.integers(0, 60, (4, 16, 16, 3), np.uint8)
        start, shade = rng.integers(4), rng.integers(180, 256, 3)
        for moment, frame in enumerate(frames):
            frame[:, start + 3 * moment : start + 3 * moment + 3] = shade
        for ordered in (frames, frames[::-1]):
            with av.open(buffer := io.BytesIO(), "w", "avi") as container:
                stream = container.add_stream("ffv1", rate=25, width=16, height=16, pix_fmt="bgr0")
                for frame in [*(av.VideoFrame.from_ndarray(each, "rgb24") for each in ordered), None]:
                    container.mux(stream.encode(frame))
            videos.append({"bytes": buffer.getvalue(), "path": None})
    kinds = datasets.Features(video=datasets.Video(decode=False), label=datasets.ClassLabel(names=["right", "left"]))
    return datasets.Dataset.from_dict({"video": videos, "label": [0, 1] * count}, kinds)


@pytest.mark.parametrize("kind", [hf.AutoModel, hf.AutoModelForVideoClassification], ids=["bare", "classifier"])
@pytest.mark.parametrize("name", MODELS)
def test_a_clip_gives_the_models_own_feature_from_its_own_preprocessing(tmp_path, name, kind):
    model, processor = saved(tmp_path, name, kind)
    encoder = FrozenEncoder.from_pretrained(tmp_path)
    frames = [np.full((20, 24, 3), [40 * moment, 100, 200 - 30 * moment], np.uint8) for moment in range(4)]
    [theirs] = processor([frames], return_tensors="pt").values()
    assert error(encoder(encoder.preprocess(frames)[None])["block2"], own_feature(model, theirs[0], 4)) < 1e-3
    noise = encoder.example_input(2)
    assert error(encoder(noise)["block2"], own_feature(model, noise, 4)) < 1e-3
    changed = noise.clone()
    changed[:, :, :8, 8:] += 3
    moved = (encoder.feature_maps(changed, "block1")["block1"] - encoder.feature_maps(noise, "block1")["block1"]).norm(
        dim=1
    )
    assert moved.shape == (2, 2, 2) and moved.flatten(1).argmax(1).tolist() == [1, 1]


def test_it_tells_left_from_right_which_averaging_frames_cannot(tmp_path):
    data = {"train": moving_bars(40, 0), "test": moving_bars(20, 1)}
    saved(tmp_path / "video", "videomae")
    result = probe(tmp_path / "video", data, batch_size=6, out=tmp_path / "run")
    assert result.scores["top1_accuracy"] >= 0.95 and result.protocol["frames"] == 4
    assert probe(save_tiny_vit(tmp_path / "vit"), data, frames=4).scores["top1_accuracy"] == pytest.approx(0.5, abs=0.1)
    model = LinearProbe.from_pretrained(tmp_path / "run/probe")
    clips = torch.stack([model.encoder.preprocess([*evenly_spaced_frames(row["video"], 4)]) for row in data["test"]])
    np.testing.assert_allclose(
        model(clips).logits.softmax(1).amax(1).detach(), result.outcomes["confidence"], atol=1e-4
    )
    trained = probe(tmp_path / "video", data, protocol="cmc", image_size=16, epochs=1, clips=2, learning_rates=[0.01])
    assert len(trained.outcomes["label"]) == 40 and trained.protocol["clips"] == 2


def test_other_frame_counts_and_images_are_refused(tmp_path):
    saved(tmp_path, "videomae")
    with pytest.raises(InputError, match="takes 4 frames, not --frames 8"):
        probe(tmp_path, {"train": moving_bars(10, 0), "test": moving_bars(2, 1)}, frames=8)
    with pytest.raises(InputError, match=r"takes clips of 4 frames.*holds no video"):
        probe(tmp_path, tinted_data(30, 9))
