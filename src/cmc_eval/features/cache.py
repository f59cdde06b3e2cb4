"""The feature cache: a folder per recipe, holding .npy shards that are named after their items' content.

A shard appears by an atomic rename, so whatever is there is whole: a killed run resumes, and runs can share a cache.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from cmc_eval.errors import InputError
from cmc_eval.features.view_flow import FLOW_FOLDER
from cmc_eval.files.atomic import staged, write_text

_RECIPE_FILE = "recipe.json"


@dataclass(frozen=True)
class Shard:
    items: range
    name: str

    @classmethod
    def of(cls, items: range, digests: np.ndarray) -> "Shard":
        return cls(items, xxhash.xxh3_128_hexdigest(digests[items.start : items.stop].tobytes()))


def plan_shards(digests: np.ndarray) -> list[Shard]:
    """Cut items, given as (N, bytes) digests, into at least about 16 shards of at most 2,048."""
    size = min(max(1 << (len(digests) // 16).bit_length() >> 1, 32), 2048)
    spans = [range(start, min(start + size, len(digests))) for start in range(0, len(digests), size)]
    return [Shard.of(span, digests) for span in spans]


class Entry:
    """The shards that one recipe has produced. `label` only tells people what they are."""

    def __init__(self, cache_dir: Path, key: str, label: dict[str, Any]) -> None:
        self.folder = cache_dir / "features" / key
        self.label = label

    def path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.name}.npy"

    def has(self, shard: Shard) -> bool:
        try:
            np.load(self.path(shard), mmap_mode="r")
        except (OSError, ValueError, EOFError):  # absent, or cut short by something other than us
            return False
        return True

    def write(self, shard: Shard, values: np.ndarray) -> None:
        with _explaining_failure(self.folder):
            if not (self.folder / _RECIPE_FILE).exists():
                write_text(self.folder / _RECIPE_FILE, json.dumps(self.label))
            with staged(self.path(shard)) as draft, draft.open("wb") as file:
                values = np.ascontiguousarray(values)
                # Not np.save, which hides the errno of a full disk.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
                file.write(values.data)
                file.flush()
                os.fsync(file.fileno())


@contextmanager
def _explaining_failure(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
        raise InputError(
            f"Cannot write features to {folder.parent}: {cause}. Free some space (`cmc-eval cache --clear`) or give "
            "another --cache-dir. Finished shards are kept."
        ) from error


class FeatureArray:
    """Shards read as one (N, D) array. Each is mapped only while it is read, so no size fills memory."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)
        shapes = [self._open(index).shape for index in range(len(self.paths))]
        self.starts = np.cumsum([0, *(shape[0] for shape in shapes)])
        self.shape = (int(self.starts[-1]), *shapes[0][1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        values = np.empty((len(wanted), *self.shape[1:]), np.float32)
        shards = np.searchsorted(self.starts, wanted, side="right") - 1
        for index in np.unique(shards):
            here = shards == index
            values[here] = self._open(index)[wanted[here] - self.starts[index]]
        return values

    def _open(self, index: int) -> np.ndarray:
        try:
            return np.load(self.paths[index], mmap_mode="r")
        except FileNotFoundError as error:
            raise InputError(f"{self.paths[index]} was removed from the cache during the run. Run again.") from error


class Rows:
    """Some rows of an array or a FeatureArray, read only when they are sliced."""

    def __init__(self, source: Any, indices: np.ndarray) -> None:
        self.source, self.indices = source, indices
        self.shape = (len(indices), *source.shape[1:])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        return self.source[self.indices[rows]]


@dataclass(frozen=True)
class StoredEntry:
    folder: Path
    label: dict[str, Any]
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
        entries.append(
            StoredEntry(cache_dir / FLOW_FOLDER, {"layer": "optical flow"}, sum(f.stat().st_size for f in fields))
        )
    return entries
