"""The items that a saved probe is to label: files, folders, tables, images or datasets. Their labels play no part."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import datasets
import numpy as np

from cmc_eval.core.options.groups import DatasetOptions
from cmc_eval.data.column_roles import require_stated_columns
from cmc_eval.data.content import media_column, paths_of, undecoded
from cmc_eval.data.groups import assign_groups, id_key
from cmc_eval.data.item_ids import ids_of, ids_of_paths
from cmc_eval.data.labels import column_values
from cmc_eval.data.listed_rows import ListedRows
from cmc_eval.data.load import as_dataset
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.sources.hub import holds_tables
from cmc_eval.data.sources.layouts.documents import find_documents
from cmc_eval.data.sources.layouts.media_files import find_media, refuse_unread_formats
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.errors import InputError
from cmc_eval.files.animations import report_animations
from cmc_eval.files.cells import file_cell
from cmc_eval.files.listing import VIDEO_SUFFIXES, suffix, walk_files
from cmc_eval.files.sheets import SHEET_SUFFIXES

logger = logging.getLogger(__name__)


class NewItems(NamedTuple):
    rows: datasets.Dataset  # undecoded, with a column of images or of videos
    ids: list[str]
    groups: list[str] | None


def read_new_items(inputs: object, options: DatasetOptions, *, needs_bags: bool) -> NewItems:
    """Return the items in the order of a table or a list, and those of a folder by name."""
    is_one = isinstance(inputs, str | os.PathLike | Mapping | datasets.Dataset) or not isinstance(inputs, Sequence)
    given: list[Any] = [inputs] if is_one else list(cast(Sequence[object], inputs))
    if not given:
        raise InputError("inputs is empty. Give files, a folder or a table.")

    if not all(isinstance(entry, str | os.PathLike) for entry in given):
        items = _from_dataset(
            given[0] if isinstance(given[0], Mapping | datasets.Dataset) else _rows_of(given), options
        )
    elif len(given) == 1 and holds_tables(Path(given[0]).expanduser()):
        items = _from_dataset(given[0], options)
    else:
        items = _from_files([Path(entry).expanduser().absolute() for entry in given], ReadOptions.of(options))
        if needs_bags and items.groups is None and suffix(given[0]) not in SHEET_SUFFIXES:
            return items._replace(groups=_folders_as_bags(items.rows))

    if needs_bags and items.groups is None:
        raise InputError(
            "This probe labels bags, and nothing says which bag each item is in. Add a column named group, or name "
            "one with --columns group=NAME."
        )
    return items


def _rows_of(images: Sequence[object]) -> datasets.Dataset:
    cells = [file_cell(image) if isinstance(image, str | os.PathLike) else image for image in images]
    try:
        return datasets.Dataset.from_dict({"image": cells}, datasets.Features(image=datasets.Image()))
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError("inputs: expected paths, PIL images, a folder, a table or a Dataset.") from error


def _from_dataset(source: Any, options: DatasetOptions) -> NewItems:
    given = {"train": source} if isinstance(source, datasets.Dataset) else source
    data = as_dataset(given, cast(DatasetOptions, {**options, "target": "none", "keeps_ids": True}))
    splits = [undecoded(split) for split in data.values()]
    rows = datasets.concatenate_datasets(splits)
    groups = column_values(rows, "group").to_pylist() if "group" in rows.features else None
    return NewItems(rows, [item_id for split in splits for item_id in ids_of(split)], groups)


def _from_files(given: Sequence[Path], request: ReadOptions) -> NewItems:
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give files, a folder or a table.")

    group_columns = {}
    if any(path.is_file() and suffix(path) in SHEET_SUFFIXES for path in given):
        if len(given) > 1:
            raise InputError("Give one table, or else any number of files and folders.")
        [table] = given
        tree = Tree(table.parent, replace(request, target="none"), table)
        [document] = find_documents(tree)
        require_stated_columns(document.sheet.columns, request.columns, str(table))
        paths, ids = document.paths, document.ids
        relative_paths = [tree.relative(path) for path in paths]
        group_columns = {document.sheet.title(key): document.sheet.texts(key) for key in document.roles.groups}
    else:
        paths = [file for path in given for file in _media_in(path)]
        relative_paths = ids = ids_of_paths(paths)
        if len(given) == 1 and given[0].is_dir():
            relative_paths = [Path(path).relative_to(given[0]).as_posix() for path in paths]

    is_video = suffix(paths[0]) in VIDEO_SUFFIXES
    for path_text in paths:
        if (suffix(path_text) in VIDEO_SUFFIXES) != is_video:
            raise InputError(f"The inputs mix images and videos: {paths[0]} and {path_text}. Give one kind.")
    if not is_video:
        report_animations(paths)
    column, feature = ("video", datasets.Video(decode=False)) if is_video else ("image", datasets.Image(decode=False))
    rows = datasets.Dataset.from_dict({column: list(map(file_cell, paths))}, datasets.Features({column: feature}))
    return NewItems(rows, ids, _groups_of(relative_paths, group_columns, request, is_video))


def _media_in(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(path)]
    files = list(walk_files(path))
    refuse_unread_formats(files)
    media = find_media(files)
    if not media:
        raise InputError(f"{path} holds no images or videos.")
    return media


def _groups_of(
    paths: Sequence[str], columns: Mapping[str, Sequence[str]], request: ReadOptions, is_video: bool
) -> list[str] | None:
    """Return the groups by the rules of any dataset. Those pass over a column with one value, as of one new slide."""
    listed = ListedRows(
        ids=paths,
        paths=paths,
        splits=[""] * len(paths),
        truth={},
        place=paths.__getitem__,
        copy_keys=np.asarray,
        lone_group_names=lambda: paths,
        group_columns=columns,
        is_video=is_video,
    )
    groups = assign_groups(listed, request)
    if groups is not None:
        return groups.values
    return next((list(cells) for cells in columns.values() if all(cells) and len(set(map(id_key, cells))) == 1), None)


def _folders_as_bags(rows: datasets.Dataset) -> list[str]:
    paths = paths_of(rows, media_column(rows.features))
    names = ids_of_paths([str(Path(path).parent) for path in paths])
    logger.warning(
        "No column or file name gives the bags, so each folder is taken for one: %d in all.", len(set(names))
    )
    return names
