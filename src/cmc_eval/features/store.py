"""The feature store: a folder per recipe, holding .npy shards in which each item is found by its content.

A shard appears by an atomic rename, so a killed run resumes and runs can share a store. After its array come its items'
digests, their length in bytes, and a checksum, so one that was damaged later is encoded again.
"""

import contextlib
import errno
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from cmc_eval.data.content import as_keys
from cmc_eval.errors import InputError
from cmc_eval.features.rows import Rows
from cmc_eval.files.atomic import staged, write_text

FEATURES_FOLDER = "features"
FLOW_FOLDER = "flow"  # beside it in the cache, for readers that compute optical flow
RECIPE_FILE = "recipe.json"
_CHECKSUM_BYTES = 16
_LENGTH_BYTES = 8
_MOST_DIGEST_BYTES = 1 << 20
_USUAL_SHARD_COUNT = 16
_SMALLEST_SHARD = 32
_LARGEST_SHARD = 2048


@dataclass(frozen=True, eq=False)
class Shard:
    rows: np.ndarray  # of its items in their source
    digests: bytes  # of those items, one after another

    @cached_property
    def name(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.digests)


def shard_size(items: int) -> int:
    """Return the largest power of two that gives 16 shards or more, but from 32 to 2,048 items."""
    size = _SMALLEST_SHARD
    while size < _LARGEST_SHARD and 2 * size * _USUAL_SHARD_COUNT <= items:
        size *= 2
    return size


def plan_shards(rows: np.ndarray, digests: np.ndarray, size: int) -> list[Shard]:
    """Return `rows` as shards of `size` items. `digests` is (N, bytes), for the whole source."""
    shards = []
    for start in range(0, len(rows), size):
        shard_rows = rows[start : start + size]
        shards.append(Shard(shard_rows, digests[shard_rows].tobytes()))
    return shards


class StoredItems(NamedTuple):
    """Where some items lie in the store."""

    paths: list[Path]  # of the shards that hold them
    lengths: list[int]  # the number of items in each of those shards
    positions: np.ndarray  # of each item, counted through the shards in turn; -1 for one that is not stored

    def rows(self, rows_per_item: int = 1) -> Rows:
        """Return the items' features, to be read on demand. A video has one row for each of its clips."""
        array = FeatureArray(self.paths, [length * rows_per_item for length in self.lengths])
        indices = self.positions[:, None] * rows_per_item + np.arange(rows_per_item)
        return Rows(array, indices.ravel())


class ShardFolder:
    """The shards that one recipe has produced. `label` only tells people what they are."""

    def __init__(self, cache_dir: Path, key: str, label: Mapping[str, str]) -> None:
        self.key = key
        self.folder = cache_dir / FEATURES_FOLDER / key
        self.label = label
        self._intact_paths: set[Path] = set()

    def shard_path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.name}.npy"

    def locate(self, digests: np.ndarray) -> StoredItems:
        """Return where the items with these (N, bytes) digests lie, whichever dataset their shards were written for."""
        wanted_keys, key_of_item = np.unique(as_keys(digests), return_inverse=True)
        positions = np.full(len(wanted_keys), -1)
        if len(wanted_keys) == 0:
            return StoredItems([], [], positions)

        paths = []
        lengths = []
        start = 0
        for path in sorted(self.folder.glob("*.npy")):
            shard_digests = _stated_digests(path)
            shard_keys = np.frombuffer(shard_digests, wanted_keys.dtype)
            nearest = np.searchsorted(wanted_keys, shard_keys).clip(max=len(wanted_keys) - 1)
            is_needed = (wanted_keys[nearest] == shard_keys) & (positions[nearest] < 0)
            if not is_needed.any():
                continue
            if path not in self._intact_paths and not _is_intact(path, shard_digests):
                continue
            self._intact_paths.add(path)
            positions[nearest[is_needed]] = start + np.flatnonzero(is_needed)
            paths.append(path)
            lengths.append(len(shard_keys))
            start += len(shard_keys)
        if paths:
            with contextlib.suppress(OSError):  # a store that is only readable still serves
                os.utime(self.folder / RECIPE_FILE)  # pruning takes what was used longest ago
        return StoredItems(paths, lengths, positions[key_of_item])

    def write(self, shard: Shard, values: np.ndarray) -> None:
        try:
            if not (self.folder / RECIPE_FILE).exists():
                write_text(self.folder / RECIPE_FILE, json.dumps(self.label))
            with staged(self.shard_path(shard)) as draft, draft.open("wb") as file:
                values = np.ascontiguousarray(values)
                # Not np.save, which hides the errno of a full disk.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
                length = len(shard.digests).to_bytes(_LENGTH_BYTES, "little")
                file.writelines([values.data, shard.digests, length, _checksum(shard.digests, values)])
                file.flush()
                os.fsync(file.fileno())
            self._intact_paths.add(self.shard_path(shard))
        except OSError as error:
            if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise InputError(
                    f"{self.folder.parent} lacks some of this run's features, and is read-only. "
                    "Give another --cache-dir."
                ) from error
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
            raise InputError(
                f"Cannot write features to {self.folder.parent}: {cause}. Free some space (`cmc-eval cache --clear`) "
                "or give another --cache-dir. Finished shards are kept."
            ) from error


def _stated_digests(path: Path) -> bytes:
    """Return the digests at a shard's end; none for a file that is gone, or whose end is not what its name says."""
    try:
        with path.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES - _CHECKSUM_BYTES, os.SEEK_END)
            stated_length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            length = min(stated_length, end, _MOST_DIGEST_BYTES)
            file.seek(end - length)
            digests = file.read(length)
    except OSError:
        return b""
    return digests if xxhash.xxh3_128_hexdigest(digests) == path.stem else b""


def _is_intact(path: Path, digests: bytes) -> bool:
    try:
        values = np.load(path, mmap_mode="r")
        file_bytes = np.memmap(path, mode="r")
    except Exception:  # on a damaged header, NumPy's parser raises errors of many kinds
        return False
    return _checksum(digests, values) == file_bytes[-_CHECKSUM_BYTES:].tobytes()


def _checksum(digests: bytes, values: np.ndarray) -> bytes:
    digest = xxhash.xxh3_128(digests + f"{values.shape} {values.dtype.str}".encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


class FeatureArray:
    """Shards read as one array. Each is mapped only while it is read, so no size fills memory.

    Maps may differ in size between shards, so they are read a row at a time.
    """

    def __init__(self, paths: Sequence[Path], lengths: Sequence[int]) -> None:
        self.paths = paths
        self.starts = np.cumsum([0, *lengths])
        self.shape = (int(self.starts[-1]), *self._open(0).shape[1:])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[0]))
        shard_of_row = np.searchsorted(self.starts, rows, side="right") - 1
        values = np.empty((0, *self.shape[1:]), np.float32)
        for index in np.unique(shard_of_row):
            shard_values = self._open(index)
            if len(values) == 0:  # only the shard shows the size of its maps
                values = np.empty((len(rows), *shard_values.shape[1:]), np.float32)
            is_in_shard = shard_of_row == index
            values[is_in_shard] = shard_values[rows[is_in_shard] - self.starts[index]]
        return values

    def _open(self, index: int) -> np.ndarray:
        try:
            return np.load(self.paths[index], mmap_mode="r")
        except FileNotFoundError as error:
            raise InputError(f"{self.paths[index]} was removed from the cache during the run. Run again.") from error
