"""Labelled images or videos, as rows of a pool whose features are extracted once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import datasets
import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.features.cache import FeatureArray, Rows
from cmc_eval.features.extraction import Extractor
from cmc_eval.loaders.content import undecoded
from cmc_eval.loaders.labels import column_values


@dataclass
class Pool:
    name: str
    dataset: datasets.Dataset  # undecoded
    digests: np.ndarray
    features: dict[str, FeatureArray] = field(default_factory=dict)

    def extract(self, extractor: Extractor) -> None:
        self.features = self.features or extractor.extract(self.dataset, self.name, self.digests)


@dataclass(frozen=True)
class Examples:
    pool: Pool
    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None  # items of one group share a source video

    @classmethod
    def of_split(cls, dataset: datasets.Dataset, name: str, extractor: Extractor) -> Self:
        dataset = undecoded(dataset)
        pool = Pool(name, dataset, extractor.digests(dataset))
        return cls(pool, np.arange(len(dataset)), read_labels(dataset), read_groups(dataset))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def digests(self) -> np.ndarray:
        return self.pool.digests[self.rows]

    @property
    def clips(self) -> int:
        return len(next(iter(self.pool.features.values()))) // len(self.pool.dataset)

    @property
    def clip_labels(self) -> np.ndarray:
        """One for each row of `features`."""
        return np.repeat(self.labels, self.clips)

    def features(self, layer: str) -> Rows:
        """A row per image, or per clip. The pool must have been extracted."""
        return Rows(self.pool.features[layer], (self.rows[:, None] * self.clips + np.arange(self.clips)).ravel())

    def take(self, indices: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[indices]
        return replace(self, rows=self.rows[indices], labels=self.labels[indices], groups=groups)

    def as_dataset(self) -> datasets.Dataset:
        return self.pool.dataset.select(self.rows)


def pooled_together(name: str, parts: Sequence[Examples]) -> list[Examples]:
    """The same examples in one new pool that holds just them, each item once."""
    digests = np.vstack([part.digests for part in parts])
    # With the label, so that the pool's own label column stays true of every example.
    labels = np.concatenate([part.labels for part in parts])[:, None].view(np.uint8)
    _, first, rows = np.unique(np.hstack([digests, labels]), axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    dataset = datasets.concatenate_datasets([part.as_dataset() for part in parts]).select(first[order])
    pool = Pool(name, dataset, digests[first[order]])
    each_rows = np.split(np.argsort(order)[rows.ravel()], np.cumsum([len(part) for part in parts])[:-1])
    return [replace(part, pool=pool, rows=own) for part, own in zip(parts, each_rows, strict=True)]


def read_labels(dataset: datasets.Dataset) -> np.ndarray:
    return column_values(dataset, "label").to_numpy().astype(np.int64)


def read_groups(dataset: datasets.Dataset) -> np.ndarray | None:
    return np.array(column_values(dataset, "group").to_pylist(), str) if "group" in dataset.features else None


def require_two_classes(data: Mapping[str, datasets.Dataset], class_names: Sequence[str]) -> None:
    present = np.unique(read_labels(data["train"]))
    if len(present) < 2:
        raise InputError(f"The train split has one class only, {class_names[present[0]]!r}. A probe needs two or more.")
