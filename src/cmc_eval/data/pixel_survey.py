"""What each image that is no plain photo holds: its bands, its type and its values. A file is decoded for it once."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import datasets
import numpy as np
import pyarrow.compute as pc
from tqdm.auto import tqdm

from cmc_eval.data.content import item_digests, undecoded
from cmc_eval.data.source import CacheDir
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.cells import open_source, source_name
from cmc_eval.files.decoding_pool import decoding_pool
from cmc_eval.files.listing import suffix
from cmc_eval.files.memo import Memo
from cmc_eval.files.photos import HEAD_BYTES, is_plain_photo
from cmc_eval.files.pixels import known_values
from cmc_eval.files.rasters import Raster
from cmc_eval.files.stored_images import frame_count, read_stored
from cmc_eval.version import __version__

Range = tuple[float, float]

_BATCH = 256
_MOST_THREADS = 8
_PHOTO_SUFFIXES = (".jpg", ".jpeg")  # a million of them need not be opened
# What programs write where they have no data, beside the ends of float32.
_USUAL_MARKERS = (-32768, -9999, -999, 32767, 65535)
_MOST_SAMPLED_VALUES = 1 << 18


class ImageSummary(NamedTuple):
    """Its values are those of the bands that the encoder sees. A photo has only the first field."""

    frames: int = 1  # of an animation
    band_count: int | None = None
    ends_in_opaque_alpha: bool = False
    number_type: str = "uint8"
    type_range: Range | None = (0, 255)
    extremes: Range | None = None  # None where all is missing
    bulk: Range | None = None  # of all but a few pixels, and without the usual markers of missing data
    median: float | None = None


class SplitSurvey(NamedTuple):
    photos: list[int]  # their rows
    rasters: dict[int, ImageSummary]  # by row
    animations: list[int]


def survey_split(split: datasets.Dataset, bands: tuple[int, ...] | None, cache_dir: CacheDir) -> SplitSurvey:
    images = undecoded(split.select_columns("image"))
    photos: list[int] = []
    uncertain: list[int] = []
    for row, is_photo in _first_look(images):
        (photos if is_photo else uncertain).append(row)

    survey = SplitSurvey(photos, {}, [])
    if not uncertain:
        return survey
    for row, summary in zip(uncertain, _summaries(images.select(uncertain), bands, cache_dir), strict=True):
        if summary.band_count is None:
            survey.photos.append(row)
        else:
            survey.rasters[row] = summary
        if summary.frames > 1:
            survey.animations.append(row)
    return survey


def _first_look(images: datasets.Dataset) -> Iterator[tuple[int, bool]]:
    """Yield each row that has an image, and whether its name or its first bytes show a plain photo."""
    row = -1
    for batch in images.with_format("arrow").iter(_BATCH):
        heads = pc.binary_slice(pc.struct_field(batch.column(0), "bytes"), 0, HEAD_BYTES).to_pylist()
        paths = pc.struct_field(batch.column(0), "path").to_pylist()
        for head, path in zip(heads, paths, strict=True):
            row += 1
            if head is not None:
                yield row, is_plain_photo(head)
            elif path is not None:
                yield row, suffix(path.partition("::")[0]) in _PHOTO_SUFFIXES or is_plain_photo(_head_of(path))


def _head_of(path: str) -> bytes:
    with open_source(path) as stream:
        return stream.read(HEAD_BYTES)


def _summaries(images: datasets.Dataset, bands: tuple[int, ...] | None, cache_dir: CacheDir) -> Iterator[ImageSummary]:
    recipe = f"{__version__} {bands}".encode()
    keys = [digest.tobytes() + recipe for digest in item_digests(images, "image", cache_dir=cache_dir)]

    def summary_as_json(row: int) -> bytes:
        return json.dumps(_summarise(images[row]["image"], bands, row)).encode()

    memo = Memo(cache_root(cache_dir) / "pixels.sqlite")
    progress = tqdm(desc="Reading pixel values", total=len(keys), unit="image", delay=2, leave=False)
    with closing(memo), progress, decoding_pool(_MOST_THREADS) as pool:
        for start in range(0, len(keys), _BATCH):
            batch_keys = keys[start : start + _BATCH]
            stored = memo.get(batch_keys)
            rows_by_key = {key: row for row, key in enumerate(batch_keys, start) if key not in stored}
            new = dict(zip(rows_by_key, pool.map(summary_as_json, rows_by_key.values()), strict=True))
            memo.put(new)
            stored |= new
            for key in batch_keys:
                fields = json.loads(stored[key])
                yield ImageSummary._make(tuple(field) if isinstance(field, list) else field for field in fields)
            progress.update(len(batch_keys))


def _summarise(cell: dict[str, Any], bands: tuple[int, ...] | None, row: int) -> ImageSummary:
    cell = cell | {"path": source_name(cell, f"image of row {row}")}
    stored = read_stored(cell)
    frames = frame_count(cell)
    if not isinstance(stored, Raster):
        return ImageSummary(frames)

    has_alpha = stored.ends_in_opaque_alpha
    summary = ImageSummary(frames, stored.band_count, has_alpha, stored.number_type, stored.type_range)
    chosen = [band for band in bands or () if band < stored.band_count] or list(range(stored.band_count - has_alpha))
    values = known_values(stored, chosen)
    values = values[~np.isnan(values)]
    if not len(values):
        return summary

    summary = summary._replace(extremes=(float(values.min()), float(values.max())))
    if len(values) > _MOST_SAMPLED_VALUES:
        values = np.random.default_rng(0).choice(values, _MOST_SAMPLED_VALUES)
    values = values[~np.isin(values, _USUAL_MARKERS) & (np.abs(values) < 1e30)]
    if not len(values):
        return summary
    low, median, high = np.percentile(values, (0.1, 50, 99.9), method="nearest").tolist()
    return summary._replace(bulk=(low, high), median=median)
