"""PASCAL VOC, ADE20K's scene-parsing set and Cityscapes."""

from pathlib import Path

import numpy as np

from cmc_eval.data.source import Row
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, fields, marked_by
from cmc_eval.data.sources.layouts.paired_folders import listed_class_names
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.images import encode_map, read_mask
from cmc_eval.files.listing import list_folders
from cmc_eval.files.text import read_lines

_VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_CITYSCAPES_CLASSES = {  # by label id, in the order of their training ids
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_VOID = 255


def _read_voc(tree: Tree, home: Path, config: str) -> Listing:
    listing = Listing([], "ImageSets/Segmentation", facts={"ignore_index": _VOID})
    for split, name in (("train", "train"), ("validation", "val"), ("test", "test")):
        file = home / "ImageSets" / "Segmentation" / f"{name}.txt"
        items = [
            Item(f"{home / 'JPEGImages' / stem}.jpg", {"mask": f"{home / 'SegmentationClass' / stem}.png"}, split)
            for stem in (read_lines(file) if file.exists() else ())
        ]
        if split != "test" or any(Path(item.truth["mask"]).exists() for item in items):  # withheld since 2008
            listing.items += items
    listing.names = listed_class_names(home, listing) or _VOC_CLASSES
    return listing


def _find_ade(tree: Tree) -> Path | None:
    has_its_names = any((tree.root / "images" / "training").glob("ADE_train_*.jpg"))
    home = tree.home_of("objectInfo150.txt") or (tree.root if has_its_names else None)
    return home if home and (home / "annotations" / "training").is_dir() else None


def _read_ade(tree: Tree, home: Path, config: str) -> Listing:
    """Masks keep their ids: 0 is unlabelled, and 1 to 150 are the classes."""
    items = [
        Item(path, {"mask": f"{home / 'annotations' / folder / Path(path).stem}.png"}, split)
        for split, folder in (("train", "training"), ("validation", "validation"))
        for path in tree.under(home / "images" / folder)
    ]
    table = home / "objectInfo150.txt"
    known = {int(row[0]): row[4] for row in fields(table, 5) if row[0].isdecimal()} if table.exists() else {}
    names = [known.get(number, f"class {number}") for number in range(1, max(known, default=150) + 1)]
    return Listing(items, names=["unlabelled", *names], facts={"ignore_index": 0})


def _find_cityscapes(tree: Tree) -> Path | None:
    return tree.root if all(_cityscapes_folder(tree, name) for name in ("leftImg8bit", "gtFine")) else None


def _cityscapes_folder(tree: Tree, name: str) -> Path | None:
    """Each of its two archives may have been unpacked into a folder of its own."""
    own = [each for each in list_folders(tree.root) if each.name.startswith(name)]
    return next((each / name for each in (tree.root, *own) if (each / name).is_dir()), None)


def _read_cityscapes(tree: Tree, home: Path, config: str) -> Listing:
    """The masks of its test split are blank, so that is left out."""
    images, masks = _cityscapes_folder(tree, "leftImg8bit"), _cityscapes_folder(tree, "gtFine")
    assert images and masks
    items = []
    for split, folder in (("train", "train"), ("validation", "val")):
        for path in tree.under(images / folder):
            stem = str(Path(path).relative_to(images)).rpartition("_leftImg8bit")[0]
            items.append(Item(path, {"mask": f"{masks / stem}_gtFine_labelIds.png"}, split))
    return Listing(
        items, names=[*_CITYSCAPES_CLASSES.values()], facts={"ignore_index": _VOID}, recode=_with_training_ids
    )


def _with_training_ids(row: Row) -> Row:
    ids, name = read_mask(row["mask"]), source_name(row["mask"], "mask")
    if ((ids > max(_CITYSCAPES_CLASSES)) & (ids != _VOID)).any():
        raise InputError(f"{name} holds the id {ids[ids != _VOID].max()}, and Cityscapes' end at 33. Restore the file.")
    lookup = np.full(256, _VOID, np.uint8)
    lookup[list(_CITYSCAPES_CLASSES)] = range(len(_CITYSCAPES_CLASSES))
    return row | {"mask": {"bytes": encode_map(lookup[ids]), "path": f"{name} (converted)"}}


SETS = {
    "voc": KnownSet(
        "PASCAL VOC",
        marked_by("ImageSets/Segmentation/train.txt", "JPEGImages"),
        _read_voc,
        [{"train": 1464, "validation": 1449}, {"train": 209, "validation": 213}],
    ),
    "ade20k": KnownSet("ADE20K", _find_ade, _read_ade, [{"train": 20_210, "validation": 2000}]),
    "cityscapes": KnownSet("Cityscapes", _find_cityscapes, _read_cityscapes, [{"train": 2975, "validation": 500}]),
}
