"""The feature store: a folder per recipe, holding .npy shards that are named after their items' content.

A shard appears by an atomic rename, so a killed run resumes and runs can share a store. It ends in a checksum, so one
that was damaged later is encoded again.
"""

import errno
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from cmc_eval.errors import InputError
from cmc_eval.features.view_flow import FLOW_FOLDER
from cmc_eval.files.atomic import staged, write_text

_RECIPE_FILE = "recipe.json"
_CHECKSUM_BYTES = 16


@dataclass(frozen=True, eq=False)
class Shard:
    rows: np.ndarray  # of its items in their source
    name: str


def plan_shards(rows: np.ndarray, digests: np.ndarray, size: int | None = None) -> list[Shard]:
    """`digests` is (N, bytes), for the whole source. By default there are about 16 shards or more, of up to 2,048."""
    size = size or min(max(1 << (len(rows) // 16).bit_length() >> 1, 32), 2048)
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    return [Shard(part, xxhash.xxh3_128_hexdigest(digests[part].tobytes())) for part in parts]


class Entry:
    """The shards that one recipe has produced. `label` only tells people what they are."""

    def __init__(self, cache_dir: Path, key: str, label: Mapping[str, str]) -> None:
        self.folder = cache_dir / "features" / key
        self.label = label

    def path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.name}.npy"

    def has(self, shard: Shard) -> bool:
        try:
            values = np.load(self.path(shard), mmap_mode="r")
            stored = np.memmap(self.path(shard), mode="r")
        except Exception:  # absent, or a damaged header, on which NumPy's parser raises errors of many kinds
            return False
        return _checksum(shard, values) == stored[-_CHECKSUM_BYTES:].tobytes()

    def write(self, shard: Shard, values: np.ndarray) -> None:
        try:
            if not (self.folder / _RECIPE_FILE).exists():
                write_text(self.folder / _RECIPE_FILE, json.dumps(self.label))
            with staged(self.path(shard)) as draft, draft.open("wb") as file:
                values = np.ascontiguousarray(values)
                # Not np.save, which hides the errno of a full disk.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
                file.writelines([values.data, _checksum(shard, values)])
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
            raise InputError(
                f"Cannot write features to {self.folder.parent}: {cause}. Free some space (`cmc-eval cache --clear`) "
                "or give another --cache-dir. Finished shards are kept."
            ) from error


def _checksum(shard: Shard, values: np.ndarray) -> bytes:
    digest = xxhash.xxh3_128(f"{shard.name} {values.shape} {values.dtype.str}".encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


class FeatureArray:
    """Shards read as one array. Each is mapped only while it is read, so no size fills memory.

    Maps may differ in size between shards, so they are read a row at a time.
    """

    def __init__(self, paths: Sequence[Path], lengths: Sequence[int]) -> None:
        self.paths, self.starts = paths, np.cumsum([0, *lengths])
        self.shape = (int(self.starts[-1]), *self._open(0).shape[1:])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        wanted = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        shards = np.searchsorted(self.starts, wanted, side="right") - 1
        values = np.empty((0, *self.shape[1:]), np.float32)
        for index in np.unique(shards):
            here, stored = shards == index, self._open(index)
            values = values if len(values) else np.empty((len(wanted), *stored.shape[1:]), np.float32)
            values[here] = stored[wanted[here] - self.starts[index]]
        return values

    def _open(self, index: int) -> np.ndarray:
        try:
            return np.load(self.paths[index], mmap_mode="r")
        except FileNotFoundError as error:
            raise InputError(f"{self.paths[index]} was removed from the cache during the run. Run again.") from error


@dataclass(frozen=True)
class StoredEntry:
    folder: Path
    label: dict[str, str]
    size: int

    def remove(self) -> None:
        shutil.rmtree(self.folder)


def stored_entries(cache_dir: Path) -> list[StoredEntry]:
    """Only folders with our recipe file count, so clearing a mistaken --cache-dir removes nothing else."""
    entries = []
    for recipe in sorted((cache_dir / "features").glob(f"{'[0-9a-f]' * 32}/{_RECIPE_FILE}")):
        files = list(recipe.parent.iterdir())
        label = json.loads(recipe.read_text(encoding="utf-8"))
        entries.append(StoredEntry(recipe.parent, label, sum(file.stat().st_size for file in files)))
    if fields := list((cache_dir / FLOW_FOLDER).glob(f"??/{'[0-9a-f]' * 32}.npz")):
        size = sum(field.stat().st_size for field in fields)
        entries.append(StoredEntry(cache_dir / FLOW_FOLDER, {"layer": "optical flow"}, size))
    return entries
