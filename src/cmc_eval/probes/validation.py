"""Seeded parts of a training set: a validation part, and few-shot draws."""

from collections.abc import Sequence

import numpy as np

from cmc_eval.errors import InputError

VALIDATION_SHARE = 0.2
MOST_VALIDATION_ITEMS = 50_000
SMALL_VALIDATION = 50  # below this, a run notes that its choices are noisy
_FEWEST_VALIDATION_ITEMS = 4


class TooLittleDataError(InputError):
    """No validation part can be spared."""


def split_for_validation(
    labels: np.ndarray, groups: np.ndarray | None, seed: int, fix: str = "Fix the L2 strength with --l2"
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to fit on and to validate on: a fifth of each class, in whole groups, never all of a class."""
    rng = np.random.default_rng(seed)
    classes, targets = np.unique(labels, return_inverse=True)
    _, first, unit_of = np.unique(
        np.arange(len(labels)) if groups is None else groups, return_index=True, return_inverse=True
    )
    sizes = np.bincount(unit_of)
    share = min(VALIDATION_SHARE, MOST_VALIDATION_ITEMS / len(labels))
    is_capped = share < VALIDATION_SHARE
    held = np.zeros(len(sizes), bool)
    for units in _members(targets[first], len(classes)):
        if len(units) > 1:
            units = rng.permutation(units)
            totals, goal = np.cumsum(sizes[units[:-1]]), share * sizes[units].sum()
            count = np.searchsorted(totals, goal + 1e-6, "right") if is_capped else np.abs(totals - goal).argmin() + 1
            held[units[:count]] = True
    # A group may span classes, and take all of one with it.
    emptied = np.bincount(targets[~held[unit_of]], minlength=len(classes)) == 0
    held[unit_of[emptied[targets]]] = False
    validating = held[unit_of]
    covered = len(np.unique(targets[validating]))
    if validating.sum() < _FEWEST_VALIDATION_ITEMS or covered < min(len(classes), max(2, len(classes) / 2)):
        raise TooLittleDataError(
            f"The training set is too small to validate on: its {len(labels)} items spare {validating.sum()}, from "
            f"{covered} of {len(classes)} classes. {fix}, which needs no validation, or add data."
        )
    return np.flatnonzero(~validating), np.flatnonzero(validating)


def draw_shots(labels: np.ndarray, shots: int, seed: int, class_names: Sequence[str]) -> np.ndarray:
    """The row numbers of `shots` items of each class."""
    rng = np.random.default_rng(seed)
    drawn = []
    for name, rows in zip(class_names, _members(labels, len(class_names)), strict=True):
        if 0 < len(rows) < shots:
            raise InputError(
                f"Class {name!r} has {len(rows)} training items, fewer than --shots {shots}. Ask for fewer."
            )
        drawn.append(rng.permutation(rows)[:shots])
    return np.sort(np.concatenate(drawn))


def _members(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=classes))[:-1])
