"""Datasets as CLIP_benchmark, COCO, SUN397 and the Hub lay them out."""

import json

import datasets
import numpy as np
import pytest

from cmc_eval import InputError, load_dataset, probe
from cmc_eval.data.facts import describe
from cmc_eval.data.sources import hub
from cmc_eval.methods.prompts import read_class_names, read_templates
from tests import mask_scenes
from tests.data.builders import encoded, noise, tarred, write, write_nyu
from tests.tiny import CLASS_NAMES, tinted_data, tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def write_shard(root, split, samples):
    members = {f"s{row:04d}.{ending}": cell for row, sample in enumerate(samples) for ending, cell in sample.items()}
    return write(root, {f"{split}/0.tar": tarred(members), f"{split}/nshards.txt": "1\n"})


def write_classes(root, split, rows, classes):
    kept = [row for row in rows if row["label"] in classes]
    return write_shard(
        root, split, [{"png": encoded(row["image"]), "cls": b"%d" % classes.index(row["label"])} for row in kept]
    )


def test_the_lines_of_a_webdatasets_text_are_its_captions(tmp_path, monkeypatch):
    captions = [f"caption {number}" for number in range(5)]
    write_shard(
        tmp_path, "test", [{"png": encoded(noise(row)), "txt": "\n".join(captions).encode()} for row in range(3)]
    )
    assert list(load_dataset(tmp_path)["test"]["captions"]) == [captions] * 3

    monkeypatch.setattr(hub, "hf_hub_download", lambda repo, name, **_: (tmp_path / name).read_text())
    monkeypatch.setattr(hub, "snapshot_download", lambda repo, **_: str(tmp_path))
    assert list(load_dataset("someone/wds_captions")["test"]["captions"]) == [captions] * 3

    write(tmp_path, {"test/nshards.txt": "2"})
    with pytest.raises(InputError, match=r"has 1 shards, and its nshards.txt says 2"):
        load_dataset(tmp_path)


def test_a_subset_of_classes_is_matched_by_name_and_never_by_its_own_numbers(tmp_path):
    data = tinted_data()
    for split in data:
        write_classes(tmp_path / "all", split, data[split], [0, 1, 2])
    write_classes(tmp_path / "some", "test", data["test"], [2, 1])

    def run():
        return probe(tiny_encoder(), tmp_path / "all", test_sets={"some": tmp_path / "some"})

    with pytest.raises(InputError, match="numbers its 2 classes from 0"):
        run()
    write(
        tmp_path, {"all/classnames.txt": "\n".join(CLASS_NAMES), "some/classnames.txt": "\n".join(CLASS_NAMES[:0:-1])}
    )
    assert run().details["test_sets"]["some"]["scores"]["top1_accuracy"] == 1


def test_templates_and_class_names_as_json(tmp_path):
    templates = ["a photo of a {c}.", "a drawing of a {c}."]
    for content in ({"pets": templates}, templates, {"cars": ["a {c}"], "pets": templates}):
        for indent in (None, 2):
            (tmp_path / "list.json").write_text(json.dumps(content, indent=indent))
            assert read_templates(tmp_path / "list.json", "someone/wds_pets") == templates
    with pytest.raises(InputError, match="lists for cars, pets, and none for birds"):
        read_templates(tmp_path / "list.json", "birds")
    (tmp_path / "list.json").write_text(json.dumps({"pets": ["cat", "dog"]}))
    assert read_class_names(tmp_path / "list.json", ["0", "1"]) == ["cat", "dog"]


def test_coco_without_its_training_images(tmp_path):
    write(tmp_path, [f"val2017/{number:012d}.jpg" for number in range(4)])
    for split, numbers in (("val", range(4)), ("train", range(10, 14))):
        images = [{"id": number, "file_name": f"{number:012d}.jpg"} for number in numbers]
        for kind, fields in (("captions", {"caption": "a thing"}), ("instances", {"bbox": [1, 2, 3, 4]})):
            annotations = [{"image_id": number, **fields} for number in numbers for _ in range(5)]
            write(
                tmp_path,
                {f"annotations/{kind}_{split}2017.json": json.dumps({"images": images, "annotations": annotations})},
            )
    data = load_dataset(tmp_path)
    assert {name: [len(captions) for captions in split["captions"]] for name, split in data.items()} == {
        "validation": [5] * 4
    }


@pytest.mark.parametrize("feature", [datasets.Image(), datasets.Value("null")])
def test_validation_is_scored_where_the_test_masks_are_withheld(feature):
    data = mask_scenes.scene_data(validation=mask_scenes.scenes(6, 5), test=mask_scenes.scenes(9, 6))
    data["test"] = data["test"].remove_columns("mask").add_column("mask", [None] * 9).cast_column("mask", feature)
    result = probe(mask_scenes.tiny_encoder(), data, num_labels=4, ignore_index=0, epochs=1, learning_rates=0.003)
    assert result.dataset["test_size"] == 6


@pytest.mark.parametrize(("list_name", "ending"), [("ClassName.txt", ""), ("categories_places365.txt", " 7")])
def test_a_list_gives_the_classes_inside_folders_that_only_file_them(tmp_path, list_name, ending):
    classes = ["a/abbey", "a/arena/hockey", "a/arena/rodeo", "b/barn"]
    write(
        tmp_path,
        [
            f"{split}/{name}/{split}{number}.jpg"
            for split in ("train", "val")
            for name in classes
            for number in range(2)
        ],
    )
    write(tmp_path, {list_name: "".join(f"/{name}{ending}\n" for name in classes)})
    assert describe(load_dataset(tmp_path)).class_names == ("abbey", "arena/hockey", "arena/rodeo", "barn")
    assert describe(load_dataset(tmp_path, layout="classes")).class_names == ("a", "b")

    write(tmp_path, ["train/b/beach/1.jpg"])
    with pytest.raises(InputError, match=r"beach.1\.jpg lies in no class"):
        load_dataset(tmp_path)
    (tmp_path / list_name).rename(tmp_path / "list.txt")
    with pytest.raises(InputError, match=r"name the list classes.txt"):
        load_dataset(tmp_path)


def test_nyus_raw_depth_keeps_its_holes(tmp_path, real_data):
    write_nyu(tmp_path, real_data)
    painted, raw = (
        np.asarray(load_dataset("nyu_depth_v2", config, data_dir=tmp_path, allow_partial=True)["train"][0]["depth"])
        for config in (None, "raw_depth")
    )
    assert (raw == 0).any()
    np.testing.assert_array_equal(raw, np.where(painted < 3, painted, 0))
