"""What the tables that we write call each row of a dataset."""

import os
from collections.abc import Sequence
from pathlib import Path

import datasets

from cmc_eval.data.content import media_column, paths_of
from cmc_eval.data.labels import column_values
from cmc_eval.data.roles import OWN_ID, kind_of


def ids_of(rows: datasets.Dataset) -> list[str]:
    """Return the user's own ids where the source has some, else the files' paths, and else the rows' numbers."""
    if OWN_ID in rows.features:
        own_ids = column_values(rows, OWN_ID).to_pylist()
        if all(own_ids):
            return own_ids
    media = media_column(rows.features)
    if kind_of(rows.features[media]) == "text":  # precomputed features have their ids there
        return column_values(rows, media).to_pylist()
    return ids_of_paths(paths_of(rows, media))


def ids_of_paths(paths: Sequence[str]) -> list[str]:
    """Return each file's path from the folder that holds them all, or else its name or its row's number."""
    if not all(path and Path(path).is_absolute() for path in paths):
        return [path.partition("::")[0].rpartition("://")[2] or f"row {row}" for row, path in enumerate(paths)]
    folder = os.path.commonpath([Path(path).parent for path in paths])
    return [Path(path).relative_to(folder).as_posix() for path in paths]
