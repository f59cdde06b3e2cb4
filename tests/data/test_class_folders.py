import os
import unicodedata
from collections import Counter

import numpy as np
import pytest

from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.load import load_folder
from tests.data.builders import contents, encoded, files_in, noise, notes_of, tarred, video, write, zipped

NAMES = [f"{split}/{name}/{number}.png" for split in ("train", "test") for name in ("café", "dog") for number in (1, 2)]
CLEAN = {name: encoded(noise(seed)) for seed, name in enumerate(NAMES)}
JUNK = ".DS_Store train/.DS_Store train/dog/Thumbs.db train/dog/._1.png __MACOSX/train/dog/1.png desktop.ini"
FORMS = {
    "junk": CLEAN | dict.fromkeys(JUNK.split(), b"junk"),
    "hidden folders": CLEAN | {"train/.ipynb_checkpoints/1.png": CLEAN[NAMES[0]], ".git/a/b.png": b""},
    "paperwork": CLEAN | {"README.txt": b"About", "LICENSE": b"Terms"},
    "wrapped": {f"My data/v2/{name}": content for name, content in CLEAN.items()} | {"README.md": b"About"},
    "split wrapped": {f"{name.partition('/')[0]}/{name}": content for name, content in CLEAN.items()},
    "upper case": {name.replace(".png", ".PNG").replace("train", "Train"): content for name, content in CLEAN.items()},
    "long names": {
        name.replace("train", "training_set").replace("test", "test_set"): each for name, each in CLEAN.items()
    },
    "spaces": {name.replace(".png", " (copy) [é] #.png"): content for name, content in CLEAN.items()},
    "macOS accents": {
        unicodedata.normalize("NFD" if "test" in name else "NFC", name): each for name, each in CLEAN.items()
    },
    "subfolders": {name.replace("dog/", "dog/images/"): content for name, content in CLEAN.items()},
}


@pytest.fixture(scope="module")
def expected():
    def rows(split):
        return [{"image": CLEAN[name], "label": int("dog" in name)} for name in NAMES if name.startswith(split)]

    return {"train": rows("train"), "test": rows("test")}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("packed", [False, True])
def test_each_form_loads_as_the_clean_one(tmp_path, expected, form, packed):
    files = FORMS[form]
    data = load_dataset(write(tmp_path, {"set.ZIP": zipped(files)}) / "set.ZIP" if packed else write(tmp_path, files))
    assert contents(data) == expected
    assert (describe(data).class_names, notes_of(describe(data))) == (("café", "dog"), ())


def test_a_tar_a_stream_and_links(tmp_path, expected):
    assert contents(load_dataset(write(tmp_path, {"set.tgz": tarred(CLEAN, "w:gz")}) / "set.tgz")) == expected
    assert contents(load_dataset(write(tmp_path / "plain", CLEAN), streaming=True)) == expected
    (tmp_path / "linked").mkdir()
    for split in expected:
        (tmp_path / "linked" / split).symlink_to(tmp_path / "plain" / split)
    assert contents(load_folder(tmp_path / "linked")) == expected


@pytest.mark.parametrize("name", ["val", "Valid", "validation", "val2017"])
def test_the_validation_split_has_one_name(tmp_path, name):
    data = load_dataset(write(tmp_path, [path.replace("test", name) for path in NAMES]))
    assert list(data) == ["train", "validation"]


def test_no_split_gets_a_seeded_one_and_says_so(tmp_path, caplog):
    names = [
        f"{name}/{number}.png"
        for name, count in [("bus", 20), ("car", 2), ("train", 10), ("van", 1)]
        for number in range(count)
    ]
    data = load_dataset(write(tmp_path / "here", names))
    assert describe(data).class_names == ("bus", "car", "train", "van")
    assert Counter(data["test"]["label"]) == {0: 4, 1: 1, 2: 2}
    assert Counter(data["train"]["label"]) == {0: 16, 1: 1, 2: 8, 3: 1}
    assert "made a seeded one" in caplog.text
    assert "made a seeded one" in notes_of(describe(data))[0] and "no items of van" in notes_of(describe(data))[1]
    assert contents(load_dataset(write(tmp_path / "there" / "wrapped", names).parent)) == contents(data)


def test_a_class_missing_from_a_split_shifts_no_label(tmp_path):
    data = load_dataset(write(tmp_path, ["train/a/1.png", "train/b/1.png", "train/c/1.png", "test/c/1.png"]))
    assert data["test"]["label"][:] == [2]
    assert notes_of(describe(data)) == ("the test split has no items of a, b",)


def test_splits_without_classes_are_unlabelled(tmp_path):
    data = load_dataset(write(tmp_path, ["train/a/1.png", "train/b/1.png", "test/1.png", "unlabeled/x/1.png"]))
    assert [is_unlabeled(split) for split in data.values()] == [False, True, True]
    assert list(load_dataset(tmp_path / "unlabeled")) == ["unlabeled"]


def test_what_is_left_out_is_reported(tmp_path, expected):
    strays = {"train/dog/notes.doc": b"", "preview.png": CLEAN[NAMES[0]], "sizes.csv": "a,b\n1,2"}
    data = load_dataset(write(tmp_path, CLEAN | strays))
    assert contents(data) == expected
    assert notes_of(describe(data)) == ("not part of the dataset: preview.png, sizes.csv, train/dog/notes.doc",)


def test_a_wrapping_folder_with_strays_beside_it(tmp_path, expected):
    write(write(tmp_path, ["preview.png"]) / "pets", CLEAN)
    assert contents(load_dataset(tmp_path)) == expected


def test_added_moved_and_damaged_files_are_seen_by_the_next_load(tmp_path):
    assert load_dataset(write(tmp_path, CLEAN))["test"]["label"][:] == [0, 0, 1, 1]
    (tmp_path / "test/café/2.png").rename(tmp_path / "test/dog/0.png")
    assert load_dataset(tmp_path)["test"]["label"][:] == [0, 1, 1, 1]
    (tmp_path / "test/dog/0.png").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"dog/0\.png: it is not an image"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cats/1.png", "cats/2.png"], "one class only"),
        (["train/a/1.png", "val/a/1.png", "validation/a/1.png"], "both 'val' and 'validation'"),
        (["train/a/1.png", "train/b/1.png", "train/2.png"], "2.png lies in no class folder"),
        (["cat/train/1.png", "cat/test/1.png", "dog/train/1.png"], "Put splits above classes"),
        (["a/1.png", "b/1.png", "b/IMG_1.DNG"], "IMG_1.DNG"),
        (["seg_train/a/1.png", "seg_test/a/1.png"], "look like splits"),
        (["a/1.png", "b/1.mp4"], "mixes videos"),
        (["train/a/1.png", "test/a/1.doc"], "holds no images"),
        (["notes.doc"], "holds no images"),
        (["a/1.png", os.fsdecode(b"b/caf\xe9.png")], "not valid Unicode"),
    ],
    ids=range(10),
)
def test_what_is_ambiguous_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, names))


@pytest.mark.parametrize(("target", "message"), [("gone.png", "link.png"), ("..", "a link to a folder that holds it")])
def test_bad_links_are_named(tmp_path, target, message):
    (write(tmp_path, CLEAN) / "train/dog/link.png").symlink_to(target)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


def test_video_folders_keep_groups_together(tmp_path):
    names = [
        f"{name}/v_{name}_g0{group}_c0{cut}.avi" for name in ("Run", "Sit") for group in range(5) for cut in (1, 2)
    ]
    data = load_dataset(write(tmp_path, {name: video(3 + at) for at, name in enumerate([*names, "Sit/mine.MP4"])}))
    assert data["train"].column_names == ["video", "label", "group"]
    assert len(data["train"]) + len(data["test"]) == len(files_in(tmp_path))
    assert not set(data["train"]["group"]) & set(data["test"]["group"])
    assert len({*data["train"]["group"], *data["test"]["group"]}) == 11


def test_a_seeded_split_keeps_copies_on_one_side(tmp_path):
    files = {f"{'ab'[at % 2]}/{at} copy {copy}.png": encoded(noise(at)) for at in range(20) for copy in range(3)}
    train, test = ({row["image"] for row in rows} for rows in contents(load_dataset(write(tmp_path, files))).values())
    assert (len(train), len(test)) == (16, 4) and not train & test


def test_digits():
    data = load_dataset("digits")
    assert data.num_rows == {"train": 1438, "test": 359}
    assert np.bincount(data["test"]["label"]).tolist() == [36, 36, 35, 37, 36, 36, 36, 36, 35, 36]
    assert data["test"][0]["image"].size == (8, 8)
    assert describe(data).class_names == tuple("0123456789")


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("stl-10", {}, "Did you mean 'stl10'"),
        ("./no/such/folder", {}, "does not exist"),
        ("stl10", {"data_dir": "no/such/folder"}, "does not exist"),
        ("ucf101", {"config": 4, "data_dir": "."}, "split1, split2, split3"),
        ("digits", {"config": "fold0"}, "no configs"),
        ("digits", {"data_dir": "."}, "data_dir applies to"),
        ("digits", {"depth_scale": 0}, "positive"),
        (__file__, {}, "not a folder"),
        (None, {}, "Expected a dataset"),
    ],
    ids=range(9),
)
def test_bad_arguments(path, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(path, **options)
