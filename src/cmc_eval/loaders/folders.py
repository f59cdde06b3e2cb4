"""Tells the layout of a user's own folder."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cmc_eval.files.images import read_header
from cmc_eval.loaders.class_folders import class_folder_source
from cmc_eval.loaders.source import Row, Source, Split
from cmc_eval.loaders.tree import Tree


def folder_source(folder: Path) -> Source:
    tree = Tree(folder)
    return class_folder_source(tree)


def with_headers_checked(source: Source) -> Source:
    """A file that is no image at all is named when the rows are first cached, before any long work."""

    def rows(split: Split) -> Iterator[Row]:
        for row in split.rows():
            if "image" in row:
                read_header(row["image"])
            yield row

    splits = {name: dataclasses.replace(split, rows=partial(rows, split)) for name, split in source.splits.items()}
    return dataclasses.replace(source, splits=splits)
