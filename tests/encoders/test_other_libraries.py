"""PEFT adapters and open_clip models, against those libraries' own outputs."""

import json

import numpy as np
import open_clip
import peft
import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file, save_model

from benchmarks.families import error, perturbed
from cmc_eval import FrozenEncoder, ImageTextEncoder, InputError, LinearProbe, probe, retrieve
from tests.image_text_models import captioned, noise_pictures
from tests.tiny import save_tiny_vit, tinted_data

TEXT = {"context_length": 8, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
TOWERS = {
    "vit": {"image_size": 32, "patch_size": 8, "width": 16, "head_width": 8, "layers": 2},
    "resnet": {"image_size": 32, "width": 8, "head_width": 8, "layers": [1, 1, 1, 1], "patch_size": None},
    "timm": {"image_size": 32, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"},
}


def adapted(base, folder, config):
    model = peft.get_peft_model(base, config)
    for name, tensor in model.named_parameters():
        if "default" in name:
            tensor.data += 0.2 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (hf.ViTModel, {}),
        (hf.ViTForImageClassification, {"modules_to_save": ["classifier", "layernorm"], "use_dora": True}),
    ],
)
def test_an_adapters_folder(tmp_path, kind, options):
    base = kind.from_pretrained(save_tiny_vit(tmp_path / "base"))
    model = adapted(
        base, tmp_path / "lora", peft.LoraConfig(r=2, lora_alpha=5, target_modules=r".*attention\.\w+", **options)
    )
    encoder = FrozenEncoder.from_pretrained(tmp_path / "lora")
    images = encoder.example_input(2)
    expected = model.get_base_model().base_model(images).last_hidden_state[:, 0]
    assert error(encoder(images)["block2"], expected) < 1e-3 and encoder.origin["adapter"]["type"] == "LORA"
    assert "adapter_merged" in [finding.code for finding in encoder.backbone.findings]
    assert error(FrozenEncoder.from_pretrained(tmp_path / "base")(images)["block2"], expected) > 0.01
    encoder.save_pretrained(tmp_path / "merged")
    assert error(FrozenEncoder.from_pretrained(tmp_path / "merged")(images)["block2"], expected) < 1e-3


def test_an_adapter_under_the_names_of_transformers_4(tmp_path):
    base = hf.ViTForImageClassification.from_pretrained(save_tiny_vit(tmp_path / "base"))
    names = [name.rpartition(".")[2] for name, _ in base.named_modules() if name.endswith(("q_proj", "query"))]
    model = adapted(base, tmp_path / "lora", peft.LoraConfig(r=2, target_modules=names))
    file, config = tmp_path / "lora/adapter_model.safetensors", tmp_path / "lora/adapter_config.json"
    old = {
        key.replace("vit.layers", "vit.encoder.layer").replace("q_proj", "attention.query"): each
        for key, each in load_file(file).items()
    }
    save_file(old, file)
    config.write_text(config.read_text().replace("q_proj", "query"))
    encoder = FrozenEncoder.from_pretrained(tmp_path / "lora")
    images = encoder.example_input(2)
    assert error(encoder(images)["block2"], model.get_base_model().vit(images).last_hidden_state[:, 0]) < 1e-3


def test_an_adapter_for_a_timm_model_is_given_as_weights_and_must_be_whole(tmp_path):
    FrozenEncoder.from_pretrained("random:test_vit").save_pretrained(tmp_path / "base")
    base = timm.create_model(f"local-dir:{tmp_path / 'base'}", pretrained=True)
    model = adapted(base, tmp_path / "lora", peft.LoraConfig(r=2, target_modules=["qkv"]))
    with pytest.raises(InputError, match="this folder as --weights"):
        FrozenEncoder.from_pretrained(tmp_path / "lora")
    encoder = FrozenEncoder.from_pretrained(tmp_path / "base", weights=tmp_path / "lora")
    assert error(encoder(images := encoder.example_input(2))["block6"], model(images)) < 1e-3
    tensors = load_file(file := tmp_path / "lora/adapter_model.safetensors")
    extra = {"base_model.model.blocks.9.attn.qkv.lora_A.weight": torch.ones(2, 64)}
    for changed, message in (
        (dict([*tensors.items()][1:]), "lacks blocks.0|lacks base_model"),
        (tensors | extra, "no place for"),
    ):
        save_file(changed, file)
        with pytest.raises(InputError, match=message):
            FrozenEncoder.from_pretrained(tmp_path / "base", weights=tmp_path / "lora")


def saved_open_clip(folder, tower, **settings):
    config = {"embed_dim": 8, "vision_cfg": TOWERS[tower], "text_cfg": TEXT, **settings}
    steps = {"mean": [0.4] * 3, "std": [0.3] * 3}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": steps}))
    torch.manual_seed(1)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    save_model(perturbed(model), str(folder / "open_clip_model.safetensors"))
    return model, transform


@pytest.mark.parametrize("tower", TOWERS)
def test_an_open_clip_folder_is_probed_before_its_projection(tmp_path, tower):
    model, transform = saved_open_clip(tmp_path, tower, quick_gelu=True)
    encoder, pictures = FrozenEncoder.from_pretrained(tmp_path), [each.resize((32, 32)) for each in noise_pictures(2)]
    [own] = encoder(encoder.preprocess(pictures), pooling="own").values()
    projected = {"vit": lambda: own @ model.visual.proj, "resnet": lambda: own, "timm": lambda: model.visual.head(own)}
    assert error(projected[tower](), model.encode_image(torch.stack([*map(transform, pictures)]))) < 1e-3
    result = probe(tmp_path, tinted_data(30, 9), layers="all", l2=1, out=tmp_path / "run")
    images = encoder.example_input(2)
    torch.testing.assert_close(
        LinearProbe.from_pretrained(tmp_path / "run/probe")(images).logits, result.probe(images).logits
    )


def test_open_clip_retrieves_as_its_own_embeddings_do(tmp_path):
    model, transform = saved_open_clip(tmp_path, "vit")
    pictures = [each.resize((32, 32)) for each in noise_pictures(6)]
    texts = ["a dog", "two cats", "a ship at sea!", "snow", "a red wall", "far too many words for so short a context"]
    images = model.encode_image(torch.stack([*map(transform, pictures)]), normalize=True)
    similarities = images @ model.encode_text(open_clip.tokenize(texts, 8), normalize=True).T
    encoder = ImageTextEncoder.from_pretrained(tmp_path)
    np.testing.assert_allclose(encoder.embed_images(pictures) @ encoder.embed_texts(texts).T, similarities, atol=1e-4)
    result = retrieve(tmp_path, captioned(pictures, [[text] for text in texts]))
    assert result.outcomes["image_rank"].tolist() == (similarities > similarities.diag()[:, None]).sum(1).tolist()
    assert "1 of the 6 captions are cut to the model's 8 tokens." in result.notes


def test_open_clip_by_name_takes_its_tags_activation_and_a_training_checkpoint(tmp_path, monkeypatch):
    config = {"embed_dim": 8, "vision_cfg": TOWERS["vit"], "text_cfg": TEXT}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", config)
    model, _ = saved_open_clip(tmp_path, "vit", quick_gelu=True)
    torch.save(
        {"epoch": 1, "state_dict": {f"module.{key}": each for key, each in model.state_dict().items()}},
        tmp_path / "epoch_1.pt",
    )

    def distance(name, **options):
        encoder = FrozenEncoder.from_pretrained(name, weights=tmp_path / "epoch_1.pt", **options)
        images = encoder.example_input(2)
        return error(encoder(images)["block2"] @ model.visual.proj, model.encode_image(images))

    assert distance("open_clip:ViT-B-32/openai") < 1e-5 < distance("open_clip:ViT-B-32", model_args="quick_gelu=false")
    with pytest.raises(InputError, match="--model-args quick_gelu=true"):
        distance("open_clip:ViT-B-32")
    assert distance("open_clip:ViT-B-32", model_args="quick_gelu=true") < 1e-5
    with pytest.raises(InputError, match="Did you mean 'openai'"):
        FrozenEncoder.from_pretrained("open_clip:ViT-B-32/open_ai")


def test_an_open_clip_config_cannot_ask_for_remote_code(tmp_path):
    text = TEXT | {"tokenizer_kwargs": {"trust_remote_code": True}}
    config = {"model_cfg": {"embed_dim": 8, "vision_cfg": TOWERS["vit"], "text_cfg": text}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="asks to run code"):
        ImageTextEncoder.from_pretrained(tmp_path)
