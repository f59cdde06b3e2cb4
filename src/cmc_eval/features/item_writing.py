"""Writes the table that stands beside extracted features."""

import csv
import json
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from cmc_eval.data.examples import COPY_KEY, DIGEST, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.item_ids import ids_of
from cmc_eval.data.labels import cells_of
from cmc_eval.data.roles import UNKNOWN_TAGS
from cmc_eval.data.sources.item_tables import PRETRAINED_ON
from cmc_eval.files.inert import inert_cell


def write_items(path: Path, split: Split, facts: DatasetFacts, was_pretrained_on: np.ndarray) -> None:
    """Besides each row's id, truth and group, it holds what a run needs to find leaks without the pictures."""
    columns = {"id": ids_of(split.dataset), **_truth_columns(split.dataset, facts)}
    if split.group_names is not None:
        columns["group"] = split.group_names.tolist()
    columns[DIGEST] = [digest.tobytes().hex() for digest in split.digests]
    if not np.array_equal(split.copy_keys, split.digests):
        columns[COPY_KEY] = [key.tobytes().hex() for key in split.copy_keys]
    if was_pretrained_on.any():
        columns[PRETRAINED_ON] = was_pretrained_on.astype(int).tolist()

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(inert_cell, columns))
        for row in zip(*columns.values(), strict=True):
            writer.writerow(map(inert_cell, row))


def _truth_columns(rows: datasets.Dataset, facts: DatasetFacts) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    if "label" in rows.features:
        columns["label"] = [name or "" for name in cells_of(rows, "label")]
    for column in ("tags", UNKNOWN_TAGS):
        if column in rows.features:
            cells = cells_of(rows, column)
            columns[column] = ["" if tags is None else json.dumps(tags, ensure_ascii=False) for tags in cells]
    if "numbers" in rows.features:
        cells = cells_of(rows, "numbers")
        for index, name in enumerate(facts.number_names):
            columns[name] = [numbers[index] if numbers else "" for numbers in cells]
    return columns
