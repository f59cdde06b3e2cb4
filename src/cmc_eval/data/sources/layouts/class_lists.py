"""Class folders inside folders that only file them, as in SUN397 and Places: a list gives each class's path."""

import re
from pathlib import Path

from cmc_eval.data.sources.layouts.fit import Item
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import listed_split_of
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import composed, suffix
from cmc_eval.files.text import read_lines

_NAMED_AS_CLASSES = re.compile("class|categor|label|synset", re.IGNORECASE)
_CLASS_NUMBER = re.compile(r"[\s,]+\d+$")
_MOST_BYTES = 1 << 20


def find_class_list(tree: Tree, split_folder: Path) -> tuple[str, set[str]] | None:
    """Return the file that lists nested folders of a split as its classes, and their paths from that split."""
    if not any(suffix(path) == ".txt" for path in tree.others):
        return None
    folders = {_path_from(split_folder, path) for path in tree.under(split_folder)}
    nested = {parent for folder in folders for parent in _with_parents(folder) if "/" in parent}
    if not nested:
        return None

    beside_pictures = set(map(folder_of, tree.media))
    for path in tree.others:
        is_list = suffix(path) == ".txt" and folder_of(path) not in beside_pictures
        if not is_list or listed_split_of(Path(path).name) or Path(path).stat().st_size > _MOST_BYTES:
            continue
        listed = {composed(_CLASS_NUMBER.sub("", line)).replace("\\", "/").strip("/") for line in read_lines(path)}
        if len(listed & nested) < 2:
            continue
        if not _NAMED_AS_CLASSES.search(Path(path).name):
            raise InputError(
                f"{path} lists folders inside the outer ones, such as {min(listed & nested)}. If those are the "
                "classes, name the list classes.txt; if the outer folders are, give --layout classes."
            )
        return path, listed
    return None


def items_of_listed_classes(tree: Tree, split: str, split_folder: Path, class_list: tuple[str, set[str]]) -> list[Item]:
    list_file, listed = class_list
    # a/abbey is filed under its first letter, which is no part of its name.
    are_filed_by_letter = all(re.match("./.", path) for path in listed)
    items = []
    unlisted = []
    for path in tree.under(split_folder):
        classes = [parent for parent in _with_parents(_path_from(split_folder, path)) if parent in listed]
        if classes:
            items.append(Item(path, {"label": classes[0][2:] if are_filed_by_letter else classes[0]}, split))
        else:
            unlisted.append(path)
    if unlisted:
        raise InputError(f"{some(unlisted)} lies in no class of {list_file}. List its folder, or remove it.")
    return items


def _path_from(split_folder: Path, file: str) -> str:
    return composed(folder_of(file)[len(str(split_folder)) + 1 :]).replace("\\", "/")


def _with_parents(folder: str) -> list[str]:
    """Return a folder's path and those above it, the deepest first."""
    parts = folder.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts), 0, -1)]
