"""Rows of a split, with their ids, their truth and their groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import datasets
import numpy as np

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.data.content import as_keys, item_digests, media_column, name_of_row, undecoded
from cmc_eval.data.copies import copy_keys_of_splits
from cmc_eval.data.item_ids import ids_of
from cmc_eval.data.labels import column_values
from cmc_eval.data.splits import number_groups

# Precomputed features have no pictures at hand, so their rows bring these hashes as columns.
DIGEST, COPY_KEY = "digest", "copy_key"


class Split:
    """What is known of every row of a split, whatever is to be predicted. Its `dataset` is undecoded."""

    def __init__(self, name: str, dataset: datasets.Dataset, runtime: Runtime, is_further_set: bool = False) -> None:
        self.name = name
        self.dataset = undecoded(dataset)
        self.runtime = runtime
        self.is_further_set = is_further_set  # from another dataset than the one that trains
        if DIGEST in dataset.features:
            self.digests = _stored_hashes(dataset, DIGEST)
            self.copy_keys = _stored_hashes(dataset, COPY_KEY)
        else:
            self.digests = self.digests_of(media_column(dataset.features))
            self.copy_keys = self.digests.copy()  # until `find_copies` has looked at the pixels
        self.input_digests = self.digests  # of all that the encoder reads, which may be more than the image
        self.group_names: np.ndarray | None = None
        if "group" in dataset.features:
            self.group_names = np.array(column_values(dataset, "group").to_pylist(), str)

    def __len__(self) -> int:
        return len(self.dataset)

    @cached_property
    def ids(self) -> list[str]:
        return ids_of(self.dataset)

    def name_of(self, row: int) -> str:
        """Return a short name for a row, for messages and captions."""
        return name_of_row(self.dataset, row)

    def all_rows(self, truth: np.ndarray | None = None) -> "Examples":
        """Return every row as an example, with its entry of `truth` if that is given."""
        return Examples(self, np.arange(len(self)), np.empty((len(self), 0)) if truth is None else truth)

    def digests_of(self, column: str) -> np.ndarray:
        """Return a hash of each row's content in that column, as 16 bytes."""
        cache_dir = self.runtime.cache_dir
        return self.runtime.processes.on_main(lambda: item_digests(self.dataset, column, cache_dir=cache_dir))


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a split. `truth` has an entry for each of `rows`, as the target has read it."""

    split: Split
    rows: np.ndarray
    truth: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ids(self) -> list[str]:
        """Each item's id in the user's table, or else its file's path or its row's number."""
        return [self.split.ids[row] for row in self.rows.tolist()]

    @property
    def copy_keys(self) -> np.ndarray:
        """A key for each item, which is equal for copies of an image or a video."""
        return as_keys(self.split.copy_keys[self.rows])

    @property
    def group_names(self) -> np.ndarray | None:
        """Each item's patient, slide or clip, or None where the dataset has no such thing."""
        return None if self.split.group_names is None else self.split.group_names[self.rows]

    @property
    def groups(self) -> np.ndarray:
        """The number of each item's group, from 0. Items with one group name are in one, and so are copies.

        A group stays on one side of every split, and is one observation in an interval.
        """
        return number_groups(self.copy_keys, self.group_names)

    def name_of(self, index: int) -> str:
        return self.split.name_of(int(self.rows[index]))

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices], truth=self.truth[indices])

    def where(self, is_kept: np.ndarray) -> Self:
        return self.take(np.flatnonzero(is_kept))

    def without(self, other: Self) -> Self:
        return self.where(~np.isin(self.rows, other.rows))

    def as_dataset(self) -> datasets.Dataset:
        """Return these rows of the dataset, undecoded."""
        return self.split.dataset.select(self.rows)


def find_copies(parts: Sequence[Examples], runtime: Runtime) -> None:
    """Give equal `copy_keys` to the copies within and across all the parts."""
    if DIGEST in parts[0].split.dataset.features:
        return  # precomputed features bring their keys
    tables = [part.as_dataset() for part in parts]
    digests = [part.split.digests[part.rows] for part in parts]
    keys = runtime.processes.on_main(lambda: copy_keys_of_splits(tables, digests, runtime.cache_dir))
    for part, part_keys in zip(parts, keys, strict=True):
        part.split.copy_keys[part.rows] = part_keys


def shared_groups(parts: Sequence[Examples]) -> list[np.ndarray]:
    """Return each part's groups, numbered over them all: a group that several parts hold has one number."""
    names = [part.group_names for part in parts if part.group_names is not None]
    all_names = np.concatenate(names) if len(names) == len(parts) else None
    groups = number_groups(np.concatenate([part.copy_keys for part in parts]), all_names)
    ends = np.cumsum([len(part) for part in parts])
    return np.split(groups, ends[:-1])


def _stored_hashes(dataset: datasets.Dataset, column: str) -> np.ndarray:
    joined = b"".join(column_values(dataset, column).to_pylist())
    return np.frombuffer(joined, np.uint8).reshape(-1, 16)
