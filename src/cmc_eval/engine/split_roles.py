"""Which of a dataset's named splits trains, which validates and which is scored."""

from collections.abc import Mapping

import datasets

from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.splits import SEEDED, standard_split
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.findings import caveat, report


def splits_for_training(data: Mapping[str, datasets.Dataset], name: str, column: str) -> tuple[str, str, str | None]:
    """Return the names of train, test and validation. Without a labelled test split, validation is what is scored."""
    labelled = [split for split, rows in data.items() if not is_unlabeled(rows, [column])]
    listed = f"its labelled splits are: {', '.join(labelled) or 'none'}"
    if "train" not in labelled:
        raise InputError(f"{name} has no labelled train split; {listed}. Add one named train.")
    if "test" in labelled:
        return "train", "test", "validation" if "validation" in labelled else None
    if "validation" in labelled:
        return "train", "validation", None

    facts = describe(data)
    if labelled == ["train"] and facts.split_origin == SEEDED and "group" in facts.columns:
        raise InputError(
            f"Nothing of {name} can be held out for testing, as each class has one group, from "
            f"{facts.unit}. Add groups or, if the items are independent, give --columns group=none."
        )
    raise InputError(
        f"{name} has no labelled test split to score; {listed}. Add one named test or validation, or give --folds 5."
    )


def split_to_score(data: Mapping[str, datasets.Dataset], name: str, asked: str | None) -> str:
    """Return the split that is scored where nothing is trained, so that any will do."""
    labelled = [split for split, rows in data.items() if not is_unlabeled(rows)]
    if not labelled:
        raise InputError(f"{name} has neither captions nor labels. Add one or the other.")
    if asked is not None:
        split = standard_split(str(asked)) or asked
        if split not in labelled:
            raise unknown_name("split with captions or labels", str(asked), labelled)
        return split
    for split in ("test", "validation"):
        if split in labelled:
            return split
    message = f"{name} has no test or validation split to score, so its {labelled[0]} split is scored."
    report(caveat("scored_on_train", message))
    return labelled[0]


def split_for_rankme(data: Mapping[str, datasets.Dataset]) -> str:
    """RankMe is used to choose among models, so it keeps away from the test split."""
    for split in ("train", "unlabeled", "validation"):
        if split in data:
            return split
    return next(iter(data))
