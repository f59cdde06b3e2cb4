"""Seeded parts of a training set: a validation part, few-shot draws, fractions and folds.

`groups` numbers each row's group, whose rows stay together. The order of the calls to the generators decides every
draw, and so every score.
"""

from collections.abc import Sequence

import numpy as np

from cmc_eval.errors import InputError

VALIDATION_SHARE = 0.2
MOST_VALIDATION_ITEMS = 50_000
_FEWEST_VALIDATION_ITEMS = 4


class TooLittleDataError(InputError):
    """No validation part can be spared."""


def split_for_validation(
    labels: np.ndarray, groups: np.ndarray | None, seed: int, fix: str = "Fix the L2 strength with --l2"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to fit on and to validate on: a fifth of each class, in whole groups, never all of a class."""
    classes, class_of_row = np.unique(labels, return_inverse=True)
    if groups is None:
        groups = np.arange(len(labels))
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    group_sizes = np.bincount(group_of_row)
    share = min(VALIDATION_SHARE, MOST_VALIDATION_ITEMS / len(labels))

    rng = np.random.default_rng(seed)
    is_validation_group = np.zeros(len(group_sizes), bool)
    for class_groups in members_of(class_of_row[first_rows], len(classes)):
        if len(class_groups) > 1:
            shuffled = rng.permutation(class_groups)
            count = _count_of_validation_groups(group_sizes[shuffled], share)
            is_validation_group[shuffled[:count]] = True

    # A group may span classes, and take all of one with it. Such groups go back to train.
    train_labels = class_of_row[~is_validation_group[group_of_row]]
    is_emptied_class = np.bincount(train_labels, minlength=len(classes)) == 0
    is_validation_group[group_of_row[is_emptied_class[class_of_row]]] = False

    is_validation = is_validation_group[group_of_row]
    _require_enough_validation(class_of_row[is_validation], len(labels), len(classes), fix)
    return np.flatnonzero(~is_validation), np.flatnonzero(is_validation)


def _count_of_validation_groups(sizes: np.ndarray, share: float) -> int:
    """Return how many of the first groups come nearest to `share` of the items. The last always stays in train."""
    running_totals = np.cumsum(sizes[:-1])
    goal = share * sizes.sum()
    if share < VALIDATION_SHARE:  # the validation part is capped, and must not pass its cap
        return int(np.searchsorted(running_totals, goal + 1e-6, "right"))
    return int(np.abs(running_totals - goal).argmin()) + 1


def _require_enough_validation(validation_labels: np.ndarray, item_count: int, class_count: int, fix: str) -> None:
    covered_classes = len(np.unique(validation_labels))
    fewest_classes = min(class_count, max(2, class_count / 2))
    if len(validation_labels) >= _FEWEST_VALIDATION_ITEMS and covered_classes >= fewest_classes:
        return
    spared = str(len(validation_labels))
    if class_count > 1:
        spared += f", from {covered_classes} of {class_count} classes"
    raise TooLittleDataError(
        f"The training set is too small to validate on: its {item_count} items spare {spared}. {fix}, which needs "
        "no validation, or add data."
    )


def draw_shots(members: Sequence[tuple[str, np.ndarray]], groups: np.ndarray, shots: int, seed: int) -> np.ndarray:
    """Return the rows of `shots` items of each class, given each class's name and rows.

    A group gives a second item only when every other has given one, as two tiles of a slide are hardly two examples.
    """
    rng = np.random.default_rng(seed)
    drawn = []
    for name, rows in members:
        if 0 < len(rows) < shots:
            raise InputError(
                f"Class {name!r} has {len(rows)} training items, fewer than --shots {shots}. Ask for fewer."
            )
        shuffled = rng.permutation(rows)
        in_turns = np.argsort(_rank_within_group(groups[shuffled]), kind="stable")
        drawn.append(shuffled[in_turns[:shots]])
    return np.unique(np.concatenate(drawn))


def _rank_within_group(groups: np.ndarray) -> np.ndarray:
    """Return, for each row, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    group_starts = np.searchsorted(sorted_groups, sorted_groups)
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - group_starts
    return ranks


def draw_fraction(strata: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return the rows of about that share of each stratum, in whole groups. A larger share holds a smaller one."""
    group_sizes = np.bincount(groups)
    drawn = []
    for shuffled in _shuffled_groups_by_stratum(strata, groups, seed):
        running_totals = np.cumsum([0, *group_sizes[shuffled]])
        distances = np.abs(running_totals - fraction * running_totals[-1]).round(9)
        count = np.flatnonzero(distances == distances.min())[-1]  # of two that are equally near, the larger
        drawn.append(shuffled[:count])
    return np.flatnonzero(np.isin(groups, np.concatenate(drawn)))


def draw_folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return each row's fold. A group goes whole to the fold that has least of its stratum, and then least in all."""
    group_sizes = np.bincount(groups)
    fold_of_group = np.zeros(len(group_sizes), np.int64)
    fold_sizes = np.zeros(count, np.int64)
    for shuffled in _shuffled_groups_by_stratum(strata, groups, seed):
        stratum_sizes = np.zeros(count, np.int64)
        largest_first = shuffled[np.argsort(-group_sizes[shuffled], kind="stable")]
        for group in largest_first.tolist():
            fold = np.lexsort((fold_sizes, stratum_sizes))[0]
            fold_of_group[group] = fold
            stratum_sizes[fold] += group_sizes[group]
            fold_sizes[fold] += group_sizes[group]
    return fold_of_group[groups]


def _shuffled_groups_by_stratum(strata: np.ndarray, groups: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return the groups of each stratum, shuffled. A group that spans several is in that of its first row."""
    rng = np.random.default_rng([seed, 1])
    _, first_rows = np.unique(groups, return_index=True)
    distinct_strata, stratum_of_group = np.unique(strata[first_rows], return_inverse=True)
    return [rng.permutation(members) for members in members_of(stratum_of_group, len(distinct_strata))]


def members_of(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """Return the rows of each class, in order."""
    class_ends = np.cumsum(np.bincount(labels, minlength=classes))
    return np.split(np.argsort(labels, kind="stable"), class_ends[:-1])
