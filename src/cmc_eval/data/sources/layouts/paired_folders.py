"""`masks`: images/ beside masks/, depth/ or normals/, with the splits above or below them; or 1_mask.png by 1.jpg."""

import os
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from cmc_eval.data.group_names import is_group_folder
from cmc_eval.data.roles import MAP_ROLES, folder_role
from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.pairing import NAME_ENDING, companions, folders_with_maps
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import split_folders, standard_split
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.files.listing import ARRAY_SUFFIX, IMAGE_SUFFIXES, composed, list_folders
from cmc_eval.files.text import read_text

_MAP_SUFFIXES = IMAGE_SUFFIXES | {ARRAY_SUFFIX}
_CLASS_LISTS = ("classes.txt", "class_names.txt")
_COLUMNS = ("image", *MAP_ROLES)

_ColumnFolders = dict[str, Path]  # the folder of each of `_COLUMNS` that has one


def fit(tree: Tree, documents: Sequence[Document]) -> Fit | None:
    """Return the reading of the tree as images with their maps, if it has any of the three arrangements."""
    if tree.table:
        return None
    return _fit_column_folders(tree) or _fit_scenes(tree) or _fit_companions(tree)


def listed_class_names(folder: Path, listing: Listing) -> list[str]:
    """Return the names of the masks' ids from 0, if the folder has a list of them. `listing` accounts for that file."""
    for name in _CLASS_LISTS:
        file = folder / name
        if file.exists():
            listing.used.append(str(file))
            return [line.strip() for line in read_text(file).strip().splitlines()]
    return []


def _fit_column_folders(tree: Tree) -> Fit | None:
    """images/ beside masks/, once or for each split."""
    splits = _column_folders_by_split(tree)
    if not any(map(_has_images_and_maps, splits.values())):
        return None
    maps = _map_columns(splits.values())
    explained_folders = set()
    for folders in splits.values():
        for folder in folders.values():
            explained_folders |= {str(folder), str(folder.parent)}
    return Fit(
        f"images with their {' and '.join(maps)} files",
        partial(_read_column_folders, tree, splits, maps),
        targets=_targets(maps),
        explains=explained_folders,
    )


def _read_column_folders(tree: Tree, splits: dict[str, _ColumnFolders], maps: list[str]) -> Listing:
    listing = Listing([])
    for split, folders in splits.items():
        for column in ("image", *maps):
            if column not in folders:
                raise InputError(
                    f"The {split} split of {tree.root} has no folder of {_plural(column)}, though another split has."
                )
        listing.items += _paired_items(tree, split, folders, maps)
    if "mask" in maps:
        listing.names = listed_class_names(tree.root, listing)

    image_folders = {folder_of(item.path) for item in listing.items}
    if len(image_folders) > len(splits) and all(is_group_folder(Path(folder).name) for folder in image_folders):
        listing.unit = "the folder of each image"
        for item in listing.items:
            item.group = Path(item.path).parent.name
    return listing


def _fit_scenes(tree: Tree) -> Fit | None:
    """scene1/rgb/ beside scene1/depth/. Unless they are named like scenes, those folders could be classes too."""
    scenes = {}
    for scene in folders_with_maps(tree):
        if tree.root in scene.parents:
            folders = _column_folders(tree, scene)
            if _has_images_and_maps(folders):
                scenes[scene] = folders
    if len(scenes) < 2:
        return None
    maps = _map_columns(scenes.values())
    explained_folders = set()
    for scene, folders in scenes.items():
        explained_folders |= {str(scene), *map(str, folders.values())}
    are_named_like_scenes = all(is_group_folder(scene.name) for scene in scenes)
    return Fit(
        f"each folder's images with their {' and '.join(maps)} files",
        partial(_read_scenes, tree, scenes, maps),
        targets=_targets(maps),
        explains=explained_folders,
        rivals=[] if are_named_like_scenes else ["classes"],
    )


def _read_scenes(tree: Tree, scenes: dict[Path, _ColumnFolders], maps: list[str]) -> Listing:
    listing = Listing([])
    for scene, folders in scenes.items():
        for column in maps:
            if column not in folders:
                raise InputError(f"{scene} has no {column} folder, though others have. Add it, or remove {scene.name}.")
        split = _first_split(scene.relative_to(tree.root).parts)
        listing.items += _paired_items(tree, split, folders, maps)
    if "mask" in maps:
        listing.names = listed_class_names(tree.root, listing)
    return listing


def _fit_companions(tree: Tree) -> Fit | None:
    """1_mask.png beside 1.jpg. Where those lie in several folders, the folders could be classes too."""
    maps_by_image = companions(tree)
    if not maps_by_image:
        return None
    columns = sorted({column for maps in maps_by_image.values() for column in maps})
    folder_names = {Path(image).parent.name for image in maps_by_image}
    possible_classes = [name for name in folder_names if not standard_split(name)]
    return Fit(
        f"images with the {' and '.join(columns)} file beside each",
        partial(_read_companions, tree, maps_by_image, columns),
        targets=columns,
        rivals=["classes"] if len(possible_classes) > 1 else [],
    )


def _read_companions(tree: Tree, maps_by_image: dict[str, dict[str, str]], columns: list[str]) -> Listing:
    map_files = {path for maps in maps_by_image.values() for path in maps.values()}
    listing = Listing([])
    for path in tree.media:
        if path in map_files:
            continue
        maps = maps_by_image.get(path, {})
        for column in columns:
            if column not in maps:
                raise InputError(f"{path} has no {column} beside it, though others have. Add it, or remove the image.")
        split = _first_split(tree.relative(path).split("/")[:-1])
        listing.items.append(Item(path, maps, split))
    listing.names = listed_class_names(tree.root, listing)
    return listing


def _has_images_and_maps(folders: _ColumnFolders) -> bool:
    return "image" in folders and len(folders) > 1


def _map_columns(folder_sets: Collection[_ColumnFolders]) -> list[str]:
    return [column for column in MAP_ROLES if any(column in folders for folders in folder_sets)]


def _targets(maps: list[str]) -> list[str]:
    """Return what can be predicted from these maps. Normals can be computed from depth."""
    return [*maps, "normals"] if "depth" in maps else maps


def _plural(column: str) -> str:
    return column.removesuffix("s") + "s"


def _first_split(folder_names: Iterable[str]) -> str:
    """Return the split that the first such folder names, or ""."""
    for name in folder_names:
        if split := standard_split(name):
            return split
    return ""


def _column_folders_by_split(tree: Tree) -> dict[str, _ColumnFolders]:
    """Return the folders of train/images/ or of images/train/ alike. With no splits, they are under ""."""
    if splits := split_folders(tree.root):
        return {split: _column_folders(tree, folder) for split, folder in splits.items() if split != "unlabeled"}
    top_folders = _column_folders(tree, tree.root)
    splits_by_column = {column: split_folders(folder) for column, folder in top_folders.items()}
    by_split = {}
    for split in splits_by_column.get("image", ()):
        by_split[split] = {column: splits[split] for column, splits in splits_by_column.items() if split in splits}
    return by_split or {"": top_folders}


def _column_folders(tree: Tree, parent: Path) -> _ColumnFolders:
    """Return the folders in `parent` that hold images or maps, as `--columns` or else their names say."""
    folders = list_folders(parent)
    stated = _stated_columns(tree, parent, folders)
    by_column: _ColumnFolders = {}
    for column in _COLUMNS:
        named = [folder for folder in folders if stated.get(folder) == column]
        if not named:
            named = [folder for folder in folders if folder not in stated and folder_role(folder.name) == column]
        filled = [folder for folder in named if tree.under(folder, _MAP_SUFFIXES)]
        if len(filled) == 1:
            by_column[column] = filled[0]
        # A choice is needed only where there is something to pair with.
        may_have_partner = len(folders) > len(filled) if column == "image" else "image" in by_column
        if len(filled) > 1 and may_have_partner:
            raise InputError(
                f"Either {filled[0]} or {filled[1]} could hold the {_plural(column)}. "
                f"Choose one with --columns {column}={filled[0].name}."
            )
    return by_column


def _stated_columns(tree: Tree, parent: Path, folders: list[Path]) -> dict[Path, str]:
    """Return the column of each of `folders` that `--columns` names."""
    request = tree.request
    if request.layout == "table":
        return {}
    column_by_name = {names[0].casefold(): role for role, names in request.columns.items() if role in _COLUMNS}
    absent = column_by_name.keys() - {folder.name.casefold() for folder in folders}
    if absent and request.layout == "masks":
        raise unknown_name(f"folder of {parent}", min(absent), [folder.name for folder in folders])
    stated = {}
    for folder in folders:
        if column := column_by_name.get(folder.name.casefold()):
            stated[folder] = column
    return stated


def _paired_items(tree: Tree, split: str, folders: _ColumnFolders, maps: list[str]) -> list[Item]:
    """Return each image with the maps of the same name. A file without its partner is refused."""
    files = {column: _files_by_stem(tree, folders[column]) for column in ("image", *maps)}
    if any(files[column].keys() != files["image"].keys() for column in maps):
        files = {column: _without_endings(paths) for column, paths in files.items()}
    for map_column in maps:
        for column, partner in (("image", map_column), (map_column, "image")):
            unpaired = [path for stem, path in files[column].items() if stem not in files[partner]]
            if unpaired:
                raise InputError(
                    f"{some(unpaired)}: no {partner} of the same name in {folders[partner]}. "
                    f"Add it, or remove the {column}."
                )
    items = []
    for stem, path in files["image"].items():
        items.append(Item(path, {column: files[column][stem] for column in maps}, split))
    return items


def _files_by_stem(tree: Tree, folder: Path) -> dict[str, str]:
    paths: dict[str, str] = {}
    start = len(str(folder)) + len(os.sep)
    for path in tree.under(folder, _MAP_SUFFIXES):
        stem = composed(path[start:]).rpartition(".")[0].casefold()
        if stem in paths:
            raise InputError(f"{paths[stem]} and {path} have the same name. Rename or remove one.")
        paths[stem] = path
    return paths


def _without_endings(paths_by_stem: dict[str, str]) -> dict[str, str]:
    """cat_mask.png goes with cat.jpg, as long as names stay distinct."""
    shortened = {NAME_ENDING.sub("", stem): path for stem, path in paths_by_stem.items()}
    return shortened if len(shortened) == len(paths_by_stem) else paths_by_stem
