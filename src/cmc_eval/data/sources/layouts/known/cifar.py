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


def _read_10(tree: Tree, home: Path, config: str) -> Source:
    files = {"train": sorted(home.glob("data_batch_*.bin")), "test": [home / "test_batch.bin"]}
    return _source(tree, files, home / "batches.meta.txt", 1, 0)


def _read_100(tree: Tree, home: Path, config: str) -> Source:
    files = {"train": [home / "train.bin"], "test": [home / "test.bin"]}
    return _source(tree, files, home / f"{config}_label_names.txt", 2, int(config == "fine"))


def _source(tree: Tree, files: Mapping[str, Sequence[Path]], class_list: Path, labels: int, label: int) -> Source:
    """A record is its `labels` bytes, then the red, green and blue planes, row by row."""
    names, size = read_lines(class_list), labels + _PIXELS
    for file in (file for own in files.values() for file in own):
        if file.stat().st_size % size or not file.stat().st_size:
            raise InputError(f"{file} is truncated: it is no whole number of {size:,}-byte records. Unpack it again.")

    def rows(own: Sequence[Path]) -> Iterator[Row]:
        for file in own:
            for number, record in enumerate(np.frombuffer(read_bytes(file), np.uint8).reshape(-1, size)):
                if record[label] >= len(names):
                    raise InputError(
                        f"{file} holds the label {record[label]}, but {class_list} has {len(names)} names."
                    )
                image = Image.fromarray(record[labels:].reshape(3, 32, 32).transpose(1, 2, 0))
                cell = {"bytes": encode_image(image, compress_level=0), "path": f"{file.stem}_{number:05d}.png"}
                yield {"image": cell, "label": int(record[label])}

    splits = {
        split: SourceSplit(
            sum(file.stat().st_size for file in own) // size, partial(rows, own), partial(list, own), label
        )
        for split, own in files.items()
    }
    return Source(DatasetFacts(tree.name, split_origin="the official files"), labeled_features(names), splits)


def _find_10(tree: Tree) -> Path | None:
    if home := tree.home_of("batches.meta") or tree.home_of("cifar-100-python/meta"):
        raise InputError(
            f"{home} holds CIFAR's Python version, whose pickles could run code. Give its binary version, or in "
            "Python pass torchvision's CIFAR10 or CIFAR100 objects."
        )
    return tree.home_of("data_batch_1.bin")


SETS = {
    "cifar10": KnownSet("CIFAR-10", _find_10, _read_10, _SIZES),
    "cifar100": KnownSet("CIFAR-100", marked_by("fine_label_names.txt"), _read_100, _SIZES, ["fine", "coarse"]),
}
