"""A dataset's items as stored bytes, and digests of those bytes."""

import os
import time
from collections.abc import Container, Iterator, Sequence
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
_READERS = 8
# File times are coarse: a file changed this recently could change again and keep its stamp.
_SETTLED_SECONDS = 3.0


def media_columns(features: datasets.Features) -> list[str]:
    return [name for name, feature in features.items() if isinstance(feature, datasets.Image | datasets.Video)]


def media_column(columns: Container[str]) -> str:
    """The one whose content identifies an item."""
    return "video" if "video" in columns else "image"


def name_of_row(dataset: datasets.Dataset, row: int) -> str:
    """Of an undecoded dataset: its file with the folder above, or else its number."""
    column = media_column(dataset.features)
    cell = dataset.select_columns(column)[row][column] if column in dataset.features else None
    path = cell["path"] if isinstance(cell, dict) else None  # precomputed features have no files
    return "/".join(Path(path.partition("::")[0]).parts[-1 if "://" in path else -2 :]) if path else f"row {row}"


def paths_of(dataset: datasets.Dataset, column: str) -> list[str]:
    """Of each image or video; "" for one that has none."""
    batches = dataset.select_columns(column).with_format("arrow").iter(4 * _BATCH)
    return [path or "" for batch in batches for path in pc.struct_field(batch.column(0), "path").to_pylist()]


def as_keys(digests: np.ndarray) -> np.ndarray:
    """(N, bytes) digests as N values that can be compared and sorted."""
    return np.ascontiguousarray(digests).view(f"S{digests.shape[1]}")[:, 0]


def file_digests(paths: Sequence[str], cache_dir: CacheDir) -> np.ndarray:
    """(N, 16) digests of the files' bytes. A missing file gets that of its path: its reader will name it."""
    present = [path for path in paths if Path(path).is_file()]
    found: dict[str, bytes] = {}
    with ThreadPoolExecutor(_READERS) as pool, closing(_FileDigests(pool, cache_dir)) as files:
        for start in tqdm(range(0, len(present), _BATCH), "Hashing files", unit="batch", delay=2, leave=False):
            batch = present[start : start + _BATCH]
            found.update(zip(batch, files.of(batch), strict=True))
    digests = b"".join(found.get(path) or _digest(os.fsencode(path)) for path in paths)
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)


def undecoded(dataset: Any) -> Any:
    """The same rows, with image, mask, depth and video cells as {"bytes", "path"}. Nothing is copied."""
    if isinstance(dataset, dict):
        return type(dataset)({name: undecoded(split) for name, split in dataset.items()})
    dataset = dataset.with_format(None)
    for name in media_columns(dataset.features):
        if dataset.features[name].decode:
            dataset = dataset.cast_column(name, type(dataset.features[name])(decode=False))
    return dataset


def item_digests(dataset: datasets.Dataset, column: str, *, cache_dir: CacheDir = None) -> np.ndarray:
    """One xxh3-128 digest per row, (N, 16) uint8, of the content alone: a file's name and time play no part.

    A file is read once; its digest is then remembered for as long as its size and times stay the same.
    """
    digests = np.empty((len(dataset), 16), np.uint8)
    is_media = column in media_columns(dataset.features)
    progress = tqdm(desc=f"Hashing {column}", total=len(dataset), unit="item", delay=2, leave=False)
    with progress, ThreadPoolExecutor(_READERS) as pool, closing(_FileDigests(pool, cache_dir)) as files:
        for start, values in _batches(dataset, column):
            found = _cell_digests(values, files) if is_media else [_digest(repr(value).encode()) for value in values]
            digests[start : start + len(found)] = np.frombuffer(b"".join(found), np.uint8).reshape(-1, 16)
            progress.update(len(found))
    return digests


def _batches(dataset: datasets.Dataset, column: str) -> Iterator[tuple[int, list[Any]]]:
    tables = dataset.select_columns(column).with_format("arrow")
    size = 8 if isinstance(dataset.features[column], datasets.Video) else _BATCH
    for start in range(0, len(dataset), size):
        yield start, tables[start : start + size].column(0).to_pylist()


def _digest(content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(content)


def _cell_digests(cells: Sequence[Any], files: "_FileDigests") -> list[bytes]:
    def on_disk(cell: Any) -> bool:
        return cell is not None and cell["bytes"] is None and cell["path"] is not None

    from_files = iter(files.of([cell["path"] for cell in cells if on_disk(cell)]))
    return [next(from_files) if on_disk(cell) else content_digest(cell) for cell in cells]


def content_digest(source: object) -> bytes:
    digest = xxhash.xxh3_128()
    with open_source(source) as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


class _FileDigests:
    """Digests of files, remembered between runs as git's index remembers them."""

    def __init__(self, pool: ThreadPoolExecutor, cache_dir: CacheDir) -> None:
        self._pool = pool
        self._memo = Memo(cache_root(cache_dir) / "file_digests.sqlite")
        self._unsaved: dict[bytes, bytes] = {}

    def of(self, paths: Sequence[str]) -> list[bytes]:
        if not paths:
            return []
        if any("://" in backing_file(path) for path in paths):
            return list(self._pool.map(content_digest, paths))
        settled = time.time() - _SETTLED_SECONDS
        keys = [_digest(os.fsencode(path) + file_stamp(backing_file(path))) for path in paths]
        known = self._memo.get(keys)
        unknown = {key: path for key, path in zip(keys, paths, strict=True) if key not in known}
        for (key, path), digest in zip(unknown.items(), self._pool.map(content_digest, unknown.values()), strict=True):
            known[key] = digest
            if Path(backing_file(path)).stat().st_ctime < settled:
                self._unsaved[key] = digest
        if len(self._unsaved) >= 50_000:
            self._save()
        return [known[key] for key in keys]

    def close(self) -> None:
        self._save()
        self._memo.close()

    def _save(self) -> None:
        self._memo.put(self._unsaved)
        self._unsaved = {}
