import argparse
import os

import pytest
import timm
import torch
from safetensors.torch import save_file
from transformers import ViTModel

from cmc_eval import FrozenEncoder, InputError
from tests.tiny import save_tiny_vit


def weights(seed, **options):
    torch.manual_seed(seed)
    return timm.create_model("test_resnet", num_classes=0, **options).state_dict()


def under(prefix, tensors):
    return {prefix + name: value for name, value in tensors.items()}


def load(path, content, **options):
    torch.save(content, path)
    return FrozenEncoder.from_pretrained("timm/test_resnet", image_size=32, weights=path, **options)


GOOD, OTHER, HEAD = weights(1), weights(2), {"fc.0.weight": torch.zeros(2, 2)}
DINO = {
    "student": under("module.backbone.", OTHER),
    "teacher": under("backbone.", GOOD) | under("head.", HEAD),
    "args": argparse.Namespace(arch="resnet"),
}
TWO = {"state_dict": under("online.", OTHER) | under("target.", GOOD)}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (GOOD, {}),
        ({"epoch": 3, "state_dict": under("module.encoder_k.", OTHER) | under("module.encoder_q.", GOOD | HEAD)}, {}),
        ({"state_dict": under("module.base_encoder.", GOOD) | under("module.momentum_encoder.", OTHER)}, {}),
        (DINO, {}),
        ({"student": under("module.", GOOD), "teacher": OTHER}, {"weights_key": "student"}),
        ({"state_dict": under("model.backbone.", GOOD), "optimizer_states": [{}], "hyper_parameters": {"lr": 1}}, {}),
        (TWO, {"strip_prefix": "target"}),
    ],
    ids=["plain", "moco", "moco v3", "dino", "dino's student", "lightning", "chosen prefix"],
)
def test_key_layouts(tmp_path, content, options):
    torch.testing.assert_close(load(tmp_path / "run.pth", content, **options).backbone.network.state_dict(), GOOD)


def test_unused_keys_are_listed(tmp_path, caplog):
    encoder = load(tmp_path / "run.pth", DINO)
    assert [finding.code for finding in encoder.backbone.findings] == ["checkpoint_loaded", "unused_weights"]
    found = encoder.origin["checkpoint"]
    assert found == {"file": "run.pth", "key": "teacher", "prefix": "backbone.", "unused_keys": ["head.fc.0.weight"]}
    assert "head.fc.0.weight" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TWO, {}, "2 copies.*--strip-prefix 'online.'"),
        ({name: value for name, value in GOOD.items() if name != "bn1.running_var"}, {}, "lacks 1.*bn1.running_var"),
        (GOOD | {"bn1.weight": torch.zeros(3)}, {}, r"bn1.weight has shape \(3,\)"),
        (weights(1, layers=[1, 2, 1, 1]), {}, "deeper network"),
        (DINO, {"weights_key": "techer"}, "Did you mean 'teacher'"),
        ([1, 2], {}, "no named tensors"),
    ],
)
def test_what_does_not_match_is_refused(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path / "run.pth", content, **options)


def test_no_code_in_a_checkpoint_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="could run code"):
        load(tmp_path / "run.pth", {"state_dict": GOOD, "extra": MakesFolder()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("names", ["in memory", "on disk"])
def test_transformers_weights_under_either_of_their_names(tmp_path, names):
    architecture = save_tiny_vit(tmp_path / "vit")
    trained = ViTModel(ViTModel.from_pretrained(architecture).config).eval()
    trained.save_pretrained(tmp_path / "trained")
    if names == "in memory":
        save_file(trained.state_dict(), tmp_path / "trained" / "model.safetensors")
    encoder = FrozenEncoder.from_pretrained(architecture, weights=tmp_path / "trained" / "model.safetensors")
    images = encoder.example_input(2)
    torch.testing.assert_close(encoder(images)["block2"], trained(images).last_hidden_state[:, 0])
