"""PASCAL VOC, ADE20K's scene-parsing set and Cityscapes."""

from pathlib import Path

import numpy as np

from cmc_eval.data.source import Row
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, marked_by, read_fields
from cmc_eval.data.sources.layouts.paired_folders import listed_class_names
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.listing import list_folders
from cmc_eval.files.maps import encode_map, read_mask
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


def _read_voc(tree: Tree, root: Path, config: str) -> Listing:
    listing = Listing([], "ImageSets/Segmentation", facts={"ignore_index": _VOID})
    for split, name in (("train", "train"), ("validation", "val"), ("test", "test")):
        file = root / "ImageSets" / "Segmentation" / f"{name}.txt"
        if not file.exists():
            continue
        items = []
        for stem in read_lines(file):
            image = root / "JPEGImages" / stem
            mask = root / "SegmentationClass" / stem
            items.append(Item(f"{image}.jpg", {"mask": f"{mask}.png"}, split))
        if split != "test" or any(Path(item.truth["mask"]).exists() for item in items):  # withheld since 2008
            listing.items += items
    listing.names = listed_class_names(root, listing) or _VOC_CLASSES
    return listing


def _find_ade(tree: Tree) -> Path | None:
    root = tree.folder_with("objectInfo150.txt")
    if root is None and any((tree.root / "images" / "training").glob("ADE_train_*.jpg")):
        root = tree.root
    return root if root and (root / "annotations" / "training").is_dir() else None


def _read_ade(tree: Tree, root: Path, config: str) -> Listing:
    """Masks keep their ids: 0 is unlabelled, and 1 to 150 are the classes."""
    items = []
    for split, folder in (("train", "training"), ("validation", "validation")):
        for path in tree.under(root / "images" / folder):
            mask = root / "annotations" / folder / f"{Path(path).stem}.png"
            items.append(Item(path, {"mask": str(mask)}, split))
    names = _ade_class_names(root / "objectInfo150.txt")
    return Listing(items, names=["unlabelled", *names], facts={"ignore_index": 0})


def _ade_class_names(table: Path) -> list[str]:
    names = {}
    if table.exists():
        for number, *_, name in read_fields(table, 5):
            if number.isdecimal():  # not the header
                names[int(number)] = name
    return [names.get(number, f"class {number}") for number in range(1, max(names, default=150) + 1)]


def _find_cityscapes(tree: Tree) -> Path | None:
    return tree.root if _cityscapes_folder(tree, "leftImg8bit") and _cityscapes_folder(tree, "gtFine") else None


def _cityscapes_folder(tree: Tree, name: str) -> Path | None:
    """Return leftImg8bit/ or gtFine/. Each of the two archives may have been unpacked into a folder of its own."""
    archive_folders = [folder for folder in list_folders(tree.root) if folder.name.startswith(name)]
    for parent in (tree.root, *archive_folders):
        if (parent / name).is_dir():
            return parent / name
    return None


def _read_cityscapes(tree: Tree, root: Path, config: str) -> Listing:
    """The masks of its test split are blank, so that is left out."""
    images = _cityscapes_folder(tree, "leftImg8bit")
    masks = _cityscapes_folder(tree, "gtFine")
    assert images and masks
    items = []
    for split, folder in (("train", "train"), ("validation", "val")):
        for path in tree.under(images / folder):
            stem = str(Path(path).relative_to(images)).rpartition("_leftImg8bit")[0]
            items.append(Item(path, {"mask": f"{masks / stem}_gtFine_labelIds.png"}, split))
    names = list(_CITYSCAPES_CLASSES.values())
    return Listing(items, names=names, facts={"ignore_index": _VOID}, recode=_with_training_ids)


def _with_training_ids(row: Row) -> Row:
    ids = read_mask(row["mask"])
    name = source_name(row["mask"], "mask")
    if ((ids > max(_CITYSCAPES_CLASSES)) & (ids != _VOID)).any():
        raise InputError(f"{name} holds the id {ids[ids != _VOID].max()}, and Cityscapes' end at 33. Restore the file.")
    training_ids = np.full(256, _VOID, np.uint8)
    training_ids[list(_CITYSCAPES_CLASSES)] = range(len(_CITYSCAPES_CLASSES))
    return row | {"mask": {"bytes": encode_map(training_ids[ids]), "path": f"{name} (converted)"}}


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
