"""images/ beside masks/, and perhaps depth/, with the splits above or below them."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import datasets
import numpy as np

from cmc_eval.errors import InputError, some
from cmc_eval.files.cells import file_cell
from cmc_eval.files.images import encode_map, read_depth, read_header, read_mask, turned
from cmc_eval.files.listing import IMAGE_SUFFIXES, composed, list_folders, suffix
from cmc_eval.files.text import read_text
from cmc_eval.loaders.content import file_keys
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.layouts.tree import Tree
from cmc_eval.loaders.source import Row, Source, Split
from cmc_eval.loaders.splits import SEEDED_NOTE, seeded_split, split_folders

_FOLDER_NAMES = {
    "image": "images?|imgs?|rgb",
    "mask": "masks?|labels?|annotations?|segmentations?",
    "depth": "depths?",
}
_NAME_ENDING = re.compile(r"[_.-](masks?|labels?|seg|gt|depth|image|img|rgb)$")
_READERS: dict[str, Callable[[str], np.ndarray]] = {"mask": read_mask, "depth": read_depth}
_MAP_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
_CLASS_LIST = "classes.txt"

Folders = dict[str, Path]  # by column
Frame = dict[str, str]  # a path per column


def mask_folder_source(tree: Tree) -> Source | None:
    """None when the folder has no masks."""
    layout = _layout(tree)
    if not any(folders.keys() >= {"image", "mask"} for folders in layout.values()):
        return None
    columns = [column for column in _FOLDER_NAMES if any(column in folders for folders in layout.values())]
    frames = {split: _frames(tree, split, folders, columns) for split, folders in layout.items()}
    class_list = tree.root / _CLASS_LIST
    names = [line.strip() for line in read_text(class_list).strip().splitlines()] if class_list.exists() else []
    used = [path for split in frames.values() for frame in split for path in frame.values()]
    notes = tree.notes_on_unused([*used, str(class_list)])
    if "" in frames:
        images = [frame["image"] for frame in frames[""]]
        parts = seeded_split([*map(tree.relative, images)], keys=file_keys(images, tree.cache_dir))
        frames = {split: [frames[""][row] for row in rows] for split, rows in parts.items()}
        notes += [SEEDED_NOTE] if "test" in frames else []
    splits = {
        split: Split(len(listed), partial(_rows, listed), partial(_files, listed)) for split, listed in frames.items()
    }
    features = datasets.Features({column: datasets.Image() for column in columns})
    return Source(DatasetFacts(tree.name, class_names=tuple(names), notes=tuple(notes)), features, splits)


def _layout(tree: Tree) -> dict[str, Folders]:
    if above := split_folders(tree.root):
        return {split: _column_folders(tree, folder) for split, folder in above.items() if split != "unlabeled"}
    top = _column_folders(tree, tree.root)
    below = {column: split_folders(folder) for column, folder in top.items()}
    return {
        split: {column: folders[split] for column, folders in below.items() if split in folders}
        for split in below.get("image", ())
    } or {"": top}


def _column_folders(tree: Tree, parent: Path) -> Folders:
    found: Folders = {}
    for column, pattern in _FOLDER_NAMES.items():
        named = [each for each in list_folders(parent) if re.fullmatch(pattern, each.name.lower())]
        filled = [each for each in named if tree.under(each, _MAP_SUFFIXES)]
        if len(filled) > 1:
            raise InputError(f"Either {filled[0]} or {filled[1]} could hold the {column}s. Rename the other.")
        if filled:
            found[column] = filled[0]
    return found


def _frames(tree: Tree, split: str, folders: Folders, columns: list[str]) -> list[Frame]:
    if absent := [column for column in columns if column not in folders]:
        raise InputError(f"The {split} split of {tree.root} has no folder of {absent[0]}s, though another split has.")
    files = {column: _by_stem(tree, folders[column]) for column in columns}
    if any(found.keys() != files["image"].keys() for found in files.values()):
        files = {column: _without_endings(found) for column, found in files.items()}
    for own, other in (pair for column in columns[1:] for pair in (("image", column), (column, "image"))):
        if alone := [path for stem, path in files[own].items() if stem not in files[other]]:
            fix = f"Add it, or remove the {own}."
            raise InputError(f"{some(alone)}: no {other} of the same name in {folders[other]}. {fix}")
    return [{column: files[column][stem] for column in columns} for stem in files["image"]]


def _by_stem(tree: Tree, folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in tree.under(folder, _MAP_SUFFIXES):
        stem = composed(os.path.relpath(path, folder)).rpartition(".")[0].casefold()
        if found.setdefault(stem, path) != path:
            raise InputError(f"{found[stem]} and {path} have the same name. Rename or remove one.")
    return found


def _without_endings(found: dict[str, str]) -> dict[str, str]:
    """cat_mask.png goes with cat.jpg, as long as names stay distinct."""
    shortened = {_NAME_ENDING.sub("", stem): path for stem, path in found.items()}
    return shortened if len(shortened) == len(found) else found


def _files(frames: list[Frame]) -> list[str]:
    return [path for frame in frames for path in frame.values()]


def _rows(frames: list[Frame]) -> Iterator[Row]:
    for frame in frames:
        row = {column: file_cell(path) for column, path in frame.items()}
        for column in frame.keys() - {"image"}:
            orientation = _turn_needed(frame["image"], frame[column])
            if orientation or suffix(frame[column]) == ".npy":
                values = _READERS[column](frame[column])
                content = encode_map(turned(values, orientation) if orientation else values)
                row[column] = {"bytes": content, "path": f"{frame[column]} (converted)"}
        yield row


def _turn_needed(image: str, mask: str) -> int | None:
    """The image's EXIF orientation, where the mask was drawn on its pixels as stored and not as shown."""
    try:
        (width, height), orientation = read_header(image)
        mask_size, own_orientation = read_header(mask, "mask") if orientation not in (None, 1) else (None, 1)
    except InputError:
        return None  # whoever reads the row names the file, and a check of the copy goes on to the next
    if orientation is None or own_orientation is not None:
        return None
    if orientation < 5 or width == height:
        raise InputError(
            f"{image} is turned by its EXIF orientation ({orientation}), and nothing tells whether {mask} was drawn "
            "before or after that turn. Save both upright, with no orientation tag."
        )
    return orientation if mask_size == (width, height) else None
