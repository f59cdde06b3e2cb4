"""The classification sets whose splits are lists of text."""

from collections.abc import Iterator
from pathlib import Path

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, marked_by, read_fields
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.files.text import read_lines

_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_AIRCRAFT_CLASSES = {"variant": "variants.txt", "family": "families.txt", "manufacturer": "manufacturers.txt"}


def _read_food(tree: Tree, root: Path, config: str) -> Listing:
    lists = {"train": "meta/train.txt", "test": "meta/test.txt"}
    items = []
    for split, [stem] in _listed_lines(root, lists, field_count=1):
        items.append(Item(str(root / f"images/{stem}.jpg"), {"label": stem.partition("/")[0]}, split))
    return Listing(items, ", ".join(lists.values()))


def _read_pets(tree: Tree, root: Path, config: str) -> Listing:
    lists = {"train": "annotations/trainval.txt", "test": "annotations/test.txt"}
    items = []
    breeds = {}
    for split, [stem, number, _, _] in _listed_lines(root, lists, field_count=4):
        breed = stem.rpartition("_")[0].replace("_", " ").title()
        breeds[int(number)] = breed
        items.append(Item(str(root / f"images/{stem}.jpg"), {"label": breed}, split))
    names = [breeds.get(number, f"class {number}") for number in range(1, max(breeds) + 1)]
    return Listing(items, ", ".join(lists.values()), names=names)


def _read_dtd(tree: Tree, root: Path, config: str) -> Listing:
    number = config.removeprefix("split")
    lists = {split: f"labels/{name}{number}.txt" for split, name in _SPLITS.items()}
    items = []
    for split, [file] in _listed_lines(root, lists, field_count=1):
        items.append(Item(str(root / f"images/{file}"), {"label": file.partition("/")[0]}, split))
    return Listing(items, ", ".join(lists.values()))


def _read_aircraft(tree: Tree, root: Path, config: str) -> Listing:
    lists = {split: f"images_{config}_{name}.txt" for split, name in _SPLITS.items()}
    items = []
    for split, [stem, class_name] in _listed_lines(root, lists, field_count=2):
        items.append(Item(str(root / f"images/{stem}.jpg"), {"label": class_name}, split))
    return Listing(items, ", ".join(lists.values()), names=read_lines(root / _AIRCRAFT_CLASSES[config]))


def _read_tiny_imagenet(tree: Tree, root: Path, config: str) -> Listing:
    items = []
    for folder in tree.filled_folders(root / "train"):
        items += [Item(path, {"label": folder.name}, "train") for path in tree.under(folder)]
    # Many training scripts move the validation images into a folder per class.
    validation_paths = {Path(path).name: path for path in tree.under(root / "val")}
    for line in read_lines(root / "val" / "val_annotations.txt"):
        name, wnid, *_ = line.split()
        path = validation_paths.get(name, str(root / "val" / "images" / name))
        items.append(Item(path, {"label": wnid}, "validation"))
    items += [Item(path, {"label": None}, "test") for path in tree.under(root / "test")]
    return Listing(items, "the folders, and val/val_annotations.txt")


def _read_cub(tree: Tree, root: Path, config: str) -> Listing:
    files = dict(read_fields(root / "images.txt", 2))
    class_names = dict(read_fields(root / "classes.txt", 2))
    class_of_image = dict(read_fields(root / "image_class_labels.txt", 2))
    train_flags = dict(read_fields(root / "train_test_split.txt", 2))
    items = []
    for image_id, file in files.items():
        class_name = class_names[class_of_image[image_id]]
        split = "train" if train_flags[image_id] == "1" else "test"
        items.append(Item(str(root / "images" / file), {"label": class_name}, split))
    return Listing(items, "train_test_split.txt", names=list(class_names.values()))


def _listed_lines(root: Path, lists: dict[str, str], field_count: int) -> Iterator[tuple[str, list[str]]]:
    """Yield the split and the fields of each line. `lists` has each split's file."""
    for split, file in lists.items():
        for fields in read_fields(root / file, field_count):
            yield split, fields


SETS = {
    "food101": KnownSet(
        "Food-101",
        marked_by("meta/train.txt", "meta/test.txt", "meta/classes.txt", "images"),
        _read_food,
        [{"train": 75_750, "test": 25_250}],
    ),
    "pets": KnownSet(
        "Oxford-IIIT Pet",
        marked_by("annotations/trainval.txt", "annotations/test.txt", "images"),
        _read_pets,
        [{"train": 3680, "test": 3669}],
    ),
    "dtd": KnownSet(
        "DTD",
        marked_by("labels/train1.txt", "labels/val1.txt", "labels/test1.txt", "images"),
        _read_dtd,
        [dict.fromkeys(_SPLITS, 1880)],
        configs=[f"split{number}" for number in range(1, 11)],
    ),
    "aircraft": KnownSet(
        "FGVC-Aircraft",
        marked_by("images_variant_train.txt", "images"),
        _read_aircraft,
        [{"train": 3334, "validation": 3333, "test": 3333}],
        configs=list(_AIRCRAFT_CLASSES),
    ),
    "tiny_imagenet": KnownSet(
        "Tiny-ImageNet",
        marked_by("val/val_annotations.txt", "train"),
        _read_tiny_imagenet,
        [{"train": 100_000, "validation": 10_000}],
    ),
    "cub200": KnownSet(
        "CUB-200-2011",
        marked_by("train_test_split.txt", "image_class_labels.txt", "images.txt"),
        _read_cub,
        [{"train": 5994, "test": 5794}],
    ),
}
