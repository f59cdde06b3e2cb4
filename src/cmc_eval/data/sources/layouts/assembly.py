"""A folder as a source: lists its layout's items, has them settled, and gives a `Source` that reads them in place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import datasets
import numpy as np

from cmc_eval.data.content import as_keys
from cmc_eval.data.copies import copy_keys_of_files
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.listed_rows import Groups, ListedRows
from cmc_eval.data.roles import MAP_ROLES, ROLES
from cmc_eval.data.settling import settle
from cmc_eval.data.source import Row, Source, SourceSplit
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.map_cells import map_cell
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.errors import InputError, some
from cmc_eval.files.cells import file_cell
from cmc_eval.files.listing import VIDEO_SUFFIXES, suffix

Recode = Callable[[Row], Row] | None


def assemble(tree: Tree, listing: Listing) -> Source:
    items = listing.items
    if listing.lacking:
        what = next(iter(listing.lacking.values()))
        raise InputError(f"{some(listing.lacking)}: {what}. Add one, or remove the file.")
    media = _media_column(items)
    paths = [item.path for item in items]
    map_paths = [item.truth[role] for item in items for role in MAP_ROLES if role in item.truth]
    tree.report_unused([*listing.used, *paths, *map_paths])

    facts = DatasetFacts(tree.name, split_origin=listing.origin)
    settled = settle(_list_rows(tree, listing, media), facts, tree.request)
    columns = [column for column in ROLES if column in settled.columns]
    # Decoding a `Video` would need torchcodec and a system FFmpeg.
    features = {media: datasets.Video(decode=False) if media == "video" else datasets.Image()}
    features.update({column: settled.features[column] for column in columns})
    splits = {}
    for name, rows in settled.rows_by_split.items():
        values = {column: [settled.columns[column][row] for row in rows] for column in columns}
        splits[name] = _source_split(media, [paths[row] for row in rows], values, listing.recode)
    return Source(replace(settled.facts, **listing.facts), datasets.Features(features), splits)


def _list_rows(tree: Tree, listing: Listing, media: str) -> ListedRows:
    items = listing.items
    relative_paths = [tree.relative(item.path) for item in items]
    folder_groups = [item.group or "" for item in items]

    def copy_keys(rows: Sequence[int]) -> np.ndarray:
        paths = [items[row].path for row in rows]
        return as_keys(copy_keys_of_files(paths, media == "video", tree.request.cache_dir))

    # A table that was named alone, or whose other splits have no truth, leaves nothing to score but a part of train.
    has_other_splits = len({item.split for item in items}) > 1
    return ListedRows(
        ids=relative_paths,
        paths=relative_paths,
        splits=[item.split for item in items],
        truth={column: [item.truth[column] for item in items] for column in items[0].truth},
        place=lambda row: listing.places.get(items[row].path, items[row].path),
        copy_keys=copy_keys,
        lone_group_names=lambda: relative_paths,
        own_ids=[listing.own_ids.get(item.path, "") for item in items] if listing.own_ids else None,
        declared_names=listing.names,
        group_columns={name: [cells.get(item.path) for item in items] for name, cells in listing.group_columns.items()},
        folder_groups=Groups(folder_groups, listing.unit) if any(folder_groups) else None,
        is_video=media == "video",
        reads_names=not listing.is_official,
        is_competition=listing.is_table and "captions" not in items[0].truth and (has_other_splits or bool(tree.table)),
    )


def _media_column(items: Sequence[Item]) -> str:
    videos = [item.path for item in items if suffix(item.path) in VIDEO_SUFFIXES]
    if videos and len(videos) < len(items):
        image = next(item.path for item in items if suffix(item.path) not in VIDEO_SUFFIXES)
        raise InputError(f"The dataset mixes videos, such as {videos[0]}, with images, such as {image}. Keep one kind.")
    return "video" if videos else "image"


def _source_split(media: str, paths: list[str], values: Mapping[str, list[Any]], recode: Recode) -> SourceSplit:
    files = [*paths, *(path for column in MAP_ROLES for path in values.get(column, ()))]
    return SourceSplit(len(paths), partial(_rows, media, paths, values, recode), lambda: files, values)


def _rows(media: str, paths: list[str], values: Mapping[str, list[Any]], recode: Recode) -> Iterator[Row]:
    for index, path in enumerate(paths):
        row = {media: file_cell(path)}
        for column, cells in values.items():
            row[column] = map_cell(column, cells[index], path) if column in MAP_ROLES else cells[index]
        yield recode(row) if recode else row
