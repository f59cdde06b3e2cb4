"""The names that people give to splits, the units that no split may cut, and a seeded split for data that has none."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np
import xxhash
from scipy.sparse import coo_array, csgraph

from cmc_eval.errors import InputError
from cmc_eval.files.listing import composed, list_folders
from cmc_eval.findings import Finding, info

_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_ORDER = list(dict.fromkeys(_ALIASES.values()))
_TEST_SHARE = 0.2
_FLAG_COLUMN = re.compile(r"(?:is|in)_(train|val|test)(?:ing|id|idation|set)?(?:_.*)?")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "dataset", "data_set", "usage", "phase", "fold")
SEEDED = "a seeded draw"
SEEDED_VALIDATION = info(
    "seeded_validation", f"the test split has no labels: a seeded {_TEST_SHARE:.0%} of train is scored, as validation"
)
SEEDED_TEST = info("seeded_split", f"no split found: made a seeded one, with {_TEST_SHARE:.0%} held out as test")


def holds_without_splits(finding: Finding) -> bool:
    """Whether a dataset's finding is still true once its splits are joined."""
    return finding.code not in ("seeded_split", "class_absent_from_split")


def standard_split(name: str) -> str | None:
    """`validation` for val, Valid, val2017, val_set and the like; None for a name that is no split's."""
    return _ALIASES.get(re.sub(r"(\d{4}|[ _-]?(set|data))$", "", name.strip().lower()))


def split_in(path: str) -> str | None:
    """The split that some word of a path names, as in annotations/captions_val2017.json."""
    return next(filter(None, map(standard_split, re.split(r"[/_. -]", path))), None)


def listed_split_of(path: str) -> str | None:
    """The split of a list, from its name or else its folder: trainlist01.txt, TestImages.txt, val/labels.csv."""
    for part in reversed(path.split("/")):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        words = [re.sub(r"(list|files|images|ids)$|(?<=train)val$", "", word.lower()) for word in words]
        if found := list(dict.fromkeys(filter(None, map(standard_split, words)))):
            return found[0] if len(found) == 1 or (found == ["train", "validation"] and "split" not in words) else None
    return None


def split_of_cell(column: str, cell: str) -> str | None:
    """The split that a cell of a table means. A column such as is_train holds yes or no."""
    if flag := _FLAG_COLUMN.fullmatch(column):
        own = _ALIASES[flag[1]]
        answers = dict.fromkeys(("1", "true", "yes"), own)
        return (answers | dict.fromkeys(("0", "false", "no"), "test" if own == "train" else "train")).get(cell.lower())
    return "train" if cell.lower() in ("restval", "trainval") else standard_split(cell)  # Karpathy trains on restval


def is_split_column(name: str, cells: Collection[object]) -> bool:
    if name == "split":
        return True
    splits = {split_of_cell(name, cell.strip()) for cell in set(map(str, cells)) - {"", "None"}}
    return None not in splits and (len(splits) > 1 or (bool(splits) and name in _SPLIT_COLUMNS))


def may_be_split_column(name: str, cells: Collection[object]) -> bool:
    """By its name and its few values, though those cannot be read: 0, 1 and 2, or PublicTest."""
    values = {str(cell).lower() for cell in cells}
    is_worded = any(re.search("train|test", value) for value in values)
    return name in _SPLIT_COLUMNS and 1 < len(values) < 6 and (is_worded or name in ("partition", "set", "subset"))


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
    pictures = np.unique(keys, return_inverse=True)[1]
    linked_groups, linked_pictures = _links_by_copies(own, pictures)
    _, first, copy_of = np.unique(linked_pictures, return_index=True, return_inverse=True)
    ends = (linked_groups, linked_groups[first[copy_of]])
    links = coo_array((np.ones(len(linked_groups), bool), ends), shape=(own.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)[own]


def _links_by_copies(groups: np.ndarray, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a group and a picture in it, through which groups are joined.

    A picture in three groups or more is a filler, such as a blank tile, and would join every patient into one. It
    joins only those groups that hold little else, as when one patient is filed under several ids.
    """
    count = int(pictures.max()) + 1
    groups, pictures = np.divmod(np.unique(groups * count + pictures), count)
    is_filler = np.bincount(pictures)[pictures] > 2
    filler_shares = np.bincount(groups, is_filler) / np.bincount(groups)
    is_link = ~is_filler | (filler_shares[groups] > 0.5)
    return groups[is_link], pictures[is_link]


def seeded_split(groups: Sequence[str], *, keys: np.ndarray, labels: Sequence[Hashable] = ()) -> dict[str, list[int]]:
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
