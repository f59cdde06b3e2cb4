"""The classification sets whose splits are lists of text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, fields, marked_by
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.files.text import read_lines

_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_AIRCRAFT_CLASSES = {"variant": "variants.txt", "family": "families.txt", "manufacturer": "manufacturers.txt"}


@dataclass(frozen=True)
class _Lists:
    """A list for each split. Its lines have `columns` values, of which the first tells the image."""

    file: str
    splits: Mapping[str, str]
    image: str
    class_of: Callable[[list[str]], str]
    columns: int = 1
    class_names: Callable[[Path, str, list[list[str]]], list[str]] | None = None  # sorted, unless this orders them

    def __call__(self, tree: Tree, home: Path, config: str) -> Listing:
        files = {
            split: self.file.format(split=own, config=config.removeprefix("split"))
            for split, own in self.splits.items()
        }
        rows = [(split, row) for split, file in files.items() for row in fields(home / file, self.columns)]
        items = [
            Item(str(home / self.image.format(row[0])), {"label": self.class_of(row)}, split) for split, row in rows
        ]
        names = self.class_names(home, config, [row for _, row in rows]) if self.class_names else ()
        return Listing(items, ", ".join(files.values()), names=names)


def _folder(row: list[str]) -> str:
    return row[0].partition("/")[0]


def _breed(row: list[str]) -> str:
    return row[0].rpartition("_")[0].replace("_", " ").title()


def _breeds(home: Path, config: str, rows: list[list[str]]) -> list[str]:
    known = {int(row[1]): _breed(row) for row in rows}
    return [known.get(number, f"class {number}") for number in range(1, max(known) + 1)]


def _aircraft_classes(home: Path, config: str, rows: list[list[str]]) -> list[str]:
    return read_lines(home / _AIRCRAFT_CLASSES[config])


def _read_tiny_imagenet(tree: Tree, home: Path, config: str) -> Listing:
    items = [
        Item(path, {"label": folder.name}, "train")
        for folder in tree.filled_folders(home / "train")
        for path in tree.under(folder)
    ]
    # Many training scripts move the validation images into a folder per class.
    places = {Path(path).name: path for path in tree.under(home / "val")}
    for name, wnid, *_ in map(str.split, read_lines(home / "val" / "val_annotations.txt")):
        items.append(Item(places.get(name, str(home / "val" / "images" / name)), {"label": wnid}, "validation"))
    items += [Item(path, {"label": None}, "test") for path in tree.under(home / "test")]
    return Listing(items, "the folders, and val/val_annotations.txt")


def _read_cub(tree: Tree, home: Path, config: str) -> Listing:
    files, classes, labels, in_train = (
        dict(fields(home / f"{name}.txt", 2))
        for name in ("images", "classes", "image_class_labels", "train_test_split")
    )
    items = [
        Item(
            str(home / "images" / file),
            {"label": classes[labels[number]]},
            "train" if in_train[number] == "1" else "test",
        )
        for number, file in files.items()
    ]
    return Listing(items, "train_test_split.txt", names=[*classes.values()])


SETS = {
    "food101": KnownSet(
        "Food-101",
        marked_by("meta/train.txt", "meta/test.txt", "meta/classes.txt", "images"),
        _Lists("meta/{split}.txt", {"train": "train", "test": "test"}, "images/{}.jpg", _folder),
        [{"train": 75_750, "test": 25_250}],
    ),
    "pets": KnownSet(
        "Oxford-IIIT Pet",
        marked_by("annotations/trainval.txt", "annotations/test.txt", "images"),
        _Lists("annotations/{split}.txt", {"train": "trainval", "test": "test"}, "images/{}.jpg", _breed, 4, _breeds),
        [{"train": 3680, "test": 3669}],
    ),
    "dtd": KnownSet(
        "DTD",
        marked_by("labels/train1.txt", "labels/val1.txt", "labels/test1.txt", "images"),
        _Lists("labels/{split}{config}.txt", _SPLITS, "images/{}", _folder),
        [dict.fromkeys(_SPLITS, 1880)],
        [f"split{number}" for number in range(1, 11)],
    ),
    "aircraft": KnownSet(
        "FGVC-Aircraft",
        marked_by("images_variant_train.txt", "images"),
        _Lists("images_{config}_{split}.txt", _SPLITS, "images/{}.jpg", lambda row: row[1], 2, _aircraft_classes),
        [{"train": 3334, "validation": 3333, "test": 3333}],
        list(_AIRCRAFT_CLASSES),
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
