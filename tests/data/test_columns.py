import datasets
import numpy as np
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Image, Value

from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.sources.dataset_dict import standardize
from cmc_eval.files.maps import read_depth, read_mask
from tests.data.builders import contents, encoded, noise, notes_of, tarred, video, write

PICTURES = [encoded(noise(seed)) for seed in range(3)]


def split(image="image", types=None, **columns):
    dataset = Dataset.from_dict({image: PICTURES, **columns}).cast_column(image, Image())
    for name, feature in (types or {}).items():
        dataset = dataset.cast_column(name, feature)
    return dataset


def standard(**splits):
    """Also checks what holds for every dataset: the input is untouched, and a second pass changes nothing."""
    given = DatasetDict(splits)
    before = {name: (each.features.copy(), each.info.description) for name, each in given.items()}
    once = standardize(given)
    twice = standardize(once)
    assert before == {name: (each.features, each.info.description) for name, each in given.items()}
    assert (contents(once), describe(once)) == (contents(twice), describe(twice))
    return once


def class_names(dataset):
    return dataset.features["label"].int2str(dataset["label"][:])


@pytest.mark.parametrize(
    ("column", "values", "feature"),
    [
        ("cls", [10, 2, 10], Value("int32")),
        ("label", ["10", "2", "10"], Value("string")),
        ("breed", [0, 1, 0], ClassLabel(names=["10", "2"])),
        ("breed", ["10", "2", "10"], Value("string")),
    ],
)
def test_columns_are_found_by_type(column, values, feature):
    data = standard(val=split("jpg", {column: feature}, **{column: values, "image_id": [1, 2, 3]}))
    assert data.column_names == {"validation": ["image", "label"]}
    assert class_names(data["validation"]) == ["10", "2", "10"]
    assert ("'breed'" in str(notes_of(describe(data)))) == (column == "breed")


def test_a_column_named_label_beats_another_class_column():
    data = standard(train=split(types={"site": ClassLabel(names=["x", "y"])}, site=[0, 1, 1], label=["b", "b", "a"]))
    assert class_names(data["train"]) == ["b", "b", "a"]


def test_splits_share_one_set_of_classes():
    data = standard(train=split(label=["b", "c", "a"]), test=split(label=["c"] * 3))
    assert data["test"]["label"][:] == [2, 2, 2]
    own = {name: {"label": ClassLabel(names=names)} for name, names in [("train", ["b", "a"]), ("test", ["a", "c"])]}
    data = standard(**{name: split(types=types, label=[0, 1, 1]) for name, types in own.items()})
    assert data["train"].features == data["test"].features
    assert (class_names(data["train"]), class_names(data["test"])) == (["b", "a", "a"], ["a", "c", "c"])


def test_labels_follow_a_shuffle():
    data = standard(train=split(label=["a", "b", "c"]).select([2, 0]))
    assert contents(data)["train"] == [{"image": PICTURES[2], "label": 1}, {"image": PICTURES[0], "label": 0}]


@pytest.mark.parametrize("test", [{"label": [-1] * 3}, {"label": [None] * 3}, {}])
def test_withheld_labels(test):
    data = standard(train=split(label=[0, 1, 0]), test=split(**test))
    assert [is_unlabeled(each) for each in data.values()] == [False, True]
    assert describe(data).class_names == ("0", "1")


def test_caption_columns_are_joined():
    data = standard(test=split(caption_0=["a", "b", "c"], caption_1=["d", None, " "]))
    assert data["test"]["captions"][:] == [["a", "d"], ["b"], ["c"]]
    assert describe(data).columns == ("image", "captions")


def test_frames_held_as_arrays():
    image, depth = noise().transpose(2, 0, 1) / 255, noise()[None, ..., 0] / 32
    mask = noise()[..., 0].astype(int) % 14 - 1
    arrays = {"image": image, "segmentation": mask, "depth": depth, "normal": image}
    data = standard(val=Dataset.from_dict({name: [values.tolist()] for name, values in arrays.items()}))
    row = data["validation"][0]
    assert list(row) == ["image", "mask", "depth"]
    np.testing.assert_array_equal(row["image"], noise())
    np.testing.assert_array_equal(read_mask(row["mask"]), np.where(mask < 0, 255, mask))
    np.testing.assert_array_equal(read_depth(row["depth"]), depth[0])
    assert describe(data).ignore_index == 255


def test_a_mask_named_label():
    data = standard(train=split("pixel_values", {"label": Image()}, label=[encoded(noise()[..., 0])] * 3))
    assert data["train"].column_names == ["image", "mask"]


def test_videos_get_groups(tmp_path):
    names = ["Film_wave_f_nm_np1_fr_goo_1.avi", "Film_wave_u_cm_np2_le_med_2.avi", "mine.avi", None]
    cells = [{"bytes": video(frames + 1), "path": name} for frames, name in enumerate(names)]
    given = Dataset.from_dict({"video": cells, "label": ["wave"] * 4}).cast_column("video", datasets.Video())
    groups = standard(train=given)["train"]["group"][:]
    assert groups[0] == groups[1] and len(set(groups)) == 3
    given.to_parquet(tmp_path / "train.parquet")
    loaded = load_dataset(tmp_path)["train"]
    assert (loaded["group"][:], loaded[2]["video"]) == (groups, cells[2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: split(label=[0, 1, 0]), "Expected a DatasetDict"),
        (lambda: {"train": Dataset.from_dict({"text": ["a"]})}, "no image or video column"),
        (lambda: {"train": split(fine=[0, 1, 2], coarse=[0, 0, 1])}, "any of fine, coarse"),
        (lambda: {"train": split("left", {"right": Image()}, right=PICTURES)}, "any of the columns left, right"),
        (lambda: {"train": split(label=[0, 1, 0], caption=["a", "b", "c"])}, "several targets"),
        (lambda: {"train": split(prompt=["a", "b", "c"])}, "another value in every row"),
        (lambda: {"train": split(label=[0, -1, 1])}, "Row 1 of the train split has no label"),
        (lambda: {"train": split(label=[{"x": 1}] * 3, fold=[0, 0, 1])}, "'label' holds"),
        (lambda: {"train": split(label=[0.5, None, 2.0])}, "Row 1 of the train split has no numbers"),
        (lambda: {"train": split(label=[0, 1, 0]), "test": split(label=["a"] * 3)}, "same kind"),
        (lambda: {"train": split(caption=["a", "", "c"])}, "Row 1 of the train split has no caption"),
        (lambda: {"train": split(label=[0, 1, 0]).select([])}, "no rows"),
    ],
)
def test_what_is_ambiguous_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        standardize(data())


@pytest.mark.parametrize("streaming", [False, True])
def test_a_parquet_folder_with_a_chosen_column(tmp_path, streaming):
    types = {name: ClassLabel(names=["a", "b"]) for name in ("fine", "coarse")}
    split("img", types, fine=[0, 1, 0], coarse=[1, 1, 0]).to_parquet(tmp_path / "pets" / "data" / "valid-0.parquet")
    data = load_dataset(tmp_path / "pets", columns={"label": "coarse"}, streaming=streaming)
    assert [row["label"] for row in data["validation"]] == [1, 1, 0]
    assert describe(data).name == "pets"


def test_a_changed_or_damaged_parquet_file(tmp_path):
    for labels in ([0, 1, 0], [1, 1, 0]):
        split(label=labels).to_parquet(tmp_path / "train.parquet")
        assert load_dataset(tmp_path / "train.parquet")["train"]["label"][:] == labels
    write(tmp_path, {"train.parquet": b"PAR1"})
    with pytest.raises(InputError, match="Cannot load"):
        load_dataset(tmp_path)


def test_webdataset_shards(tmp_path):
    files = {}
    for number, picture in enumerate(PICTURES):
        files |= {f"{number}.jpg": picture, f"{number}.cls": str(number % 2).encode(), f"{number}.json": b'{"w": 1}'}
    data = load_dataset(write(tmp_path, {"imagenet1k-validation-00.tar": tarred(files)}))
    assert contents(data) == {"validation": [{"image": each, "label": n % 2} for n, each in enumerate(PICTURES)]}


def test_facts_survive_the_usual_operations(tmp_path):
    data = load_dataset("digits")
    changed = data.shuffle(0).filter(lambda label: label < 2, input_columns="label")
    changed.save_to_disk(tmp_path)
    assert describe(load_dataset(tmp_path)) == describe(standardize(changed)) == describe(data)


def test_frames_that_share_a_video_id_are_one_unit():
    first, second, third = standard(train=split(label=[0, 0, 1], video_id=["a", "a", "b"]))["train"]["group"]
    assert first == second != third
