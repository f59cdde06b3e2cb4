"""Where two readings of the data give different numbers, the run puts it right or asks."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cmc_eval
from cmc_eval import InputError, load_dataset, probe
from cmc_eval.data.facts import describe
from tests import mask_scenes, other_targets
from tests.data.builders import write
from tests.image_text_models import labelled, save_model
from tests.patients import codes, write_csv, write_images
from tests.tiny import tinted_data, tiny_encoder, write_class_folders

pytestmark = pytest.mark.usefixtures("undrawn_charts")

TYPED = ["cat", "CAT", "cat.", "\uff43\uff41\uff54", " cat", "cat", "dog", "Dog", "dog", "dog"]


def table_of(root, labels):
    names = [f"{row}.png" for row in range(len(labels))]
    return write_csv(write(root, names) / "train.csv", {"file": names, "label": labels}).parent


def loaded_table(root, labels):
    images = [Image.new("L", (2, 2), row) for row in range(len(labels))]
    return {"train": datasets.Dataset.from_dict({"image": images, "label": labels})}


def folders_of(root, labels):
    return write(root, [f"train/{label}/{row}.png" for row, label in enumerate(labels)])


@pytest.mark.parametrize("source", [table_of, loaded_table, folders_of])
def test_one_class_typed_in_several_ways_is_one_class(source, tmp_path):
    data = load_dataset(source(tmp_path, TYPED))
    assert describe(data).class_names == ("cat", "dog") and "spellings_merged" in codes(describe(data))
    assert np.bincount([label for rows in data.values() for label in rows["label"]]).tolist() == [6, 4]


@pytest.mark.parametrize("labels", [[*"aAbBcCdD"], ["A+", "A-", "C", "C++", "C#", "1", "-1", "None"]])
def test_classes_that_differ_by_little_stay_apart(labels, tmp_path):
    assert len(describe(load_dataset(table_of(tmp_path, labels))).class_names) == len(labels)


@pytest.mark.parametrize("source", [table_of, loaded_table])
def test_a_marker_of_no_value_is_no_class_unless_it_is_said_to_be(source, tmp_path):
    data = source(tmp_path, ["EU", "NA", "EU", "NA"])
    with pytest.raises(InputError, match=r"has 'NA' as its label.*--columns class=label"):
        load_dataset(data)
    assert describe(load_dataset(data, columns={"class": "label"})).class_names == ("EU", "NA")


def test_a_tag_named_like_a_group_is_a_tag(tmp_path):
    names = [f"{row}.png" for row in range(8)]
    columns = {"file": names, "person": [0, 1] * 4, "car": [1, 1, 0, 0] * 2, "bus": [0] * 4 + [1] * 4}
    data = load_dataset(write_csv(write(tmp_path, names) / "tags.csv", columns))
    assert describe(data).class_names == ("bus", "car", "person") and "group" not in data["train"].features


def test_many_folders_of_words_could_be_people_or_kinds(tmp_path):
    names = [f"{folder}/{row}.png" for folder in ("amy", "bo", "cy", "di", "ed") for row in range(4)]
    table = write_csv(write(tmp_path, names) / "labels.csv", {"file": names, "label": ["x", "y"] * 10})
    with pytest.raises(InputError, match=r"--group-pattern '\(\.\*\)/'.*--columns group=none"):
        load_dataset(table)
    assert len(set(load_dataset(table, group_pattern="(.*)/")["test"]["group"])) == 1
    assert "group" not in load_dataset(table, columns={"group": "none"})["test"].features


def test_a_skipped_title_is_in_the_record(tmp_path):
    rows = list(tinted_data(30, 9)["train"])
    lines = [
        f"{path},{row['label']}" for path, row in zip(write_images(tmp_path, rows, "{row}.png"), rows, strict=True)
    ]
    write(tmp_path, {"labels.csv": "\n".join(["My labels", "file,label", *lines])})
    probe(tiny_encoder(), tmp_path, l2=1, out=tmp_path / ".run")
    stored = json.loads((tmp_path / ".run" / "result.json").read_text())
    assert {"code": "title_skipped", "level": "info", "message": stored["notes"][0]} == stored["findings"][0]
    assert cmc_eval.Result.load(tmp_path / ".run").findings[0]["code"] == "title_skipped"


def test_zero_shot_on_numbered_classes_needs_their_names(tmp_path):
    model, data = save_model(tmp_path, "clip"), labelled(["0", "1"], 6)
    with pytest.raises(InputError, match=r"named by numbers.*--class-names"):
        cmc_eval.retrieve(model, data)
    assert cmc_eval.retrieve(model, data, class_names=["0", "1"]).details["prompt_names"] == ["0", "1"]


def grey_image_folder(folder):
    steps = [transforms.Grayscale(3), transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]
    return ImageFolder(folder / "test", transforms.Compose(steps))


def grey_hub_split(folder):
    return load_dataset(folder)["test"].with_transform(
        lambda rows: {"image": [*map(ImageOps.grayscale, rows["image"])]}
    )


@pytest.mark.parametrize("grey", [grey_image_folder, grey_hub_split])
def test_a_transform_that_changes_the_pictures_is_applied_or_dropped_as_asked(grey, tmp_path):
    folder = write_class_folders(tmp_path, tinted_data(60, 30))
    data = {"train": load_dataset(folder)["train"], "test": grey(folder)}
    with pytest.raises(InputError, match=r"--transform apply.*--transform drop"):
        probe(tiny_encoder(), data)
    with pytest.raises(InputError, match=r"--test-set grey: .*--transform apply"):
        probe(tiny_encoder(), folder, test_sets={"grey": data["test"]})
    dropped, applied = (probe(tiny_encoder(), data, l2=0.01, transform=choice) for choice in ("drop", "apply"))
    assert dropped.scores["top1_accuracy"] == 1 and "transform_dropped" in codes(dropped)
    assert applied.scores["top1_accuracy"] < 0.6 and "transform_applied" in codes(applied)
    further = probe(tiny_encoder(), folder, l2=0.01, transform="apply", test_sets={"grey": data["test"]})
    assert further.details["test_sets"]["grey"]["scores"] == pytest.approx(applied.scores)


def test_an_applied_transform_keeps_the_groups_in_the_files_names(tmp_path):
    write(tmp_path, [f"{label}/patient{row // 2}_{row}.png" for row, label in enumerate("aabbaabb")])
    data = load_dataset({"train": ImageFolder(tmp_path, transforms.Grayscale())}, transform="apply")
    assert len(set(data["train"]["group"])) == 4


def test_a_folders_name_turns_on_no_crop(tmp_path):
    for name in ("nyu", "nyu_depth_v2"):
        datasets.DatasetDict(other_targets.depth_data()).save_to_disk(tmp_path / name)
    runs = [probe(mask_scenes.tiny_encoder(), folder, depth_scale=0.001, l2=1) for folder in tmp_path.iterdir()]
    assert runs[0].scores == runs[1].scores and {run.protocol["depth_crop"] for run in runs} == {"none"}


def test_normals_from_depth_need_the_camera(tmp_path):
    options = {"target": "normals", "depth_scale": 0.001, "l2": 1}
    with pytest.raises(InputError, match=r"need the camera.*--intrinsics nyu"):
        probe(mask_scenes.tiny_encoder(), other_targets.depth_data(), **options)
    result = probe(mask_scenes.tiny_encoder(), other_targets.depth_data(), intrinsics="nyu", **options)
    assert result.protocol["intrinsics"][0] == pytest.approx(518.8579 / 640)
    with pytest.raises(InputError, match="--intrinsics does not apply"):
        probe(mask_scenes.tiny_encoder(), other_targets.depth_data(), depth_scale=0.001, intrinsics="nyu")
    config = cmc_eval.CMCConfig(views=["L", "normals"], arch="small_alexnet", width=0.1, image_size=16)
    with pytest.raises(InputError, match="need the camera"):
        cmc_eval.pretrain(config, other_targets.depth_data(), depth_scale=0.001, out=tmp_path / "run")
    cmc_eval.CMCModel(config).save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="need the camera"):
        cmc_eval.extract(tmp_path / "model", other_targets.depth_data(), depth_scale=0.001, out=tmp_path / "features")


def test_a_further_test_sets_depth_needs_its_units():
    data, other = other_targets.depth_data(), mask_scenes.scenes(4, 7)

    def further(factor):
        depths = [Image.fromarray(other_targets.MILLIMETRES[np.asarray(mask)] // factor) for mask in other["mask"]]
        return {"other": datasets.Dataset.from_dict({"image": other["image"], "depth": depths})}

    encoder = mask_scenes.tiny_encoder()
    with pytest.raises(InputError, match="--test-set other: it does not state the units"):
        probe(encoder, load_dataset(data, depth_scale=0.001), test_sets=further(1))
    with pytest.raises(InputError, match="units seem to differ"):
        probe(encoder, data, depth_scale=0.001, test_sets=further(100))
    assert (
        probe(encoder, data, depth_scale=0.001, l2=1, test_sets=further(1)).details["test_sets"]["other"]["size"] == 4
    )


@pytest.mark.parametrize("key", ["dataset", "columns", "layers"])
def test_a_damaged_list_of_features_gets_a_message(key, tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parents[1] / "released/v1/features", tmp_path / "features"))
    manifest = json.loads((folder / "features.json").read_text())
    del manifest[key]
    (folder / "features.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=f"features.json is damaged: its '{key}' is missing"):
        probe("precomputed", folder)
