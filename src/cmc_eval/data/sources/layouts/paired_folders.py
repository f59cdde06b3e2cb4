"""`masks`: images/ beside masks/, depth/ or normals/, with the splits above or below them; or 1_mask.png by 1.jpg."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cmc_eval.data.group_names import names_a_unit
from cmc_eval.data.roles import MAP_ROLES, folder_role
from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.pairing import NAME_ENDING, companions, folders_with_maps
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import split_folders, standard_split
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.files.listing import IMAGE_SUFFIXES, composed, list_folders
from cmc_eval.files.text import read_text

_MAP_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
_CLASS_LISTS = ("classes.txt", "class_names.txt")

Folders = dict[str, Path]  # by column


def fit(tree: Tree, documents: Sequence[Document]) -> Fit | None:
    if tree.table:
        return None
    layout = _layout(tree)
    if not any("image" in folders and len(folders) > 1 for folders in layout.values()):
        return _fit_of_scenes(tree) or _fit_of_companions(tree)
    columns = [column for column in ("image", *MAP_ROLES) if any(column in folders for folders in layout.values())]
    used = {str(each) for folders in layout.values() for folder in folders.values() for each in (folder, folder.parent)}
    reading = f"images with their {' and '.join(columns[1:])} files"
    return Fit(
        reading, partial(_listing, tree, layout, columns), [*columns[1:], *["normals"] * ("depth" in columns)], used
    )


def listed_class_names(folder: Path, listing: Listing) -> list[str]:
    """Those of the masks' ids from 0, if the folder has a list of them."""
    if (file := next((folder / name for name in _CLASS_LISTS if (folder / name).exists()), None)) is None:
        return []
    listing.used.append(str(file))
    return [line.strip() for line in read_text(file).strip().splitlines()]


def _listing(tree: Tree, layout: dict[str, Folders], columns: list[str]) -> Listing:
    listing = Listing([item for split, folders in layout.items() for item in _items(tree, split, folders, columns)])
    listing.names = listed_class_names(tree.root, listing) if "mask" in columns else ()
    folders = {folder_of(item.path) for item in listing.items}
    if len(folders) > len(layout) and all(names_a_unit(Path(folder).name) for folder in folders):
        listing.unit = "the folder of each image"
        for item in listing.items:
            item.group = Path(item.path).parent.name
    return listing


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
    folders, stated = list_folders(parent), {} if tree.request.layout == "table" else tree.request.columns
    taken = {names[0].casefold(): role for role, names in stated.items() if role in ("image", *MAP_ROLES)}
    roles = {each: taken.get(each.name.casefold()) for each in folders}
    if tree.request.layout == "masks" and (absent := taken.keys() - {each.name.casefold() for each in folders}):
        raise unknown_name(f"folder of {parent}", min(absent), [each.name for each in folders])
    found: Folders = {}
    for column in ("image", *MAP_ROLES):
        named = [each for each in folders if roles[each] == column]
        named = named or [each for each in folders if not roles[each] and folder_role(each.name) == column]
        filled = [each for each in named if tree.under(each, _MAP_SUFFIXES)]
        if (
            len(filled) > 1
            and (column != "image" or len(folders) > len(filled))
            and ("image" in found or column == "image")
        ):
            raise InputError(
                f"Either {filled[0]} or {filled[1]} could hold the {column.removesuffix('s')}s. "
                f"Choose one with --columns {column}={filled[0].name}."
            )
        if len(filled) == 1:
            found[column] = filled[0]
    return found


def _items(tree: Tree, split: str, folders: Folders, columns: list[str]) -> list[Item]:
    if absent := [column for column in columns if column not in folders]:
        kind = absent[0].removesuffix("s")
        raise InputError(f"The {split} split of {tree.root} has no folder of {kind}s, though another split has.")
    files = {column: _by_stem(tree, folders[column]) for column in columns}
    if any(found.keys() != files["image"].keys() for found in files.values()):
        files = {column: _without_endings(found) for column, found in files.items()}
    for own, other in (pair for column in columns[1:] for pair in (("image", column), (column, "image"))):
        if alone := [path for stem, path in files[own].items() if stem not in files[other]]:
            fix = f"Add it, or remove the {own}."
            raise InputError(f"{some(alone)}: no {other} of the same name in {folders[other]}. {fix}")
    return [
        Item(path, {column: files[column][stem] for column in columns[1:]}, split)
        for stem, path in files["image"].items()
    ]


def _by_stem(tree: Tree, folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    start = len(str(folder)) + len(os.sep)
    for path in tree.under(folder, _MAP_SUFFIXES):
        stem = composed(path[start:]).rpartition(".")[0].casefold()
        if found.setdefault(stem, path) != path:
            raise InputError(f"{found[stem]} and {path} have the same name. Rename or remove one.")
    return found


def _without_endings(found: dict[str, str]) -> dict[str, str]:
    """cat_mask.png goes with cat.jpg, as long as names stay distinct."""
    shortened = {NAME_ENDING.sub("", stem): path for stem, path in found.items()}
    return shortened if len(shortened) == len(found) else found


def _fit_of_scenes(tree: Tree) -> Fit | None:
    """scene1/rgb/ beside scene1/depth/. Unless they are named like scenes, those folders could be classes too."""
    scenes = {home: _column_folders(tree, home) for home in folders_with_maps(tree) if tree.root in home.parents}
    if len(scenes := {home: own for home, own in scenes.items() if "image" in own and len(own) > 1}) < 2:
        return None
    columns = [column for column in ("image", *MAP_ROLES) if any(column in own for own in scenes.values())]

    def read() -> Listing:
        listing = Listing([])
        for home, folders in scenes.items():
            if absent := [column for column in columns if column not in folders]:
                raise InputError(
                    f"{home} has no {absent[0]} folder, though others have. Add it, or remove {home.name}."
                )
            split = next(filter(None, map(standard_split, home.relative_to(tree.root).parts)), "")
            listing.items += _items(tree, split, folders, columns)
        listing.names = listed_class_names(tree.root, listing) if "mask" in columns else ()
        return listing

    return Fit(
        f"each folder's images with their {' and '.join(columns[1:])} files",
        read,
        [*columns[1:], *["normals"] * ("depth" in columns)],
        {str(each) for home, own in scenes.items() for each in (home, *own.values())},
        ["classes"] * (not all(names_a_unit(home.name) for home in scenes)),
    )


def _fit_of_companions(tree: Tree) -> Fit | None:
    if not (maps := companions(tree)):
        return None
    columns = sorted({column for own in maps.values() for column in own})

    def read() -> Listing:
        taken, items = {path for own in maps.values() for path in own.values()}, []
        for path in (path for path in tree.media if path not in taken):
            if absent := [column for column in columns if column not in maps.get(path, {})]:
                raise InputError(
                    f"{path} has no {absent[0]} beside it, though others have. Add it, or remove the image."
                )
            items.append(
                Item(path, maps[path], next(filter(None, map(standard_split, tree.relative(path).split("/")[:-1])), ""))
            )
        listing = Listing(items)
        listing.names = listed_class_names(tree.root, listing)
        return listing

    in_classes = (
        len({Path(folder).name for folder in map(folder_of, maps) if not standard_split(Path(folder).name)}) > 1
    )
    return Fit(
        f"images with the {' and '.join(columns)} file beside each", read, columns, rivals=["classes"] * in_classes
    )
