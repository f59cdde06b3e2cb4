"""Turns a `DatasetDict`'s arrays, bytes and paths into `Image` and `Video` cells."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import datasets
import pyarrow.compute as pc

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, is_unlabeled, with_column
from cmc_eval.data.roles import MAP_ROLES, kind_of
from cmc_eval.errors import InputError
from cmc_eval.files.images import as_photo, encode_stored
from cmc_eval.files.maps import encode_map, read_depth, read_mask
from cmc_eval.files.normals import encode_normals, read_normals
from cmc_eval.findings import info, report

_PICTURES = ("image", *MAP_ROLES)


def with_standard_cells(
    splits: Mapping[str, datasets.Dataset], facts: DatasetFacts
) -> tuple[dict[str, datasets.Dataset], DatasetFacts]:
    """The splits' columns must have their standard names. The facts gain any `ignore_index` that is introduced."""
    for name, split in splits.items():
        if "captions" in split.features:
            counts = pc.list_value_length(column_values(split, "captions")).fill_null(0).to_numpy()
            if not counts.all():
                raise InputError(
                    f"Row {counts.argmin()} of the {name} split has no caption. Add one, or remove the row."
                )
    ignore_index = _ignore_index_for_negatives(splits)
    if ignore_index is not None:
        report(info("mask_recoded", f"mask pixels of -1 are unlabelled, and are given as {ignore_index}"))
        facts = dataclasses.replace(facts, ignore_index=ignore_index)
    are_photos = _are_arrays_of_photos(splits)
    return {name: _with_cells(split, ignore_index, are_photos) for name, split in splits.items()}, facts


def _holds_arrays(split: datasets.Dataset, column: str) -> bool:
    return kind_of(split.features.get(column)) == "array" and not is_unlabeled(split, [column])


def _ignore_index_for_negatives(splits: Mapping[str, datasets.Dataset]) -> int | None:
    """Masks held as arrays mark unlabelled pixels with -1, which a PNG cannot hold."""
    lowest = highest = 0
    for split in splits.values():
        if _holds_arrays(split, "mask"):
            for row in split.select_columns("mask").with_format("numpy"):
                mask = read_mask(row["mask"])
                lowest = min(lowest, mask.min())
                highest = max(highest, mask.max())
    if lowest >= 0:
        return None
    return 255 if highest < 255 else 65535


def _are_arrays_of_photos(splits: Mapping[str, datasets.Dataset]) -> bool:
    """Return whether 8 bits hold every image that is an array. Judged one by one, they would get different scales."""
    for split in splits.values():
        if _holds_arrays(split, "image"):
            rows = split.select_columns("image").with_format("numpy", dtype=None)
            if any(as_photo(row["image"]) is None for row in rows):
                return False
    return True


def _with_cells(split: datasets.Dataset, ignore_index: int | None, are_photos: bool) -> datasets.Dataset:
    for name in MAP_ROLES:
        if name in split.features and is_unlabeled(split, [name]):  # withheld, and so of any type or none
            split = with_column(split, name, [None] * len(split), datasets.Image())
    arrays = [name for name in _PICTURES if _holds_arrays(split, name)]

    def encode_row(*values: Any) -> dict[str, Any]:
        return {
            name: {"bytes": _encode_array(name, value, ignore_index, are_photos), "path": None}
            for name, value in zip(arrays, values, strict=True)
        }

    if arrays:
        features = datasets.Features({**split.features, **dict.fromkeys(arrays, datasets.Image())})
        split = split.with_format("numpy", columns=arrays, dtype=None)  # or floats would be cut to 32 bits
        split = split.map(encode_row, input_columns=arrays, features=features, writer_batch_size=32).with_format(None)
    wanted = {"video": datasets.Video(decode=False), **dict.fromkeys(_PICTURES, datasets.Image())}
    for name, feature in wanted.items():
        if name in split.features and split.features[name] != feature:
            split = split.cast_column(name, feature)
    return split


def _encode_array(role: str, values: object, ignore_index: int | None, are_photos: bool) -> bytes:
    if role == "image":
        return encode_stored(as_photo(values) if are_photos else values)
    if role == "depth":
        return encode_map(read_depth(values))
    if role == "normals":
        return encode_normals(read_normals(values))
    mask = read_mask(values).astype("int64")
    if ignore_index is not None:
        mask[mask == -1] = ignore_index
    return encode_map(mask)
