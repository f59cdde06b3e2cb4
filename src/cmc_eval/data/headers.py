"""Faults that a file's first bytes give away."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from cmc_eval.data.roles import MAP_ROLES
from cmc_eval.data.source import Row, Source, SourceSplit
from cmc_eval.errors import InputError
from cmc_eval.files.cells import open_source, source_name
from cmc_eval.files.images import upright_size


def with_headers_checked(source: Source) -> Source:
    """What a file's first bytes give away is named when the rows are first cached, before any long work."""

    def rows(split: SourceSplit) -> Iterator[Row]:
        for row in split.rows():
            check_headers(row)
            yield row

    splits = {name: dataclasses.replace(split, rows=partial(rows, split)) for name, split in source.splits.items()}
    return dataclasses.replace(source, splits=splits)


def check_headers(row: Row) -> None:
    if "video" in row:
        with open_source(row["video"]) as stream:
            if not stream.read(1):
                raise InputError(f"The video {source_name(row['video'], 'video')} is empty. Replace or remove it.")
        return
    size = upright_size(row["image"])
    for column in MAP_ROLES:
        if column in row and (other := upright_size(row[column], column)) != size:
            raise InputError(
                f"{source_name(row[column], column)} is {other[0]} x {other[1]} pixels, but its image, "
                f"{source_name(row['image'], 'image')}, is {size[0]} x {size[1]}. Give them the same size."
            )
