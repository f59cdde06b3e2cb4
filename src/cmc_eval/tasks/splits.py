"""Which split trains, which validates and which is scored."""

from collections.abc import Mapping
from dataclasses import dataclass

import datasets

from cmc_eval.errors import InputError
from cmc_eval.loaders.labels import is_unlabeled


@dataclass(frozen=True)
class SplitRoles:
    test: str
    validation: str | None = None  # None: a part of train validates
    train: str = "train"


def split_roles(data: Mapping[str, datasets.Dataset], name: str) -> SplitRoles:
    """A validation split validates only beside a labelled test split; otherwise it is the one that is scored."""
    usable = [split for split, rows in data.items() if len(rows) and not is_unlabeled(rows)]
    found = f"its labelled splits are: {', '.join(usable) or 'none'}"
    if "train" not in usable:
        raise InputError(f"{name} has no labelled train split; {found}. Add one named train.")
    if "test" in usable:
        return SplitRoles("test", "validation" if "validation" in usable else None)
    if "validation" in usable:
        return SplitRoles("validation")
    raise InputError(f"{name} has no labelled test split to score; {found}. Add one named test or validation.")
