"""Seeds, few-shot draws, label fractions and cross-validation: the data of every fit that a run makes."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from cmc_eval.data.draws import TooLittleDataError, draw_folds, draw_fraction
from cmc_eval.data.examples import Examples
from cmc_eval.data.overlap import apart_from
from cmc_eval.engine.run import Run
from cmc_eval.engine.splitting import DataSplits, pool_for_folds, split_data
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.engine.validation import hold_out_despite_copies, hold_out_validation
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, info, report

_FEW_SHOT_DRAWS = 5
_SMALL_VALIDATION = 50


@dataclass(frozen=True)
class Fold:
    """The data of one fit.

    Candidates learn from `fitting` and are compared on `validation`; with none, nothing is chosen. The best is fitted
    again on `train`, which holds both unless the dataset has a validation split, and then predicts `test`.
    """

    splits: DataSplits
    seed: int
    train: Examples
    fitting: Examples
    validation: Examples | None
    test: Examples
    fraction: float | None = None  # of the labels, for a point of the curve; None in the run itself


# The folds that together predict each test item once. Without cross-validation there is one.
Repetition = list[Fold]
Plan = tuple[list[Repetition], dict[str, FurtherSet]]


def plan_fits(run: Run) -> Plan:
    """Return a repetition for each seed, official split and fraction, and the further test sets."""
    fold_count = run.options.get("folds")
    if fold_count:
        pooled = pool_for_folds(run)
        return [_cross_validation(run, pooled, fold_count, seed) for seed in _seeds(run)], {}

    all_splits, further_sets = split_data(run)
    folds = [fold for splits in all_splits for fold in _fold_for_each_seed(run, splits)]
    for fraction in cast(list[float], run.options.get("fractions") or []):
        for splits in all_splits:
            folds += [_fold_of_fraction(run, splits, fraction, seed) for seed in _seeds(run)]
    return [[fold] for fold in folds], further_sets


def fold_of_all(run: Run, fold: Fold) -> Fold:
    """Return a fold that trains on all the items of the cross-validation that `fold` is of, and tests none."""
    items = fold.splits.test
    return _with_validation(run, _unvalidated(fold.splits, fold.seed, items, items.take(np.arange(0))))


def _seeds(run: Run) -> range:
    count = run.options.get("seeds") or (_FEW_SHOT_DRAWS if run.method.shots else 1)
    return range(run.seed, run.seed + count)


def _unvalidated(splits: DataSplits, seed: int, train: Examples, test: Examples) -> Fold:
    return Fold(splits, seed, train, fitting=train, validation=None, test=test)


def _fold_for_each_seed(run: Run, splits: DataSplits) -> list[Fold]:
    if run.method.shots:
        return _few_shot_folds(run, splits)
    folds = [_unvalidated(splits, seed, splits.train, splits.test) for seed in _seeds(run)]
    if not run.method.trains:
        return folds
    if splits.validation is not None:
        folds = [replace(fold, validation=splits.validation) for fold in folds]
    else:
        folds = [_with_validation(run, fold) for fold in folds]
    _report_small_validation(folds[0])
    return folds


def _few_shot_folds(run: Run, splits: DataSplits) -> list[Fold]:
    advice = run.method.how_to_skip_validation
    if advice:
        raise InputError(f"--shots does not apply while there is a setting to choose on validation. {advice}.")
    train = splits.train
    seeds = _seeds(run)
    draws = run.method.draw_shots(run.target.class_members(train), train.groups, seeds)
    return [_unvalidated(splits, seed, train.take(rows), splits.test) for seed, rows in zip(seeds, draws, strict=True)]


def _fold_of_fraction(run: Run, splits: DataSplits, fraction: float, seed: int) -> Fold:
    """Its validation items come out of the fraction: a validation split would be more labels than it claims."""
    train = splits.train
    drawn = draw_fraction(run.target.strata(train), train.groups, fraction, seed)
    for name, members in run.target.class_members(train):
        if len(members) and not np.isin(members, drawn).any():
            lacking = "no item" if name == "all" else f"no item of {name!r}, which has {len(members):,}"
            raise InputError(f"--fractions {fraction:g} leaves {lacking}. Give a larger fraction, or use --shots.")
    fold = _unvalidated(splits, seed, train.take(drawn), splits.test)
    return _with_validation(run, replace(fold, fraction=fraction))


def _cross_validation(run: Run, pooled: DataSplits, count: int, seed: int) -> Repetition:
    items = pooled.test
    groups = items.groups
    group_count = int(groups.max()) + 1
    if count > group_count:
        raise InputError(f"--folds {count} needs as many independent items or groups, and there are {group_count}.")
    fold_of_item = draw_folds(run.target.strata(items), groups, count, seed)
    folds = []
    for number in range(count):
        test = items.where(fold_of_item == number)
        train = apart_from(items.where(fold_of_item != number), test)  # a blank tile may be in every group
        folds.append(_unvalidated(pooled, seed, train, test))
    _check_classes_in_one_fold(run, folds)
    folds = [_with_validation(run, fold) for fold in folds]
    _report_small_validation(folds[0])
    return folds


def _check_classes_in_one_fold(run: Run, folds: Repetition) -> None:
    def classes_in(examples: Examples) -> list[str]:
        return [name for name, members in run.target.class_members(examples) if len(members)]

    unlearnable = []
    for fold in folds:
        trained = set(classes_in(fold.train))
        unlearnable += [name for name in classes_in(fold.test) if name not in trained]
    class_count = len(classes_in(folds[0].splits.test))
    if 2 * len(unlearnable) > class_count:
        raise InputError(
            f"{len(unlearnable)} of the {class_count} classes lie in one group each, so no fold could learn the "
            "classes that it is tested on. Add groups or, if the items are independent, give --columns group=none."
        )
    for name in unlearnable:
        report(caveat("class_in_one_fold", f"All items of {name!r} are in one fold, so its fit cannot learn them."))


def _with_validation(run: Run, fold: Fold) -> Fold:
    """Return the fold with a part of its training items held out, or as it is where they are too few."""
    # A fraction is expected to be small. The run itself is refused, if the user has a way to do without validation.
    advice = run.method.how_to_skip_validation if fold.fraction is None else None
    try:
        fitting, validation = hold_out_validation(run.target, fold.train, fold.seed, advice or "")
    except TooLittleDataError:
        cause = "is too small"
        if advice:
            hold_out_despite_copies(run.target, fold.train, fold.seed, advice)  # refuses, unless copies are the cause
            cause = "has too few distinct items"
        subject = "The training set" if fold.fraction is None else f"The fraction {fold.fraction:g}"
        message = f"{subject} {cause} to validate on, so nothing is tuned and the deepest layer is kept."
        report(caveat("no_validation", message))
        return fold
    return replace(fold, fitting=fitting, validation=validation)


def _report_small_validation(fold: Fold) -> None:
    if fold.validation is not None and len(fold.validation) < _SMALL_VALIDATION:
        message = f"Only {len(fold.validation)} items validate, so the choices made on them are noisy."
        report(info("small_validation", message))
