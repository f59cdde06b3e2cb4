"""Keeps the two sides of a split apart: no group and no picture may be on both."""

from collections.abc import Sequence

import numpy as np

from cmc_eval.data.examples import Examples
from cmc_eval.data.groups import id_key
from cmc_eval.errors import InputError
from cmc_eval.files.listing import is_media_name
from cmc_eval.findings import caveat, info, report


def overlaps(examples: Examples, other: Examples) -> np.ndarray:
    """Return, for each of `examples`, whether `other` has a copy of its picture or an item of its group."""
    return np.isin(examples.copy_keys, other.copy_keys) | _shares_group(examples, other)


def apart_from(examples: Examples, other: Examples) -> Examples:
    """Return the examples that do not overlap `other`."""
    is_shared = overlaps(examples, other)
    return examples.where(~is_shared) if is_shared.any() else examples


def train_without_overlap(train: Examples, tests: Sequence[Examples]) -> Examples:
    """Return the training items that overlap no test set. Those stay whole, so that their scores stay comparable."""
    is_left_out = np.zeros(len(train), bool)
    for test in tests:
        is_shared = overlaps(train, test)
        if not is_shared.any():
            continue
        is_left_out |= is_shared
        shared = f"{is_shared.sum():,} of the {len(train):,} training items {_what_is_shared(train, test)}"
        if is_left_out.mean() > 0.5:
            raise InputError(_too_much_overlap(shared, has_groups=bool(_shares_group(train, test).any())))
        report(info("overlap_dropped", f"{shared}, so they are left out."))
    return train.where(~is_left_out) if is_left_out.any() else train


def report_kept_overlap(train: Examples, test: Examples) -> None:
    count = overlaps(test, train).sum()
    if count:
        message = (
            f"{count:,} of the {len(test):,} items of {test.split.name} {_what_is_shared(test, train)}, which can "
            "raise the score. The split is kept as it was given."
        )
        report(caveat("overlap_kept", message))


def validation_without_overlap(validation: Examples, others: Sequence[Examples]) -> Examples | None:
    """Return the validation items that overlap none of `others`, or None where too few of them are left."""
    is_left_out = np.zeros(len(validation), bool)
    for other in others:
        is_shared = overlaps(validation, other)
        if is_shared.any():
            is_left_out |= is_shared
            shared = f"{is_shared.sum():,} of the {len(validation):,} validation items"
            message = f"{shared} {_what_is_shared(validation, other)}, so they choose nothing."
            report(info("validation_overlap", message))
    if is_left_out.mean() > 0.5:
        report(info("validation_overlap", "Too little of the validation split is left, so a part of train validates."))
        return None
    return validation.where(~is_left_out)


def _shares_group(examples: Examples, other: Examples) -> np.ndarray:
    if examples.group_names is None or other.group_names is None:
        return np.zeros(len(examples), bool)
    other_names, sizes = np.unique(other.group_names, return_counts=True)
    if examples.split.is_further_set or other.split.is_further_set:
        # An item that belongs with no other is its own group, under its path. Another dataset may have that path too.
        is_path = np.array([is_media_name(name) for name in other_names.tolist()], bool)
        other_names = other_names[~(is_path & (sizes == 1))]
    other_ids = {id_key(name) for name in other_names.tolist()}
    names, group_of_row = np.unique(examples.group_names, return_inverse=True)
    is_shared = np.array([id_key(name) in other_ids for name in names.tolist()], bool)
    return is_shared[group_of_row]


def _what_is_shared(examples: Examples, other: Examples) -> str:
    in_shared_group = _shares_group(examples, other)
    is_only_a_copy = np.isin(examples.copy_keys, other.copy_keys) & ~in_shared_group
    ways = []
    if examples.group_names is not None and in_shared_group.any():
        ways.append(f"a group (such as {str(examples.group_names[in_shared_group.argmax()])!r})")
    if is_only_a_copy.any():
        ways.append(f"a picture (such as {examples.name_of(int(is_only_a_copy.argmax()))})")
    return f"share {' or '.join(ways)} with {other.split.name}"


def _too_much_overlap(shared: str, has_groups: bool) -> str:
    message = (
        f"{shared}, which would leave too little to train on. Give --folds 5 to draw splits that keep them apart, or "
        "--overlap keep to use the split as it is, with a caveat."
    )
    if has_groups:
        message += " If equal names do not mean the same patient or clip, give --columns group=none."
    return message
