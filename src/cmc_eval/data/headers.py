"""Faults that a file's first bytes give away."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from cmc_eval.data.roles import MAP_ROLES
from cmc_eval.data.source import Row, Source, SourceSplit
from cmc_eval.errors import InputError
from cmc_eval.files.cells import open_source, source_name
from cmc_eval.files.stored_images import upright_size


def with_headers_checked(source: Source) -> Source:
    """Return a source that checks each row's headers. A fault is then named when rows are cached, before long work."""

    def checked_rows(split: SourceSplit) -> Iterator[Row]:
        for row in split.rows():
            check_headers(row)
            yield row

    splits = {}
    for name, split in source.splits.items():
        splits[name] = dataclasses.replace(split, rows=partial(checked_rows, split))
    return dataclasses.replace(source, splits=splits)


def check_headers(row: Row) -> None:
    """Refuse an empty video, and a map whose size is not its image's."""
    if "video" in row:
        with open_source(row["video"]) as stream:
            if not stream.read(1):
                raise InputError(f"The video {source_name(row['video'], 'video')} is empty. Replace or remove it.")
        return
    width, height = upright_size(row["image"])
    for column in MAP_ROLES:
        if column not in row:
            continue
        map_width, map_height = upright_size(row[column], column)
        if (map_width, map_height) != (width, height):
            raise InputError(
                f"{source_name(row[column], column)} is {map_width} x {map_height} pixels, but its image, "
                f"{source_name(row['image'], 'image')}, is {width} x {height}. Give them the same size."
            )
