"""A dataset's items as stored bytes, and digests of those bytes."""

import os
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc
import xxhash
from tqdm.auto import tqdm

from cmc_eval.data.source import CacheDir
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.cells import backing_file, open_source
from cmc_eval.files.listing import file_stamp
from cmc_eval.files.memo import Memo

_BATCH = 256
_VIDEO_BATCH = 8
_READERS = 8
_DIGEST_BYTES = 16
_MOST_UNSAVED_DIGESTS = 50_000
# File times are coarse: a file changed this recently could change again and keep its stamp.
_SETTLED_SECONDS = 3.0


def media_columns(features: datasets.Features) -> list[str]:
    return [name for name, feature in features.items() if isinstance(feature, datasets.Image | datasets.Video)]


def media_column(columns: Container[str]) -> str:
    """Return the column whose content identifies an item."""
    return "video" if "video" in columns else "image"


def undecoded(dataset: Any) -> Any:
    """Return the same rows, with image, mask, depth and video cells as {"bytes", "path"}. Nothing is copied."""
    if isinstance(dataset, dict):
        return type(dataset)({name: undecoded(split) for name, split in dataset.items()})
    dataset = dataset.with_format(None)
    for name in media_columns(dataset.features):
        feature = dataset.features[name]
        if feature.decode:
            dataset = dataset.cast_column(name, type(feature)(decode=False))
    return dataset


def name_of_row(dataset: datasets.Dataset, row: int) -> str:
    """Return the file of an undecoded dataset's row, with the folder above it; or else the row's number."""
    column = media_column(dataset.features)
    cell = dataset.select_columns(column)[row][column] if column in dataset.features else None
    if not isinstance(cell, dict) or not cell["path"]:  # precomputed features have no files
        return f"row {row}"
    parts = Path(cell["path"].partition("::")[0]).parts
    is_url = "://" in cell["path"]
    return "/".join(parts[-1:] if is_url else parts[-2:])


def paths_of(dataset: datasets.Dataset, column: str) -> list[str]:
    """Return the path of each image or video, and "" for one that has none."""
    paths = []
    for batch in dataset.select_columns(column).with_format("arrow").iter(4 * _BATCH):
        paths += [path or "" for path in pc.struct_field(batch.column(0), "path").to_pylist()]
    return paths


def as_digest_array(digests: Iterable[bytes]) -> np.ndarray:
    """Return the digests as (N, 16) uint8."""
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, _DIGEST_BYTES)


def as_keys(digests: np.ndarray) -> np.ndarray:
    """Return (N, bytes) digests as N values that can be compared and sorted."""
    return np.ascontiguousarray(digests).view(f"S{digests.shape[1]}")[:, 0]


def content_digest(source: object) -> bytes:
    digest = xxhash.xxh3_128()
    with open_source(source) as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


def file_digests(paths: Sequence[str], cache_dir: CacheDir) -> np.ndarray:
    """Return (N, 16) digests of the files' bytes. A missing file gets that of its path: its reader will name it."""
    present = [path for path in paths if Path(path).is_file()]
    digests: dict[str, bytes] = {}
    with ThreadPoolExecutor(_READERS) as pool, closing(_FileHasher(pool, cache_dir)) as hasher:
        for start in tqdm(range(0, len(present), _BATCH), "Hashing files", unit="batch", delay=2, leave=False):
            batch = present[start : start + _BATCH]
            digests.update(zip(batch, hasher.digests(batch), strict=True))
    return as_digest_array(digests.get(path) or xxhash.xxh3_128_digest(os.fsencode(path)) for path in paths)


def item_digests(dataset: datasets.Dataset, column: str, *, cache_dir: CacheDir = None) -> np.ndarray:
    """Return one xxh3-128 digest per row, (N, 16) uint8, of the content alone: a file's name and time play no part.

    A file is read once; its digest is then remembered for as long as its size and times stay the same.
    """
    digests = np.empty((len(dataset), _DIGEST_BYTES), np.uint8)
    is_media = column in media_columns(dataset.features)
    progress = tqdm(desc=f"Hashing {column}", total=len(dataset), unit="item", delay=2, leave=False)
    with progress, ThreadPoolExecutor(_READERS) as pool, closing(_FileHasher(pool, cache_dir)) as hasher:
        for start, cells in _batches(dataset, column):
            if is_media:
                batch_digests = _media_digests(cells, hasher)
            else:
                batch_digests = [xxhash.xxh3_128_digest(repr(cell).encode()) for cell in cells]
            digests[start : start + len(cells)] = as_digest_array(batch_digests)
            progress.update(len(cells))
    return digests


def _batches(dataset: datasets.Dataset, column: str) -> Iterator[tuple[int, list[Any]]]:
    """Yield the first row and the undecoded cells of each batch."""
    table = dataset.select_columns(column).with_format("arrow")
    size = _VIDEO_BATCH if isinstance(dataset.features[column], datasets.Video) else _BATCH
    for start in range(0, len(dataset), size):
        yield start, table[start : start + size].column(0).to_pylist()


def _media_digests(cells: Sequence[Any], hasher: "_FileHasher") -> list[bytes]:
    paths = [cell["path"] for cell in cells if _is_on_disk(cell)]
    by_path = dict(zip(paths, hasher.digests(paths), strict=True))
    return [by_path[cell["path"]] if _is_on_disk(cell) else content_digest(cell) for cell in cells]


def _is_on_disk(cell: Any) -> bool:
    return cell is not None and cell["bytes"] is None and cell["path"] is not None


class _FileHasher:
    """Digests of files, remembered between runs as git's index remembers them."""

    def __init__(self, pool: ThreadPoolExecutor, cache_dir: CacheDir) -> None:
        self._pool = pool
        self._memo = Memo(cache_root(cache_dir) / "file_digests.sqlite")
        self._unsaved: dict[bytes, bytes] = {}

    def digests(self, paths: Sequence[str]) -> list[bytes]:
        if not paths:
            return []
        if any("://" in backing_file(path) for path in paths):
            return list(self._pool.map(content_digest, paths))
        settled_before = time.time() - _SETTLED_SECONDS
        keys = [xxhash.xxh3_128_digest(os.fsencode(path) + file_stamp(backing_file(path))) for path in paths]
        digests = self._memo.get(keys)
        unknown_paths = {key: path for key, path in zip(keys, paths, strict=True) if key not in digests}
        new_digests = self._pool.map(content_digest, unknown_paths.values())
        for (key, path), digest in zip(unknown_paths.items(), new_digests, strict=True):
            digests[key] = digest
            if Path(backing_file(path)).stat().st_ctime < settled_before:
                self._unsaved[key] = digest
        if len(self._unsaved) >= _MOST_UNSAVED_DIGESTS:
            self._save()
        return [digests[key] for key in keys]

    def close(self) -> None:
        self._save()
        self._memo.close()

    def _save(self) -> None:
        self._memo.put(self._unsaved)
        self._unsaved = {}
