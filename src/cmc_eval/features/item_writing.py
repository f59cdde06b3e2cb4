"""Writes the table that stands beside extracted features."""

import csv
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from cmc_eval.data.content import media_column, paths_of
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values
from cmc_eval.features.item_tables import COPY_KEY, DIGEST, PRETRAINED_ON
from cmc_eval.files.inert import inert_cell


def write_items(
    path: Path,
    rows: datasets.Dataset,
    facts: DatasetFacts,
    digests: np.ndarray,
    copy_keys: np.ndarray,
    was_pretrained_on: np.ndarray,
) -> None:
    """Besides each row's id, truth and group, it holds what a run needs to find leaks without the pictures."""
    paths = paths_of(rows, media_column(rows.features))
    top = (
        os.path.commonpath([Path(each).parent for each in paths])
        if all(each and Path(each).is_absolute() for each in paths)
        else ""
    )
    columns: dict[str, list[Any]] = {
        "id": [Path(each).relative_to(top).as_posix() if top else each or f"row {at}" for at, each in enumerate(paths)]
    }
    own = {
        name: column_values(rows, name).to_pylist()
        for name in ("label", "tags", "numbers", "group")
        if name in rows.features
    }
    if "label" in own:
        columns["label"] = [[*facts.class_names, ""][label] for label in own["label"]]
    if "tags" in own:
        columns["tags"] = [
            "" if tags is None else json.dumps([facts.class_names[tag] for tag in tags], ensure_ascii=False)
            for tags in own["tags"]
        ]
    for at, name in enumerate(number_columns(facts, own.get("numbers", ()))):
        columns[name] = [numbers[at] if numbers else "" for numbers in own["numbers"]]
    columns |= {"group": own["group"]} if "group" in own else {}
    columns[DIGEST] = [digest.tobytes().hex() for digest in digests]
    if not np.array_equal(copy_keys, digests):
        columns[COPY_KEY] = [key.tobytes().hex() for key in copy_keys]
    if was_pretrained_on.any():
        columns[PRETRAINED_ON] = was_pretrained_on.astype(int).tolist()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([inert_cell(cell) for cell in row] for row in (columns, *zip(*columns.values(), strict=True)))


def number_columns(facts: DatasetFacts, rows: Iterable[list[float] | None]) -> list[str]:
    width = len(next(filter(None, rows), ()))
    return list(facts.number_names[:width]) or [f"number_{at}" for at in range(width)]
