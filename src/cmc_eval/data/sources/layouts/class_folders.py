"""`classes`, `groups` and `domains`: a folder per class, with or without a folder per split above."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cmc_eval.data.group_names import names_a_being, names_a_unit, source_video
from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.pairing import companions, folders_with_maps, paired_folders
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import split_folders, split_in, standard_split
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import MEDIA_SUFFIXES, composed, list_files, list_folders

_WRAPPERS = ("images", "videos")


def fit(tree: Tree, documents: Sequence[Document]) -> Fit | None:
    return None if tree.table else Fit("the folders' names as classes", partial(_listing, tree))


def _listing(tree: Tree) -> Listing:
    if not tree.media:
        raise InputError(
            f"{tree.root} holds no images, videos or Parquet files. For the raw files of an official dataset, give its "
            "name, and this folder as data_dir (--data-dir)."
        )
    root, layout = _below_wrappers(tree, tree.root), tree.request.layout
    is_unlabeled = standard_split(tree.name) == "unlabeled"
    folders = {"unlabeled": tree.root} if is_unlabeled else split_folders(root) or {"": root}
    below: dict[str, list[str]] = {}  # for each folder of files, the names from its class down
    items = [item for split, folder in folders.items() for item in _items(tree, split, folder, below)]
    maps = {path for own in companions(tree).values() for path in own.values()}
    maps.update(path for own in folders_with_maps(tree).values() for folder in own for path in tree.under(folder))
    listing = Listing([item for item in items if item.path not in maps] if maps else items)
    if layout == "domains":
        _classes_from_inner_folders(listing, below)
    elif layout != "classes":
        _groups_from_inner_folders(listing, below, is_stated=layout == "groups")
    return listing


def _items(tree: Tree, split: str, folder: Path, below: dict[str, list[str]]) -> list[Item]:
    if split == "unlabeled" or tree.request.target == "none":
        items = [Item(path, {"label": None}, split or "train") for path in tree.under(folder)]
    else:
        folder = _below_wrappers(tree, folder)
        classes = tree.filled_folders(folder)
        _refuse_splits_as_classes(classes)
        if not tree.request.layout:
            _refuse_pairs_as_classes(tree, classes)
        items, start = [], len(str(folder)) + 1
        for each in classes:
            name, paths = composed(each.name), tree.under(each)
            items += [Item(path, {"label": name}, split) for path in paths]
            below |= {own: composed(own[start:]).split(os.sep) for own in set(map(folder_of, paths))}  # noqa: PTH206
        loose = list_files(folder, MEDIA_SUFFIXES)
        if not items and loose and split in ("", "train"):
            raise InputError(
                f"{folder} holds files but no class folders, so there is one class only. Make a folder per class, "
                "or add masks/ or a table of labels or captions. To use it without labels, give --target none, or "
                "name the folder 'unlabeled'."
            )
        if items and loose and split:
            raise InputError(f"{some(loose)} lies in no class folder. Move it into one, or remove it.")
        items = items or [Item(str(path), {"label": None}, split) for path in loose]
    if not items:
        raise InputError(f"{folder} holds no images or videos. Fill it or remove it.")
    return items


def _below_wrappers(tree: Tree, folder: Path) -> Path:
    """Unpacking train.zip into train/ gives train/train/, and a wrapping folder may have strays beside it."""
    while len(inner := tree.filled_folders(folder)) == 1:
        repeats = inner[0].name.lower() in (folder.name.lower(), *_WRAPPERS)
        wraps = folder == tree.root and len(tree.filled_folders(inner[0])) > 1
        if not (repeats or wraps) or (folder == tree.root and standard_split(inner[0].name)):
            break
        if not wraps and list_files(folder, MEDIA_SUFFIXES):
            break
        folder = inner[0]
    return folder


def _refuse_splits_as_classes(classes: list[Path]) -> None:
    """Taken for classes, splits would give a score and no error."""
    inside = {each: list_folders(each) for each in classes}
    for each, folders in inside.items():
        inner = [part.name for part in folders if standard_split(part.name)]
        if inner and (inner != ["train"] or len(folders) == 1):  # beside bus/ and car/, train/ is a class
            raise InputError(f"{each} holds the split {inner[0]!r}. Put splits above classes: train/{each.name}/...")
    named = {split_in(each.name): each for each in classes if inside[each]}
    if "train" in named and (other := named.get("test") or named.get("validation")):
        raise InputError(f"{named['train']} and {other} look like splits. Name them train, and test or validation.")


def _refuse_pairs_as_classes(tree: Tree, classes: list[Path]) -> None:
    if pair := paired_folders(tree, classes):
        first, second = sorted(pair[:2], key=lambda each: (folder_role(each.name) or "x") != "image")
        raise InputError(
            f"{first} and {second} pair file by file, so they do not look like classes. For images and their masks, "
            f"give --columns image={first.name},mask={second.name} (or depth=); for classes, --layout classes."
        )


def _inner_names(below: dict[str, list[str]]) -> dict[str, str]:
    """For each folder of files, the first folder under its class that is more than a wrapper."""
    found, everywhere = {}, set.intersection(*(set(names[1:]) for names in below.values())) if below else set()
    for folder, (name, *inner) in below.items():
        plain = (name.lower(), *_WRAPPERS, "frames")
        telling = [each for each in inner if not (folder_role(each) or each.lower() in plain or each in everywhere)]
        if telling:
            found[folder] = telling[0]
    return found if len(set(found.values())) > 1 else {}


def _groups_from_inner_folders(listing: Listing, below: dict[str, list[str]], *, is_stated: bool) -> None:
    inner, outer = _inner_names(below), defaultdict(set)
    for folder, name in inner.items():
        outer[name].add(below[folder][0])
    shared = [name for name in outer if len(outer[name]) > 1 and not names_a_unit(name)]
    if not is_stated and len(shared) > 1 and 2 * len(shared) >= len(outer):
        tops = some(sorted(Counter(names[0] for names in below.values())))
        raise InputError(
            f"The folders {tops} each hold {some(sorted(shared))}, so the classes could be either. Give --layout "
            "domains for the inner ones or --layout classes for the outer ones; or --layout groups if each inner "
            "folder is a clip or a patient, to be kept on one side of a split."
        )
    groups = {}
    for folder, name in inner.items():
        label = below[folder][0]
        is_one_unit = names_a_being(name) or not (names_a_unit(name) or name.isdecimal())
        groups[folder] = source_video(f"{name}.avi", label) or (
            name if is_one_unit and len(outer[name]) > 1 else f"{label}/{name}"
        )
    if is_stated and not groups:
        raise InputError("--layout groups needs several folders below the classes, and found none. Leave it out.")
    if groups:
        listing.unit = "the folders below the classes"
        for item in listing.items:
            item.group = groups.get(folder_of(item.path))


def _classes_from_inner_folders(listing: Listing, below: dict[str, list[str]]) -> None:
    inner = _inner_names(below)
    are_units = all(names_a_unit(names[0]) for names in below.values())
    listing.unit = "the folders above the classes" * are_units
    for item in listing.items:
        if item.truth["label"] is not None:
            if (folder := folder_of(item.path)) not in inner:
                raise InputError(f"{item.path} lies in no class folder, as --layout domains needs. Move it into one.")
            item.group, item.truth["label"] = below[folder][0] if are_units else None, inner[folder]
