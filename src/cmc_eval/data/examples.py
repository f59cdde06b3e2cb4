"""Rows of a split with their truth, their units and, once they are extracted, their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import datasets
import numpy as np

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.data.content import as_keys, item_digests, media_column, name_of_row, undecoded
from cmc_eval.data.copies import copy_keys_of_splits
from cmc_eval.data.labels import column_values
from cmc_eval.data.splits import number_units
from cmc_eval.features.extraction import Extractor
from cmc_eval.features.item_tables import COPY_KEY, DIGEST
from cmc_eval.features.rows import Rows


class Split:
    """What is known of every row of a split, whatever is to be predicted."""

    def __init__(self, name: str, dataset: datasets.Dataset, runtime: Runtime, is_further_set: bool = False) -> None:
        self.name, self.dataset = name, undecoded(dataset)
        self.is_further_set = is_further_set  # from another dataset than the one that trains
        if DIGEST in dataset.features:  # precomputed features, whose pictures are not at hand
            stated = (b"".join(column_values(dataset, column).to_pylist()) for column in (DIGEST, COPY_KEY))
            self.digests, self.copy_keys = (np.frombuffer(each, np.uint8).reshape(-1, 16) for each in stated)
        else:
            self.digests = self._digests(media_column(dataset.features), runtime)
            self.copy_keys = self.digests.copy()  # until `find_copies` has looked at the pixels
        self.inputs = self.digests  # of all that the encoder reads, which may be more than the image
        has_groups = "group" in dataset.features
        self.groups = np.array(column_values(dataset, "group").to_pylist(), str) if has_groups else None
        self.features: dict[str, Rows] = {}
        self.extracted = np.empty(0, np.int64)  # the rows that have features, in order

    def all_rows(self) -> "Examples":
        """As examples with no truth."""
        return Examples(self, np.arange(len(self.dataset)), np.empty((len(self.dataset), 0)))

    def extract(self, extractor: Extractor, rows: np.ndarray) -> None:
        others = (self._digests(column, extractor.runtime) for column in extractor.reader.columns[1:])
        self.inputs = np.hstack([self.digests, *others])
        self.extracted = np.unique(rows)
        self.features = extractor.extract(self.dataset, self.name, self.extracted, self.inputs)

    def _digests(self, column: str, runtime: Runtime) -> np.ndarray:
        return runtime.processes.on_main(lambda: item_digests(self.dataset, column, cache_dir=runtime.cache_dir))


@dataclass(frozen=True, eq=False)
class Examples:
    split: Split
    rows: np.ndarray
    truth: np.ndarray  # an entry for each of `rows`, as the target reads it

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> np.ndarray:
        """Equal for copies of an image or a video."""
        return as_keys(self.split.copy_keys[self.rows])

    @property
    def groups(self) -> np.ndarray | None:
        """Items of one group share a source, such as a video."""
        return None if self.split.groups is None else self.split.groups[self.rows]

    @property
    def units(self) -> np.ndarray:
        """Numbers what must stay on one side of a split, and is one observation in an interval."""
        return number_units(self.keys, self.groups)

    @property
    def clips(self) -> int:
        return len(next(iter(self.split.features.values()))) // len(self.split.extracted)

    @property
    def clip_truth(self) -> np.ndarray:
        """An entry for each row of `features`."""
        return np.repeat(self.truth, self.clips, axis=0)

    def features(self, layer: str) -> Rows:
        """A row per image, or per clip of a video."""
        places = np.searchsorted(self.split.extracted, self.rows)
        assert np.array_equal(self.split.extracted[places], self.rows), "the method did not list these as needed"
        return Rows(self.split.features[layer], (places[:, None] * self.clips + np.arange(self.clips)).ravel())

    def name_of(self, index: int) -> str:
        return name_of_row(self.split.dataset, int(self.rows[index]))

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices], truth=self.truth[indices])

    def without(self, other: Self) -> Self:
        return self.take(np.flatnonzero(~np.isin(self.rows, other.rows)))

    def without_truth(self) -> Self:
        return replace(self, truth=np.empty((len(self), 0)))

    def as_dataset(self) -> datasets.Dataset:
        """Undecoded."""
        return self.split.dataset.select(self.rows)


def find_copies(parts: Sequence[Examples], runtime: Runtime) -> None:
    """Give equal `keys` to the copies within and across all the parts."""
    if DIGEST in parts[0].split.dataset.features:
        return  # precomputed features bring their keys
    splits = [part.as_dataset() for part in parts]
    digests = [part.split.digests[part.rows] for part in parts]
    keys = runtime.processes.on_main(lambda: copy_keys_of_splits(splits, digests, runtime.cache_dir))
    for part, own_keys in zip(parts, keys, strict=True):
        part.split.copy_keys[part.rows] = own_keys


def shared_units(parts: Sequence[Examples]) -> list[np.ndarray]:
    """Each part's units, numbered over them all: a unit that several parts hold is one."""
    groups = [part.groups for part in parts if part.groups is not None]
    keys = np.concatenate([part.keys for part in parts])
    units = number_units(keys, np.concatenate(groups) if len(groups) == len(parts) else None)
    return np.split(units, np.cumsum([len(part) for part in parts])[:-1])
