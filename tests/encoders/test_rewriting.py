import logging

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import cmc_eval
from cmc_eval import FrozenEncoder
from cmc_eval.core.runtime import products
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.encoders import rewriting
from cmc_eval.features import extraction
from tests.image_text_models import save_model
from tests.tiny import TinyNet, save_tiny_vit, tinted_data


def with_statistics(module):
    """Fresh BatchNorm layers do nearly nothing, so a wrong fold would pass."""
    torch.manual_seed(0)
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            for tensor in (part.running_mean, part.running_var, part.weight, part.bias):
                if tensor is not None:
                    tensor.data.uniform_(0.5, 1.5)
    return module


def every_layer(encoder, pixels):
    return encoder(pixels, "all", pooling="mean")


def rewrite(encoder, precision="fp32"):
    return rewriting.rewritten(encoder, every_layer, Runtime.choose("cpu", precision))


def on_processor(monkeypatch, **features):
    real = dict(products.processor_features())
    monkeypatch.setattr(products, "processor_features", lambda: real | features)


def operators(encoder):
    with torch.profiler.profile() as profile:
        every_layer(encoder, encoder.example_input(1))
    return {event.key for event in profile.key_averages()}


def assert_agrees_on_other_input(faster, encoder):
    pixels = torch.randn(3, 3, *encoder.preprocessing.crop)
    for ours, stock in zip(every_layer(faster, pixels).values(), every_layer(encoder, pixels).values(), strict=True):
        assert (ours - stock).norm() <= 1e-4 * stock.norm()


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_batch_norm_is_folded_in_a_copy(name):
    encoder = FrozenEncoder.from_module(with_statistics(timm.create_model(name, num_classes=0)), image_size=32)
    before = encoder.weights_fingerprint()
    faster = rewrite(encoder)
    assert_agrees_on_other_input(faster, encoder)
    assert "aten::batch_norm" in operators(encoder) - operators(faster)
    assert encoder.weights_fingerprint() == before


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("save", [save_tiny_vit, lambda folder: save_model(folder, "clip")])
def test_linear_layers_are_packed(tmp_path, monkeypatch, precision, save):
    on_processor(monkeypatch, cpu_name="AMD EPYC", avx512_f=True)
    runtime, encoder = Runtime.choose("cpu", precision), FrozenEncoder.from_pretrained(save(tmp_path))
    if not products.prefers_onednn(runtime.dtype):
        pytest.skip("oneDNN is absent here")
    faster = rewrite(encoder, precision)
    with runtime.autocast():
        assert "mkldnn::_linear_pointwise" in operators(faster) - operators(encoder)
    if precision == "fp32":
        assert_agrees_on_other_input(faster, encoder)


def test_where_products_are_level_linear_layers_stay_as_they_are(tmp_path, monkeypatch):
    on_processor(monkeypatch, cpu_name="Intel Xeon")
    faster = rewrite(FrozenEncoder.from_pretrained(save_tiny_vit(tmp_path)))
    assert "mkldnn::_linear_pointwise" not in operators(faster)


class ReadsTheConvolutionToo(nn.Module):
    def __init__(self, share):
        super().__init__()
        self.conv, self.norm, self.share = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), share

    def forward(self, images):
        return self.norm(plain := self.conv(images)) + self.share * plain


class ActivatesInPlaceFirst(ReadsTheConvolutionToo):
    def forward(self, images):
        return self.norm(self.conv(images).relu_())


class SharesItsNorm(ReadsTheConvolutionToo):
    def forward(self, images):
        return self.norm(self.norm(self.conv(images)))


class ReadsTheWeight(ReadsTheConvolutionToo):
    def forward(self, images):
        return self.norm(self.conv(images)) + nn.functional.conv2d(images, self.conv.weight)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ReadsTheConvolutionToo(1),
        lambda: ActivatesInPlaceFirst(0),
        lambda: SharesItsNorm(0),
        lambda: ReadsTheWeight(0),
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4, affine=False)),
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3, padding="same"), nn.BatchNorm2d(4, affine=False)),
        lambda: nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), nn.BatchNorm2d(4)),
    ],
)
def test_a_rewrite_that_would_change_the_features_is_dropped(build):
    encoder = FrozenEncoder.from_module(with_statistics(build()), image_size=16)
    assert_agrees_on_other_input(rewrite(encoder), encoder)


def test_a_layer_between_a_convolution_and_its_norm_stays_what_it_was():
    encoder = FrozenEncoder.from_module(with_statistics(TinyNet()), ["early.0", "late"], image_size=16)
    assert_agrees_on_other_input(rewrite(encoder), encoder)


def test_a_fault_that_16_bits_would_hide_is_found(monkeypatch):
    monkeypatch.setattr(rewriting, "prefers_onednn", lambda _: False)
    encoder = FrozenEncoder.from_module(with_statistics(ReadsTheConvolutionToo(0.002)), image_size=16)
    assert rewrite(encoder, "bf16") is encoder


def test_a_run_gives_the_stock_models_result_and_saves_its_weights(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(extraction, "_WORTH_REWRITING", 0)
    caplog.set_level(logging.DEBUG, rewriting.__name__)
    encoder = FrozenEncoder.from_module(with_statistics(TinyNet()), ["early", "late"], image_size=16)
    stock = cmc_eval.probe(encoder, tinted_data(tint=15), cache_dir=tmp_path, l2=0.1, eager=True)
    assert "Encoding with" not in caplog.text
    ours = cmc_eval.probe(encoder, tinted_data(tint=15), cache_dir=tmp_path, l2=0.1)
    assert caplog.text.count("Encoding with folded BatchNorm") == 1
    np.testing.assert_allclose(ours.outcomes["confidence"], stock.outcomes["confidence"], atol=1e-3)
    assert ours.encoder == stock.encoder and "aten::batch_norm" in operators(ours.probe.encoder)


def test_without_onednns_operators_products_are_plain(monkeypatch):
    def absent(_):
        raise AttributeError

    monkeypatch.setattr(products, "packed", absent)
    monkeypatch.setattr(products, "_operators_work", products._operators_work.__wrapped__)
    assert not products.prefers_onednn() and not products.multiplies_faster()


@pytest.mark.parametrize(
    ("processor", "kernels"),
    [
        ({"cpu_name": "AMD EPYC", "avx2": True, "avx512_f": True}, "oneDNN for convolutions and products"),
        ({"cpu_name": "AMD Ryzen 5", "avx2": True, "avx512_f": False}, "oneDNN for convolutions"),
        ({"cpu_name": "Intel Xeon", "avx2": True, "avx512_f": True}, "oneDNN for convolutions"),
        ({"cpu_name": "Apple M2", "architecture": "arm64"}, "PyTorch's own"),
    ],
)
def test_the_processor_decides_the_kernels_and_the_record_says_so(monkeypatch, processor, kernels):
    on_processor(monkeypatch, **{"architecture": "x86_64"} | processor)
    monkeypatch.setattr(products, "_operators_work", lambda _: True)
    assert Runtime.choose("cpu").describe()["kernels"] == kernels


@pytest.mark.parametrize(
    ("name", "layers", "pooling", "share"),
    [
        ("vit", "last", "cls", 0.9),
        ("vit", "block1", "mean", 0.75),
        ("vit", "all", "cls+mean", 1),
        ("random:test_vit", "block2,block3", "cls", 0.5),
        ("random:test_resnet", "stage1", "mean", 0.85),
    ],
)
def test_work_that_no_feature_needs_is_left_out(tmp_path, monkeypatch, name, layers, pooling, share):
    monkeypatch.setattr(rewriting, "prefers_onednn", lambda _: False)  # whose operators are not counted
    encoder = FrozenEncoder.from_pretrained(save_tiny_vit(tmp_path) if name == "vit" else name)
    pixels = torch.randn(3, 3, *encoder.preprocessing.crop)

    def encode(some_encoder, pixel_values):
        return some_encoder(pixel_values, layers, pooling=pooling)

    def counted(some_encoder):
        with FlopCounterMode(display=False) as counter:
            return encode(some_encoder, pixels), counter.get_total_flops()

    faster = rewriting.rewritten(encoder, encode, Runtime.choose("cpu"), reads_class_token=pooling == "cls")
    (ours, our_work), (stock, stock_work) = counted(faster), counted(encoder)
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=1e-4)
    assert our_work <= share * stock_work


def test_a_shortcut_that_would_change_the_features_is_dropped():
    encoder = FrozenEncoder.from_pretrained("random:test_vit")
    faster = rewriting.rewritten(encoder, every_layer, Runtime.choose("cpu"), reads_class_token=True)
    assert_agrees_on_other_input(faster, encoder)
