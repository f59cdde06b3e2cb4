"""A segmentation dataset's classes and frames, all checked before anything is encoded or trained."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import datasets
import numpy as np
import xxhash
from tqdm.auto import tqdm

from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.maps import StoredMaps
from cmc_eval.files.images import read_mask
from cmc_eval.loaders.content import undecoded
from cmc_eval.loaders.folders import check_headers
from cmc_eval.metrics.confusion import LabelRules
from cmc_eval.probes.segmentation_config import check_classes
from cmc_eval.probes.segmentation_inputs import checked_mask
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import ProbeOptions

_MASKS_FOR_A_HINT = 50


@dataclass(frozen=True)
class CheckedSplit:
    name: str
    dataset: datasets.Dataset  # undecoded
    sizes: list[tuple[int, int]]  # (height, width)
    mask_digests: np.ndarray  # of the labels, however they are stored
    has_class: np.ndarray  # (images, classes); the ignored label is in none

    @classmethod
    def of(cls, dataset: datasets.Dataset, name: str, rules: LabelRules) -> Self:
        dataset = undecoded(dataset)
        sizes, digests, has_class = processes.on_main(lambda: _survey(dataset, name, rules))
        if not has_class.any():
            raise InputError(f"Every pixel of the {name} split has the ignored label. Check --ignore-index.")
        return cls(name, dataset, sizes, digests, has_class)


@dataclass(frozen=True)
class Frames:
    """Some rows of a split, with their cached maps: a dataset for Trainer."""

    split: CheckedSplit
    maps: StoredMaps
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = int(self.rows[index])
        return {**self.split.dataset[row], "maps": self.maps[row]}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices])


def mask_classes(job: Job[ProbeOptions]) -> tuple[list[str], LabelRules]:
    """The class names and the ignored label. Neither is guessed, as a wrong guess would change mIoU unseen."""
    facts, count = job.facts, job.options.num_labels
    if facts.class_names and count not in (None, len(facts.class_names)):
        raise InputError(
            f"--num-labels is {count}, but {facts.name} names {len(facts.class_names)} classes. Leave it out, or list "
            "a name for every id from 0 in classes.txt."
        )
    if not facts.class_names and count is None:
        some = undecoded(job.data["train"]).select_columns("mask")[:_MASKS_FOR_A_HINT]["mask"]
        ids = np.unique(np.concatenate([np.unique(read_mask(cell)) for cell in some])).tolist()
        shown = ", ".join(map(str, ids if len(ids) <= 16 else [*ids[:8], "...", *ids[-3:]]))
        raise InputError(
            f"{facts.name} does not name its classes; its first masks hold the ids {shown}. Give --num-labels, and "
            "--ignore-index if one id marks unlabelled pixels."
        )
    count = count or len(facts.class_names)
    ignore_index = facts.ignore_index if job.options.ignore_index is None else job.options.ignore_index
    check_classes(count, ignore_index)
    names = list(facts.class_names) or [f"class {label}" for label in range(count)]
    return names, LabelRules(count, None if ignore_index is None else int(ignore_index))


def _survey(
    dataset: datasets.Dataset, name: str, rules: LabelRules
) -> tuple[list[tuple[int, int]], np.ndarray, np.ndarray]:
    sizes, digests = [], bytearray()
    has_class = np.zeros((len(dataset), rules.num_labels), bool)
    for number, row in enumerate(tqdm(dataset, desc=f"Checking {name}", unit="mask", delay=2, leave=False)):
        if lacking := [column for column in ("image", "mask") if row[column] is None]:
            raise InputError(f"Row {number} of {name} has no {lacking[0]}. Add it, or remove the row.")
        try:
            mask = checked_mask(row["mask"], rules)
            check_headers({"image": row["image"], "mask": row["mask"]})
        except InputError as error:
            raise InputError(f"Row {number} of {name}: {error}") from error
        has_class[number] = np.bincount(mask[mask != rules.ignore_index], minlength=rules.num_labels) > 0
        sizes.append((mask.shape[0], mask.shape[1]))
        digests += xxhash.xxh3_128_digest(mask.astype("<i4").tobytes())
    return sizes, np.frombuffer(digests, np.uint8).reshape(-1, 16), has_class
