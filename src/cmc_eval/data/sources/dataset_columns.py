"""The columns of a `DatasetDict`: which one holds the pictures, and what `find_roles` needs to know of the others."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import datasets

from cmc_eval.data.column_roles import Column, Roles, find_roles, require_stated_columns
from cmc_eval.data.labels import cells_of, column_values, with_column
from cmc_eval.data.request import ReadOptions, how_to_choose
from cmc_eval.data.roles import is_usual_name, kind_of
from cmc_eval.data.source import CAPTIONS
from cmc_eval.errors import InputError
from cmc_eval.files.column_names import column_key


def find_dataset_roles(splits: Mapping[str, Any], options: ReadOptions) -> tuple[dict[str, list[str]], Roles]:
    """Return the column of images or videos, under that role, and the roles of the others."""
    features = max((split.features for split in splits.values()), key=len)
    require_stated_columns(features, options.columns)
    media, media_column = _find_media(features, options)
    is_streamed = any(isinstance(split, datasets.IterableDataset) for split in splits.values())
    columns = []
    for name, feature in features.items():
        is_about_images = kind_of(feature) in ("image", "array") or is_usual_name("captions", name)
        if name == media_column or (media == "video" and is_about_images):
            continue
        columns.append(Column(name, kind_of(feature), list if is_streamed else partial(cells_of_all, splits, name)))

    roles = find_roles(columns, options, has_splits=len(splits) > 1)
    if roles.doubt:
        raise InputError(roles.doubt)
    if not roles.targets or roles.is_guess:
        for column in columns:
            if column.is_named("label") and column.kind in ("other", "file", "video"):
                raise InputError(
                    f"The column {column.name!r} holds {features[column.name]}. Give classes, tags, numbers or a mask."
                )
    return {media: [media_column]}, roles


def cells_of_all(splits: Mapping[str, datasets.Dataset], column: str) -> list[Any]:
    """Return a column's cells over all the splits, with None for a split that lacks it."""
    cells: list[Any] = []
    for split in splits.values():
        cells += cells_of(split, column) if column in split.features else [None] * len(split)
    return cells


def with_standard_names(split: Any, name: str, columns_by_role: Mapping[str, Sequence[str]]) -> Any:
    """Return the split with only these columns, each under its role's name. It may be streamed."""
    present = {}
    for role, columns in columns_by_role.items():
        if all(column in split.features for column in columns):
            present[role] = list(columns)
        elif role in ("image", "video") or (name != "unlabeled" and role != "label"):
            raise InputError(f"The {name} split lacks the column {columns[0]!r}, which other splits have.")
    split = split.select_columns([column for columns in present.values() for column in columns])

    captions = present.get("captions", [])
    if captions and [split.features[column] for column in captions] != [CAPTIONS]:
        split = _with_caption_lists(split, captions)
        present["captions"] = ["captions"]
    renames = {columns[0]: role for role, columns in present.items() if columns[0] != role}
    return split.rename_columns(renames) if renames else split


def _find_media(features: Mapping[str, Any], options: ReadOptions) -> tuple[str, str]:
    """Return "image" or "video", and the column that holds them. Types decide first, and names break ties."""
    name_of_key = {column_key(name): name for name in features}
    for role in ("image", "video"):
        if role in options.columns:
            stated = options.columns[role][0]
            return role, stated if stated in features else name_of_key[column_key(stated)]

    taken = {column_key(name) for names in options.columns.values() for name in names}
    kinds = {name: kind_of(feature) for name, feature in features.items() if column_key(name) not in taken}
    for role, named_kinds in (("video", ("video", "file")), ("image", ("image", "array", "file"))):
        candidates = [name for name, kind in kinds.items() if kind in named_kinds and is_usual_name(role, name)]
        if role in candidates:
            return role, role
        if not candidates:
            typed = [name for name, kind in kinds.items() if kind == role]
            candidates = [name for name in typed if not (is_usual_name("mask", name) or is_usual_name("depth", name))]
        if len(candidates) > 1:
            raise InputError(
                f"The {role} could be any of the columns {', '.join(candidates)}. {how_to_choose(role, candidates[0])}"
            )
        if candidates:
            return role, candidates[0]
    raise InputError(
        f"The dataset has no image or video column among {', '.join(features)}. "
        "Cast one with cast_column(name, datasets.Image())."
    )


def _with_caption_lists(split: Any, columns: list[str]) -> Any:
    if isinstance(split, datasets.IterableDataset):
        other_features = {name: feature for name, feature in split.features.items() if name not in columns}
        return split.map(
            lambda row: {"captions": _joined_captions([row[column] for column in columns])},
            remove_columns=[column for column in columns if column != "captions"],
            features=datasets.Features({**other_features, "captions": CAPTIONS}),
        )
    rows = zip(*(column_values(split, column).to_pylist() for column in columns), strict=True)
    return with_column(split.remove_columns(columns), "captions", [_joined_captions(row) for row in rows], CAPTIONS)


def _joined_captions(cells: Sequence[Any]) -> list[str]:
    captions = []
    for cell in cells:
        captions += cell if isinstance(cell, list) else [cell]
    return [caption for caption in captions if caption and caption.strip()]
