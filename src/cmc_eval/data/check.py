"""Checks a copy of a dataset by decoding all of it, and reports every fault rather than the first."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tabulate import tabulate
from tqdm.auto import tqdm

from cmc_eval.data.content import as_keys, content_digest
from cmc_eval.data.copies import copy_keys
from cmc_eval.data.headers import check_headers
from cmc_eval.data.source import UNLABELED, CacheDir, Row, Source, SourceSplit
from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.images import read_depth, read_image, read_mask
from cmc_eval.files.normals import read_normals
from cmc_eval.files.video import count_frames

_SAMPLES_PER_SPLIT = 8
_BATCH = 64


class _Item(NamedTuple):
    split: str
    name: str
    digest: bytes
    cell: object


@dataclass
class DatasetCheck:
    name: str
    config: str | None
    sizes: dict[str, int]
    classes: dict[str, dict[str, int]]  # items per class and split; for masks, the images that show the class
    notes: list[str]
    shortfalls: list[str]
    missing: list[str]
    undecodable: list[str] = field(default_factory=list)
    shared_groups: list[str] = field(default_factory=list)
    shared_items: list[str] = field(default_factory=list)

    def passes(self, *, allow_partial: bool = False) -> bool:
        # Copies are reported but do not fail a copy: official sets have some too.
        return not (self.undecodable or self.shared_groups or (self.shortfalls and not allow_partial))


def check_source(source: Source, cache_dir: CacheDir = None) -> tuple[DatasetCheck, dict[str, list[Row]]]:
    """What was found, and a few sound rows of each split to look at."""
    sizes = {name: split.size for name, split in source.splits.items()}
    facts = source.facts
    notes = [finding.message for finding in facts.findings]
    check = DatasetCheck(facts.name, facts.config, sizes, {}, notes, source.shortfalls(), [*source.missing])
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    groups: dict[str, set[str]] = defaultdict(set)
    sound_items: list[_Item] = []
    samples: dict[str, list[Row]] = defaultdict(list)
    for name, split in source.splits.items():
        step = -(-split.size // _SAMPLES_PER_SPLIT)
        for number, (row, classes, digest) in enumerate(_inspected(name, split, check.undecodable)):
            for label in classes:
                counts[label][name] += 1
            if "group" in row:
                groups[row["group"]].add(name)
            if digest is None:
                continue
            cell = row.get("image", row.get("video"))
            sound_items.append(_Item(name, source_name(cell, f"row {number}"), digest, cell))
            if number >= step * len(samples[name]):
                samples[name].append(row)
    for label in sorted(counts):
        check.classes[class_name(source, label)] = {name: counts[label][name] for name in sizes}
    check.shared_groups = [f"{group} is in {' and '.join(sorted(at))}" for group, at in groups.items() if len(at) > 1]
    check.shared_items = _copies_across_splits(sound_items, "video" in source.features, cache_dir)
    return check, samples


def _copies_across_splits(items: list[_Item], is_video: bool, cache_dir: CacheDir) -> list[str]:
    if not items:
        return []
    digests = np.frombuffer(b"".join(item.digest for item in items), np.uint8).reshape(-1, 16)
    keys = copy_keys(digests, lambda rows: [items[row].cell for row in rows], is_video, cache_dir)
    firsts: dict[bytes, _Item] = {}
    lines = []
    for item, key in zip(items, as_keys(keys).tolist(), strict=True):
        first = firsts.setdefault(key, item)
        if first.split != item.split:
            likeness = "identical to" if first.digest == item.digest else "a copy of"
            lines.append(f"{item.name} ({item.split}) is {likeness} {first.name} ({first.split})")
    return lines


def class_name(source: Source, label: int) -> str:
    names = source.features["label"].names if "label" in source.features else source.facts.class_names
    if label in (UNLABELED, source.facts.ignore_index):
        return "(unlabelled)"
    return names[label] if 0 <= label < len(names) else str(label)


def check_as_text(check: DatasetCheck, *, most: int = 20) -> str:
    rows = [("class", *check.sizes)]
    rows += [(name, *(f"{count:,}" for count in counts.values())) for name, counts in check.classes.items()]
    rows.append(("all items", *(f"{size:,}" for size in check.sizes.values())))
    table = tabulate(rows, tablefmt="plain", disable_numparse=True, colalign=["left", *["right"] * len(check.sizes)])
    lines = [check.name + (f" ({check.config})" if check.config else ""), "", table, ""]
    sections = {
        "Differences from the official counts": check.shortfalls,
        "Missing files": check.missing,
        "Undecodable or mismatched files": check.undecodable,
        "Groups in more than one split": check.shared_groups,
        "Copies in more than one split": check.shared_items,
        "Notes": check.notes,
    }
    for title, found in sections.items():
        lines.append(f"{title}: {len(found):,}")
        lines += [f"  {each}" for each in found[:most]]
        lines += [f"  and {len(found) - most:,} more; --json lists all"] if len(found) > most else []
    return "\n".join(lines)


def _inspected(name: str, split: SourceSplit, faults: list[str]) -> Iterator[tuple[Row, list[int], bytes | None]]:
    """Each row, its classes, and its digest unless it is faulty."""
    rows = iter(tqdm(_rows(name, split, faults), desc=f"Checking {name}", total=split.size, unit="item", delay=1))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        while batch := list(itertools.islice(rows, _BATCH)):
            for row, outcome in zip(batch, pool.map(_inspect, batch), strict=True):
                labels = [row["label"]] if "label" in row else list(row.get("tags") or ())
                if isinstance(outcome, InputError):
                    faults.append(str(outcome))
                    yield row, labels, None
                else:
                    yield row, labels + outcome[0], outcome[1]


def _rows(name: str, split: SourceSplit, faults: list[str]) -> Iterator[Row]:
    try:
        yield from split.rows()
    except InputError as error:
        faults.append(f"{error} The rest of the {name} split could not be checked.")


def _inspect(row: Row) -> tuple[list[int], bytes] | InputError:
    try:
        check_headers(row)
        if "video" in row:
            count_frames(row["video"])
            return [], content_digest(row["video"])
        read_image(row["image"])
        if "depth" in row:
            read_depth(row["depth"])
        if "normals" in row:
            read_normals(row["normals"])
        return np.unique(read_mask(row["mask"])).tolist() if "mask" in row else [], content_digest(row["image"])
    except InputError as error:
        return error
