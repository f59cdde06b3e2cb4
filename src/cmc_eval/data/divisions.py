"""A dataset's own division into train, validation and test."""

from collections.abc import Mapping
from dataclasses import dataclass

import datasets

from cmc_eval.data.examples import Examples
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.splits import SEEDED, standard_split
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.findings import caveat, report


@dataclass(frozen=True)
class Division:
    train: Examples  # empty where nothing is trained
    test: Examples
    validation: Examples | None = None  # None: a part of train validates
    left_out: Examples | None = None  # the training items that overlap a test set


def roles_for_training(data: Mapping[str, datasets.Dataset], name: str, column: str) -> tuple[str, ...]:
    """Train, test and perhaps validation. Without a labelled test split, validation is the one that is scored."""
    usable = [split for split, rows in data.items() if not is_unlabeled(rows, [column])]
    found = f"its labelled splits are: {', '.join(usable) or 'none'}"
    if "train" not in usable:
        raise InputError(f"{name} has no labelled train split; {found}. Add one named train.")
    if usable == ["train"] and describe(data).split_origin == SEEDED and "group" in data["train"].features:
        raise InputError(
            f"Nothing of {name} can be held out for testing, as each class has one group, from "
            f"{describe(data).unit}. Add groups or, if the items are independent, give --columns group=none."
        )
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
