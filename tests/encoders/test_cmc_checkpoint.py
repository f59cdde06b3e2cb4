"""Checkpoints are built tensor by tensor and run by plain functions, with none of the package's networks."""

import argparse
import os

import numpy as np
import pytest
import torch
from skimage import color
from torch.nn import functional as F
from transformers import AutoModel

from cmc_eval.cli.main import main

COLORS = {
    "Lab": (color.rgb2lab, (50, 6.025, -6.6895), (50, 92.208, 101.1675)),
    "YCbCr": (color.rgb2ycbcr, (116.151, 121.080, 132.342), (109.5, 111.855, 111.964)),
    "YDbDr": (color.rgb2ydbdr, (0.457, -0.082, -0.052), (0.5, 1.331, 1.333)),
}


class Tape(dict):
    """A state dict that invents each tensor when the forward pass first needs it."""

    def conv(self, name, x, outputs, kernel, stride=1, padding=0):
        self[f"{name}.weight"] = torch.randn(outputs, x.shape[1], kernel, kernel) / (kernel * x.shape[1] ** 0.5)
        return F.conv2d(x, self[f"{name}.weight"], None, stride, padding)

    def linear(self, name, x, outputs):
        self[f"{name}.weight"] = torch.randn(outputs, x.shape[1]) / x.shape[1] ** 0.5
        self[f"{name}.bias"] = torch.randn(outputs)
        return F.linear(x, self[f"{name}.weight"], self[f"{name}.bias"])

    def norm(self, name, x):
        values = [torch.rand(x.shape[1]) * spread + low for spread, low in [(0.2, -0.1), (1, 1), (1, 0.5), (0.2, -0.1)]]
        for part, value in zip(["running_mean", "running_var", "weight", "bias"], values, strict=True):
            self[f"{name}.{part}"] = value
        self[f"{name}.num_batches_tracked"] = torch.tensor(7)
        return F.batch_norm(x, *values)


def alexnet(tape, x):
    maps = []
    layers = [(48, 11, 4, 2), (128, 5, 1, 2), (192, 3, 1, 1), (192, 3, 1, 1), (128, 3, 1, 1)]
    for number, layer in enumerate(layers, start=1):
        x = tape.norm(f"conv_block_{number}.1", tape.conv(f"conv_block_{number}.0", x, *layer)).relu()
        x = F.max_pool2d(x, 3, 2) if number in (1, 2, 5) else x
        maps.append(x)
    x = x.flatten(1)
    for name in ("fc6", "fc7"):
        x = tape.norm(f"{name}.1", tape.linear(f"{name}.0", x, 2048)).relu()
    return maps, tape.linear("fc8.0", x, 128)


def resnet(depths, base, *, bottleneck, stem=64, fc=True):
    def block(tape, name, x, planes, stride):
        layers = [(planes, 3, stride, 1), (planes, 3, 1, 1)]
        if bottleneck:
            layers = [(planes, 1, 1, 0), (planes, 3, stride, 1), (planes * 4, 1, 1, 0)]
        y = x
        for number, layer in enumerate(layers, start=1):
            y = tape.norm(f"{name}.bn{number}", tape.conv(f"{name}.conv{number}", y, *layer))
            y = y.relu() if number < len(layers) else y
        if y.shape != x.shape:
            x = tape.norm(f"{name}.downsample.1", tape.conv(f"{name}.downsample.0", x, y.shape[1], 1, stride))
        return (x + y).relu()

    def forward(tape, x):
        x = F.max_pool2d(tape.norm("bn1", tape.conv("conv1", x, stem, 7, 2, 3)).relu(), 3, 2, 1)
        maps = [x]
        for stage, depth in enumerate(depths):
            for index in range(depth):
                x = block(tape, f"layer{stage + 1}.{index}", x, base * 2**stage, 2 if stage and not index else 1)
            maps.append(x)
        return maps, tape.linear("fc", x.mean((2, 3)), 128) if fc else None

    return forward


SMALL = resnet((2, 2, 2, 2), 4, bottleneck=False)
CURRENT = ("encoder.module.l_to_ab.", "encoder.module.ab_to_l.")


def build(network, prefixes=CURRENT, space="Lab", side=64):
    torch.manual_seed(0)
    images = np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)
    convert, mean, scale = COLORS[space]
    pixels = torch.tensor((convert(images) - mean) / scale, dtype=torch.float32).permute(0, 3, 1, 2)
    weights, outputs = {}, []
    for prefix, view in zip(prefixes, pixels.split([1, 2], dim=1), strict=True):
        tape = Tape()
        outputs.append(network(tape, view))
        weights |= {prefix + key: value for key, value in tape.items()}
    return weights, torch.tensor(images).permute(0, 3, 1, 2), outputs


def convert(tmp_path, saved, *flags):
    torch.save(saved, tmp_path / "ckpt.pth", _use_new_zipfile_serialization=False)  # the format of 2019
    return main(["convert", str(tmp_path / "ckpt.pth"), "--out", str(tmp_path / "model"), *flags])


@pytest.mark.parametrize(
    ("arch", "network", "prefixes", "space", "stated"),
    [
        ("alexnet", alexnet, CURRENT, "Lab", True),
        ("resnet50", resnet((3, 4, 6, 3), 32, bottleneck=True), CURRENT, "YCbCr", True),
        ("resnet18", resnet((2, 2, 2, 2), 64, bottleneck=False), ("module.l_to_ab.", "module.ab_to_l."), "Lab", False),
        ("resnet101", resnet((3, 4, 23, 3), 8, bottleneck=True), ("l_to_ab.", "ab_to_l."), "Lab", False),
        (
            "resnet50",
            resnet((3, 4, 6, 3), 8, bottleneck=True, stem=128, fc=False),
            ("module.encoder1.", "module.encoder2."),
            "YDbDr",
            False,
        ),
    ],
)
def test_each_layout_gives_the_features_of_a_plain_forward_pass(tmp_path, arch, network, prefixes, space, stated):
    weights, images, (first, second) = build(network, prefixes, space, 224 if arch == "alexnet" else 64)
    saved = {"model": weights, "epoch": 240, "contrast": {"memory_l": torch.zeros(4, 128)}, "optimizer": {"state": {}}}
    if stated:
        saved["opt"] = argparse.Namespace(model=arch, view=space, lr_decay_epochs=[120, 160])
    if first[1] is None:
        weights["module.head1.0.weight"] = weights["module.head2.0.weight"] = torch.zeros(2, 2)
    assert convert(tmp_path, saved, *([] if stated else ["--color-space", space])) == 0

    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["config.json", "model.safetensors"]
    model = AutoModel.from_pretrained(tmp_path / "model")
    assert model.config.arch == arch
    with torch.no_grad():
        output = model(model.to_pixel_values(images), output_hidden_states=True)
    for ours, *halves in zip(output.hidden_states, first[0], second[0], strict=True):
        assert (ours - torch.cat(halves, dim=1)).abs().max() < 1e-4 * ours.abs().max()
    if first[1] is None:
        assert output.embeddings is None
    else:
        assert torch.allclose(output.embeddings, F.normalize(torch.stack([first[1], second[1]], 1), dim=2), atol=1e-4)


def test_a_bare_half_precision_state_dict_without_batch_counters_converts(tmp_path):
    weights = {key: value.half() for key, value in build(SMALL)[0].items() if "num_batches" not in key}
    assert convert(tmp_path, weights, "--color-space", "Lab") == 0
    stem = AutoModel.from_pretrained(tmp_path / "model").networks["ab"].conv1.weight
    assert torch.equal(stem, weights[CURRENT[1] + "conv1.weight"].float())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({CURRENT[1] + "layer2.0.bn1.running_var": None}, "missing keys: ab.layer2.0.bn1.running_var"),
        ({CURRENT[0] + "conv1.weight": None}, "lacks the key conv1.weight"),
        ({CURRENT[0] + "layer1.2.conv1.weight": torch.zeros(1)}, "unexpected keys: L.layer1.2.conv1.weight"),
        ({"classifier.weight": torch.zeros(1)}, "unexpected keys: classifier.weight"),
        ({"l_to_ab.fc.bias": torch.zeros(128)}, "unexpected keys: l_to_ab.fc.bias"),
        ({CURRENT[1] + "fc.bias": torch.zeros(3)}, "wrong shapes: ab.fc.bias"),
        ({CURRENT[1] + "fc.bias": torch.full((128,), torch.nan)}, "not finite: ab.fc.bias"),
    ],
)
def test_a_wrong_key_is_named_and_nothing_is_written(tmp_path, capsys, change, message):
    weights = {key: value for key, value in (build(SMALL)[0] | change).items() if value is not None}
    assert convert(tmp_path, {"model": weights}, "--color-space", "Lab") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("opt", "flags", "message"),
    [
        (None, [], "does not say its colour space"),
        (argparse.Namespace(model="resnet18v1"), [], "does not say its colour space"),
        (argparse.Namespace(view="YCbCr"), ["--color-space", "Lab"], "trained on YCbCr, not Lab"),
    ],
)
def test_the_colour_space_is_never_guessed(tmp_path, capsys, opt, flags, message):
    assert convert(tmp_path, {"model": build(SMALL)[0], "opt": opt}, *flags) == 2
    assert message in capsys.readouterr().err


def test_code_in_a_checkpoint_does_not_run(tmp_path, capsys):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert convert(tmp_path, {"model": {}, "opt": MakesAFolder()}) == 2
    assert "could run code" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_other_files_and_a_used_folder_are_refused(tmp_path, capsys):
    assert convert(tmp_path, {"model": {"conv1.weight": torch.zeros(1)}}) == 2
    assert "--weights" in capsys.readouterr().err
    path = tmp_path / "ckpt.pth"
    for content in (path.read_bytes()[:-10], b"<html>Not found</html>", b""):
        path.write_bytes(content)
        assert main(["convert", str(path), "--out", str(tmp_path / "model")]) == 2
        assert "not a whole PyTorch checkpoint" in capsys.readouterr().err
    assert main(["convert", str(path), "--out", str(tmp_path)]) == 2
    assert "not an empty folder" in capsys.readouterr().err
