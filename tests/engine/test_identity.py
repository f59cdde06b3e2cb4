"""What makes a suite or a sweep run again, and what does not."""

import json
import os
import shutil

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.datasets import ImageFolder

from cmc_eval import extract
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.engine.identity import run_identity
from cmc_eval.engine.run import prepare_run
from tests.image_text_models import save_model
from tests.mask_scenes import scene_data
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder, write_class_folders


def identity(encoder, dataset, command="probe", **options):
    return run_identity(prepare_run(command, encoder, dataset, options))


def changed(before, after):
    return {part for part in before if before[part] != after[part]}


def rewrite_at_the_same_time(path, write):
    times = path.stat()
    write(path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def blacken(path):
    Image.new("RGB", (24, 20)).save(path)


@pytest.fixture
def tints(tmp_path):
    return write_class_folders(tmp_path / "tints", tinted_data(12, 6))


def as_image_folders(root):
    return {split: ImageFolder(root / split) for split in ("train", "test")}


def as_parquet_of_paths(root):
    folder = root.parent / "tables"
    folder.mkdir()
    for split in ("train", "test"):
        files = sorted((root / split).glob("*/*.png"))
        columns = {"image": [str(file) for file in files], "label": [file.parent.name for file in files]}
        rows = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
        pq.write_table(rows.data.table, folder / f"{split}.parquet")
    return folder


@pytest.mark.parametrize("source", [lambda root: root, as_image_folders, as_parquet_of_paths])
def test_an_image_that_was_rewritten_changes_the_data(tints, source):
    dataset = source(tints)
    before = identity(tiny_encoder(), dataset)
    rewrite_at_the_same_time(tints / "test/red/0.png", blacken)
    assert changed(before, identity(tiny_encoder(), dataset)) == {"data"}


@pytest.mark.parametrize("options", [{}, {"bit_depth": 12}], ids=str)
def test_labels_replaced_in_a_parquet_file_at_the_same_time_change_the_data(tints, options):
    if options:
        for file in tints.rglob("*.png"):
            Image.fromarray(np.asarray(Image.open(file).convert("L"), np.uint16) * 16).save(file)
    folder = as_parquet_of_paths(tints)
    before, table = identity(tiny_encoder(), folder, **options), pq.read_table(folder / "test.parquet")
    relabelled = table.set_column(1, table.field(1), table["label"][::-1])
    rewrite_at_the_same_time(folder / "test.parquet", lambda path: pq.write_table(relabelled, path))
    assert changed(before, identity(tiny_encoder(), folder, **options)) == {"data"}


def test_a_further_test_set_counts(tints, tmp_path):
    options = {"test_sets": {"shifted": shutil.copytree(tints, tmp_path / "shifted")}}
    before = identity(tiny_encoder(), tints, **options)
    blacken(tmp_path / "shifted/test/red/0.png")
    assert changed(before, identity(tiny_encoder(), tints, **options)) == {"data"}


def test_moving_touching_and_options_of_speed_change_nothing(tints, tmp_path):
    before = identity(save_tiny_vit(tmp_path / "vit"), tints)
    moved = shutil.move(tints, tmp_path / "elsewhere")
    (moved / "test/red/0.png").touch()
    options = {"batch_size": 3, "cache_dir": tmp_path / "cache", "seed": 0, "device": "cpu", "precision": "fp32"}
    assert identity(shutil.move(tmp_path / "vit", tmp_path / "renamed"), moved, **options) == before


@pytest.mark.parametrize("option", [{"seed": 1}, {"l2": 1}, {"precision": "bf16"}, {"depth_scale": 0.5}])
def test_an_option_that_can_change_a_score_counts(tints, option):
    assert "options" in changed(identity(tiny_encoder(), tints), identity(tiny_encoder(), tints, **option))


def test_heads_in_the_config_change_the_encoder(tints, tmp_path):
    config = save_tiny_vit(tmp_path / "vit") / "config.json"
    before = identity(config.parent, tints)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_attention_heads": 4}))
    assert changed(before, identity(config.parent, tints)) == {"encoder"}


def test_another_base_changes_an_adapter(tints, tmp_path):
    peft = pytest.importorskip("peft")
    from transformers import ViTModel

    base = save_tiny_vit(tmp_path / "vit")
    network = ViTModel.from_pretrained(base, add_pooling_layer=False)
    linear = next(name for name, part in network.named_modules() if hasattr(part, "in_features"))
    lora = peft.LoraConfig(r=2, target_modules=[linear], init_lora_weights=False)
    peft.get_peft_model(network, lora).save_pretrained(tmp_path / "adapter")
    before, weights = identity(tmp_path / "adapter", tints), base / "model.safetensors"
    save_file({name: 2 * values for name, values in load_file(weights).items()}, weights)
    assert changed(before, identity(tmp_path / "adapter", tints)) == {"encoder"}


def test_another_tokenizer_changes_the_encoder(tints, tmp_path, monkeypatch):
    """The change is to one word, which no fixed text holds."""
    save_model(tmp_path / "clip", "clip")
    before, tokenize = identity(tmp_path / "clip", tints, "retrieve"), ImageTextEncoder.tokenize

    def colour_blind(encoder, texts):
        return tokenize(encoder, [text.replace("green", "a photo") for text in texts])

    monkeypatch.setattr(ImageTextEncoder, "tokenize", colour_blind)
    assert changed(before, identity(tmp_path / "clip", tints, "retrieve")) == {"encoder"}


def test_every_layer_of_a_precomputed_test_set_counts(tints, tmp_path):
    features = extract(tiny_encoder(), tints, out=tmp_path / "features", layers="all")
    options = {"layers": "all", "test_sets": {"shifted": shutil.copytree(features, tmp_path / "shifted")}}
    before, array = identity("precomputed", features, **options), tmp_path / "shifted/test/early.npy"
    np.save(array, np.load(array) + 1)
    assert changed(before, identity("precomputed", features, **options)) == {"encoder"}


def test_a_split_that_is_not_read_may_lack_masks():
    data = scene_data()
    cells = data["test"].cast_column("mask", datasets.Image(decode=False))["mask"][:]
    extra = data["test"].remove_columns("mask").add_column("mask", [None, *cells[1:]], feature=datasets.Image())
    with_extra = identity(tiny_encoder(), {**data, "extra": extra}, num_labels=4)
    assert changed(identity(tiny_encoder(), data, num_labels=4), with_extra) == {"data"}
