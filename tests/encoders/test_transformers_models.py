import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

from cmc_eval import FrozenEncoder, InputError
from cmc_eval.encoders.families.processor_import import read_processor
from tests.tiny import save_tiny_vit

VIT = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
SIZE = {"image_size": 32, "patch_size": 8}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "image_size": 32, "window_size": 4}
TEXT = {**VIT, "vocab_size": 10, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def saved(folder, config, model_class=hf.AutoModel):
    """LayerNorms get random gains, so that a missing or doubled one shows."""
    torch.manual_seed(0)
    model = model_class.from_config(config).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            torch.nn.init.normal_(module.weight, 1, 0.5)
            torch.nn.init.normal_(module.bias, 0, 0.5)
    model.save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return model.requires_grad_(False), FrozenEncoder.from_pretrained(folder)


@pytest.mark.parametrize(
    ("config", "prefix"),
    [
        (hf.ViTConfig(**VIT, **SIZE), 1),
        (hf.DeiTConfig(**VIT, **SIZE), 2),
        (hf.Dinov2Config(**VIT, **SIZE), 1),
        (hf.Dinov2WithRegistersConfig(**VIT, **SIZE, num_register_tokens=4), 5),
        (hf.DINOv3ViTConfig(**VIT, **SIZE, num_register_tokens=2), 3),
    ],
    ids=lambda value: getattr(value, "model_type", ""),
)
def test_class_token_and_patch_grid(tmp_path, config, prefix):
    model, encoder = saved(tmp_path, config)
    output = model(IMAGES, output_hidden_states=True)
    norm = getattr(model, "layernorm", None) or model.norm
    features = encoder(IMAGES, "all")
    assert list(features) == ["block1", "block2", "block3"]
    torch.testing.assert_close(features["block3"], output.last_hidden_state[:, 0])
    torch.testing.assert_close(features["block1"], norm(output.hidden_states[1])[:, 0])
    grid = encoder.feature_maps(IMAGES)["block3"]
    assert grid.shape == (2, 16, 4, 4)
    torch.testing.assert_close(grid[:, :, 1, 2], output.last_hidden_state[:, prefix + 6])
    assert encoder.feature_maps(torch.zeros(1, 3, 24, 40))["block3"].shape == (1, 16, 3, 5)


def test_last_blocks_join_as_in_dinov2(tmp_path):
    model, encoder = saved(tmp_path, hf.Dinov2Config(**VIT, **SIZE))
    second, third = (model.layernorm(each) for each in model(IMAGES, output_hidden_states=True).hidden_states[2:])
    expected = torch.cat([second[:, 0], third[:, 0], third[:, 1:].mean(1)], dim=1)
    torch.testing.assert_close(encoder(IMAGES, pooling="cls+mean", last_blocks=2)["block3"], expected)


def test_mae_sees_every_patch_in_order(tmp_path):
    _, encoder = saved(tmp_path, hf.ViTMAEConfig(**VIT, **SIZE))
    shuffled = hf.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)(IMAGES)
    patches = shuffled.last_hidden_state[:, 1:].gather(1, shuffled.ids_restore[..., None].expand(-1, -1, 16))
    grid = encoder.feature_maps(IMAGES)["block3"]
    torch.testing.assert_close(grid.flatten(2).transpose(1, 2), patches, atol=1e-4, rtol=1e-4)
    assert torch.equal(grid, encoder.feature_maps(IMAGES)["block3"])


def test_clip_is_read_before_its_projection(tmp_path):
    model, encoder = saved(tmp_path, hf.CLIPConfig(vision_config=VIT | SIZE, text_config=TEXT, projection_dim=4))
    torch.testing.assert_close(encoder(IMAGES)["block3"], model.vision_model(IMAGES).pooler_output)
    encoder.save_pretrained(tmp_path / "tower")
    assert FrozenEncoder.from_pretrained(tmp_path / "tower").weights_fingerprint() == encoder.weights_fingerprint()


def test_siglip_pools_by_attention_at_the_top_and_by_the_mean_below(tmp_path):
    model, encoder = saved(tmp_path, hf.SiglipConfig(vision_config=VIT | SIZE, text_config=TEXT))
    output = model.vision_model(IMAGES, output_hidden_states=True)
    features = encoder(IMAGES, "all")
    torch.testing.assert_close(features["block3"], output.pooler_output)
    torch.testing.assert_close(features["block2"], model.vision_model.post_layernorm(output.hidden_states[2]).mean(1))
    with pytest.raises(InputError, match="no class token"):
        encoder(IMAGES, pooling="cls")


def test_siglip_2_for_any_shape_agrees_with_its_processor_on_a_square(tmp_path):
    model, _ = saved(
        tmp_path, hf.Siglip2Config(vision_config=VIT | {"patch_size": 8, "num_patches": 9}, text_config=TEXT)
    )
    (processor := hf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="Pass --image-size"):
        FrozenEncoder.from_pretrained(tmp_path)
    encoder = FrozenEncoder.from_pretrained(tmp_path, image_size=32)
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    expected = model.get_image_features(**processor([picture], return_tensors="pt")).pooler_output
    torch.testing.assert_close(encoder(encoder.preprocess(picture))["block3"], expected)


@pytest.mark.parametrize("config", [hf.SwinConfig(**SWIN), hf.Swinv2Config(**SWIN)], ids=["swin", "swinv2"])
def test_swin_maps_are_channels_first(tmp_path, config):
    model, encoder = saved(tmp_path, config)
    output, maps = model(IMAGES), encoder.feature_maps(IMAGES, "all")
    assert [grid.shape[1:] for grid in maps.values()] == [(8, 8, 8), (16, 4, 4)]
    torch.testing.assert_close(maps["stage2"][:, :, 1, 2], output.last_hidden_state[:, 6])
    torch.testing.assert_close(encoder(IMAGES)["stage2"], output.pooler_output)


@pytest.mark.parametrize(
    "config",
    [
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
        hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    ],
    ids=["resnet", "convnext"],
)
def test_convolutional_stem_and_stages(tmp_path, config):
    model, encoder = saved(tmp_path, config, hf.AutoModelForImageClassification)
    torch.testing.assert_close(encoder(IMAGES)["stage2"], model.base_model(IMAGES).pooler_output.flatten(1))
    features = encoder(IMAGES, "all", pooling="mean")
    assert list(features) == ["stem", "stage1", "stage2"]
    for ours, theirs in zip(features.values(), model(IMAGES, output_hidden_states=True).hidden_states, strict=True):
        torch.testing.assert_close(ours, theirs.mean(dim=(2, 3)))


@pytest.mark.parametrize(
    "name", ["ViT", "Bit", "CLIP", "Siglip", "ConvNext", "DeiT", "Beit", "MobileViT", "EfficientNet"]
)
def test_preprocessing_is_the_processors_own(tmp_path, name):
    processor = getattr(hf, f"{name}ImageProcessor")(
        **({"size": {"shortest_edge": 288}} if name == "MobileViT" else {})
    )
    saved(tmp_path, hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1]))
    processor.save_pretrained(tmp_path)
    encoder = FrozenEncoder.from_pretrained(tmp_path)
    noise = np.random.default_rng(0).integers(0, 256, (25, 17, 3), np.uint8)
    picture = Image.fromarray(noise).resize((341, 500), Image.Resampling.BICUBIC)
    theirs = processor(picture, return_tensors="pt")["pixel_values"]
    ours = encoder.backbone.to_pixel_values(encoder.preprocess(picture))
    assert (ours - theirs).abs().mean() < 0.01 * theirs.std()


def test_a_processor_that_pads_is_refused_not_imitated():
    processor = hf.DonutImageProcessor(size={"height": 64, "width": 64})
    with pytest.raises(InputError, match="--image-size"):
        read_processor(processor, "donut", None)


def test_a_checkpoint_with_missing_weights_is_refused(tmp_path):
    weights = load_file(save_tiny_vit(tmp_path) / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"layernorm\.weight, which would stay random"):
        FrozenEncoder.from_pretrained(tmp_path)


def test_a_model_without_a_pooler_loads_the_same_every_time(tmp_path):
    _, encoder = saved(tmp_path, hf.ViTConfig(**VIT, **SIZE), hf.AutoModelForImageClassification)
    torch.rand(3)
    assert FrozenEncoder.from_pretrained(tmp_path).weights_fingerprint() == encoder.weights_fingerprint()


def test_what_is_no_vision_encoder_is_named(tmp_path):
    hf.BertConfig().save_pretrained(tmp_path / "bert")
    with pytest.raises(InputError, match="takes no images"):
        FrozenEncoder.from_pretrained(tmp_path / "bert")
    (save_tiny_vit(tmp_path / "vit") / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="normalisation is unknown"):
        FrozenEncoder.from_pretrained(tmp_path / "vit")
    with pytest.raises(InputError, match=r"config\.json"):
        FrozenEncoder.from_pretrained(tmp_path)
