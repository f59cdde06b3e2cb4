import pytest
import timm
import torch
from torch import nn

from cmc_eval import FrozenEncoder, InputError
from tests.tiny import TinyNet, tiny_encoder

IMAGES = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def test_layers_run_shallow_to_deep_and_escape_in_place_activations():
    module = TinyNet()
    encoder = FrozenEncoder.from_module(module, ["output", "late", "early"], image_size=16)
    assert encoder.layer_names == ["early", "late", "output"]
    torch.testing.assert_close(encoder.feature_maps(IMAGES, "early")["early"], module.eval().early(IMAGES))
    torch.testing.assert_close(encoder(IMAGES)["output"], module(IMAGES))


def test_the_users_module_is_left_alone_and_the_copy_stays_frozen():
    module = TinyNet().train()
    encoder = FrozenEncoder.from_module(module, "late", image_size=16).train()
    assert module.training and all(parameter.requires_grad for parameter in module.parameters())
    assert not any(part.training for part in encoder.modules())
    assert not any(parameter.requires_grad for parameter in encoder.parameters())


def test_uint8_is_normalised_and_floats_are_not():
    encoder = tiny_encoder(mean=(0.5, 0.4, 0.3), std=(0.1, 0.2, 0.3))
    raw = torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8)
    normalised = (raw / 255 - torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1)) / torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)
    torch.testing.assert_close(encoder(raw), encoder(normalised))


def test_tokens_with_registers():
    options = {"embed_dim": 8, "depth": 1, "num_heads": 1, "img_size": 16, "patch_size": 4, "reg_tokens": 3}
    vit = timm.models.VisionTransformer(**options).eval()
    tokens = vit.forward_features(IMAGES)
    wrapped = nn.Sequential(vit)  # hides num_prefix_tokens
    with pytest.raises(InputError, match="prefix_tokens="):
        FrozenEncoder.from_module(wrapped, "0.norm", image_size=16)
    for encoder in (
        FrozenEncoder.from_module(vit, "norm", image_size=16),
        FrozenEncoder.from_module(wrapped, "0.norm", image_size=16, prefix_tokens=4),
    ):
        torch.testing.assert_close(*encoder(IMAGES).values(), tokens[:, 0])
        torch.testing.assert_close(*encoder(IMAGES, pooling="mean").values(), tokens[:, 4:].mean(1))


@pytest.mark.parametrize("channels", [96, 10, 8, 3])
def test_channels_last_maps_are_recognised(channels):
    class ChannelsLast(nn.Conv2d):
        def forward(self, images):
            return super().forward(images).permute(0, 2, 3, 1)

    module = ChannelsLast(3, channels, 2, 2)
    features = FrozenEncoder.from_module(module, image_size=16)(IMAGES)["output"]
    torch.testing.assert_close(features, module(IMAGES).mean(dim=(1, 2)))


def test_a_layer_that_runs_twice_or_is_unknown_is_refused():
    shared = nn.ReLU()
    with pytest.raises(InputError, match="runs 2 times"):
        FrozenEncoder.from_module(nn.Sequential(shared, nn.Conv2d(3, 3, 1), shared), "0", image_size=8)
    with pytest.raises(InputError, match="Did you mean 'early'"):
        FrozenEncoder.from_module(TinyNet(), "erly")
