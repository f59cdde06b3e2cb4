"""`classes`, `groups` and `domains`: a folder per class, with or without a folder per split above."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cmc_eval.data.group_names import is_group_folder, is_subject_folder, source_video
from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.class_lists import find_class_list, items_of_listed_classes
from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.media_files import refuse_unread_formats
from cmc_eval.data.sources.layouts.pairing import companions, folders_with_maps, paired_folders
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import split_folders, split_in, standard_split
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import composed, list_folders, suffix

_WRAPPERS = ("images", "videos")

# For each folder of files, the names of the folders from its class down to itself.
_FolderChains = dict[str, list[str]]


def fit(tree: Tree, documents: Sequence[Document]) -> Fit | None:
    """Return the reading of the folders as classes, which any tree has unless the user named a table."""
    if tree.table:
        return None
    return Fit("the folders' names as classes", partial(_read, tree))


def _read(tree: Tree) -> Listing:
    if not tree.media:
        refuse_unread_formats(tree.others)
        endings = sorted({suffix(path) for path in tree.others} - {""})
        only = f", only {some(endings)} files" if endings else ""
        raise InputError(
            f"{tree.root} holds no images, videos or Parquet files{only}. Save images as PNG, JPEG, TIFF or .npy. For "
            "the raw files of an official dataset, give its name, and this folder as data_dir (--data-dir)."
        )

    items = []
    chains: _FolderChains = {}
    class_lists = []
    for split, folder in _folders_by_split(tree).items():
        if split == "unlabeled" or tree.request.target == "none":
            split_items = [Item(path, {"label": None}, split or "train") for path in tree.under(folder)]
        else:
            folder = _below_wrappers(tree, folder)
            class_list = None if tree.request.layout else find_class_list(tree, folder)
            if class_list:
                split_items = items_of_listed_classes(tree, split, folder, class_list)
                class_lists.append(class_list[0])
            else:
                split_items = _items_of_classes(tree, split, folder)
                chains |= _folder_chains(folder, split_items)
        if not split_items:
            raise InputError(f"{folder} holds no images or videos. Fill it or remove it.")
        items += split_items

    map_files = _map_files(tree)
    listing = Listing([item for item in items if item.path not in map_files], used=class_lists)
    layout = tree.request.layout
    if layout == "domains":
        _take_classes_from_inner_folders(listing, chains)
    elif layout != "classes":
        _take_groups_from_inner_folders(listing, chains, is_stated=layout == "groups")
    return listing


def _folders_by_split(tree: Tree) -> dict[str, Path]:
    """Return each split's folder. With no splits, the one folder is under ""."""
    if standard_split(tree.name) == "unlabeled":
        return {"unlabeled": tree.root}
    root = _below_wrappers(tree, tree.root)
    return split_folders(root) or {"": root}


def _below_wrappers(tree: Tree, folder: Path) -> Path:
    """Return the folder that holds the classes or the splits."""
    while True:
        children = tree.filled_folders(folder)
        if len(children) != 1 or not _only_wraps(tree, folder, children[0]):
            return folder
        folder = children[0]


def _only_wraps(tree: Tree, folder: Path, only_child: Path) -> bool:
    """Unpacking train.zip into train/ gives train/train/, and the root may have strays beside the folder it wraps."""
    if folder == tree.root:
        if standard_split(only_child.name):
            return False
        if len(tree.filled_folders(only_child)) > 1:
            return True
    is_named_like_a_wrapper = only_child.name.lower() in (folder.name.lower(), *_WRAPPERS)
    return is_named_like_a_wrapper and not tree.directly_in(folder)


def _items_of_classes(tree: Tree, split: str, folder: Path) -> list[Item]:
    """Return the items of a split's class folders. One other than train may have loose files without labels instead."""
    class_folders = tree.filled_folders(folder)
    _refuse_splits_as_classes(class_folders)
    if not tree.request.layout:
        _refuse_pairs_as_classes(tree, class_folders)
    items = []
    for class_folder in class_folders:
        name = composed(class_folder.name)
        items += [Item(path, {"label": name}, split) for path in tree.under(class_folder)]

    loose_files = tree.directly_in(folder)
    if items:
        if loose_files and split:
            raise InputError(f"{some(loose_files)} lies in no class folder. Move it into one, or remove it.")
        return items
    if loose_files and split in ("", "train"):
        raise InputError(
            f"{folder} holds files but no class folders, so there is one class only. Make a folder per class, "
            "or add masks/ or a table of labels or captions. To use it without labels, give --target none, or "
            "name the folder 'unlabeled'."
        )
    return [Item(path, {"label": None}, split) for path in loose_files]


def _folder_chains(split_folder: Path, items: list[Item]) -> _FolderChains:
    start = len(str(split_folder)) + 1
    folders = dict.fromkeys(folder_of(item.path) for item in items if item.truth["label"] is not None)
    return {folder: composed(folder[start:]).split(os.sep) for folder in folders}  # noqa: PTH206


def _map_files(tree: Tree) -> set[str]:
    """Return the masks and other maps that lie among the images, and are no items themselves."""
    paths: set[str] = set()
    for maps in companions(tree).values():
        paths.update(maps.values())
    for folders in folders_with_maps(tree).values():
        for folder in folders:
            paths.update(tree.under(folder))
    return paths


def _refuse_splits_as_classes(class_folders: list[Path]) -> None:
    """Taken for classes, splits would give a score and no error."""
    folders_by_split = {}
    for folder in class_folders:
        children = list_folders(folder)
        splits = [child.name for child in children if standard_split(child.name)]
        has_a_class_of_trains = splits == ["train"] and len(children) > 1  # beside bus/ and car/
        if splits and not has_a_class_of_trains:
            raise InputError(
                f"{folder} holds the split {splits[0]!r}. Put splits above classes: train/{folder.name}/..."
            )
        if children:
            folders_by_split[split_in(folder.name)] = folder
    train = folders_by_split.get("train")
    other = folders_by_split.get("test") or folders_by_split.get("validation")
    if train and other:
        raise InputError(f"{train} and {other} look like splits. Name them train, and test or validation.")


def _refuse_pairs_as_classes(tree: Tree, class_folders: list[Path]) -> None:
    paired = paired_folders(tree, class_folders)
    if not paired:
        return
    images, maps = sorted(paired[:2], key=lambda folder: folder_role(folder.name) != "image")
    raise InputError(
        f"{images} and {maps} pair file by file, so they do not look like classes. For images and their masks, "
        f"give --columns image={images.name},mask={maps.name} (or depth=); for classes, --layout classes."
    )


def _inner_names(chains: _FolderChains) -> dict[str, str]:
    """Return, for each folder of files, the first folder under its class that is more than a wrapper."""
    if not chains:
        return {}
    in_every_chain = set.intersection(*(set(chain[1:]) for chain in chains.values()))
    inner_names = {}
    for folder, (class_name, *names) in chains.items():
        wrappers = (class_name.lower(), *_WRAPPERS, "frames")
        for name in names:
            if not folder_role(name) and name.lower() not in wrappers and name not in in_every_chain:
                inner_names[folder] = name
                break
    return inner_names if len(set(inner_names.values())) > 1 else {}


def _take_groups_from_inner_folders(listing: Listing, chains: _FolderChains, *, is_stated: bool) -> None:
    inner_names = _inner_names(chains)
    if not inner_names:
        if is_stated:
            raise InputError("--layout groups needs several folders below the classes, and found none. Leave it out.")
        return
    classes_by_name = defaultdict(set)
    for folder, name in inner_names.items():
        classes_by_name[name].add(chains[folder][0])
    if not is_stated:
        _refuse_two_levels_of_classes(classes_by_name, chains)

    groups = {}
    for folder, name in inner_names.items():
        groups[folder] = _group_name(name, chains[folder][0], is_in_several_classes=len(classes_by_name[name]) > 1)
    listing.unit = "the folders below the classes"
    for item in listing.items:
        item.group = groups.get(folder_of(item.path))


def _refuse_two_levels_of_classes(classes_by_name: dict[str, set[str]], chains: _FolderChains) -> None:
    shared = [name for name, classes in classes_by_name.items() if len(classes) > 1 and not is_group_folder(name)]
    if len(shared) > 1 and 2 * len(shared) >= len(classes_by_name):
        outer_names = sorted({chain[0] for chain in chains.values()})
        raise InputError(
            f"The folders {some(outer_names)} each hold {some(sorted(shared))}, so the classes could be either. Give "
            "--layout domains for the inner ones or --layout classes for the outer ones; or --layout groups if each "
            "inner folder is a clip or a patient, to be kept on one side of a split."
        )


def _group_name(folder_name: str, class_name: str, *, is_in_several_classes: bool) -> str:
    """Return the group of a folder below a class. patient07 is one group in all classes, and clip07 one in each."""
    if video := source_video(f"{folder_name}.avi", class_name):
        return video
    is_numbered_per_class = folder_name.isdecimal() or is_group_folder(folder_name)
    if is_in_several_classes and (is_subject_folder(folder_name) or not is_numbered_per_class):
        return folder_name
    return f"{class_name}/{folder_name}"


def _take_classes_from_inner_folders(listing: Listing, chains: _FolderChains) -> None:
    inner_names = _inner_names(chains)
    outer_are_groups = all(is_group_folder(chain[0]) for chain in chains.values())
    if outer_are_groups:
        listing.unit = "the folders above the classes"
    for item in listing.items:
        if item.truth["label"] is None:
            continue
        folder = folder_of(item.path)
        if folder not in inner_names:
            raise InputError(f"{item.path} lies in no class folder, as --layout domains needs. Move it into one.")
        item.truth["label"] = inner_names[folder]
        if outer_are_groups:
            item.group = chains[folder][0]
