"""The groups of a `DatasetDict`: its evidence for `settle_groups`, and the `group` column that results."""

from collections.abc import Mapping
from typing import Any

import datasets
import pyarrow.compute as pc

from cmc_eval.data.content import item_digests, media_column, paths_of
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.group_names import may_name_groups
from cmc_eval.data.groups import SOURCE_VIDEO, GroupEvidence, Groups, below_common_folder, settle_groups
from cmc_eval.data.labels import cells_of, column_values, with_column
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.roles import FILE_COLUMNS, kind_of
from cmc_eval.errors import InputError
from cmc_eval.files.listing import is_media_name
from cmc_eval.files.tables import column_key

Splits = dict[str, datasets.Dataset]


def group_columns(splits: Splits, roles: Mapping[str, list[str]]) -> dict[str, list[Any]]:
    """Over all splits, the cells of each column that is stated to hold groups, or is named so."""
    features = {name: feature for split in splits.values() for name, feature in split.features.items()}
    taken = {name for names in roles.values() for name in names}
    for name in roles.get("group", ()):
        _require_filled(splits, name)
    named = [
        name
        for name, feature in features.items()
        if name not in taken and kind_of(feature) in ("text", "integer", "class", "number") and may_name_groups(name)
    ]
    return {name: _cells_of_all(splits, name) for name in [*roles.get("group", ()), *named]}


def file_names(splits: Splits) -> list[str] | None:
    """Over all splits, a column of text that names each row's file, for pictures that carry no name themselves."""
    features = next(iter(splits.values())).features
    texts = {column_key(name): name for name, feature in features.items() if kind_of(feature) == "text"}
    column = next((texts[key] for key in (*FILE_COLUMNS, "key") if key in texts), None)
    return None if column is None else [cell or "" for cell in _cells_of_all(splits, column)]


def with_groups(
    splits: Splits, columns: dict[str, list[Any]], names: list[str] | None, facts: DatasetFacts, request: ReadOptions
) -> tuple[Splits, str]:
    """Splits that have the standard columns, with `group` added where there are groups. Also says where from."""
    media = media_column(next(iter(splits.values())).features)
    reads_names = not (facts.has_settled_groups or facts.is_official)
    paths = [""] * sum(map(len, splits.values()))
    if reads_names or request.group_pattern is not None:
        own_paths = [path for split in splits.values() for path in paths_of(split, media)]
        are_names_better = names and (not all(own_paths) or all(map(is_media_name, names)))
        paths = below_common_folder(names if names and are_names_better else own_paths)
    class_names = ["" if name is None else str(name) for name in _cells_of_all(splits, "label")]
    groups = settle_groups(GroupEvidence(paths, class_names, columns, None, media == "video", reads_names), request)
    if groups is None and media == "video" and reads_names and not request.has_independent_rows:
        groups = Groups([""] * len(paths), SOURCE_VIDEO)
    if groups is None:
        return splits, ""

    grouped, start = {}, 0
    for name, split in splits.items():
        values = groups.values[start : start + len(split)]
        start += len(split)
        if not all(values):
            digests = item_digests(split, media, cache_dir=request.cache_dir)
            values = [value or digest.tobytes().hex() for value, digest in zip(values, digests, strict=True)]
        grouped[name] = with_column(split, "group", values, datasets.Value("string"))
    is_unchanged = groups.origin == "the column 'group'"
    return grouped, facts.unit if is_unchanged and facts.unit else groups.origin


def _require_filled(splits: Splits, column: str) -> None:
    for name, split in splits.items():
        if column not in split.features:
            if name != "unlabeled":
                raise InputError(f"The {name} split lacks the column {column!r}, which other splits have.")
        elif (cells := column_values(split, column)).null_count:
            raise InputError(f"Row {pc.index(cells.is_null(), True).as_py()} of the {name} split has no group.")


def _cells_of_all(splits: Splits, column: str) -> list[Any]:
    cells: list[Any] = []
    for split in splits.values():
        cells += cells_of(split, column) if column in split.features else [None] * len(split)
    return cells
