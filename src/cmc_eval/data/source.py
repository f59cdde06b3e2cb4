"""What every loader gives: rows that can be generated again, and a key that changes when they would."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import xxhash

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.files.cells import backing_file, file_cell
from cmc_eval.files.listing import file_stamp

Row = dict[str, Any]  # as Arrow stores it: images and videos are {"bytes", "path"} cells
CacheDir = str | os.PathLike[str] | None
UNLABELED = -1
NUMBERS = datasets.List(datasets.Value("float64"))
CAPTIONS = datasets.List(datasets.Value("string"))


@dataclass(frozen=True)
class SourceSplit:
    size: int
    rows: Callable[[], Iterator[Row]]
    files: Callable[[], Iterable[str | os.PathLike[str]]]  # every file that the rows come from
    settings: Any = None  # whatever else decides the rows; its repr is hashed

    def key(self) -> str:
        digest = xxhash.xxh3_128(repr(self.settings).encode())
        for path in self.files():
            digest.update(file_stamp(backing_file(os.fspath(path))))
        return digest.hexdigest()


@dataclass(frozen=True)
class Source:
    facts: DatasetFacts
    features: datasets.Features
    splits: dict[str, SourceSplit]
    missing: Sequence[str] = ()  # files that the official lists name and this copy lacks

    def shortfalls(self) -> list[str]:
        """Return how this copy differs from the official counts."""
        sizes = {name: split.size for name, split in self.splits.items()}
        return [
            f"{name} has {sizes.get(name, 0):,} items, not {official:,}"
            for name, official in self.facts.official_sizes
            if sizes.get(name, 0) != official
        ]


def labeled_features(class_names: Sequence[str], column: str = "image", *, grouped: bool = False) -> datasets.Features:
    # Decoding a `Video` would need torchcodec and a system FFmpeg.
    media = datasets.Video(decode=False) if column == "video" else datasets.Image()
    group = {"group": datasets.Value("string")} if grouped else {}
    return datasets.Features({column: media, "label": datasets.ClassLabel(names=list(class_names)), **group})


def listed_split(column: str, paths: Sequence[str], **values: Sequence[Any]) -> SourceSplit:
    """Return a split of files that are read in place. `values` has an entry for each file in each other column."""

    def rows() -> Iterator[Row]:
        for index, path in enumerate(paths):
            yield {column: file_cell(path), **{name: cells[index] for name, cells in values.items()}}

    return SourceSplit(len(paths), rows, lambda: paths, values)


def short_hash(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)
