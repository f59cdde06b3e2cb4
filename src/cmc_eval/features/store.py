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

FEATURES_FOLDER, RECIPE_FILE = "features", "recipe.json"
_CHECKSUM_BYTES, _LENGTH_BYTES = 16, 8
_MOST_DIGEST_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Shard:
    rows: np.ndarray  # of its items in their source
    digests: bytes  # of those items, one after another

    @cached_property
    def name(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.digests)


def shard_size(items: int) -> int:
    """For about 16 shards or more, of up to 2,048 items."""
    return min(max(1 << (items // 16).bit_length() >> 1, 32), 2048)


def plan_shards(rows: np.ndarray, digests: np.ndarray, size: int) -> list[Shard]:
    """`digests` is (N, bytes), for the whole source."""
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    return [Shard(part, digests[part].tobytes()) for part in parts]


class Located(NamedTuple):
    """Where items lie, counted through the shards in turn."""

    paths: list[Path]
    lengths: list[int]
    places: np.ndarray  # -1 for an item that is not stored

    def rows(self, each: int = 1) -> Rows:
        """`each` is the number of rows of one item, such as a video's clips."""
        array = FeatureArray(self.paths, [length * each for length in self.lengths])
        return Rows(array, (self.places[:, None] * each + np.arange(each)).ravel())


class Entry:
    """The shards that one recipe has produced. `label` only tells people what they are."""

    def __init__(self, cache_dir: Path, key: str, label: Mapping[str, str]) -> None:
        self.folder = cache_dir / FEATURES_FOLDER / key
        self.label = label
        self._checked: set[Path] = set()

    def path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.name}.npy"

    def locate(self, digests: np.ndarray) -> Located:
        """Of (N, bytes) digests, in any shards that hold them, whichever dataset or order those were written for."""
        wanted, back = np.unique(as_keys(digests), return_inverse=True)
        places, paths, lengths, start = np.full(len(wanted), -1), [], [], 0
        for path in sorted(self.folder.glob("*.npy")) if len(wanted) else ():
            held = np.frombuffer(stated := _stated_digests(path), wanted.dtype)
            at = np.searchsorted(wanted, held).clip(max=len(wanted) - 1)
            useful = (wanted[at] == held) & (places[at] < 0)
            if useful.any() and (path in self._checked or _is_intact(path, stated)):
                self._checked.add(path)
                places[at[useful]] = start + np.flatnonzero(useful)
                paths.append(path)
                lengths.append(len(held))
                start += len(held)
        if paths:
            with contextlib.suppress(OSError):  # a store that is only readable still serves
                os.utime(self.folder / RECIPE_FILE)  # pruning takes what was used longest ago
        return Located(paths, lengths, places[back])

    def write(self, shard: Shard, values: np.ndarray) -> None:
        try:
            if not (self.folder / RECIPE_FILE).exists():
                write_text(self.folder / RECIPE_FILE, json.dumps(self.label))
            with staged(self.path(shard)) as draft, draft.open("wb") as file:
                values = np.ascontiguousarray(values)
                # Not np.save, which hides the errno of a full disk.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
                length = len(shard.digests).to_bytes(_LENGTH_BYTES, "little")
                file.writelines([values.data, shard.digests, length, _checksum(shard.digests, values)])
                file.flush()
                os.fsync(file.fileno())
            self._checked.add(self.path(shard))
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
    """Empty for a file that is gone, or whose end is not what its name says."""
    try:
        with path.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES - _CHECKSUM_BYTES, os.SEEK_END)
            length = min(int.from_bytes(file.read(_LENGTH_BYTES), "little"), end, _MOST_DIGEST_BYTES)
            file.seek(end - length)
            digests = file.read(length)
    except OSError:
        return b""
    return digests if xxhash.xxh3_128_hexdigest(digests) == path.stem else b""


def _is_intact(path: Path, digests: bytes) -> bool:
    try:
        values, stored = np.load(path, mmap_mode="r"), np.memmap(path, mode="r")
    except Exception:  # on a damaged header, NumPy's parser raises errors of many kinds
        return False
    return _checksum(digests, values) == stored[-_CHECKSUM_BYTES:].tobytes()


def _checksum(digests: bytes, values: np.ndarray) -> bytes:
    digest = xxhash.xxh3_128(digests + f"{values.shape} {values.dtype.str}".encode())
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
