"""WebDataset shards as CLIP_benchmark lays them out: a folder of tars for each split, with text files beside them."""

import glob
from collections import Counter
from pathlib import Path
from typing import Any

import datasets

from cmc_eval.data.labels import column_values, with_column
from cmc_eval.data.source import CAPTIONS, UNLABELED
from cmc_eval.errors import InputError
from cmc_eval.files.listing import list_files, list_folders, natural_sort_key
from cmc_eval.files.text import read_lines

SHARD_COUNT = "nshards.txt"
_CLASS_NAMES = "classnames.txt"
_KEY = "__key__"  # the column that every WebDataset has


def counted_shards(folder: Path) -> dict[str, list[str]]:
    """Return the shards of each split that states their number. `datasets` could take that file for the data."""
    shards = {}
    for split in [folder, *list_folders(folder)]:
        if not (split / SHARD_COUNT).is_file():
            continue
        tars = sorted((str(tar) for tar in list_files(split, frozenset({".tar"}))), key=natural_sort_key)
        stated = "".join(read_lines(split / SHARD_COUNT))
        if stated != str(len(tars)):
            raise InputError(f"{split} has {len(tars)} shards, and its {SHARD_COUNT} says {stated:.20}. Copy it again.")
        shards["test" if split == folder else split.name] = [glob.escape(tar) for tar in tars]
    return shards


def with_conventions(splits: Any, folder: Path | None) -> Any:
    """Return a WebDataset with each line of `txt` as a caption, and `cls` named as a `classnames.txt` says.

    Any other dataset is returned as it is.
    """
    for name, split in splits.items():
        if not isinstance(split, datasets.Dataset) or _KEY not in split.features:
            continue
        if "txt" in split.features:
            texts = column_values(split, "txt").to_pylist()
            captions = [[line.strip() for line in (text or "").splitlines() if line.strip()] for text in texts]
            split = with_column(split, "txt", captions, CAPTIONS)
        class_list = _class_list(folder)
        if "cls" in split.features and class_list:
            split = _with_named_classes(split, class_list)
        splits[name] = split
    return splits


def _class_list(folder: Path | None) -> Path | None:
    if folder is None:
        return None
    places = [folder, folder.parent] if (folder / SHARD_COUNT).is_file() else [folder]
    return next((place / _CLASS_NAMES for place in places if (place / _CLASS_NAMES).is_file()), None)


def _with_named_classes(split: datasets.Dataset, class_list: Path) -> datasets.Dataset:
    names = []
    uses: Counter[str] = Counter()
    for name in read_lines(class_list):  # CLIP's names for ImageNet have two missiles and two sunglasses
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")

    labels = column_values(split, "cls").fill_null(UNLABELED).to_pylist()
    if max(labels) >= len(names):
        raise InputError(f"{class_list} has {len(names)} names, and the shards have the class {max(labels)}. Add it.")
    return with_column(split, "cls", labels, datasets.ClassLabel(names=names))
