"""Checks a copy of a dataset by decoding all of it, and reports every fault rather than the first."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tabulate import tabulate
from tqdm.auto import tqdm

from cmc_eval.data.content import as_digest_array, as_keys, content_digest, media_column
from cmc_eval.data.copies import copy_keys
from cmc_eval.data.headers import check_headers
from cmc_eval.data.source import UNLABELED, CacheDir, Row, Source, SourceSplit
from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.decoding_pool import decoding_pool
from cmc_eval.files.maps import read_depth, read_mask
from cmc_eval.files.normals import read_normals
from cmc_eval.files.pixels import known_values
from cmc_eval.files.rasters import Raster
from cmc_eval.files.stored_images import StoredImage, read_stored
from cmc_eval.files.video import count_frames

_SAMPLES_PER_SPLIT = 8
_BATCH = 64


@dataclass
class DatasetCheck:
    name: str
    config: str | None
    sizes: dict[str, int]
    official_sizes: dict[str, int]  # empty for a user's own data
    classes: dict[str, dict[str, int]]  # items per class and split; for masks, the images that show the class
    notes: list[str]
    shortfalls: list[str]
    missing: list[str]
    undecodable: list[str] = field(default_factory=list)
    shared_groups: list[str] = field(default_factory=list)
    shared_items: list[str] = field(default_factory=list)

    def passes(self, *, allow_partial: bool = False) -> bool:
        # Copies are reported but do not fail a copy: official sets have some too.
        if self.undecodable or self.shared_groups:
            return False
        return allow_partial or not self.shortfalls


class _InspectedRow(NamedTuple):
    row: Row
    labels: list[int]  # its class, its tags, or the classes in its mask
    digest: bytes = b""
    fault: str | None = None
    band_count: int | None = None


class _SoundItem(NamedTuple):
    split: str
    name: str
    digest: bytes
    cell: object


def check_source(source: Source, cache_dir: CacheDir = None) -> tuple[DatasetCheck, dict[str, list[Row]]]:
    """Return what the check found, and a few sound rows of each split to look at."""
    check = DatasetCheck(
        name=source.facts.name,
        config=source.facts.config,
        sizes={name: split.size for name, split in source.splits.items()},
        official_sizes=dict(source.facts.official_sizes),
        classes={},
        notes=[finding.message for finding in source.facts.findings],
        shortfalls=source.shortfalls(),
        missing=list(source.missing),
    )
    counts: dict[int, Counter[str]] = defaultdict(Counter)  # by label, then by split
    splits_of_group: dict[str, set[str]] = defaultdict(set)
    sound_items = []
    names_by_band_count: dict[int | None, list[str]] = defaultdict(list)
    samples: dict[str, list[Row]] = defaultdict(list)
    for name, split in source.splits.items():
        sample_step = math.ceil(split.size / _SAMPLES_PER_SPLIT)
        for number, (row, labels, digest, fault, band_count) in enumerate(
            _inspect_split(name, split, check.undecodable)
        ):
            for label in labels:
                counts[label][name] += 1
            if "group" in row:
                splits_of_group[row["group"]].add(name)
            if fault is not None:
                check.undecodable.append(fault)
                continue
            cell = row[media_column(row)]
            sound_items.append(_SoundItem(name, source_name(cell, f"row {number}"), digest, cell))
            names_by_band_count[band_count].append(sound_items[-1].name)
            if number >= sample_step * len(samples[name]):
                samples[name].append(row)

    check.undecodable += _odd_band_counts(names_by_band_count)
    for label in sorted(counts):
        check.classes[class_name(source, label)] = {name: counts[label][name] for name in source.splits}
    for group, splits in splits_of_group.items():
        if len(splits) > 1:
            check.shared_groups.append(f"{group} is in {' and '.join(sorted(splits))}")
    check.shared_items = _copies_across_splits(sound_items, "video" in source.features, cache_dir)
    return check, samples


def class_name(source: Source, label: int) -> str:
    if label in (UNLABELED, source.facts.ignore_index):
        return "(unlabelled)"
    names = source.features["label"].names if "label" in source.features else source.facts.class_names
    return names[label] if 0 <= label < len(names) else str(label)


def check_as_text(check: DatasetCheck, *, most: int = 20) -> str:
    """Return the report for a terminal, with at most `most` lines for each kind of fault."""
    rows = [["class", *check.sizes]]
    for name, counts in [*check.classes.items(), ("all items", check.sizes)]:
        rows.append([name, *(f"{count:,}" for count in counts.values())])
    alignments = ["left"] + ["right"] * len(check.sizes)
    table = tabulate(rows, tablefmt="plain", disable_numparse=True, colalign=alignments)

    heading = f"{check.name} ({check.config})" if check.config else check.name
    lines = [heading, "", table, ""]
    sections = {"Differences from the official counts": check.shortfalls} if check.official_sizes else {}
    sections |= {
        "Missing files": check.missing,
        "Undecodable or mismatched files": check.undecodable,
        "Groups in more than one split": check.shared_groups,
        "Copies in more than one split": check.shared_items,
        "Notes": check.notes,
    }
    for title, messages in sections.items():
        lines.append(f"{title}: {len(messages):,}")
        lines += [f"  {message}" for message in messages[:most]]
        if len(messages) > most:
            lines.append(f"  and {len(messages) - most:,} more; --json lists all")
    return "\n".join(lines)


def _copies_across_splits(items: list[_SoundItem], is_video: bool, cache_dir: CacheDir) -> list[str]:
    """Return a line for each item whose picture first occurs in another split."""
    if not items:
        return []
    digests = as_digest_array(item.digest for item in items)
    keys = copy_keys(digests, lambda rows: [items[row].cell for row in rows], is_video, cache_dir)
    first_items: dict[bytes, _SoundItem] = {}
    lines = []
    for item, key in zip(items, as_keys(keys).tolist(), strict=True):
        first = first_items.setdefault(key, item)
        if first.split != item.split:
            likeness = "identical to" if first.digest == item.digest else "a copy of"
            lines.append(f"{item.name} ({item.split}) is {likeness} {first.name} ({first.split})")
    return lines


def _inspect_split(name: str, split: SourceSplit, faults: list[str]) -> Iterator[_InspectedRow]:
    """Yield the rows in order, decoded on several threads. A fault that ends the split is added to `faults`."""
    rows = _rows_until_a_fault(name, split, faults)
    progress = iter(tqdm(rows, desc=f"Checking {name}", total=split.size, unit="item", delay=1))
    with decoding_pool() as pool:
        while batch := list(itertools.islice(progress, _BATCH)):
            yield from pool.map(_inspect_row, batch)


def _rows_until_a_fault(name: str, split: SourceSplit, faults: list[str]) -> Iterator[Row]:
    try:
        yield from split.rows()
    except InputError as error:
        faults.append(f"{error} The rest of the {name} split could not be checked.")


def _inspect_row(row: Row) -> _InspectedRow:
    labels = [row["label"]] if "label" in row else list(row.get("tags") or ())
    try:
        check_headers(row)
        if "video" in row:
            count_frames(row["video"])
            return _InspectedRow(row, labels, content_digest(row["video"]))
        image = read_stored(row["image"])
        if isinstance(image, Raster):
            known_values(image, list(range(image.band_count)))
        if "depth" in row:
            read_depth(row["depth"])
        if "normals" in row:
            read_normals(row["normals"])
        mask_labels = np.unique(read_mask(row["mask"])).tolist() if "mask" in row else []
        return _InspectedRow(row, labels + mask_labels, content_digest(row["image"]), band_count=_band_count(image))
    except InputError as error:
        return _InspectedRow(row, labels, fault=str(error))


def _band_count(image: StoredImage) -> int:
    """Grey, and colour with an alpha that hides nothing, go with RGB."""
    if not isinstance(image, Raster) or image.band_count - image.ends_in_opaque_alpha in (1, 3):
        return 3
    return image.band_count


def _odd_band_counts(names_by_count: dict[int | None, list[str]]) -> list[str]:
    usual = max(names_by_count, key=lambda count: len(names_by_count[count]), default=None)
    lines = []
    for count, names in names_by_count.items():
        if count != usual:
            lines += [f"{name} has {count} bands, and most images have {usual}." for name in names]
    return lines
