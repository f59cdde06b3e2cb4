"""A dataset's own division into train, validation and test, and what crosses it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import datasets
import numpy as np

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.findings import caveat, info, report
from cmc_eval.loaders.labels import is_unlabeled
from cmc_eval.loaders.splits import standard_split
from cmc_eval.splits.examples import Examples


@dataclass(frozen=True)
class Division:
    train: Examples  # empty where nothing is trained
    test: Examples
    validation: Examples | None = None  # None: a part of train validates

    def checked(self) -> Self:
        """Reports overlap. Validation, which only chooses, also loses the items that would bias its choice."""
        if copied := np.isin(self.test.keys, self.train.keys).sum():
            report(
                caveat(
                    "overlap_kept",
                    f"{copied} of the {len(self.test)} test items are exact copies of training items, which raises the "
                    "score.",
                )
            )
        _note_shared_groups(self.train, self.test)
        if (given := self.validation) is None:
            return self
        fresh = np.ones(len(given), bool)
        for other in (self.test, self.train):
            _note_shared_groups(given, other)
            if (copies := np.isin(given.keys, other.keys)).any():
                fresh &= ~copies
                report(
                    info(
                        "validation_overlap",
                        f"{copies.sum()} of the {len(given)} validation items are exact copies of {other.split.name} "
                        "items, so they choose nothing.",
                    )
                )
        if fresh.mean() < 0.5:
            report(
                info("validation_overlap", "Too little of the validation split is left, so a part of train validates.")
            )
            return replace(self, validation=None)
        return replace(self, validation=given.take(np.flatnonzero(fresh)))


def roles_for_training(data: Mapping[str, datasets.Dataset], name: str, column: str) -> tuple[str, ...]:
    """Train, test and perhaps validation. Without a labelled test split, validation is the one that is scored."""
    usable = [split for split, rows in data.items() if not is_unlabeled(rows, [column])]
    found = f"its labelled splits are: {', '.join(usable) or 'none'}"
    if "train" not in usable:
        raise InputError(f"{name} has no labelled train split; {found}. Add one named train.")
    if not (others := [split for split in ("test", "validation") if split in usable]):
        raise InputError(
            f"{name} has no labelled test split to score; {found}. Add one named test or validation, or give --folds 5."
        )
    return "train", *others


def split_to_score(data: Mapping[str, datasets.Dataset], name: str, asked: str | None) -> str:
    """Where nothing is trained, any split will do."""
    usable = [split for split, rows in data.items() if not is_unlabeled(rows)]
    if not usable:
        raise InputError(f"{name} has neither captions nor labels. Add one or the other.")
    if asked is not None:
        if (split := standard_split(str(asked)) or asked) not in usable:
            raise unknown_name("split with captions or labels", str(asked), usable)
        return split
    split = next((each for each in ("test", "validation") if each in usable), usable[0])
    if split not in ("test", "validation"):
        report(
            caveat(
                "scored_on_train", f"{name} has no test or validation split to score, so its {split} split is scored."
            )
        )
    return split


def _note_shared_groups(first: Examples, second: Examples) -> None:
    if first.groups is None or second.groups is None:
        return
    if len(both := np.intersect1d(first.groups, second.groups)):
        names = f"{first.split.name} and {second.split.name}"
        report(caveat("overlap_kept", f"{len(both)} groups, such as {str(both[0])!r}, have items in both {names}."))
