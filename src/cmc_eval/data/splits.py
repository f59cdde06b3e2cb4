"""The names that people give to splits, in folders, files and columns; and the groups that no split may cut."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph

from cmc_eval.errors import InputError
from cmc_eval.files.listing import list_folders
from cmc_eval.findings import Finding

_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_ORDER = list(dict.fromkeys(_ALIASES.values()))
_FLAG_COLUMN = re.compile(r"(?:is|in)_(train|val|test)(?:ing|id|idation|set)?(?:_.*)?")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "dataset", "data_set", "usage", "phase", "fold")
SEEDED = "a seeded draw"


def holds_without_splits(finding: Finding) -> bool:
    """Return whether a dataset's finding is still true once its splits are joined."""
    return finding.code not in ("seeded_split", "class_absent_from_split")


def standard_split(name: str) -> str | None:
    """Return `validation` for val, Valid, val2017, val_set and the like, and None for a name that is no split's."""
    return _ALIASES.get(re.sub(r"(\d{4}|[ _-]?(set|data))$", "", name.strip().lower()))


def split_in(path: str) -> str | None:
    """Return the split that some word of a path names, as in annotations/captions_val2017.json."""
    for word in re.split(r"[/_. -]", path):
        split = standard_split(word)
        if split:
            return split
    return None


def listed_split_of(path: str) -> str | None:
    """Return the split of a list, from its name or else its folder: trainlist01.txt, TestImages.txt, val/labels.csv."""
    for part in reversed(path.split("/")):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        words = [re.sub(r"(list|files|images|ids)$|(?<=train)val$", "", word.lower()) for word in words]
        named = list(dict.fromkeys(filter(None, map(standard_split, words))))
        if named:
            is_trainval = named == ["train", "validation"] and "split" not in words
            return named[0] if len(named) == 1 or is_trainval else None
    return None


def split_of_cell(column: str, cell: str) -> str | None:
    """Return the split that a cell of a table means. A column such as is_train holds yes or no."""
    word = cell.lower()
    flag = _FLAG_COLUMN.fullmatch(column)
    if flag is None:
        return "train" if word in ("restval", "trainval") else standard_split(cell)  # Karpathy trains on restval
    flagged = _ALIASES[flag[1]]
    if word in ("1", "true", "yes"):
        return flagged
    if word in ("0", "false", "no"):
        return "test" if flagged == "train" else "train"
    return None


def read_split_column(column: str, cells: Sequence[object], place: Callable[[int], str]) -> list[str]:
    """Return each row's split, or "" where its cell is empty."""
    texts = ["" if cell is None else str(cell).strip() for cell in cells]
    split_of_text = {text: split_of_cell(column, text) for text in set(texts)}
    for row, text in enumerate(texts):
        if text and split_of_text[text] is None:
            raise InputError(f"{place(row)} has the split {text!r}. Use train, validation or test.")
    return [split_of_text[text] or "" for text in texts]


def is_split_column(name: str, cells: Collection[object]) -> bool:
    if name == "split":
        return True
    splits = {split_of_cell(name, cell.strip()) for cell in set(map(str, cells)) - {"", "None"}}
    if None in splits or not splits:
        return False
    return len(splits) > 1 or name in _SPLIT_COLUMNS


def may_be_split_column(name: str, cells: Collection[object]) -> bool:
    """Return whether its name and its few values suggest splits, though those cannot be read: 0, 1 and 2, say."""
    values = {str(cell).lower() for cell in cells}
    is_worded = any(re.search("train|test", value) for value in values)
    return name in _SPLIT_COLUMNS and 1 < len(values) < 6 and (is_worded or name in ("partition", "set", "subset"))


def name_splits(names: Iterable[str], where: str) -> dict[str, str]:
    """Return each given name by its standard name, in the usual order. Other names stay as they are."""
    given_names: dict[str, str] = {}
    for name in names:
        standard = standard_split(name) or name
        if standard in given_names:
            raise InputError(
                f"{where} has both {given_names[standard]!r} and {name!r} as its {standard} split. Keep one."
            )
        given_names[standard] = name
    usual = {standard: given_names[standard] for standard in _ORDER if standard in given_names}
    return usual | given_names


def split_folders(root: Path) -> dict[str, Path]:
    """Return the folders in `root` that are splits."""
    folders = list_folders(root)
    named = [folder for folder in folders if standard_split(folder.name)]
    # Beside bus/ and car/, a train/ that holds only pictures is a class.
    if len(named) == 1 and len(folders) > 1 and not list_folders(named[0]):
        return {}
    return {split: root / name for split, name in name_splits((folder.name for folder in named), str(root)).items()}


def number_groups(copy_keys: np.ndarray, group_names: np.ndarray | None = None) -> np.ndarray:
    """Return the number of each row's group. Copies share one, as do rows with one name, and so on in a chain.

    Groups are numbered in the order of their first names, or else of their first rows.
    """
    named = np.arange(len(copy_keys)) if group_names is None else np.unique(group_names, return_inverse=True)[1]
    pictures = np.unique(copy_keys, return_inverse=True)[1]
    linked_groups, linked_pictures = _links_by_copies(named, pictures)
    # Each group that holds a picture is linked to the first one that does.
    _, first_link, picture_of_link = np.unique(linked_pictures, return_index=True, return_inverse=True)
    return join_linked(int(named.max()) + 1, linked_groups, linked_groups[first_link[picture_of_link]])[named]


def join_linked(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a number for each of `count` things, which is equal for those that the pairs link, however indirectly."""
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _links_by_copies(groups: np.ndarray, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of a group and a picture in it, through which groups are joined.

    A picture in three groups or more is a filler, such as a blank tile, and would join every patient into one. It
    joins only those groups that hold little else, as when one patient is filed under several ids.
    """
    count = int(pictures.max()) + 1
    groups, pictures = np.divmod(np.unique(groups * count + pictures), count)
    is_filler = np.bincount(pictures)[pictures] > 2
    filler_shares = np.bincount(groups, is_filler) / np.bincount(groups)
    is_link = ~is_filler | (filler_shares[groups] > 0.5)
    return groups[is_link], pictures[is_link]
