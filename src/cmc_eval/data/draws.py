"""Seeded parts of a training set: a validation part, and few-shot draws."""

from collections.abc import Sequence

import numpy as np

from cmc_eval.errors import InputError

VALIDATION_SHARE = 0.2
MOST_VALIDATION_ITEMS = 50_000
_FEWEST_VALIDATION_ITEMS = 4


class TooLittleDataError(InputError):
    """No validation part can be spared."""


def split_for_validation(
    labels: np.ndarray, units: np.ndarray | None, seed: int, fix: str = "Fix the L2 strength with --l2"
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to fit on and to validate on: a fifth of each class, in whole units, never all of a class."""
    rng = np.random.default_rng(seed)
    classes, targets = np.unique(labels, return_inverse=True)
    units = np.arange(len(labels)) if units is None else units
    _, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    sizes = np.bincount(unit_of)
    share = min(VALIDATION_SHARE, MOST_VALIDATION_ITEMS / len(labels))
    is_capped = share < VALIDATION_SHARE
    held = np.zeros(len(sizes), bool)
    for members in members_of(targets[first], len(classes)):
        if len(members) > 1:
            drawn = rng.permutation(members)
            totals, goal = np.cumsum(sizes[drawn[:-1]]), share * sizes[drawn].sum()
            count = np.searchsorted(totals, goal + 1e-6, "right") if is_capped else np.abs(totals - goal).argmin() + 1
            held[drawn[:count]] = True
    # A unit may span classes, and take all of one with it.
    emptied = np.bincount(targets[~held[unit_of]], minlength=len(classes)) == 0
    held[unit_of[emptied[targets]]] = False
    validating = held[unit_of]
    covered = len(np.unique(targets[validating]))
    if validating.sum() < _FEWEST_VALIDATION_ITEMS or covered < min(len(classes), max(2, len(classes) / 2)):
        spared = f"{validating.sum()}" + f", from {covered} of {len(classes)} classes" * (len(classes) > 1)
        raise TooLittleDataError(
            f"The training set is too small to validate on: its {len(labels)} items spare {spared}. {fix}, which needs "
            "no validation, or add data."
        )
    return np.flatnonzero(~validating), np.flatnonzero(validating)


def draw_shots(members: Sequence[tuple[str, np.ndarray]], units: np.ndarray, shots: int, seed: int) -> np.ndarray:
    """The row numbers of `shots` items of each class, given each class's name and rows.

    A unit gives a second item only when every other has given one, as two tiles of a slide are hardly two examples.
    """
    rng = np.random.default_rng(seed)
    drawn = []
    for name, rows in members:
        if 0 < len(rows) < shots:
            raise InputError(
                f"Class {name!r} has {len(rows)} training items, fewer than --shots {shots}. Ask for fewer."
            )
        shuffled = rng.permutation(rows)
        drawn.append(shuffled[np.argsort(_rank_within(units[shuffled]), kind="stable")[:shots]])
    return np.unique(np.concatenate(drawn))


def _rank_within(units: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones have its unit."""
    order = np.argsort(units, kind="stable")
    ranks = np.empty(len(units), np.int64)
    ranks[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
    return ranks


def draw_fraction(strata: np.ndarray, units: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The row numbers of about that share of each stratum, in whole units. A larger share holds a smaller one."""
    sizes, taken = np.bincount(units), []
    for drawn in _shuffled_units(strata, units, seed):
        totals = np.cumsum([0, *sizes[drawn]])
        taken.append(drawn[: len(drawn) - np.abs(totals - fraction * totals[-1])[::-1].round(9).argmin()])
    return np.flatnonzero(np.isin(units, np.concatenate(taken)))


def draw_folds(strata: np.ndarray, units: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. A unit goes whole to the fold that has least of its stratum, and then least in all."""
    sizes, folds, totals = np.bincount(units), np.zeros(units.max() + 1, np.int64), np.zeros(count, np.int64)
    for drawn in _shuffled_units(strata, units, seed):
        own = np.zeros(count, np.int64)
        for unit in drawn[np.argsort(-sizes[drawn], kind="stable")].tolist():
            fold = folds[unit] = np.lexsort((totals, own))[0]
            own[fold] += sizes[unit]
            totals[fold] += sizes[unit]
    return folds[units]


def _shuffled_units(strata: np.ndarray, units: np.ndarray, seed: int) -> list[np.ndarray]:
    """By stratum. A unit that spans several is in that of its first row."""
    rng, first = np.random.default_rng([seed, 1]), np.unique(units, return_index=True)[1]
    kinds, own = np.unique(strata[first], return_inverse=True)
    return [rng.permutation(members) for members in members_of(own, len(kinds))]


def members_of(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=classes))[:-1])
