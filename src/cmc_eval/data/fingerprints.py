"""Fingerprints of a split's columns, by which a suite file fixes its data. Names and times of files play no part."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import datasets
import numpy as np
import xxhash
from PIL import Image
from tqdm.auto import tqdm

from cmc_eval.data.content import as_digest_array, as_keys, item_digests, media_columns, undecoded
from cmc_eval.data.labels import cells_of, column_values
from cmc_eval.data.roles import OWN_ID
from cmc_eval.data.source import CacheDir
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.decoding_pool import decoding_pool
from cmc_eval.files.maps import read_mask
from cmc_eval.files.memo import Memo
from cmc_eval.files.photos import as_rgb
from cmc_eval.files.stored_images import read_stored

_ROWS_AT_ONCE = 1024
_DIGITS = 12


def fingerprint_columns(
    split: datasets.Dataset, known_digests: dict[str, np.ndarray], cache_dir: CacheDir, *, decoded: bool
) -> dict[str, str]:
    """Return a fingerprint for each column: a hash of its items in any order, a hyphen, and a hash of their order.

    With `decoded`, an image counts by its pixels and not by its file. A video always counts by its file, as decoders
    convert colours differently.
    """
    fingerprints = {}
    for column, feature in split.features.items():
        if column == OWN_ID:
            continue
        if column not in media_columns(split.features):
            digests = _value_digests(split, column)
        else:
            digests = known_digests[column] if column in known_digests else stored_digests(split, column, cache_dir)
            if decoded and isinstance(feature, datasets.Image):
                digests = _pixel_digests(split, column, digests, cache_dir)
        keys = as_keys(digests)
        hashes = [xxhash.xxh3_64_hexdigest(ordered.tobytes())[:_DIGITS] for ordered in (np.sort(keys), keys)]
        fingerprints[column] = "-".join(hashes)
    return fingerprints


def have_same_items(first: str, second: str) -> bool:
    """Return whether two fingerprints differ at most in the order of the items."""
    return first.partition("-")[0] == second.partition("-")[0]


def stored_digests(split: datasets.Dataset, column: str, cache_dir: CacheDir) -> np.ndarray:
    """Return `item_digests`, with zeros for an empty cell: a split that a run never reads may lack some masks."""
    if not (column in media_columns(split.features) and split.data.column(column).null_count):
        return item_digests(split, column, cache_dir=cache_dir)
    present = np.flatnonzero(column_values(split, column).is_valid())
    digests = np.zeros((len(split), 16), np.uint8)
    digests[present] = item_digests(undecoded(split).select(present), column, cache_dir=cache_dir)
    return digests


def _value_digests(split: datasets.Dataset, column: str) -> np.ndarray:
    """A class counts by its name, and a group by the row at which it first occurs."""
    cells = cells_of(split, column)
    if column == "group":
        first_rows: dict[object, int] = {}
        cells = [first_rows.setdefault(cell, row) for row, cell in enumerate(cells)]
    return as_digest_array(xxhash.xxh3_128_digest(ascii(cell).encode()) for cell in cells)


def _pixel_digests(split: datasets.Dataset, column: str, file_digests: np.ndarray, cache_dir: CacheDir) -> np.ndarray:
    """Each file is decoded once, and then known by its bytes."""
    table = split.select_columns(column).with_format("arrow")
    read = {"image": _image_values, "mask": read_mask}.get(column, _map_values)
    digests = np.empty_like(file_digests)
    starts = tqdm(range(0, len(split), _ROWS_AT_ONCE), f"Checking each {column}", unit="block", delay=2, leave=False)
    memo = Memo(cache_root(cache_dir) / "pixel_digests.sqlite")
    with closing(memo), decoding_pool() as pool:
        for start in starts:
            rows = slice(start, start + _ROWS_AT_ONCE)
            keys = [column.encode() + digest.tobytes() for digest in file_digests[rows]]
            known = memo.get(keys)
            if len(known) < len(set(keys)):
                cells = zip(keys, table[rows].column(0).to_pylist(), strict=True)
                unknown = {key: cell for key, cell in cells if key not in known}
                found = dict(zip(unknown, pool.map(partial(_digest_of, read), unknown.values()), strict=True))
                memo.put(found)
                known |= found
            digests[rows] = as_digest_array(known[key] for key in keys)
    return digests


def _digest_of(read: Callable[[object], np.ndarray], cell: Any) -> bytes:
    values = np.empty(0) if cell is None else read(cell)
    # Equal numbers count as equal, whatever their type.
    is_bytes = values.dtype == np.uint8 or bool(((values >= 0) & (values <= 255) & (values % 1 == 0)).all())
    plain = np.ascontiguousarray(values, np.uint8 if is_bytes else "<f8")
    return xxhash.xxh3_128_digest(repr(plain.shape).encode() + plain.tobytes())


def _image_values(cell: object) -> np.ndarray:
    """A grey photo equals the same in RGB, as it does to an encoder."""
    stored = read_stored(cell)
    return np.asarray(as_rgb(stored)) if isinstance(stored, Image.Image) else stored.values


def _map_values(cell: object) -> np.ndarray:
    stored = read_stored(cell, "map")
    return np.atleast_3d(np.asarray(stored)) if isinstance(stored, Image.Image) else stored.values
