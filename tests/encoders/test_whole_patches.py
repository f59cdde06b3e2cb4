"""Every pixel of the crop reaches the encoder, however the size was given."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

import cmc_eval
from cmc_eval import FrozenEncoder, LinearProbe, probe
from tests.image_text_models import captioned, distinct_captions, noise_pictures, save_model
from tests.tiny import save_tiny_vit, tinted_data

pytestmark = pytest.mark.usefixtures("undrawn_charts")

STORED = Path(__file__).parents[1] / "released" / "v1"
SIZES = {"hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}


def codes(findings):
    return [finding.code for finding in findings if "patches" in finding.code]


def sees_the_last_pixel(encoder):
    images = encoder.example_input(1)
    changed = images.clone()
    changed[..., -1, -1] += 100
    return not torch.equal(*(encoder.tokens(batch)[encoder.layer_names[-1]] for batch in (images, changed)))


@pytest.mark.parametrize(
    ("config", "asked", "used"),
    [
        (hf.Dinov2Config(patch_size=14, image_size=28, **SIZES), 96, 98),
        (hf.ViTConfig(patch_size=8, image_size=16, **SIZES), 3, 8),
        (hf.ConvNextConfig(num_stages=3, hidden_sizes=[4, 4, 4], depths=[1, 1, 1]), 30, 32),
        (hf.SwinConfig(embed_dim=4, depths=[1, 1], num_heads=[1, 1], window_size=2, image_size=16), 30, 32),
        (hf.VideoMAEConfig(patch_size=8, image_size=16, num_frames=2, **SIZES), 18, 16),
        (hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1]), 30, 30),
    ],
    ids=lambda value: getattr(value, "model_type", None),
)
def test_transformers_models(tmp_path, config, asked, used):
    config.save_pretrained(tmp_path)
    encoder = FrozenEncoder.from_pretrained(f"random:{tmp_path}", image_size=asked, mean=0.5, std=0.5)
    assert (encoder.preprocessing.resize, encoder.preprocessing.crop) == (used, (used, used))
    assert codes(encoder.backbone.findings) == (["whole_patches"] if used != asked else [])
    assert sees_the_last_pixel(encoder)


@pytest.mark.parametrize(
    ("name", "model_args", "asked", "used"),
    [
        ("vit_small_patch14_dinov2", {"depth": 1, "embed_dim": 12, "img_size": 28}, 96, 98),
        ("test_convnext", {}, 50, 64),
        ("open_clip:ViT-B-32", {"layers": 1, "width": 64, "image_size": 64}, 70, 64),
    ],
)
def test_other_libraries(name, model_args, asked, used):
    if name.startswith("open_clip"):
        pytest.importorskip("open_clip")
    encoder = FrozenEncoder.from_pretrained(f"random:{name}", image_size=asked, model_args=model_args)
    assert encoder.preprocessing.crop == (used, used) and sees_the_last_pixel(encoder)


class FixedPositions(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 4, 14, 14)
        self.positions = nn.Parameter(torch.ones(4, 6, 6))

    def forward(self, images):
        return (self.embed(images) + self.positions).flatten(1)


def test_modules():
    merging = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 2, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for module, asked, used in ((merging, 22, 24), (FixedPositions(), 96, 84)):
        encoder = FrozenEncoder.from_module(module, image_size=asked)
        assert encoder.preprocessing.crop == (used, used) and sees_the_last_pixel(encoder)


@pytest.mark.parametrize("is_loaded", [False, True], ids=["a folder", "a FrozenEncoder"])
def test_a_run_records_the_size_used_and_equals_a_run_at_that_size(tmp_path, is_loaded):
    folder = save_tiny_vit(tmp_path)
    encoder = FrozenEncoder.from_pretrained(folder, image_size=9) if is_loaded else folder
    rounded, whole = (probe(encoder, tinted_data(30, 9), image_size=size, l2=1) for size in (22, 24))
    assert rounded.encoder["preprocessing"]["crop"] == [24, 24]
    assert (codes(rounded.findings), codes(whole.findings)) == (["whole_patches"], [])
    np.testing.assert_equal(rounded.outcomes, whole.outcomes)


def test_extract_retrieve_and_the_cmc_protocols_own_crop(tmp_path):
    data = tinted_data(24, 3)
    cmc_eval.extract(save_tiny_vit(tmp_path / "vit"), data, out=tmp_path / "features", image_size=22)
    manifest = json.loads((tmp_path / "features" / "features.json").read_text())
    assert manifest["made"]["encoder"]["preprocessing"]["crop"] == [24, 24]

    clip = cmc_eval.ImageTextEncoder.from_pretrained(save_model(tmp_path / "clip", "clip"))
    side = clip.preprocessing.crop[0]
    pairs = captioned(noise_pictures(4), [[caption] for caption in distinct_captions(4)])
    result = cmc_eval.retrieve(clip, pairs, image_size=side + 1)
    assert result.encoder["preprocessing"]["crop"] == [side, side] and codes(result.findings) == ["whole_patches"]

    encoder = FrozenEncoder.from_module(nn.Conv2d(3, 2, 60, 60))
    result = probe(encoder, data, protocol="cmc", epochs=1, learning_rates=[0.001])
    assert result.encoder["preprocessing"]["crop"] == [240, 240] and codes(result.findings) == ["whole_patches"]


def test_a_stored_convnext_probe_keeps_its_size_and_its_pooling():
    stored = cmc_eval.Result.load(STORED / "convnext_run")
    model = LinearProbe.from_pretrained(STORED / "convnext_run" / "probe")
    images = model.encoder.preprocess(cmc_eval.load_dataset(STORED / "data" / "tints")["test"]["image"][:])
    assert images.shape[2:] == (18, 18)
    np.testing.assert_allclose(model(images).logits.detach().softmax(1).amax(1), stored.outcomes["confidence"], 1e-3)


def test_a_new_run_on_its_encoder_reads_the_models_own_feature_and_has_a_caveat_on_the_size():
    folder = STORED / "convnext_run" / "probe" / "encoder"
    result = probe(folder, STORED / "data" / "tints")
    assert (result.protocol["pooling"], result.encoder["preprocessing"]["crop"]) == ("own", [18, 18])
    assert [finding.level for finding in result.findings if finding.code == "partial_patches"] == ["caveat"]
    encoder = result.probe.encoder
    images = encoder.example_input(2)
    expected = hf.ConvNextModel.from_pretrained(folder)(images).pooler_output
    torch.testing.assert_close(encoder(images)["stage2"], expected)
