"""Finds the copies among a dataset's items: the same picture, also where it was saved again or resized.

It looks at pixels and never at features, so runs of different encoders get the same splits. Each item is compared
with the few whose thumbnails are nearest, so the cost grows about as the number of items does.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

import datasets
import numpy as np
import xxhash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from tqdm.auto import tqdm

from cmc_eval.data.content import as_keys, file_digests, media_column
from cmc_eval.data.likeness import THUMBNAIL_BYTES, are_copied_files, thumbnail_of
from cmc_eval.data.near_pairs import near_pairs
from cmc_eval.data.source import CacheDir
from cmc_eval.errors import InputError
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.decoding_pool import decoding_pool
from cmc_eval.files.memo import Memo
from cmc_eval.version import __version__

_IMAGES_AT_ONCE = 1024
_VIDEOS_AT_ONCE = 16

ReadCells = Callable[[np.ndarray], list[Any]]  # from row numbers to their files or undecoded cells


def copy_keys_of_files(paths: Sequence[str], is_video: bool, cache_dir: CacheDir) -> np.ndarray:
    """Return (N, 16) bytes that are equal for copies."""
    return copy_keys(file_digests(paths, cache_dir), lambda rows: [paths[row] for row in rows], is_video, cache_dir)


def copy_keys_of_splits(
    splits: Sequence[datasets.Dataset], digests: Sequence[np.ndarray], cache_dir: CacheDir
) -> list[np.ndarray]:
    """Return, for each split, (N, 16) bytes that are equal for copies within and across the splits.

    `digests` are those of each split's images or videos.
    """
    column = media_column(splits[0].features)
    tables = [split.select_columns(column).with_format("arrow") for split in splits]
    starts = np.cumsum([0, *map(len, splits)])

    def read_cells(rows: np.ndarray) -> list[Any]:
        cells: dict[int, Any] = {}
        for table, start in zip(tables, starts, strict=False):
            rows_in_split = rows[(rows >= start) & (rows < start + len(table))]
            if len(rows_in_split):
                split_cells = table[rows_in_split - start].column(0).to_pylist()
                cells.update(zip(rows_in_split.tolist(), split_cells, strict=True))
        return [cells[row] for row in rows.tolist()]

    keys = copy_keys(np.concatenate(digests), read_cells, column == "video", cache_dir)
    return np.split(keys, starts[1:-1])


def copy_keys(digests: np.ndarray, read_cells: ReadCells, is_video: bool, cache_dir: CacheDir) -> np.ndarray:
    """Return, for each item, the least digest among its copies, which does not depend on the order of the rows."""
    _, first_rows, file_of_row = np.unique(as_keys(digests), return_index=True, return_inverse=True)
    distinct_digests = digests[first_rows]
    pairs = _remembered_pairs(distinct_digests, lambda files: read_cells(first_rows[files]), is_video, cache_dir)

    # A copy of a copy shows the same picture.
    file_count = len(distinct_digests)
    graph = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(file_count, file_count))
    _, picture_of_file = connected_components(graph, directed=False)

    _, first_file_of_picture = np.unique(picture_of_file, return_index=True)
    picture_of_row = picture_of_file[file_of_row]
    return distinct_digests[first_file_of_picture[picture_of_row]]


def _remembered_pairs(digests: np.ndarray, read_cells: ReadCells, is_video: bool, cache_dir: CacheDir) -> np.ndarray:
    """Return the pairs of files that are copies. The same set of files is searched only once."""
    key = xxhash.xxh3_128_digest(__version__.encode() + digests.tobytes())
    with closing(Memo(cache_root(cache_dir) / "copies.sqlite")) as memo:
        stored = memo.get([key]).get(key)
        if stored is None:
            with decoding_pool() as pool:
                pairs = _CopySearch(digests, read_cells, is_video, memo, pool).pairs_of_copies()
            stored = pairs.astype(np.int64).tobytes()
            memo.put({key: stored})
    return np.frombuffer(stored, np.int64).reshape(-1, 2)


class _CopySearch:
    """Among files that all have different bytes. One that cannot be decoded is no copy: its reader will name it."""

    def __init__(self, digests: np.ndarray, read_cells: ReadCells, is_video: bool, memo: Memo, pool: Executor) -> None:
        self._digests = digests
        self._read_cells = read_cells
        self._is_video = is_video
        self._memo = memo
        self._pool = pool
        self._batch_size = _VIDEOS_AT_ONCE if is_video else _IMAGES_AT_ONCE

    def pairs_of_copies(self) -> np.ndarray:
        """Return the numbers of the files that are copies, shape (pairs, 2)."""
        files, thumbnails = self._thumbnails()
        candidates = files[near_pairs(thumbnails)]
        confirmed: list[bool] = []
        with tqdm(desc="Comparing likely copies", total=len(candidates), unit="pair", delay=2, leave=False) as progress:
            for start in range(0, len(candidates), self._batch_size):
                firsts, seconds = candidates[start : start + self._batch_size].T
                confirmed += self._pool.map(self._are_copies, self._read_cells(firsts), self._read_cells(seconds))
                progress.update(len(firsts))
        return candidates[np.array(confirmed, bool)]

    def _thumbnails(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the files that can be decoded, and a row of bytes for each."""
        count = len(self._digests)
        thumbnails = np.zeros((count, THUMBNAIL_BYTES), np.uint8)
        is_decoded = np.zeros(count, bool)
        with tqdm(desc="Looking for copies", total=count, unit="item", delay=2, leave=False) as progress:
            for start in range(0, count, self._batch_size):
                files = np.arange(start, min(start + self._batch_size, count))
                for file, thumbnail in zip(files, self._thumbnails_of(files), strict=True):
                    if len(thumbnail) == THUMBNAIL_BYTES:
                        thumbnails[file] = np.frombuffer(thumbnail, np.uint8)
                        is_decoded[file] = True
                progress.update(len(files))
        return np.flatnonzero(is_decoded), thumbnails[is_decoded]

    def _thumbnails_of(self, files: np.ndarray) -> list[bytes]:
        keys = [self._digests[file].tobytes() for file in files]
        thumbnails = self._memo.get(keys)
        missing = [position for position, key in enumerate(keys) if key not in thumbnails]
        if missing:
            missing_keys = [keys[position] for position in missing]
            made = self._pool.map(self._thumbnail_or_nothing, self._read_cells(files[missing]))
            new_thumbnails = dict(zip(missing_keys, made, strict=True))
            self._memo.put({key: thumbnail for key, thumbnail in new_thumbnails.items() if thumbnail})
            thumbnails |= new_thumbnails
        return [thumbnails[key] for key in keys]

    def _thumbnail_or_nothing(self, cell: object) -> bytes:
        try:
            return thumbnail_of(cell, self._is_video)
        except InputError:
            return b""

    def _are_copies(self, first: object, second: object) -> bool:
        return are_copied_files(first, second, self._is_video)
