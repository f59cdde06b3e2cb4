"""A checkpoint gives the features of the model that was trained, or is refused."""

import argparse
import json
import pathlib

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from torch import nn

from benchmarks.families import error, perturbed, verdict
from cmc_eval import FrozenEncoder, InputError, LinearProbe, Result, probe
from cmc_eval.cli.main import main
from tests.tiny import save_tiny_vit, tinted_data, write_class_folders

VIT = "vit_tiny_patch16_224"
SHALLOW = {"depth": 2}


def trained(name=VIT, **settings):
    torch.manual_seed(1)
    return perturbed(timm.create_model(name, **(SHALLOW if name.startswith("vit") else {}) | settings))


@pytest.fixture
def load(tmp_path):
    def load(content, name=VIT, file="run.pth", model_args=None, **options):
        torch.save(content.state_dict() if isinstance(content, nn.Module) else content, tmp_path / file)
        settings = (SHALLOW if name.startswith("vit") else {}) | (model_args or {})
        return FrozenEncoder.from_pretrained(name, weights=tmp_path / file, model_args=settings, **options)

    return load


def distance(encoder, model, pooling="default"):
    images = encoder.example_input(2)
    [ours] = encoder(images, pooling=pooling).values()
    return error(ours, model.forward_head(model.forward_features(images), pre_logits=True))


@pytest.mark.parametrize(
    ("settings", "inferred"),
    [
        ({"init_values": 0.1}, {"init_values": 1e-5}),
        ({"qk_norm": True}, {"qk_norm": True}),
        ({"global_pool": "avg"}, {"global_pool": "avg"}),
        ({"global_pool": "map"}, {"global_pool": "map"}),
        ({"reg_tokens": 4, "img_size": 96}, {"reg_tokens": 4, "img_size": 96}),
        ({"patch_size": 8, "img_size": 32}, {"patch_size": 8, "img_size": 32}),
        ({"pre_norm": True}, {"pre_norm": True}),
        ({"no_embed_class": True}, {"no_embed_class": True}),
        ({"qkv_bias": False}, {"qkv_bias": False}),
        ({"class_token": False, "global_pool": "avg"}, {"class_token": False, "global_pool": "avg"}),
    ],
    ids=lambda value: "-".join(value),
)
def test_settings_that_the_keys_show_are_worked_out_and_recorded(load, settings, inferred):
    encoder = load(model := trained(**settings))
    assert distance(encoder, model) < 1e-3
    assert encoder.origin["model_args"] == SHALLOW | inferred
    assert all(key in str(encoder.backbone.findings) for key in inferred)


def test_a_vit_trained_at_96_pixels_gives_its_features_there_and_runs_at_other_sizes(load):
    model = trained(img_size=96)
    assert distance(load(model, image_size=96), model) < 1e-3
    assert load(model).preprocessing.crop == (96, 96)
    larger = load(model, image_size=128)
    model.set_input_size((128, 128))
    assert distance(larger, model) < 1e-3 and "antialiased" in larger.origin["position_embedding"]


def test_a_swin_trained_at_96_pixels_has_smaller_windows(load):
    name, shallow = "swin_tiny_patch4_window7_224", {"depths": [1, 1, 2, 1], "embed_dim": 24}
    model = trained(name, img_size=96, **shallow)
    assert distance(load(model, name, model_args=shallow, image_size=96), model) < 1e-3


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"blocks.0.attn.qkv.lora_A.weight": torch.ones(2, 192)}, "lora_A.*Merge the adapter"),
        ({"blocks.1.adapter.down.weight": torch.ones(2)}, r"adapter.down.*--ignore-weights 'blocks\.\*\.adapter"),
        ({"input_projection.weight": torch.ones(2)}, "no place for, such as input_projection"),
        ({"cls_prompt": torch.ones(2)}, "no place for, such as cls_prompt"),
        ({"prompt_tokens": torch.ones(2)}, "no place for, such as prompt_tokens"),
        ({"norm.weight": torch.full((192,), torch.nan)}, "NaN in norm.weight"),
    ],
)
def test_no_tensor_inside_the_encoder_goes_unused(load, extra, message):
    with pytest.raises(InputError, match=message):
        load(trained().state_dict() | extra)


def test_heads_may_go_unused_and_others_where_the_user_says_so(load):
    heads = ["head.mlp.0.weight", "decoder_blocks.0.norm1.weight", "projection_head.0.weight", "mask_token", "queue"]
    model = trained()
    content = model.state_dict() | dict.fromkeys([*heads, "blocks.1.probe.weight"], torch.ones(2))
    encoder = load(content, ignore_weights="blocks.*.probe.*")
    assert distance(encoder, model) < 1e-3 and encoder.origin["ignored_weights"] == ["blocks.1.probe.weight"]
    scaled = load(trained(init_values=0.1), ignore_weights=["*.ls?.gamma"])
    assert scaled.origin["model_args"] == SHALLOW and len(scaled.origin["ignored_weights"]) == 4


def test_a_stated_setting_that_contradicts_the_keys_is_refused(load):
    with pytest.raises(InputError, match=r"no place for, such as blocks.0.ls1.gamma"):
        load(trained(init_values=0.1), model_args={"init_values": 0})


def test_moco_v3s_twelve_heads(load):
    name = "vit_small_patch16_224"
    model = trained(name, num_heads=12)
    keys = {f"module.base_encoder.{key}": value for key, value in model.state_dict().items()}
    assert distance(load({"arch": "vit_small", "state_dict": keys}, name), model) < 1e-3
    assert distance(load(model, name, model_args={"num_heads": 12}), model) < 1e-3
    momentum = {key.replace("base_encoder", "momentum_encoder"): value for key, value in keys.items()}
    for content in ({"state_dict": keys}, {"state_dict": momentum}, {"arch": "vit_small", "model": model.state_dict()}):
        with pytest.raises(InputError, match="--model-args num_heads=12"):
            load(content, name)
    assert distance(load({"state_dict": keys}, name, model_args={"num_heads": 6}), model) > 1e-3


def test_a_clip_checkpoints_activation_is_stated_or_refused(load):
    name, narrow = "vit_base_patch32_clip_224", {"embed_dim": 48}
    model = trained("vit_base_patch32_clip_quickgelu_224", **narrow)
    for block in model.blocks:
        block.mlp.fc1.weight *= 20
        block.mlp.fc2.weight *= 20
    assert distance(load(model, f"{name}.openai", model_args=narrow), model) < 1e-3
    for file in ("run.pth", "beats_openai.pt"):
        with pytest.raises(InputError, match=r"--model-args act_layer=quick_gelu .* or act_layer=gelu"):
            load(model, name, file, narrow)
    assert distance(load(model, name, model_args=narrow | {"act_layer": "quick_gelu"}), model) < 1e-3
    assert distance(load(model, name, "beats_openai.pt", narrow | {"act_layer": "gelu"}), model) > 1e-3


@pytest.mark.parametrize(
    "infix",
    ["blocks.{chunk}.{n}.", "blocks.{n}._orig_mod.", "blocks.{n}._fsdp_wrapped_module._checkpoint_wrapped_module."],
)
def test_chunks_and_wrappers_inside_the_encoder(load, infix):
    model = trained(depth=4)
    keys = model.state_dict()
    for n in range(4):
        keys = {
            key.replace(f"blocks.{n}.", "#" + infix.format(chunk=n // 2, n=n)[1:]): each for key, each in keys.items()
        }
    content = {"teacher": {f"_orig_mod.backbone.{key.replace('#', 'b')}": each for key, each in keys.items()}}
    assert distance(load(content, model_args={"depth": 4}), model) < 1e-3


def test_dinov2s_training_checkpoint_with_registers(load):
    """Its registers have no position, and its class token has one."""
    name = "vit_small_patch14_reg4_dinov2"
    model = trained(name, img_size=56)
    keys, position = dict(model.state_dict()), torch.randn(1, 1, 384)
    keys |= {"register_tokens": keys.pop("reg_token"), "cls_token": keys["cls_token"] - position}
    keys |= {"pos_embed": torch.cat([position, keys["pos_embed"]], 1), "mask_token": torch.zeros(1, 384)}
    content = {"teacher": {f"backbone.{key.replace('blocks.', 'blocks.0.')}": each for key, each in keys.items()}}
    assert distance(load(content, name), model) < 1e-3
    assert distance(load(content, "vit_small_patch14_dinov2"), model) < 1e-3


def test_a_resnets_children_in_a_sequential(load):
    model = trained("resnet10t")
    lightly = nn.ModuleDict({"backbone": nn.Sequential(*[*model.children()][:-1]), "projection_head": nn.Linear(2, 2)})
    assert distance(load({"state_dict": lightly.state_dict()}, "resnet10t", image_size=64), model) < 1e-3


@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_values_and_paths_among_the_bookkeeping(tmp_path, zipped):
    model = trained("test_resnet")
    options = argparse.Namespace(lr=np.float64(0.1), folder=pathlib.Path("runs"), other=pathlib.PureWindowsPath("a"))
    content = {"model": model.state_dict(), "opt": options, "losses": np.arange(3.0), "epoch": np.int64(121)}
    torch.save(content, tmp_path / "run.pth", _use_new_zipfile_serialization=zipped)
    assert distance(FrozenEncoder.from_pretrained("test_resnet", weights=tmp_path / "run.pth"), model) < 1e-3


@pytest.mark.parametrize(
    ("library", "name", "default"),
    [
        *(("timm", name, "own") for name in ("eva02_tiny_patch14_224", "pit_ti_224", "coat_lite_tiny")),
        *(("transformers", name, "own") for name in ("beit", "cvt", "hiera", "aimv2_vision_model", "blip")),
        ("transformers", "focalnet", "own"),
        ("transformers", "pvt", "cls"),
        ("timm", "convnext_atto", "own"),
        ("timm", "mobilenetv3_small_050", "own"),
        ("timm", "deit_tiny_distilled_patch16_224", "own"),
    ],
)
def test_a_sample_of_the_families(library, name, default):
    outcome, details = verdict(library, name)
    assert outcome == "right" and f"default is {default}," in details.replace("attention", "own"), details


@pytest.mark.parametrize(("name", "expected"), [("test_vit", "cls"), ("test_resnet", "mean")])
def test_a_head_that_pools_nothing_gives_no_default(name, expected):
    encoder = FrozenEncoder.from_pretrained(f"random:{name}", model_args={"global_pool": ""})
    assert encoder.pooling_used(encoder.layer_names[-1], "default") == expected


def test_an_untrained_class_token_is_read_at_no_layer(load):
    encoder = load(
        model := trained("beit_base_patch16_224", depth=2, embed_dim=48),
        "beit_base_patch16_224",
        model_args={"depth": 2, "embed_dim": 48},
    )
    assert distance(encoder, model) < 1e-3
    assert [encoder.pooling_used(layer, "default") for layer in encoder.layer_names] == ["mean", "own"]


def test_a_probe_that_does_not_record_its_pooling_keeps_the_class_token(load, tmp_path):
    encoder = load(trained(global_pool="avg", img_size=32))
    result = probe(encoder, tinted_data(30, 9), pooling="cls", l2=1, out=tmp_path / "run")
    config = json.loads((file := tmp_path / "run/probe/config.json").read_text())
    del config["frozen_encoder"]["default_poolings"]
    file.write_text(json.dumps(config | {"pooling": "default"}))
    images = encoder.example_input(2)
    torch.testing.assert_close(LinearProbe.from_pretrained(file.parent)(images).logits, result.probe(images).logits)


def test_settings_travel_with_probes_suites_and_the_cache(tmp_path):
    write_class_folders(tmp_path / "tints", data := tinted_data(30, 9, tint=10))
    torch.save(trained("test_vit", num_heads=4).state_dict(), tmp_path / "run.pth")
    shared = {"weights": tmp_path / "run.pth", "image_size": 32, "l2": 0.1}
    settings = [
        {},
        {"model_args": "num_heads=4"},
        {"model_args": {"num_heads": 4}, "mean": 0.2, "std": [0.1, 0.2, 0.3]},
    ]
    runs = [probe("test_vit", tmp_path / "tints", out=tmp_path / "run", **shared, **each) for each in settings]
    assert len({run.outcomes["confidence"].tobytes() for run in runs}) == 3
    assert (runs[2].encoder["model_args"], runs[2].encoder["preprocessing"]["mean"]) == ({"num_heads": 4}, [0.2] * 3)
    saved = LinearProbe.from_pretrained(tmp_path / "run/probe")
    confidence = saved(saved.encoder.preprocess(list(data["test"]["image"]))).logits.softmax(1).amax(1).detach()
    np.testing.assert_allclose(np.sort(confidence), np.sort(runs[2].outcomes["confidence"]), atol=1e-4)
    entry = "{encoder: test_vit, weights: run.pth, model_args: {num_heads: 4}, mean: 0.2, std: [0.1, 0.2, 0.3]}"
    (tmp_path / "suite.yaml").write_text(f"encoders: [{entry}]\ndatasets: tints\noptions: {{image_size: 32, l2: 0.1}}")
    assert main(["suite", str(tmp_path / "suite.yaml"), "--out", str(tmp_path / "suite")]) == 0
    np.testing.assert_equal(Result.load(tmp_path / "suite/tints/test_vit-run").outcomes, runs[2].outcomes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_args": "num_head=4"}, "num_head"),
        ({"model_args": "num_heads"}, "expected K=V"),
        ({"model_args": "init_values=none"}, "Give 0 or false"),
        ({"mean": [124, 116, 104]}, "--mean must be.*from 0 to 1"),
        ({"std": [0.2, 0.2]}, "--std has 2 values, and the encoder takes 3"),
        ({"std": 0}, "std above 0"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        FrozenEncoder.from_pretrained("random:test_vit", **options)


def test_a_transformers_config_takes_settings_and_may_not_drop_tensors(tmp_path):
    folder = save_tiny_vit(tmp_path)
    model = hf.ViTModel.from_pretrained(folder, num_attention_heads=4)
    encoder = FrozenEncoder.from_pretrained(folder, model_args="num_attention_heads=4")
    images = encoder.example_input(2)
    torch.testing.assert_close(encoder(images)["block2"], model(images).last_hidden_state[:, 0])
    with pytest.raises(InputError, match="Did you mean 'num_attention_heads'"):
        FrozenEncoder.from_pretrained(folder, model_args="attention_heads=4")
    with pytest.raises(InputError, match="leaves no place for"):
        FrozenEncoder.from_pretrained(folder, model_args="num_hidden_layers=1")
    assert FrozenEncoder.from_pretrained(folder, model_args="num_hidden_layers=1", ignore_weights="*.1.*").origin[
        "ignored_weights"
    ]


def test_how_dinov2s_positions_are_resized_is_recorded(tmp_path):
    hf.Dinov2Config(hidden_size=12, num_hidden_layers=1, image_size=518).save_pretrained(tmp_path)
    ours = [
        FrozenEncoder.from_pretrained(f"random:{tmp_path}", image_size=224, mean=0.5, std=0.5),
        FrozenEncoder.from_pretrained("random:vit_small_patch14_dinov2", image_size=224, model_args={"depth": 1}),
    ]
    assert [each.origin["position_embedding"].rpartition(", ")[2] for each in ours] == [
        "not antialiased",
        "antialiased",
    ]


def test_inspect(tmp_path, capsys):
    torch.save({"teacher": trained(init_values=0.1, img_size=96).state_dict()}, tmp_path / "run.pth")
    command = ["inspect", VIT, "--weights", str(tmp_path / "run.pth"), "--model-args", "depth=2", "--mean", "0.4"]
    assert main(command) == 0
    shown = " ".join(capsys.readouterr().out.split())
    for part in (
        "block2 192 x 6 x 6 cls 192",
        "entry 'teacher'",
        "left unused head.bias, head.weight",
        "init_values=1e-05",
        "mean [0.4, 0.4, 0.4]",
    ):
        assert part in shown
    assert main([*command, "--model-args", "num_heads=6", "--json"]) == 0
    expected = {"depth": 2, "num_heads": 6, "init_values": 1e-5, "img_size": 96}
    assert json.loads(capsys.readouterr().out)["model_args"] == expected
    assert main(["inspect", "vit_small_patch16_224", *command[2:]]) == 2
    assert "At its nearest, --weights-key teacher --strip-prefix '': cls_token has shape" in capsys.readouterr().err
