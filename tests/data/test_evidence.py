"""Folders that could be read in more than one way: lists, tables, paired folders and units."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cmc_eval
from cmc_eval import InputError, load_dataset
from cmc_eval.data.content import undecoded
from cmc_eval.data.facts import describe
from tests.data.builders import encoded, noise, notes_of, write
from tests.tiny import CLASS_NAMES, tinted_split, tiny_encoder

PETS = [f"{name}/{name[0]}{at}.png" for name in ("cat", "dog") for at in range(4)]
HELD = ["cat/c1.png", "dog/d2.png"]
KEPT = [name for name in PETS if name not in HELD]


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def files(split):
    return ["/".join(Path(cell["path"]).parts[-2:]) for cell in undecoded(split)["image"]]


def labels(split):
    return split.features["label"].int2str(split["label"][:])


def both(template, form=str):
    return {template.format("train"): lines(map(form, KEPT)), template.format("test"): lines(map(form, HELD))}


LISTS = {
    "plain": both("{}.txt"),
    "no suffixes": both("splits/{}_list.txt", lambda name: name[:-4]),
    "ids alone": both("ImageSets/{}.txt", lambda name: name[4:-4]),
    "with numbers": both("{}list01.txt", lambda name: f"{name} {int('dog' in name)}"),
    "windows": both("{}Images.txt", lambda name: "D:\\data\\" + name.replace("/", "\\") + "\r"),
    "headed": {name: f"Image file\n{text}" for name, text in both("{}.csv").items()},
    "the test list alone": {"test.lst": lines(HELD)},
    "with trainval": both("{}.txt") | {"trainval.txt": lines(KEPT)},
    "one table": {
        "partition.csv": lines(["File,Set", *(f"{name},{'Test' if name in HELD else 'Train'}" for name in PETS)])
    },
    "a flag": {"info.csv": lines(["path,is_train", *(f"{name},{name in KEPT}" for name in PETS)])},
    "json": {"splits.json": json.dumps({"train": KEPT, "test": HELD})},
    "json with labels": {
        "split_zhou.json": json.dumps({"train": [[n, 0, n[:3]] for n in KEPT], "test": [[n, 0, n[:3]] for n in HELD]})
    },
}


@pytest.mark.parametrize("form", LISTS)
def test_lists_give_the_split(tmp_path, form):
    write(tmp_path / "images", PETS)
    data = load_dataset(write(tmp_path, LISTS[form]))
    assert {name: files(rows) for name, rows in data.items()} == {"train": KEPT, "test": HELD}
    assert (labels(data["test"]), notes_of(describe(data))) == (["cat", "dog"], ())


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"train.txt": lines(KEPT)}, "leaves train.txt unused.*--layout classes"),
        ({"exclude.txt": lines(HELD)}, "leaves exclude.txt unused"),
        ({"train.txt": "anna\nbo\n", "test.txt": "cy\n"}, "leaves test.txt, train.txt unused"),
        ({"labels.xlsx": b"PK"}, "leaves labels.xlsx unused"),
        (
            {"info.csv": lines(["file,label", *(f"{name},{'xy'[at % 2]}" for at, name in enumerate(PETS))])},
            "--layout table.*--layout classes",
        ),
        (
            {"labels.csv": lines(["file,label", *(f"{name},{'dog' if name in HELD else name[:3]}" for name in PETS)])},
            "more than one way",
        ),
    ],
)
def test_evidence_that_class_folders_would_pass_over_is_refused_until_a_layout_is_given(tmp_path, extra, message):
    write(write(tmp_path, PETS), extra)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)
    facts = describe(load_dataset(tmp_path, layout="classes"))
    assert facts.class_names == ("cat", "dog") and min(extra) in notes_of(facts)[0]


@pytest.mark.parametrize(
    "extra",
    [
        {"labels.csv": lines(["file,label", *(f"{name},{name[:3]}" for name in PETS)])},
        {"sizes.csv": lines(["file,width,height", *(f"{name},12,8" for name in PETS)])},
        {"all.txt": lines(PETS), "labels.txt": "cat\ndog\n", "notes.txt": 'We took "these,\nin 2020'},
        {"label_map.csv": "id,label\n0,cat\n1,dog\n", "config.json": '{"lr": 1, "tags": ["a"]}', "broken.json": "{"},
        {f"{name[:-4]}.txt": "0 0.5 0.5 1 1" for name in PETS},
    ],
)
def test_files_that_say_nothing_new_change_nothing(tmp_path, extra):
    plain, cluttered = (
        load_dataset(write(tmp_path / "a", PETS)),
        load_dataset(write(write(tmp_path / "b", PETS), extra)),
    )
    assert {name: (files(rows), labels(rows)) for name, rows in plain.items()} == {
        name: (files(rows), labels(rows)) for name, rows in cluttered.items()
    }


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (both("{}.txt") | {"val.txt": HELD[0]}, r"puts .*c1\.png in a second split"),
        (both("{}.txt") | {"test.txt": "cat/d2.png"}, r"line 1 names 'cat/d2\.png', which is not in"),
    ],
)
def test_faults_of_lists_are_named(tmp_path, lists, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(write(tmp_path, PETS), lists))


@pytest.mark.parametrize(
    ("folders", "table", "header"),
    [
        (("batch0", "batch1"), "labels.csv", "file_name,label"),
        (("part_a", "part_b"), "annotations.tsv", "Photo\tSpecies"),
        (("day1", "day2"), "data.csv", "img,class"),
    ],
)
def test_a_table_outranks_the_folders_that_hold_its_files(tmp_path, folders, table, header):
    names, mark = [f"{folders[at % 2]}/{at}.png" for at in range(12)], header.strip("abcdefghijklmnopqrstuvwxyz_PS")
    rows = [f"{name}{mark}{'owl' if at < 6 else 'yak'}" for at, name in enumerate(names)]
    assert describe(load_dataset(write(write(tmp_path, names), {table: lines([header, *rows])}))).class_names == (
        "owl",
        "yak",
    )


@pytest.mark.parametrize(
    ("header", "example", "answer"),
    [
        ("id,label", "sample_submission.csv", lambda at: CLASS_NAMES[at % 2]),
        ("id_code,diagnosis", "answers.csv", lambda at: "red"),
    ],
)
def test_a_competitions_sample_answer_is_not_the_truth(tmp_path, header, example, answer):
    train = tinted_split(60, 0)
    write(tmp_path, {f"train/a{at}.png": encoded(row["image"]) for at, row in enumerate(train)})
    write(tmp_path, {f"test/b{at}.png": encoded(row["image"]) for at, row in enumerate(tinted_split(9, 1))})
    write(
        tmp_path,
        {"train.csv": lines([header, *(f"a{at},{CLASS_NAMES[label]}" for at, label in enumerate(train["label"]))])},
    )
    data = load_dataset(write(tmp_path, {example: lines([header, *(f"b{at},{answer(at)}" for at in range(9))])}))
    assert data.num_rows == {"train": 48, "validation": 12, "test": 9} and set(data["test"]["label"]) == {-1}
    result = cmc_eval.probe(tiny_encoder(), tmp_path)
    assert result.scores["top1_accuracy"] == 1 and any(example in note for note in result.notes)


def pairs(first, second, other, names=range(6)):
    found = {f"{first}/{name}.png": encoded(noise(seed)) for seed, name in enumerate(names)}
    return found | {f"{second}/{name}.png": encoded(other(noise(seed))) for seed, name in enumerate(names)}


def as_mask(pixels):
    return pixels[..., 0] % 3


@pytest.mark.parametrize(
    ("first", "second", "column"),
    [
        ("img", "gt", "mask"),
        ("RGB", "ground_truth", "mask"),
        ("images", "depth", "depth"),
        ("rgb", "depth_maps", "depth"),
    ],
)
def test_paired_folders_with_telling_names(tmp_path, first, second, column):
    assert describe(load_dataset(write(tmp_path, pairs(first, second, as_mask)))).columns == ("image", column)


@pytest.mark.parametrize(
    "content",
    [
        pairs("A", "B", as_mask),
        pairs("A", "B", lambda pixels: pixels[..., 0].astype(np.uint16) * 99),
        pairs("A", "B", lambda pixels: pixels // 2 + 100),
        pairs(
            "A",
            "B",
            lambda pixels: pixels[::-1].copy(),
            ["lake", "hill", "barn", "mill", "pier", "dune", "fort", "cave"],
        ),
    ],
    ids=["masks", "depth", "hazy", "same names"],
)
def test_other_folders_that_pair_file_by_file_are_no_classes(tmp_path, content):
    with pytest.raises(InputError, match=r"pair file by file.*--columns image=A,mask=B"):
        load_dataset(write(tmp_path, content))
    assert describe(load_dataset(tmp_path, columns={"image": "A", "mask": "B"})).columns == ("image", "mask")
    assert describe(load_dataset(tmp_path, layout="classes", value_range=(0, 30_000))).class_names == ("A", "B")


@pytest.mark.parametrize("names", [("cat", "dog"), ("mask", "no_mask"), ("normal", "pneumonia")])
def test_classes_whose_files_are_numbered_alike_are_classes(tmp_path, names):
    data = load_dataset(write(tmp_path, [f"{name}/img_{at:03d}.png" for name in names for at in range(8)]))
    assert describe(data).class_names == names


def test_masks_beside_a_table_or_another_paired_folder(tmp_path):
    write(
        tmp_path,
        pairs("images", "masks", as_mask)
        | {"labels.csv": lines(["id,label", *(f"{at},{'ab'[at % 2]}" for at in range(6))])},
    )
    with pytest.raises(InputError, match=r"--layout masks.*--layout table"):
        load_dataset(tmp_path)
    assert describe(load_dataset(tmp_path, layout="table")).class_names == ("a", "b")
    assert all(
        name.startswith("images/") for name in files(load_dataset(tmp_path, columns={"label": "label"})["train"])
    )
    (tmp_path / "labels.csv").unlink()
    with pytest.raises(InputError, match="leaves instances unused"):
        load_dataset(write(tmp_path, pairs("images", "instances", as_mask)))
    assert describe(load_dataset(tmp_path, layout="masks")).columns == ("image", "mask")
    assert "instances" in undecoded(load_dataset(tmp_path, columns={"mask": "instances"}))["train"][0]["mask"]["path"]


def test_masks_take_their_split_from_lists_or_come_from_a_table(tmp_path):
    write(tmp_path, pairs("images", "masks", as_mask) | {"train.txt": "0\n1\n2\n3\n", "val.txt": "5\n4\n"})
    assert files(load_dataset(tmp_path)["validation"]) == ["images/4.png", "images/5.png"]
    write(tmp_path, {"train.txt": "images/0.png masks/1.png\n", "val.txt": "images/1.png masks/0.png\n"})
    write(tmp_path, {"mine.csv": "photo,outline,split\nimages/0.png,masks/1.png,train\n"})
    row = load_dataset(tmp_path / "mine.csv", columns={"image": "photo", "mask": "outline"})["train"][0]
    np.testing.assert_array_equal(row["mask"], as_mask(noise(1)))


def test_masks_among_the_images_of_class_folders(tmp_path):
    write(write(tmp_path, PETS), {f"{name[:-4]}_mask.png": encoded(as_mask(noise())) for name in PETS})
    with pytest.raises(InputError, match=r"--layout masks.*--layout classes"):
        load_dataset(tmp_path)
    for layout, column in (("masks", "mask"), ("classes", "label")):
        data = load_dataset(tmp_path, layout=layout)
        assert (describe(data).columns[1], sum(data.num_rows.values())) == (column, 8)


def near_copies(name, units=40, copies=6):
    """Each unit has its own colour and a random label, so only a leak can score above chance."""
    rng, found = np.random.default_rng(0), {}
    for unit in range(units):
        label, picture = "ab"[unit % 2], np.kron(rng.integers(0, 250, (2, 2, 3)), np.ones((8, 8, 1), int))
        for copy in range(copies):
            found[name.format(label=label, unit=unit, own=unit // 2, copy=copy)] = encoded(
                (picture + rng.integers(0, 3, picture.shape)).astype(np.uint8)
            )
    return found


@pytest.mark.parametrize(
    "name",
    [
        "{label}/clip{own}/{copy:04d}.png",
        "{label}/x{unit}y/left/{copy}.png",
        "{label}/images/Patient_{unit}/{copy}.png",
    ],
)
def test_folders_below_the_class_are_units(tmp_path, name):
    data = load_dataset(write(tmp_path, near_copies(name)))
    train, test = (set(rows["group"]) for rows in data.values())
    assert (len(train), len(test)) == (32, 8) and not train & test
    result = cmc_eval.probe(tiny_encoder(), tmp_path, protocol="knn")
    assert (
        result.scores["top1_accuracy"] < 0.9
        and "groups: 40, from the folders below the classes" in result.dataset["read"]
    )


def test_a_patient_is_one_unit_under_every_class(tmp_path):
    data = load_dataset(write(tmp_path, near_copies("{label}/patient{own}/{copy}.png", copies=1)))
    assert len({group for rows in data.values() for group in rows["group"]}) == 20


@pytest.mark.parametrize("column", ["patient_id", "Subject", "videoID"])
@pytest.mark.parametrize("name", ["images/{unit}_{copy}_{label}.png", "{label}/{unit}_{copy}_{label}.png"])
def test_a_column_of_units(tmp_path, column, name):
    content = near_copies(name, 20, 3)
    rows = [f"{path},{path[-5]},{Path(path).name.partition('_')[0]}" for path in content]
    write(tmp_path, content | {"data.csv": lines([f"file,label,{column}", *rows])})
    for data in (load_dataset(tmp_path), load_dataset(tmp_path, columns={"group": column})):
        assert not set(data["train"]["group"]) & set(data["test"]["group"]) and len(set(data["test"]["group"])) == 4
    assert not any("--columns" in note for note in notes_of(describe(data)))


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (("photo", "sketch"), ("cat", "dog", "train")),
        (("mnist", "usps"), "012"),
        (("site1", "site2"), ("benign", "malign")),
    ],
)
def test_classes_below_domains(tmp_path, outer, inner):
    write(tmp_path, [f"{top}/{name}/{at}.png" for top in outer for name in inner for at in range(2)])
    with pytest.raises(InputError, match="--layout domains for the inner ones or --layout classes"):
        load_dataset(tmp_path)
    assert describe(load_dataset(tmp_path, layout="domains")).class_names == tuple(inner)
    facts = describe(load_dataset(tmp_path, layout="classes"))
    assert (facts.class_names, facts.columns) == (outer, ("image", "label"))
    assert "group" in describe(load_dataset(tmp_path, layout="groups")).columns


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
@pytest.mark.parametrize("options", [{}, {"num_labels": 2}])
def test_black_and_white_masks_are_two_classes(tmp_path, white, options):
    write(tmp_path, pairs("images", "masks", lambda pixels: (pixels[..., 0] > 99) * white, range(30)))
    result = cmc_eval.probe(tiny_encoder(), tmp_path, epochs=1, **options)
    assert result.dataset["classes"] == 2 and result.outcomes["reference"].sum(axis=0).all()
    assert result.outcomes["reference"].sum() == 6 * 12 * 8
    write(tmp_path, {"masks/29.png": encoded(np.ones((8, 12), np.uint8))})  # now 255 may be the unlabelled id
    assert np.max(load_dataset(tmp_path)["train"][0]["mask"]) == white


@pytest.mark.parametrize(("bits", "channels"), [(12, 1), (10, 3), (14, 1)])
def test_few_bits_in_a_sixteen_bit_file(tmp_path, bits, channels):
    import cv2

    values = np.rint(noise()[..., :channels] / 255 * (2**bits - 1)).astype(np.uint16)
    values[0, 0] = 2**bits - 1
    write(
        tmp_path,
        dict.fromkeys(("train/a/1.png", "train/b/1.png"), cv2.imencode(".png", values[..., ::-1])[1].tobytes()),
    )
    for data in (load_dataset(tmp_path, bit_depth=bits), load_dataset(dict(load_dataset(tmp_path)), bit_depth=bits)):
        [picture] = describe(data).pixels.planes(tmp_path / "train/a/1.png", channels=3)[:1]
        np.testing.assert_allclose(np.asarray(picture)[1:], noise()[1:, :, 0], atol=0.2)
    with pytest.raises(InputError, match=r"1\.png of train has the value .* beyond --bit-depth 8"):
        load_dataset(tmp_path, bit_depth=8)
    write(tmp_path, dict.fromkeys(("train/a/1.png", "train/b/1.png"), encoded(Image.new("L", (2, 2)))))
    with pytest.raises(InputError, match="has no 16-bit images"):
        load_dataset(tmp_path, bit_depth=bits)
