"""Folders such as clip07/ or patient3/ as groups, in layouts whose truth does not come from the folders."""

import re
from collections import defaultdict
from pathlib import Path

from cmc_eval.data.group_names import is_group_folder, is_subject_folder, names_groups, person_in_path, source_in_path
from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.fit import Listing
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import standard_split
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info, report

_FEWEST_GROUPS = 5
_HOLDER = re.compile(r"videos?|data|files|jpe?g|png|((batch|part|chunk|shard|images?|day)[ _-]?)\d+", re.IGNORECASE)


def only_holds_files(folder: str) -> bool:
    """Return whether a folder's name says nothing about what its files show, as train, images or batch3."""
    return bool(standard_split(folder) or folder_role(folder) or _HOLDER.fullmatch(folder))


def group_by_folders(tree: Tree, listing: Listing) -> None:
    """Make groups of the folders named like groups; or of others, where a seeded split would cut through them."""
    request = tree.request
    is_stated = request.has_independent_rows or request.group_pattern or "group" in request.columns
    if is_stated or any(item.group for item in listing.items):
        return
    labels_by_folder = defaultdict(set)
    for item in listing.items:
        labels_by_folder[folder_of(item.path)].add(item.truth.get("label"))
    # The placeholder for a file lets the root itself have no names.
    names_by_folder = {folder: tree.relative(f"{folder}/_").split("/")[:-1] for folder in labels_by_folder}

    groups = {folder: _named_group(names) for folder, names in names_by_folder.items()}
    if not _are_several_groups(groups, labels_by_folder):
        groups = {folder: _meaningful_path(names) for folder, names in names_by_folder.items()}
        if not _are_several_groups(groups, labels_by_folder) or not _seeded_split_would_cut(tree, listing):
            return
        if not _accept_as_groups(tree, sorted(set(groups.values()) - {""})):
            return
    listing.unit = "the folder of each file"
    for item in listing.items:
        item.group = groups[folder_of(item.path)] or None


def _named_group(folder_names: list[str]) -> str:
    """Return the group that the first such folder of a path names, or ""."""
    for depth, name in enumerate(folder_names, 1):
        if is_subject_folder(name):
            return name
        if is_group_folder(name):
            return "/".join(folder_names[:depth])
    return ""


def _meaningful_path(folder_names: list[str]) -> str:
    return "/".join(name for name in folder_names if not only_holds_files(name))


def _are_several_groups(group_by_folder: dict[str, str], labels_by_folder: dict[str, set[object]]) -> bool:
    """Return whether there are two groups or more, which are not just other names for the classes."""
    pairs = set()
    for folder, group in group_by_folder.items():
        if group:
            pairs |= {(group, label) for label in labels_by_folder[folder]}
    groups = {group for group, _ in pairs}
    labels = {label for _, label in pairs}
    are_the_classes = len(groups) == len(labels) == len(pairs)
    return len(groups) > 1 and not are_the_classes


def _seeded_split_would_cut(tree: Tree, listing: Listing) -> bool:
    """Return whether a split is still to be drawn, with nothing else to keep a folder's files together."""
    if any(item.split for item in listing.items):
        return False
    if tree.request.target == "none" or "captions" in listing.items[0].truth:
        return False
    folders = {folder_of(item.path) for item in listing.items}
    return len(listing.items) > len(folders) and not _has_named_groups(listing)


def _has_named_groups(listing: Listing) -> bool:
    for column, cells_by_path in listing.group_columns.items():
        if names_groups(column, set(cells_by_path.values())):
            return True
    file_names = (Path(item.path).name for item in listing.items)
    return all(person_in_path(name, "") or source_in_path(name, "") for name in file_names)


def _accept_as_groups(tree: Tree, folders: list[str]) -> bool:
    """Return whether the folders are taken for groups, and report which it is.

    Many numbered folders are, and a few only file the items. Many words could be people as well as kinds of thing,
    and are refused.
    """
    advice = "If each is one clip, scene or patient, give --group-pattern '(.*)/'"
    if len(folders) < _FEWEST_GROUPS:
        message = f"the folders {some(folders, 4)} are taken to only file the items. {advice}"
        report(info("folders_are_no_groups", message))
        return False
    if not all(re.search(r"\d", folder) for folder in folders):
        raise InputError(
            f"The files of {tree.root} lie in the folders {some(folders, 4)}, and there is no split. {advice}. If not, "
            "give --columns group=none."
        )
    message = (
        f"{len(folders):,} groups are taken from folders such as {folders[-1]!r}, and each stays on one side of every "
        "split. If the items are independent, give --columns group=none"
    )
    report(info("groups_found", message))
    return True
