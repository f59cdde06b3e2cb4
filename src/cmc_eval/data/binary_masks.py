"""Black-and-white masks, whose white is class 1."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import datasets
import numpy as np

from cmc_eval.data.content import item_digests, undecoded
from cmc_eval.data.facts import attach_facts, describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.source import CacheDir, Row, SourceSplit, short_hash
from cmc_eval.data.sources.builder import as_source, build
from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.maps import encode_map, read_mask
from cmc_eval.findings import info, report

_WHITES = (255, 65535)


def with_binary_masks(data: datasets.DatasetDict, options: Mapping[str, Any]) -> datasets.DatasetDict:
    """Return the data with black-and-white masks as classes 0 and 1."""
    facts = describe(data)
    class_count = options.get("num_labels") or len(facts.class_names) or 2
    ignore_index = options.get("ignore_index", facts.ignore_index)
    may_be_binary = "mask" in facts.columns and class_count == 2 and ignore_index is None
    if may_be_binary and _are_black_and_white(data):
        data = _recoded(data, options.get("cache_dir"))
        attach_facts(data, dataclasses.replace(facts, class_names=facts.class_names or ("background", "foreground")))
        report(info("mask_recoded", "the masks are black and white, so white is class 1"))
    return data


def _are_black_and_white(data: datasets.DatasetDict) -> bool:
    """Return whether the masks hold only 0 and one white. Beside any other value, 255 may mark unlabelled pixels."""
    whites: set[int] = set()
    try:
        for mask in _all_masks(data):
            highest = int(mask.max())
            has_greys = ((mask != 0) & (mask != highest)).any()
            if has_greys or highest not in (0, *_WHITES):
                return False
            if highest:
                whites.add(highest)
    except InputError:
        return False
    return len(whites) == 1


def _all_masks(data: datasets.DatasetDict) -> Iterator[np.ndarray]:
    for split in undecoded(data).values():
        if "mask" in split.features:
            for row in split.select_columns("mask"):
                if row["mask"] is not None:
                    yield read_mask(row["mask"])


def _recoded(data: datasets.DatasetDict, cache_dir: CacheDir) -> datasets.DatasetDict:
    source = as_source(data)
    splits = {}
    for name, split in source.splits.items():
        dataset = data[name]
        if not is_unlabeled(dataset, ["mask"]):
            digests = [item_digests(dataset, feature, cache_dir=cache_dir).tobytes() for feature in dataset.features]
            settings = ("binary masks", short_hash(b"".join(digests)))
            splits[name] = SourceSplit(split.size, partial(_recoded_rows, split), files=tuple, settings=settings)
    rebuilt = build(dataclasses.replace(source, splits=splits), cache_dir=cache_dir)
    return datasets.DatasetDict({name: rebuilt.get(name, split) for name, split in data.items()})


def _recoded_rows(split: SourceSplit) -> Iterator[Row]:
    for row in split.rows():
        content = encode_map((read_mask(row["mask"]) > 0).astype(np.uint8))
        yield row | {"mask": {"bytes": content, "path": source_name(row["mask"], "mask")}}
