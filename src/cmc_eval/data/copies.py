"""Finds the copies among a dataset's items: the same picture, also where it was saved again or resized.

It looks at pixels and never at features, so runs of different encoders get the same splits. Each item is compared
with the few whose thumbnails are nearest, so the cost grows about as the number of items does.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import datasets
import numpy as np
import xxhash
from scipy.sparse import coo_array, csgraph
from tqdm.auto import tqdm

from cmc_eval.data.content import as_keys, file_digests, media_column
from cmc_eval.data.likeness import (
    THUMBNAIL_BYTES,
    are_copies,
    read_picture,
    thumbnail_of,
)
from cmc_eval.data.near_pairs import near_pairs
from cmc_eval.data.source import CacheDir
from cmc_eval.errors import InputError
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.memo import Memo
from cmc_eval.version import __version__

_IMAGES_AT_ONCE = 1024
_VIDEOS_AT_ONCE = 16

ReadCells = Callable[[np.ndarray], list[Any]]  # from row numbers to their files or undecoded cells


def copy_keys_of_files(paths: Sequence[str], is_video: bool, cache_dir: CacheDir) -> np.ndarray:
    """(N, 16) bytes, equal for copies."""
    return copy_keys(file_digests(paths, cache_dir), lambda rows: [paths[row] for row in rows], is_video, cache_dir)


def copy_keys_of_splits(
    splits: Sequence[datasets.Dataset], digests: Sequence[np.ndarray], cache_dir: CacheDir
) -> list[np.ndarray]:
    """For each split, (N, 16) bytes that are equal for copies within and across the splits.

    `digests` are those of each split's images or videos.
    """
    column = media_column(splits[0].features)
    tables = [split.select_columns(column).with_format("arrow") for split in splits]
    starts = np.cumsum([0, *map(len, splits)])

    def read_cells(rows: np.ndarray) -> list[Any]:
        cells: dict[int, Any] = {}
        for table, start in zip(tables, starts, strict=False):
            own_rows = rows[(rows >= start) & (rows < start + len(table))]
            if len(own_rows):
                cells.update(zip(own_rows.tolist(), table[own_rows - start].column(0).to_pylist(), strict=True))
        return [cells[row] for row in rows.tolist()]

    keys = copy_keys(np.concatenate(digests), read_cells, column == "video", cache_dir)
    return np.split(keys, starts[1:-1])


def copy_keys(digests: np.ndarray, read_cells: ReadCells, is_video: bool, cache_dir: CacheDir) -> np.ndarray:
    """Each item gets the least digest among its copies, so its key does not depend on the order of the rows."""
    _, first_rows, file_of_row = np.unique(as_keys(digests), return_index=True, return_inverse=True)
    distinct = digests[first_rows]
    key = xxhash.xxh3_128_digest(__version__.encode() + distinct.tobytes())
    with closing(Memo(cache_root(cache_dir) / "copies.sqlite")) as memo:
        if (stored := memo.get([key]).get(key)) is None:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
                search = _CopySearch(distinct, lambda files: read_cells(first_rows[files]), is_video, memo, pool)
                stored = search.pairs_of_copies().astype(np.int64).tobytes()
            memo.put({key: stored})
    pairs = np.frombuffer(stored, np.int64).reshape(-1, 2)
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(distinct), len(distinct)))
    pictures = csgraph.connected_components(links, directed=False)[1]
    first_files = np.unique(pictures, return_index=True)[1]
    return distinct[first_files[pictures[file_of_row]]]


class _CopySearch:
    """Among files that all have different bytes. One that cannot be decoded is no copy: its reader will name it."""

    def __init__(self, digests: np.ndarray, read_cells: ReadCells, is_video: bool, memo: Memo, pool: Executor) -> None:
        self._digests = digests
        self._read_cells = read_cells
        self._is_video = is_video
        self._memo = memo
        self._pool = pool
        self._step = _VIDEOS_AT_ONCE if is_video else _IMAGES_AT_ONCE

    def pairs_of_copies(self) -> np.ndarray:
        """(pairs, 2) numbers of files."""
        files, thumbnails = self._thumbnails()
        candidates = files[near_pairs(thumbnails)]
        confirmed: list[bool] = []
        with tqdm(desc="Comparing likely copies", total=len(candidates), unit="pair", delay=2, leave=False) as progress:
            for start in range(0, len(candidates), self._step):
                firsts, seconds = candidates[start : start + self._step].T
                confirmed += self._pool.map(self._are_copies, self._read_cells(firsts), self._read_cells(seconds))
                progress.update(len(firsts))
        return candidates[np.array(confirmed, bool)]

    def _thumbnails(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the files that can be decoded, and a row of bytes for each."""
        count = len(self._digests)
        thumbnails = np.zeros((count, THUMBNAIL_BYTES), np.uint8)
        is_decoded = np.zeros(count, bool)
        with tqdm(desc="Looking for copies", total=count, unit="item", delay=2, leave=False) as progress:
            for start in range(0, count, self._step):
                files = np.arange(start, min(start + self._step, count))
                for file, thumbnail in zip(files, self._thumbnails_of(files), strict=True):
                    if len(thumbnail) == THUMBNAIL_BYTES:
                        thumbnails[file] = np.frombuffer(thumbnail, np.uint8)
                        is_decoded[file] = True
                progress.update(len(files))
        return np.flatnonzero(is_decoded), thumbnails[is_decoded]

    def _thumbnails_of(self, files: np.ndarray) -> list[bytes]:
        keys = [self._digests[file].tobytes() for file in files]
        known = self._memo.get(keys)
        missing = [place for place, key in enumerate(keys) if key not in known]
        if missing:
            thumbnails = self._pool.map(partial(_thumbnail, is_video=self._is_video), self._read_cells(files[missing]))
            new = dict(zip((keys[place] for place in missing), thumbnails, strict=True))
            self._memo.put({key: thumbnail for key, thumbnail in new.items() if thumbnail})
            known |= new
        return [known[key] for key in keys]

    def _are_copies(self, first: object, second: object) -> bool:
        return are_copies(read_picture(first, self._is_video), read_picture(second, self._is_video))


def _thumbnail(cell: object, is_video: bool) -> bytes:
    try:
        return thumbnail_of(cell, is_video)
    except InputError:
        return b""
