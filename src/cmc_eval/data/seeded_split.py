"""Holds out a seeded part of a dataset where nothing else could be scored."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import xxhash

from cmc_eval.data.listed_rows import Groups, ListedRows
from cmc_eval.data.splits import SEEDED, number_groups
from cmc_eval.files.listing import composed
from cmc_eval.findings import info, report

_TEST_SHARE = 0.2
SEEDED_TEST = info("seeded_split", f"no split found: made a seeded one, with {_TEST_SHARE:.0%} held out as test")
_SEEDED_VALIDATION = info(
    "seeded_validation", f"the test split has no labels: a seeded {_TEST_SHARE:.0%} of train is scored, as validation"
)


def assign_splits(rows: ListedRows, groups: Groups | None, origin: str) -> tuple[list[str], str]:
    """Return each row's split, and where the splits come from, in words. `origin` is that of the given ones."""
    splits = list(rows.splits)
    given = set(splits)
    if "captions" in rows.truth and given == {""}:
        return ["test"] * len(rows), "no list: all is test"

    labelled = [row for row in range(len(rows)) if all(values[row] is not None for values in rows.truth.values())]
    if given == {""} and not labelled:
        return ["train"] * len(rows), origin
    has_only_train_labelled = {splits[row] for row in labelled} == {"train"}
    if given != {""} and not (rows.is_competition and has_only_train_labelled):
        return splits, origin

    names = rows.ids if groups is None else groups.values
    class_names = rows.class_names
    is_held_out = draw_test_rows(
        [names[row] for row in labelled], rows.copy_keys(labelled), [class_names[row] for row in labelled]
    )
    held_out_split = "validation" if "test" in given else "test"
    for row, is_drawn in zip(labelled, is_held_out, strict=True):
        splits[row] = held_out_split if is_drawn else "train"

    if not any(is_held_out):
        if groups is not None:
            report(info("nothing_held_out", f"nothing is held out, as each class has one group, from {groups.origin}"))
    elif held_out_split == "test":
        report(SEEDED_TEST)
    else:
        report(_SEEDED_VALIDATION)
    return splits, SEEDED if held_out_split == "test" else f"{origin}, and for validation {SEEDED}"


def draw_test_rows(group_names: Sequence[str], copy_keys: np.ndarray, labels: Sequence[Hashable]) -> list[bool]:
    """Return whether each row is held out: a fifth of each class's groups are, and at least one of two.

    Groups are ranked by a hash of their first name, so the split is the same on every machine and NumPy version.
    """
    numbers = number_groups(copy_keys, np.array(group_names, object)).tolist()
    first_names: dict[int, str] = {}
    for name, number in zip(group_names, numbers, strict=True):
        first_names[number] = min(name, first_names.get(number, name))
    label_of_group = dict(zip(numbers, labels, strict=True))  # one that spans classes counts for its last row's
    groups_by_class = defaultdict(list)
    for number, label in label_of_group.items():
        groups_by_class[label].append(number)

    held_out: set[int] = set()
    for members in groups_by_class.values():
        if len(members) > 1:
            members.sort(key=lambda number: _rank(first_names[number]))
            held_out.update(members[: max(round(len(members) * _TEST_SHARE), 1)])
    return [number in held_out for number in numbers]


def _rank(name: str) -> bytes:
    return xxhash.xxh3_64_digest(composed(name).encode(errors="replace"))
