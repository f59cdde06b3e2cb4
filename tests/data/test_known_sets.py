"""Miniatures of the published sets, in their real layouts, beside torchvision's readers."""

import io
import json
import pickle

import numpy as np
import pytest
import scipy.io
from PIL import Image
from torchvision import datasets as vision

import cmc_eval
from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from cmc_eval.data.sources.official.imagenet import classes, subset_wnids
from tests.data.builders import encoded, files_in, noise, notes_of, tarred, write
from tests.tiny import tiny_encoder

SPLITS = {"train": "train", "validation": "val", "test": "test"}


def photos(names):
    return {name: encoded(noise(seed), "JPEG") for seed, name in enumerate(names)}


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def matlab(**variables):
    scipy.io.savemat(buffer := io.BytesIO(), variables)
    return buffer.getvalue()


def assert_same(split, theirs, column="label", convert=np.asarray):
    assert len(split) == len(theirs) > 0
    for row, (image, target) in zip(split, theirs, strict=True):
        np.testing.assert_array_equal(row["image"], image)
        np.testing.assert_array_equal(row[column], convert(target))
    if column == "label":
        assert split.features["label"].names == list(theirs.classes)


def write_voc(root):
    stems = [f"2008_{number:06d}" for number in range(24)]
    files = photos(f"JPEGImages/{stem}.jpg" for stem in [*stems, "2009_000001"])
    for seed, stem in enumerate(stems):
        mask = Image.fromarray(np.array([0, 15, 8, 255], np.uint8)[noise(seed)[..., 0] % 4])
        mask.putpalette(noise(size=(16, 16)).tobytes())
        files |= {f"{folder}/{stem}.png": encoded(mask) for folder in ("SegmentationClass", "SegmentationObject")}
        files[f"Annotations/{stem}.xml"] = "<annotation/>"
    parts = {"train": stems[:3:-1], "val": stems[:4], "trainval": stems, "test": ["2009_000001"]}
    files |= {f"ImageSets/Segmentation/{name}.txt": lines(own) for name, own in parts.items()}
    write(root / "VOCdevkit" / "VOC2012", files | {"ImageSets/Main/train.txt": lines(stems[:4])})
    return root


@pytest.mark.parametrize("given", ["", "VOCdevkit", "VOCdevkit/VOC2012"])
def test_voc(tmp_path, given):
    data = load_dataset(write_voc(tmp_path) / given)
    assert list(data) == ["train", "validation"]
    for split in data:
        assert_same(data[split], vision.VOCSegmentation(tmp_path, image_set=SPLITS[split]), "mask")
    facts = describe(data)
    assert (len(facts.class_names), facts.class_names[15], facts.ignore_index) == (21, "person", 255)
    assert facts.partial and notes_of(facts) == (
        "laid out as PASCAL VOC, but train has 20 items, not 1,464, validation has 4 items, not 1,449",
    )


def test_a_run_on_voc_segments_and_says_what_it_read(tmp_path, caplog):
    archive = write(tmp_path, {"voc.tar": tarred(files_in(write_voc(tmp_path / "raw")))}) / "voc.tar"
    with caplog.at_level("INFO"):
        result = cmc_eval.probe(tiny_encoder(), archive, epochs=1)
    assert (result.task, result.dataset["test_size"]) == ("segmentation", 4)
    assert result.dataset["read"] == (
        "voc (layout voc) as segmentation, 21 classes (background, aeroplane, bicycle and 18 more); train 20, "
        "validation 4, from ImageSets/Segmentation; groups: each image, with its copies"
    )
    assert caplog.text.count(f"Read {result.dataset['read']}.") == 1


@pytest.mark.parametrize("wrapped", [False, True])
def test_cityscapes(tmp_path, wrapped):
    files = {}
    for seed, (split, city) in enumerate([("train", "aachen"), ("val", "lindau"), ("test", "bonn")]):
        stem, ids = f"{split}/{city}/{city}_000000_000019", noise(seed)[..., 0] % 34
        files |= {
            f"leftImg8bit/{stem}_leftImg8bit.png": encoded(noise(seed)),
            f"gtFine/{stem}_gtFine_polygons.json": "{}",
        }
        files |= {f"gtFine/{stem}_gtFine_{kind}.png": encoded(noise(9)) for kind in ("color", "instanceIds")}
        files[f"gtFine/{stem}_gtFine_labelIds.png"] = encoded(ids)
    write(tmp_path / "plain", files)
    write(tmp_path / "wrapped", {f"{name.partition('/')[0]}_trainvaltest/{name}": each for name, each in files.items()})
    data = load_dataset(tmp_path / ("wrapped" if wrapped else "plain"))
    train_ids = np.array([each.train_id for each in vision.Cityscapes.classes[:34]])
    assert list(data) == ["train", "validation"]
    for split in data:
        theirs = vision.Cityscapes(tmp_path / "plain", SPLITS[split], target_type="semantic")
        assert_same(data[split], theirs, "mask", lambda ids: train_ids[np.asarray(ids)])
    assert describe(data).class_names == tuple(
        each.name for each in vision.Cityscapes.classes if not each.ignore_in_eval
    )


def test_ade20k(tmp_path):
    stems = ["training/ADE_train_00000001", "training/ADE_train_00000002", "validation/ADE_val_00000001"]
    files = photos(f"images/{stem}.jpg" for stem in stems)
    files |= {f"annotations/{stem}.png": encoded(noise(seed)[..., 0] % 151) for seed, stem in enumerate(stems)}
    table = ["Idx\tRatio\tTrain\tVal\tName", *(f"{at}\t0.1\t9\t1\tthing {at}, object" for at in range(1, 151))]
    files |= {"objectInfo150.txt": lines(table), "sceneCategories.txt": lines(f"{stem[-18:]} abbey" for stem in stems)}
    data = load_dataset(write(tmp_path / "ADEChallengeData2016", files).parent)
    facts = describe(data)
    assert data.num_rows == {"train": 2, "validation": 1}
    assert (len(facts.class_names), facts.class_names[150], facts.ignore_index) == (151, "thing 150, object", 0)
    np.testing.assert_array_equal(data["validation"][0]["mask"], noise(2)[..., 0] % 151)


@pytest.mark.parametrize("has_class_list", [True, False])
def test_food101(tmp_path, has_class_list):
    ids = {"train": [100, 31, 7], "test": [52, 8]}
    listed = {
        split: {name: [f"{name}/{at}" for at in sorted(own, key=str)] for name in ("apple_pie", "pho")}
        for split, own in ids.items()
    }
    files = photos(f"images/{stem}.jpg" for own in listed.values() for stems in own.values() for stem in stems)
    for split, own in listed.items():
        files |= {f"meta/{split}.json": json.dumps(own), f"meta/{split}.txt": lines(sum(own.values(), []))}  # noqa: RUF017
    files |= {"meta/labels.txt": "Apple pie\nPho\n"} | (
        {"meta/classes.txt": "apple_pie\npho\n"} if has_class_list else {}
    )
    data = load_dataset(write(tmp_path / "food-101", files))
    for split in ids:
        assert_same(data[split], vision.Food101(tmp_path, split))


def test_pets(tmp_path):
    breeds = ["Abyssinian", "american_bulldog", "Bengal"]  # not the order in which they sort
    parts = {"trainval": [100, 2], "test": [11]}
    files = photos(f"images/{breed}_{at}.jpg" for breed in breeds for at in (100, 2, 11, 999))
    files |= {f"annotations/trimaps/{name[7:-4]}.png": encoded(noise()[..., 0]) for name in files}
    for name, own in parts.items():
        files[f"annotations/{name}.txt"] = lines(
            f"{breed}_{at} {n} 1 1" for n, breed in enumerate(breeds, 1) for at in own
        )
    data = load_dataset(write(tmp_path / "oxford-iiit-pet", files | {"images/Abyssinian_100.mat": b"?"}))
    assert_same(data["train"], vision.OxfordIIITPet(tmp_path, "trainval"))
    assert_same(data["test"], vision.OxfordIIITPet(tmp_path, "test"))


def test_flowers(tmp_path, monkeypatch):
    monkeypatch.setattr(vision.Flowers102, "_check_integrity", lambda self: True)
    files = photos(f"jpg/image_{number:05d}.jpg" for number in range(1, 8))
    files["imagelabels.mat"] = matlab(labels=np.array([77, 77, 1, 102, 1, 102, 77], np.uint8))
    files["setid.mat"] = matlab(trnid=[5, 1, 4], valid=[2, 3], tstid=[7, 6])
    data = load_dataset(write(tmp_path / "flowers-102", files))
    for split, name in SPLITS.items():
        assert_same(data[split], vision.Flowers102(tmp_path, name))


def test_cars(tmp_path):
    files = photos(f"cars_{split}/{number:05d}.jpg" for split in ("train", "test") for number in (1, 2))
    table = np.array([(2, "00001.jpg"), (1, "00002.jpg")], [("class", "O"), ("fname", "O")])
    files |= dict.fromkeys(("devkit/cars_train_annos.mat", "cars_test_annos_withlabels.mat"), matlab(annotations=table))
    files["devkit/cars_meta.mat"] = matlab(class_names=np.array(["Ram C/V Cargo Van", "Audi S4"], object))
    data = load_dataset(write(tmp_path / "stanford_cars", files))
    for split in ("train", "test"):
        assert_same(data[split], vision.StanfordCars(tmp_path, split))


def test_dtd_and_its_ten_splits(tmp_path):
    names = [f"{name}/{name}_{at:04d}.jpg" for at in range(15) for name in ("banded", "woven")]
    files = photos(f"images/{name}" for name in names) | {
        "imdb/imdb.mat": b"?",
        "labels/labels_joint_anno.txt": lines(names),
    }
    for number in range(1, 11):
        turned = np.roll(names, 2 * number).reshape(3, -1)
        files |= {f"labels/{name}{number}.txt": lines(own) for name, own in zip(SPLITS.values(), turned, strict=True)}
    write(tmp_path / "dtd" / "dtd", files)
    for config, partition in ((None, 1), (7, 7)):
        for split, rows in load_dataset(tmp_path, config).items():
            assert_same(rows, vision.DTD(tmp_path, SPLITS[split], partition))
    assert len(cmc_eval.probe(tiny_encoder(), tmp_path, all_splits=True, l2=1).details["splits"]) == 10


@pytest.mark.parametrize("level", ["variant", "family", "manufacturer"])
def test_aircraft(tmp_path, level):
    levels = {"variant": ["F-16A/B", "Cessna 172"], "family": ["F-16", "Boeing 707"], "manufacturer": ["Z", "A B"]}
    files = photos(f"images/{number:07d}.jpg" for number in range(6))
    for (name, own), plural in zip(levels.items(), ("variants", "families", "manufacturers"), strict=True):
        files[f"{plural}.txt"] = lines(own)
        for at, split in enumerate(SPLITS.values()):
            files[f"images_{name}_{split}.txt"] = lines([f"{2 * at + 1:07d} {own[0]}", f"{2 * at:07d} {own[1]}"])
    write(tmp_path / "fgvc-aircraft-2013b" / "data", files)
    for split, rows in load_dataset(tmp_path, None if level == "variant" else level).items():
        assert_same(rows, vision.FGVCAircraft(tmp_path, SPLITS[split], level))


def test_tiny_imagenet(tmp_path):
    wnids = ["n02124075", "n01443537"]
    names = [f"train/{wnid}/images/{wnid}_{at}.JPEG" for wnid in wnids for at in (0, 1)]
    files = photos([*names, "val/images/val_0.JPEG", "val/images/val_1.JPEG", "test/images/test_0.JPEG"])
    files |= {f"train/{wnid}/{wnid}_boxes.txt": f"{wnid}_0.JPEG\t0\t1\t2\t3\n" for wnid in wnids}
    files |= {"wnids.txt": lines(wnids), "words.txt": lines(f"{wnid}\tthing" for wnid in wnids)}
    files["val/val_annotations.txt"] = lines(f"val_{at}.JPEG\t{wnid}\t0\t1\t2\t3" for at, wnid in enumerate(wnids))
    data = load_dataset(write(tmp_path, files))
    assert_same(data["train"], vision.ImageFolder(tmp_path / "train"))
    assert (data["validation"]["label"][:], data["test"]["label"][:]) == ([1, 0], [-1])


def test_cub(tmp_path):
    names = ["001.Albatross/a_1.jpg", "001.Albatross/a_2.jpg", "002.Auklet/b_1.jpg", "002.Auklet/b_2.jpg"]
    tables = {"images": names, "classes": ["001.Albatross", "002.Auklet"], "image_class_labels": [1, 1, 2, 2]}
    tables["train_test_split"] = [0, 1, 1, 1]
    files = {f"{name}.txt": lines(f"{at} {cell}" for at, cell in enumerate(own, 1)) for name, own in tables.items()}
    data = load_dataset(write(tmp_path / "CUB_200_2011", files | photos(f"images/{name}" for name in names)))
    assert (data["train"]["label"][:], data["test"]["label"][:]) == ([0, 1, 1], [0])


@pytest.mark.parametrize("reader", [vision.CIFAR10, vision.CIFAR100])
def test_cifar(tmp_path, monkeypatch, reader):
    """torchvision reads the Python version, which holds the same records."""
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    rng, names, is_100 = np.random.default_rng(0), ["ship", "cat", "frog"], reader is vision.CIFAR100
    binary = (
        {"fine_label_names.txt": lines(names), "coarse_label_names.txt": "a\nb\n"}
        if is_100
        else {"batches.meta.txt": lines([*names, ""])}
    )
    pickled = {reader.meta["filename"]: pickle.dumps({reader.meta["key"]: names})}
    for name, _ in [*reader.train_list, *reader.test_list]:
        pixels, labels = rng.integers(0, 256, (4, 3072), np.uint8), rng.integers(0, 3, (4, 1), np.uint8)
        binary[f"{name}.bin"] = np.hstack([*[labels % 2] * is_100, labels, pixels]).tobytes()
        pickled[name] = pickle.dumps({"data": pixels, "labels": labels[:, 0].tolist()})
    write(tmp_path / "python" / reader.base_folder, pickled)
    data = load_dataset(write(tmp_path / "binary", binary))
    for split in ("train", "test"):
        assert_same(data[split], reader(tmp_path / "python", train=split == "train"))
    if is_100:
        assert load_dataset(tmp_path / "binary", "coarse")["test"]["label"][:] == [
            label % 2 for label in data["test"]["label"]
        ]
    with pytest.raises(InputError, match="pickles could run code"):
        load_dataset(tmp_path / "python")
    assert_same(
        load_dataset({"test": reader(tmp_path / "python", train=False)})["test"],
        reader(tmp_path / "python", train=False),
    )
    write(tmp_path / "binary", {f"{reader.test_list[0][0]}.bin": b"cut"})
    with pytest.raises(InputError, match="is truncated"):
        load_dataset(tmp_path / "binary")


@pytest.mark.parametrize(
    ("name", "folders", "labels", "among"),
    [
        ("imagenetv2-matched-frequency-format-val", ["0", "10", "2", "999"], [0, 2, 10, 999], 0),
        ("imagenet-r", ["n01443537", "n12267677"], [1, 988], 200),
        ("imagenet-a", ["n01498041", "n12267677"], [6, 988], 200),
        ("sketch", ["n01440764", "n15075141"], [0, 999], 0),
    ],
)
def test_shifted_imagenets(tmp_path, name, folders, labels, among):
    data = load_dataset(write(tmp_path / name, [f"{folder}/1.png" for folder in folders]).parent)
    facts = describe(data)
    assert (list(data), data["test"]["label"][:]) == (["test"], labels)
    assert (facts.class_names, len(facts.class_subset)) == (tuple(classes().values()), among)
    assert describe(load_dataset(tmp_path, layout="classes")).class_names == tuple(sorted(folders))


def test_a_renamed_imagenet_r_is_known_by_its_classes_and_other_wnid_folders_stay_as_they_are(tmp_path):
    names = [f"{wnid}/1.png" for wnid in subset_wnids("r")]
    assert describe(load_dataset(write(tmp_path / "shifted", names))).layout == "imagenet_r"
    assert describe(load_dataset(write(tmp_path / "mine", names[:10]))).layout == "classes"


@pytest.mark.parametrize("token", ["results_20130124.token", "Flickr8k.token.txt"])
def test_flickr(tmp_path, token):
    names = ["1.jpg", "2.jpg", "3.jpg"]
    text = lines(f'{name}#{at}\t"Two" dogs , {at} cats ; {name[0]} owls' for name in names for at in range(5))
    write(tmp_path, photos(f"photos/{name}" for name in names) | {token: text})
    theirs = vision.Flickr30k(tmp_path / "photos", tmp_path / token)
    assert_same(load_dataset(tmp_path)["test"], theirs, "captions")
    if token.endswith(".txt"):
        lists = {
            f"Flickr_8k.{split}Images.txt": name for split, name in zip(("dev", "train", "test"), names, strict=True)
        }
        write(tmp_path, lists | {token: text + "4.jpg.1#0\tlost\n", "Flickr8k.lemma.token.txt": text})
        assert {name: rows["captions"][:] for name, rows in load_dataset(tmp_path).items()} == {
            split: [theirs[at][1]] for split, at in (("train", 1), ("validation", 0), ("test", 2))
        }


def test_faults_of_a_known_set_are_named(tmp_path):
    home = write_voc(tmp_path) / "VOCdevkit" / "VOC2012"
    with pytest.raises(InputError, match="does not hold DTD"):
        load_dataset(tmp_path, layout="dtd")
    with pytest.raises(InputError, match="Did you mean 'voc'"):
        load_dataset(tmp_path, layout="voc1")
    (home / "SegmentationClass" / "2008_000007.png").unlink()
    with pytest.raises(InputError, match=r"missing: .*2008_000007\.png"):
        load_dataset(tmp_path)
    write(home.with_name("VOC2007"), files_in(home))
    with pytest.raises(InputError, match=r"VOC2007 and .*VOC2012 hold a dataset"):
        load_dataset(tmp_path)
