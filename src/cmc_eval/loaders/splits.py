"""The names that people give to splits, the units that no split may cut, and a seeded split for data that has none."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import xxhash
from scipy.sparse import coo_array, csgraph

from cmc_eval.errors import InputError
from cmc_eval.files.listing import composed, list_folders

_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_ORDER = list(dict.fromkeys(_ALIASES.values()))
_TEST_SHARE = 0.2
SEEDED_NOTE = f"no split found: made a seeded one, with {_TEST_SHARE:.0%} held out as test"


def standard_split(name: str) -> str | None:
    """`validation` for val, Valid, val2017, val_set and the like; None for a name that is no split's."""
    return _ALIASES.get(re.sub(r"(\d{4}|[ _-]?(set|data))$", "", name.strip().lower()))


def split_in(path: str) -> str | None:
    """The split that some word of a path names, as in annotations/captions_val2017.json."""
    return next(filter(None, map(standard_split, re.split(r"[/_. -]", path))), None)


def name_splits(names: Iterable[str], where: str) -> dict[str, str]:
    """Standard name to given name, in the usual order. Other names stay as they are."""
    named: dict[str, str] = {}
    for name in names:
        standard = standard_split(name) or name
        if standard in named:
            raise InputError(f"{where} has both {named[standard]!r} and {name!r} as its {standard} split. Keep one.")
        named[standard] = name
    return dict(sorted(named.items(), key=lambda pair: _ORDER.index(pair[0]) if pair[0] in _ORDER else len(_ORDER)))


def split_folders(root: Path) -> dict[str, Path]:
    """The folders in `root` that are splits."""
    folders = list_folders(root)
    named = [folder for folder in folders if standard_split(folder.name)]
    # Beside bus/ and car/, a train/ that holds only pictures is a class.
    if len(named) == 1 and len(folders) > 1 and not list_folders(named[0]):
        return {}
    return {split: root / name for split, name in name_splits((folder.name for folder in named), str(root)).items()}


def number_units(keys: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Rows with equal `keys`, which are copies, or with equal `groups` share a unit, and so on in a chain.

    Units are numbered in the order of their first groups, or else their first rows.
    """
    own = np.arange(len(keys)) if groups is None else np.unique(groups, return_inverse=True)[1]
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(own), bool), (own, own[first[copy_of]])), shape=(own.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)[own]


def seeded_split(groups: Sequence[str], *, keys: np.ndarray, labels: Sequence[int] = ()) -> dict[str, list[int]]:
    """Row numbers for train and test: a fifth of each class's units is held out, and at least one of two.

    Units are ranked by a hash of their first group's name, so the split is the same on every machine and NumPy version.
    """
    units = number_units(keys, np.array(groups, object)).tolist()
    names = {unit: group for group, unit in sorted(zip(groups, units, strict=True), reverse=True)}
    groups = [names[unit] for unit in units]
    by_class = defaultdict(list)
    for group, label in dict(zip(groups, labels or [0] * len(groups), strict=True)).items():
        by_class[label].append(group)
    held_out: set[str] = set()
    for members in by_class.values():
        members.sort(key=lambda group: xxhash.xxh3_64_digest(composed(group).encode(errors="replace")))
        held_out.update(members[: max(round(len(members) * _TEST_SHARE), 1) if len(members) > 1 else 0])
    train = [row for row, group in enumerate(groups) if group not in held_out]
    test = [row for row, group in enumerate(groups) if group in held_out]
    return {"train": train, "test": test} if test else {"train": train}
