"""STL-10, from the official binary files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import UNLABELED, Row, Source, SourceSplit, labeled_features
from cmc_eval.data.sources.official.raw_files import DatasetPart, RawFiles, holds
from cmc_eval.errors import InputError
from cmc_eval.files.cells import open_source, read_bytes
from cmc_eval.files.download import Remote
from cmc_eval.files.images import encode_image

CONFIGS = ("full", *(f"fold{number}" for number in range(10)))
DEFAULT_CONFIG = "full"
ARCHIVE = Remote(
    "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
    "f31fd99273a1acb8609c8db427cebb1de3f71de77758cdc0e22956e1289b9866",
    2_640_397_119,
)
CLASS_NAMES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")
_SIDE = 96
_RECORD_BYTES = 3 * _SIDE * _SIDE


def source(raw: RawFiles, config: str) -> Source:
    folder = raw.find(DatasetPart("stl10_binary/train_X.bin", holds("train_X.bin"), "stl", ARCHIVE))
    official_sizes = {"train": 5_000, "test": 8_000}
    fold = None
    if config != "full":
        fold = _read_fold(folder / "fold_indices.txt", int(config.removeprefix("fold")))
        official_sizes["train"] = 1_000
    splits = {"train": _read_split(folder, "train", fold), "test": _read_split(folder, "test")}
    if (folder / "unlabeled_X.bin").exists():
        splits["unlabeled"] = _read_split(folder, "unlabeled")
        official_sizes["unlabeled"] = 100_000
    facts = DatasetFacts("stl10", config, official_sizes=tuple(official_sizes.items()))
    return Source(facts, labeled_features(CLASS_NAMES), splits)


def _read_split(folder: Path, name: str, fold: Sequence[int] | None = None) -> SourceSplit:
    image_file = folder / f"{name}_X.bin"
    label_file = folder / f"{name}_y.bin"
    if not image_file.is_file():
        raise InputError(f"{image_file} is missing. Unpack stl10_binary.tar.gz again.")
    count, extra_bytes = divmod(image_file.stat().st_size, _RECORD_BYTES)
    if extra_bytes or not count:
        raise InputError(
            f"{image_file} is truncated: its size is not a whole number of {_RECORD_BYTES:,}-byte images. "
            "Unpack stl10_binary.tar.gz again."
        )
    if name == "unlabeled":
        labels = [UNLABELED] * count
        files = [image_file]
    else:
        labels = _read_labels(label_file, image_file, count)
        files = [image_file, label_file]
    numbers = range(count) if fold is None else [number for number in fold if number < count]

    def rows() -> Iterator[Row]:
        with open_source(image_file) as stream:
            for number in numbers:
                stream.seek(number * _RECORD_BYTES)
                # A record is column-major: channel, column, row.
                record = np.frombuffer(stream.read(_RECORD_BYTES), np.uint8).reshape(3, _SIDE, _SIDE)
                image = Image.merge("RGB", [Image.fromarray(channel.T) for channel in record])
                # Compressing such small photographs saves little, and slows every later read.
                cell = {"bytes": encode_image(image, compress_level=0), "path": f"{name}_{number:06d}.png"}
                yield {"image": cell, "label": labels[number]}

    return SourceSplit(len(numbers), rows, files=lambda: files, settings=fold)


def _read_labels(path: Path, image_file: Path, count: int) -> list[int]:
    stored = read_bytes(path)
    if len(stored) != count:
        raise InputError(
            f"{path} has {len(stored):,} labels, but {image_file.name} has {count:,} images: one of them is truncated. "
            "Unpack stl10_binary.tar.gz again."
        )
    for label in stored:
        if not 1 <= label <= len(CLASS_NAMES):
            raise InputError(f"{path} holds the label {label}; STL-10's run from 1 to 10. Unpack the archive again.")
    return [label - 1 for label in stored]


def _read_fold(path: Path, number: int) -> list[int]:
    folds = [line.split() for line in read_bytes(path).splitlines() if line.strip()]
    if len(folds) != 10 or not all(word.isdigit() and len(word) < 5 for word in folds[number]):
        raise InputError(f"Expected ten lines of indices in {path}. Unpack stl10_binary.tar.gz again.")
    return [int(word) for word in folds[number]]
