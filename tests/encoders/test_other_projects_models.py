"""Models whose libraries need more than a name: each gives the features of its own forward pass."""

import json

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_model as save_weights
from sklearn.linear_model import LogisticRegression

import cmc_eval
from cmc_eval import FrozenEncoder, InputError
from tests.image_text_models import save_model
from tests.tiny import tinted_data

SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


def last_features(encoder, pixels, **options):
    [features] = encoder(pixels, **options).values()
    return features


def test_vjepa2_has_its_own_positions_at_another_size(tmp_path):
    settings = SMALL | {
        "frames_per_clip": 4,
        "pred_hidden_size": 24,
        "pred_num_hidden_layers": 1,
        "initializer_range": 0.3,
    }
    transformers.VJEPA2Model(transformers.VJEPA2Config(crop_size=64, **settings)).save_pretrained(tmp_path)
    own = transformers.VJEPA2Model.from_pretrained(tmp_path, crop_size=32).eval()
    clip = torch.randn(1, 4, 3, 32, 32)
    options = {"mean": 0.5, "std": 0.5}
    for encoder in (
        FrozenEncoder.from_pretrained(tmp_path, image_size=32, **options),
        FrozenEncoder.from_pretrained(tmp_path, image_size=64, **options).with_image_size(32),
    ):
        torch.testing.assert_close(encoder.tokens(clip)["block2"], own(clip).last_hidden_state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "layers",
    [
        {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU},
        {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"},
        {"mlp_layer": "timm.layers.SwiGLUPacked", "act_layer": "torch.nn.SiLU"},
    ],
)
def test_a_vit_with_gated_mlps_loads_and_is_saved(tmp_path, layers):
    own = timm.create_model(
        "test_vit", num_classes=0, mlp_layer=timm.layers.SwiGLUPacked, act_layer=torch.nn.SiLU
    ).eval()
    torch.save(own.state_dict(), tmp_path / "weights.pt")
    for model_args in ({}, {"mlp_layer": layers["mlp_layer"]}):
        with pytest.raises(InputError, match="mlp_layer=SwiGLUPacked,act_layer=SiLU"):
            FrozenEncoder.from_pretrained("test_vit", weights=tmp_path / "weights.pt", model_args=model_args)
    FrozenEncoder.from_pretrained("test_vit", weights=tmp_path / "weights.pt", model_args=layers).save_pretrained(
        tmp_path / "saved"
    )
    pixels = torch.randn(1, 3, 160, 160)
    torch.testing.assert_close(last_features(FrozenEncoder.from_pretrained(tmp_path / "saved"), pixels), own(pixels))

    config = json.loads((tmp_path / "saved/config.json").read_text())
    (tmp_path / "saved/config.json").write_text(json.dumps(config | {"model_args": {}}))
    with pytest.raises(InputError, match="mlp_layer=SwiGLUPacked,act_layer=SiLU"):
        FrozenEncoder.from_pretrained(tmp_path / "saved")


@pytest.mark.parametrize(
    ("trunk", "size", "projection"), [("test_vit3", 160, "none"), ("vit_pe_core_tiny_patch16_384", 384, None)]
)
def test_open_clips_timm_towers_take_another_size(tmp_path, trunk, size, projection):
    vision = {"image_size": size, "timm_model_name": trunk, "timm_pool": "map", "timm_proj": projection}
    config = {
        "embed_dim": 96,
        "vision_cfg": vision,
        "text_cfg": {"width": 16, "heads": 1, "layers": 1, "vocab_size": 99},
    }
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_weights(open_clip.create_model(f"local-dir:{tmp_path}"), str(tmp_path / "open_clip_model.safetensors"))
    own = open_clip.create_model(f"local-dir:{tmp_path}", force_image_size=(64, 64)).eval()
    encoder = FrozenEncoder.from_pretrained(tmp_path, image_size=64)
    encoder.save_pretrained(tmp_path / "saved")
    pixels = torch.randn(2, 3, 64, 64)
    for loaded in (encoder, FrozenEncoder.from_pretrained(tmp_path / "saved")):
        assert len(loaded.layer_names) > 1
        torch.testing.assert_close(last_features(loaded, pixels, pooling="projected"), own.encode_image(pixels))


@pytest.mark.skipif(not hasattr(transformers, "RadioModel"), reason="this transformers has no RADIO")
def test_radio_gives_its_summary_and_its_patches(tmp_path):
    own = transformers.RadioModel(transformers.RadioConfig(max_img_size=128, image_size=64, **SMALL)).eval()
    own.save_pretrained(tmp_path)
    encoder = FrozenEncoder.from_pretrained(tmp_path, image_size=32)
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    expected = own(pixels / 255)
    torch.testing.assert_close(last_features(encoder, pixels), expected.summary)
    torch.testing.assert_close(encoder.feature_maps(pixels)["block2"].flatten(2).mT, expected.features)


def test_mieb_reads_clip_after_its_projection_and_so_does_its_saved_probe(tmp_path, undrawn_charts):
    save_model(tmp_path / "clip", "clip")
    own = transformers.CLIPModel.from_pretrained(tmp_path / "clip").eval()
    data = tinted_data(train=48, tint=10)  # 16 of each class, so every draw takes them all
    result = cmc_eval.probe(tmp_path / "clip", data, protocol="mieb", out=tmp_path / "run")
    saved = cmc_eval.LinearProbe.from_pretrained(tmp_path / "run/probe")

    def pixels(split):
        return saved.encoder.backbone.to_pixel_values(saved.encoder.preprocess(list(data[split]["image"])))

    with torch.no_grad():
        train, test = (
            own.visual_projection(own.vision_model(pixels(split)).pooler_output) for split in ("train", "test")
        )
        expected = LogisticRegression(max_iter=100).fit(train, data["train"]["label"]).decision_function(test)
        np.testing.assert_allclose(saved(pixels("test")).logits, expected, atol=0.02)
    assert result.protocol["pooling"] == "projected"

    torch.save(own.vision_model.state_dict(), tmp_path / "tower.pt")
    with pytest.raises(InputError, match=r"no visual_projection\.weight"):
        cmc_eval.probe(tmp_path / "clip", data, protocol="mieb", weights=tmp_path / "tower.pt")
    torch.save(own.state_dict(), tmp_path / "whole.pt")
    assert (
        cmc_eval.probe(tmp_path / "clip", data, protocol="mieb", weights=tmp_path / "whole.pt").scores == result.scores
    )
