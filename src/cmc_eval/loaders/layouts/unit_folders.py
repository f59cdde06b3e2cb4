"""Folders such as clip07/ or patient3/ in layouts whose truth does not come from the folders."""

import re
from collections import defaultdict

from cmc_eval.findings import caveat, report
from cmc_eval.loaders.groups import names_a_being, names_a_unit
from cmc_eval.loaders.layouts.fit import Listing
from cmc_eval.loaders.layouts.tree import Tree, folder_of
from cmc_eval.loaders.roles import folder_role
from cmc_eval.loaders.splits import standard_split

_HOLDER = re.compile(r"videos?|data|files|jpe?g|png|((batch|part|chunk|shard|images?|day)[ _-]?)\d+", re.IGNORECASE)


def only_holds_files(folder: str) -> bool:
    return bool(standard_split(folder) or folder_role(folder) or _HOLDER.fullmatch(folder))


def group_by_folders(tree: Tree, listing: Listing) -> None:
    """Those named like units become groups. Others are noted where a seeded split is about to cut through them."""
    if any(item.group for item in listing.items):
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

    if are_several(units):
        listing.unit = "the folder of each file"
        for item in listing.items:
            item.group = units[folder_of(item.path)] or None
    elif are_several(telling) and len(listing.items) > len(labels) and not any(item.split for item in listing.items):
        report(caveat("x", f"the files lie in {len(set(telling.values())):,} folders, which the split does not keep"))


def _unit_in(names: list[str]) -> str:
    at = next((at for at, name in enumerate(names) if names_a_unit(name)), None)
    return "" if at is None else names[at] if names_a_being(names[at]) else "/".join(names[: at + 1])
