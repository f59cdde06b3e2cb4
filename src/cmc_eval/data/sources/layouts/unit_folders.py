"""Folders such as clip07/ or patient3/ in layouts whose truth does not come from the folders."""

import re
from collections import defaultdict
from pathlib import Path

from cmc_eval.data.group_names import names_a_being, names_a_unit, names_groups, person_in_path, source_in_path
from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.fit import Listing
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import standard_split
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info, report

_FEWEST_GROUPS = 5
_HOLDER = re.compile(r"videos?|data|files|jpe?g|png|((batch|part|chunk|shard|images?|day)[ _-]?)\d+", re.IGNORECASE)


def only_holds_files(folder: str) -> bool:
    return bool(standard_split(folder) or folder_role(folder) or _HOLDER.fullmatch(folder))


def group_by_folders(tree: Tree, listing: Listing) -> None:
    """Those named like units become groups. So do others, where a seeded split would otherwise cut through them."""
    request = tree.request
    is_stated = request.has_independent_rows or request.group_pattern or "group" in request.columns
    if is_stated or any(item.group for item in listing.items):
        return
    labels = defaultdict(set)
    for item in listing.items:
        labels[folder_of(item.path)].add(item.truth.get("label"))
    paths = {folder: tree.relative(f"{folder}/_").split("/")[:-1] for folder in labels}
    units = {folder: _unit_in(names) for folder, names in paths.items()}
    telling = {
        folder: "/".join(each for each in names if not only_holds_files(each)) for folder, names in paths.items()
    }

    def are_several(names: dict[str, str]) -> bool:
        """And more than other names for the classes."""
        pairs = {(name, label) for folder, name in names.items() for label in labels[folder] if name}
        count = len({name for name, _ in pairs})
        return count > 1 and not count == len(pairs) == len({label for _, label in pairs})

    if not are_several(units):
        is_seeded = not any(item.split for item in listing.items) and "captions" not in listing.items[0].truth
        is_cut = is_seeded and are_several(telling) and len(listing.items) > len(labels)
        if not is_cut or request.target == "none" or _has_named_groups(listing):
            return
        if not _are_groups(tree, sorted(set(telling.values()) - {""})):
            return
        units = telling
    listing.unit = "the folder of each file"
    for item in listing.items:
        item.group = units[folder_of(item.path)] or None


def _are_groups(tree: Tree, folders: list[str]) -> bool:
    """Many numbered folders are; a few only file the items. Many words could be people as well as kinds of thing."""
    choice = "If each is one clip, scene or patient, give --group-pattern '(.*)/'"
    if len(folders) < _FEWEST_GROUPS:
        report(
            info("folders_are_no_groups", f"the folders {some(folders, 4)} are taken to only file the items. {choice}")
        )
        return False
    if not all(re.search(r"\d", folder) for folder in folders):
        raise InputError(
            f"The files of {tree.root} lie in the folders {some(folders, 4)}, and there is no split. {choice}. If not, "
            "give --columns group=none."
        )
    message = (
        f"{len(folders):,} groups are taken from folders such as {folders[-1]!r}, and each stays on one side of every "
        "split. If the items are independent, give --columns group=none"
    )
    report(info("groups_found", message))
    return True


def _has_named_groups(listing: Listing) -> bool:
    if any(names_groups(name, set(values.values())) for name, values in listing.group_columns.items()):
        return True
    names = (Path(item.path).name for item in listing.items)
    return all(person_in_path(name, "") or source_in_path(name, "") for name in names)


def _unit_in(names: list[str]) -> str:
    at = next((at for at, name in enumerate(names) if names_a_unit(name)), None)
    return "" if at is None else names[at] if names_a_being(names[at]) else "/".join(names[: at + 1])
