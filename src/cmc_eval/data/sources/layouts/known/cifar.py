"""CIFAR-10 and CIFAR-100, from their binary files. Their Python version is pickled, and so is never opened."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import Row, Source, SourceSplit, labeled_features
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, marked_by
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.errors import InputError
from cmc_eval.files.cells import read_bytes
from cmc_eval.files.images import encode_image
from cmc_eval.files.text import read_lines

_PIXELS = 3 * 32 * 32
_SIZES = [{"train": 50_000, "test": 10_000}]


def _find_10(tree: Tree) -> Path | None:
    pickled = tree.folder_with("batches.meta") or tree.folder_with("cifar-100-python/meta")
    if pickled:
        raise InputError(
            f"{pickled} holds CIFAR's Python version, whose pickles could run code. Give its binary version, or in "
            "Python pass torchvision's CIFAR10 or CIFAR100 objects."
        )
    return tree.folder_with("data_batch_1.bin")


def _read_10(tree: Tree, root: Path, config: str) -> Source:
    files = {"train": sorted(root.glob("data_batch_*.bin")), "test": [root / "test_batch.bin"]}
    return _source(tree, files, root / "batches.meta.txt", label_bytes=1, label_offset=0)


def _read_100(tree: Tree, root: Path, config: str) -> Source:
    files = {"train": [root / "train.bin"], "test": [root / "test.bin"]}
    label_offset = 1 if config == "fine" else 0
    return _source(tree, files, root / f"{config}_label_names.txt", label_bytes=2, label_offset=label_offset)


def _source(
    tree: Tree, files_by_split: Mapping[str, Sequence[Path]], class_list: Path, *, label_bytes: int, label_offset: int
) -> Source:
    """A record is its labels, then the red, green and blue planes, row by row. `label_offset` picks the label."""
    names = read_lines(class_list)
    record_bytes = label_bytes + _PIXELS

    def rows(files: Sequence[Path]) -> Iterator[Row]:
        for file in files:
            records = np.frombuffer(read_bytes(file), np.uint8).reshape(-1, record_bytes)
            for number, record in enumerate(records):
                label = int(record[label_offset])
                if label >= len(names):
                    raise InputError(f"{file} holds the label {label}, but {class_list} has {len(names)} names.")
                image = Image.fromarray(record[label_bytes:].reshape(3, 32, 32).transpose(1, 2, 0))
                cell = {"bytes": encode_image(image, compress_level=0), "path": f"{file.stem}_{number:05d}.png"}
                yield {"image": cell, "label": label}

    splits = {}
    for split, files in files_by_split.items():
        size = sum(_count_records(file, record_bytes) for file in files)
        splits[split] = SourceSplit(size, partial(rows, files), files=partial(list, files), settings=label_offset)
    return Source(DatasetFacts(tree.name, split_origin="the official files"), labeled_features(names), splits)


def _count_records(file: Path, record_bytes: int) -> int:
    count, extra_bytes = divmod(file.stat().st_size, record_bytes)
    if extra_bytes or not count:
        raise InputError(
            f"{file} is truncated: it is no whole number of {record_bytes:,}-byte records. Unpack it again."
        )
    return count


SETS = {
    "cifar10": KnownSet("CIFAR-10", _find_10, _read_10, _SIZES),
    "cifar100": KnownSet("CIFAR-100", marked_by("fine_label_names.txt"), _read_100, _SIZES, ["fine", "coarse"]),
}
