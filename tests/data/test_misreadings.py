"""Folders, tables and torch datasets that invite a wrong reading."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder, VisionDataset

from cmc_eval import InputError, load_dataset
from cmc_eval.data.content import undecoded
from cmc_eval.data.facts import describe
from cmc_eval.data.load import as_dataset
from cmc_eval.files.normals import read_normals
from tests.data.builders import encoded, noise, notes_of, write
from tests.data.test_tables import NAMES, cycled, hub_like, table, truth


def listed(root, files, name="labels.csv", **columns):
    write(root, files)
    pd.DataFrame({"image": files, **columns}).to_csv(root / name, index=False)
    return root


def notes(data):
    return " ".join(notes_of(describe(data)))


@pytest.mark.parametrize("columns", [None, {"label": "label"}])
@pytest.mark.parametrize("rest", [{"sex": ["f", "m"] * 6}, {"sex": ["f", "m"] * 6, "site": ["x", "y", "z"] * 4}])
def test_what_is_left_in_a_test_table_is_no_truth(tmp_path, rest, columns):
    listed(tmp_path, NAMES[:12], "train.csv", label=["sick"] * 6 + ["well"] * 6, **rest)
    data = load_dataset(listed(tmp_path, NAMES[12:], "test.csv", **rest), columns=columns)
    assert describe(data).class_names == ("sick", "well") and set(data["test"]["label"]) == {-1}
    assert "validation" in data and "test.csv lacks the target's column" in notes(data)


def test_guessed_columns_of_two_names_are_not_joined(tmp_path):
    listed(tmp_path, NAMES[:12], "train.csv", species=["a", "b"] * 6)
    with pytest.raises(InputError, match="different targets"):
        load_dataset(listed(tmp_path, NAMES[12:], "test.csv", camera=["x", "y"] * 6))


@pytest.mark.parametrize("form", ["clip{0}/{2}.png", "frames/patient_{0}/left/{2}.png", "{1}/raw/clip{0}/{2}.png"])
def test_a_units_folder_stays_on_one_side(tmp_path, form):
    files = [form.format(clip, "ab"[clip % 2], frame) for clip in range(10) for frame in range(3)]
    labels = ["ab"[at // 3 % 2] for at in range(30)]
    data = load_dataset(write(tmp_path, files) if "raw" in form else listed(tmp_path, files, label=labels))
    assert (len(set(data["train"]["group"])), len(set(data["test"]["group"])), len(data["test"])) == (8, 2, 6)


def test_other_folders_that_a_split_would_cut_are_groups_and_classes_are_no_units(tmp_path):
    files, labels = [f"kitchen_{at // 4}/{at}.png" for at in range(24)], ["a"] * 12 + ["b"] * 12
    assert "6 groups are taken from folders such as 'kitchen_5'" in notes(
        load_dataset(listed(tmp_path / "a", files, label=labels))
    )
    people = listed(tmp_path / "b", [f"person{at // 12}/{at}.png" for at in range(24)], label=labels)
    data = load_dataset(people, layout="table")
    assert "folders" not in notes(data) and "one group, from names such as person0/" in notes(data)
    with pytest.raises(InputError, match="groups needs several folders"):
        load_dataset(write(tmp_path / "c", ["a/1.png", "b/2.png"]), layout="groups")


def with_maps(root, homes, images, maps):
    write(root, [f"{home}/{images}/{home}{at}.png" for home in homes for at in range(5)])
    blank = encoded(noise()[..., 0] % 3)
    return write(root, {f"{home}/{maps}/{home}{at}.png": blank for home in homes for at in range(5)})


def test_maps_in_each_folder_are_never_its_photos(tmp_path):
    scenes = load_dataset(with_maps(tmp_path / "a", [f"scene{at}" for at in range(5)], "rgb", "depth"))
    assert scenes["test"].column_names == ["image", "group", "depth"] and len(set(scenes["test"]["group"])) == 1
    lungs = with_maps(tmp_path / "b", ["covid", "normal"], "images", "masks")
    with pytest.raises(InputError, match=r"more than one way.*--layout masks.*--layout classes"):
        load_dataset(lungs)
    for layout, column in (("classes", "label"), ("masks", "mask")):
        data = load_dataset(lungs, layout=layout)
        assert sum(data.num_rows.values()) == 10 and data["train"].column_names == ["image", column]


@pytest.mark.parametrize("form", [str, lambda bits: " ".join(map(str, bits)), None])
def test_vectors_of_zeros_and_ones_name_their_places(tmp_path, form):
    def read(name, *vectors):
        if form is None:
            return truth(load_dataset(hub_like(label=cycled(*vectors))))
        return truth(load_dataset(table(tmp_path / name, label=cycled(*map(form, vectors)))))

    assert read("a", [0, 1, 0], [0, 0, 1], [1, 0, 0]) == ("label", ["1", "2", "0"])
    assert read("b", [0, 1, 1], [0, 0, 0], [1, 0, 0]) == ("tags", [["1", "2"], [], ["0"]])


def test_points_are_not_taken_for_tags(tmp_path):
    path = table(tmp_path, label=[str([3 * at, 100 - at]) for at in range(24)])
    with pytest.raises(InputError, match="number=label"):
        load_dataset(path)
    assert truth(load_dataset(path, columns={"number": "label"}), 1) == ("numbers", [[0, 100]])


@pytest.mark.parametrize(
    ("name", "cells", "classes"),
    [
        ("gleason", ["3+4", "4+3", "3+3", "4+4", "4+5", "5+4"], 6),
        ("label", ["0", "1", "0.0", "1.0"], 2),
        ("class_number", [0, 1, 2, 3], 4),
        ("animal", ["cat", "dog"], 2),
    ],
)
def test_these_are_classes(tmp_path, name, cells, classes):
    data = load_dataset(table(tmp_path, **{name: cycled(*cells)}))
    assert data["train"].features["label"].num_classes == classes and "more than one split" not in notes(data)


def test_doubtful_cells_and_columns_are_named(tmp_path):
    doubtful = table(tmp_path / "b", scene=cycled("hall", "yard"), camera=cycled("x", "y", "z"))
    with pytest.raises(InputError, match="any of scene, camera"):
        load_dataset(doubtful)
    assert as_dataset(doubtful, {"target": "none"}).num_rows == {"train": 20, "test": 4}
    arms = listed(tmp_path / "c", NAMES, label=cycled("a", "b"), group=cycled("control", "treated"))
    assert "one group, from the column 'group'" in notes(load_dataset(arms))
    boxes = write(write(tmp_path / "d", NAMES), {name.replace("png", "txt"): "0 0.5 0.5 0.2 0.2" for name in NAMES})
    with pytest.raises(InputError, match="no captions"):
        load_dataset(boxes)


@pytest.mark.parametrize(("own", "other"), [("site_a/images", "site_b/images"), ("train/cat", "test/cat")])
def test_a_missing_file_is_not_taken_from_another_folder(tmp_path, own, other):
    listed(tmp_path, [f"{own}/{name}" for name in NAMES], label=cycled("a", "b"))
    write(tmp_path, [f"{other}/{NAMES[3]}"])
    (tmp_path / own / NAMES[3]).unlink()
    with pytest.raises(InputError, match=f"names '{own}/003.png', which is not in"):
        load_dataset(tmp_path / "labels.csv")


def test_splits_are_neither_missed_nor_invented(tmp_path):
    files, label = [f"{'train' if at < 15 else 'test'}_images/{at}.png" for at in range(24)], cycled("a", "b")
    assert load_dataset(listed(tmp_path / "a", files, label=label)).num_rows == {"train": 15, "test": 9}
    checked = load_dataset(listed(tmp_path / "b", NAMES, label=label, is_validated=cycled(1, 1, 0)))
    assert list(checked) == ["train", "test"]
    usage = listed(tmp_path / "c", NAMES, label=label, Usage=cycled("Training", "PublicTest", "PrivateTest"))
    assert "'Usage' is not used" in notes(load_dataset(usage))


def test_a_target_transform_cannot_shift_a_splits_labels(tmp_path):
    write(tmp_path, ["train/a/1.png", "train/b/2.png", "train/c/3.png", "test/a/4.png", "test/c/5.png"])
    with pytest.raises(InputError, match="different classes"):
        load_dataset({name: ImageFolder(tmp_path / name, target_transform=torch.tensor) for name in ("train", "test")})


class Transforming(VisionDataset):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return {"image": self.transform(Image.fromarray(noise(at))), "label": at, "source": Path("a.png")}


class Mirrored(ImageFolder):
    def __getitem__(self, at):
        image, label = super().__getitem__(at)
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), label


def test_ordinary_torch_datasets_load(tmp_path):
    def first(dataset):
        return np.asarray(load_dataset({"train": dataset}, transform="drop")["train"][0]["image"])

    assert np.array_equal(first(Transforming(transform=np.negative)), noise(0))
    assert np.array_equal(first(Mirrored(write(tmp_path, ["a/1.png", "b/2.png"]))), noise(0)[:, ::-1])
    assert first(torch.utils.data.TensorDataset(torch.ones(2, 3, 8, 8).bfloat16(), torch.arange(2))).min() == 255
    normals = torch.tensor([0.6, 0, -0.8]).view(1, 3, 1, 1).expand(2, 3, 8, 12)
    data = load_dataset({"train": torch.utils.data.TensorDataset(torch.rand(2, 3, 8, 12), normals)})
    np.testing.assert_allclose(read_normals(undecoded(data)["train"][0]["normals"])[3, 4], [0.6, 0, -0.8], atol=1e-3)
