"""Gives any `DatasetDict` the standard columns and split names."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc

from cmc_eval.data.dataset_groups import file_names, group_columns, with_groups
from cmc_eval.data.facts import attach_facts, describe, with_findings
from cmc_eval.data.labels import column_values, share_labels, with_column
from cmc_eval.data.request import AbsentColumnError, ReadOptions
from cmc_eval.data.roles import LABEL_ROLES, MAP_ROLES, ROLES, find_roles, is_usual_name, kind_of
from cmc_eval.data.source import CAPTIONS
from cmc_eval.data.splits import name_splits
from cmc_eval.data.stated_truth import divided_by_column, with_truth_read
from cmc_eval.errors import InputError
from cmc_eval.files.images import encode_image, encode_map, read_depth, read_image, read_mask
from cmc_eval.files.normals import encode_normals, read_normals
from cmc_eval.findings import info, report

_PICTURES = ("image", *MAP_ROLES)


@with_findings
def standardize(data: object, request: ReadOptions | None = None) -> Any:
    """A `DatasetDict` with only these columns, found by type, and `val` or `valid` named `validation`:

    image or video; label, tags or numbers; group; mask, depth, normals; captions

    Labels are one `ClassLabel`; a split with none has -1 throughout. The input is left as it is, and a second call
    changes nothing.
    """
    request = request or ReadOptions()
    if not isinstance(data, Mapping) or not data or not all(map(_is_split, data.values())):
        raise InputError(
            f"Expected a DatasetDict with at least one split, got {type(data).__name__}. "
            "Name the splits: datasets.DatasetDict(train=..., test=...)."
        )
    splits = {name: _plain(data[given], name) for name, given in name_splits(data, "The dataset").items()}
    if any(split.features is None for split in splits.values()):
        raise InputError("The streamed dataset does not declare its columns. Load it without streaming.")
    if any(isinstance(split, datasets.IterableDataset) for split in splits.values()):
        return _standard_stream(splits, request)
    for name in request.columns.get("split", ()):
        if name not in (features := next(iter(splits.values())).features):
            raise AbsentColumnError.among(name, features)
    splits, split_column = divided_by_column(splits, request.columns.get("split"))
    roles = find_roles(max((split.features for split in splits.values()), key=len), request)
    group_cells, names = group_columns(splits, roles), file_names(splits)
    roles.pop("group", None)
    is_stated = bool(request.columns.keys() & set(LABEL_ROLES))
    guessed = [name for name in roles.get("label", ()) if not (is_stated or is_usual_name("label", name))]
    stated = {"split_origin": f"the column {split_column!r}"} if split_column else {}
    splits, roles, number_names = with_truth_read(splits, roles, is_stated, request.target)
    splits = {name: _renamed(split, name, roles) for name, split in splits.items()}
    facts = describe(splits)
    if (ignore_index := _ignore_index_for_negatives(splits)) is not None:
        report(info("mask_recoded", f"mask pixels of -1 are unlabelled, and are given as {ignore_index}"))
        facts = dataclasses.replace(facts, ignore_index=ignore_index)
    splits = {name: _with_cells(split, ignore_index) for name, split in splits.items()}
    if "label" in roles:
        splits = share_labels(splits)
    for column in guessed:
        report(info("target_guessed", _describe_guess(column, splits)))
    splits, unit = with_groups(splits, group_cells, names, facts, request)
    facts = facts.regrouped(unit)
    result = datasets.DatasetDict({name: _completed(split, name) for name, split in splits.items()})
    stated_facts: dict[str, Any] = stated | ({"number_names": number_names} if number_names else {})
    attach_facts(result, dataclasses.replace(facts, **stated_facts))
    return result


def _standard_stream(splits: Mapping[str, Any], request: ReadOptions) -> datasets.IterableDatasetDict:
    if "split" in request.columns:
        raise InputError("A streamed dataset cannot be divided by a column. Load it without streaming.")
    roles = find_roles(max((split.features for split in splits.values()), key=len), request)
    if request.group_pattern or len(roles.get("group", ())) > 1:
        raise InputError("A streamed dataset takes its groups from one column. Load it without streaming.")
    if request.has_independent_rows:
        roles.pop("group", None)
    roles = {{"class": "label", "number": "numbers"}.get(role, role): names for role, names in roles.items()}
    renamed = {name: _renamed(split, name, roles) for name, split in splits.items()}
    result = datasets.IterableDatasetDict({name: _streamed(split) for name, split in renamed.items()})
    attach_facts(result, describe(renamed))
    return result


def _is_split(value: object) -> bool:
    return isinstance(value, datasets.Dataset | datasets.IterableDataset)


def _plain(split: Any, name: str) -> Any:
    if isinstance(split, datasets.Dataset) and len(split) == 0:
        raise InputError(f"The {name} split has no rows. Fill it or leave it out.")
    return split.with_format(None)


def _renamed(split: Any, name: str, roles: dict[str, list[str]]) -> Any:
    present = {role: names for role, names in roles.items() if set(names) <= split.features.keys()}
    for role in roles.keys() - present.keys():
        if role in ("image", "video") or (name != "unlabeled" and role != "label"):
            raise InputError(f"The {name} split lacks the column {roles[role][0]!r}, which other splits have.")
    split = split.select_columns([column for names in present.values() for column in names])
    if "captions" in present and not (
        len(present["captions"]) == 1 and split.features[roles["captions"][0]] == CAPTIONS
    ):
        split = _with_caption_lists(split, present["captions"])
        present["captions"] = ["captions"]
    renames = {names[0]: role for role, names in present.items() if names[0] != role}
    return split.rename_columns(renames) if renames else split


def _with_caption_lists(split: Any, names: list[str]) -> Any:
    def joined(*values: Any) -> list[str]:
        texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
        return [text for text in texts if text and text.strip()]

    if isinstance(split, datasets.IterableDataset):
        kept = {name: feature for name, feature in split.features.items() if name not in names}
        return split.map(
            lambda row: {"captions": joined(*(row[name] for name in names))},
            remove_columns=[name for name in names if name != "captions"],
            features=datasets.Features({**kept, "captions": CAPTIONS}),
        )
    captions = [joined(*row) for row in zip(*(column_values(split, name).to_pylist() for name in names), strict=True)]
    return with_column(split.remove_columns(names), "captions", pa.array(captions, pa.list_(pa.string())), CAPTIONS)


def _streamed(split: datasets.IterableDataset) -> datasets.IterableDataset:
    return split.cast_column("video", datasets.Video(decode=False)) if "video" in split.features else split


def _ignore_index_for_negatives(splits: Mapping[str, datasets.Dataset]) -> int | None:
    """Masks held as arrays mark unlabelled pixels with -1, which a PNG cannot hold."""
    low = high = 0
    for split in splits.values():
        if kind_of(split.features.get("mask")) == "array":
            for row in split.select_columns("mask").with_format("numpy"):
                mask = read_mask(row["mask"])
                low, high = min(low, mask.min()), max(high, mask.max())
    return None if low >= 0 else 255 if high < 255 else 65535


def _with_cells(split: datasets.Dataset, ignore_index: int | None) -> datasets.Dataset:
    """Arrays, bytes and paths become `Image` and `Video` cells."""
    arrays = [name for name in _PICTURES if kind_of(split.features.get(name)) == "array"]

    def encoded(*values: Any) -> dict[str, Any]:
        return {
            name: {"bytes": _encode_array(name, value, ignore_index), "path": None}
            for name, value in zip(arrays, values, strict=True)
        }

    if arrays:
        features = datasets.Features({**split.features, **dict.fromkeys(arrays, datasets.Image())})
        split = split.with_format("numpy", columns=arrays)
        split = split.map(encoded, input_columns=arrays, features=features, writer_batch_size=32).with_format(None)
    wanted = {"video": datasets.Video(decode=False), **dict.fromkeys(_PICTURES, datasets.Image())}
    for name, feature in wanted.items():
        if name in split.features and split.features[name] != feature:
            split = split.cast_column(name, feature)
    return split


def _encode_array(role: str, values: object, ignore_index: int | None) -> bytes:
    if role == "image":
        return encode_image(read_image(values))
    if role == "depth":
        return encode_map(read_depth(values))
    if role == "normals":
        return encode_normals(read_normals(values))
    mask = read_mask(values).astype("int64")
    if ignore_index is not None:
        mask[mask == -1] = ignore_index
    return encode_map(mask)


def _describe_guess(column: str, splits: Mapping[str, datasets.Dataset]) -> str:
    """For a label column that only its type pointed to."""
    first = next(iter(splits.values()))
    if "label" not in first.features:
        return f"the targets are taken from the column {column!r}"
    if first.features["label"].num_classes == sum(map(len, splits.values())):
        raise InputError(
            f"The dataset has no label column: {column!r} has another value in every row. "
            "Name its column 'label' or 'captions'."
        )
    return f"the labels are taken from the column {column!r}"


def _completed(split: datasets.Dataset, name: str) -> datasets.Dataset:
    if "captions" in split.features:
        counts = pc.list_value_length(column_values(split, "captions")).fill_null(0).to_numpy()
        if not counts.all():
            raise InputError(f"Row {counts.argmin()} of the {name} split has no caption. Add one, or remove the row.")
    return split.select_columns([role for role in ROLES if role in split.features])
