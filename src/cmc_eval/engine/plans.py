"""Seeds, few-shot draws, label fractions and folds: from a division of the data to the fits that a run makes on it."""

import numpy as np

from cmc_eval.data.divisions import Division
from cmc_eval.data.draws import TooLittleDataError, draw_folds, draw_fraction, split_for_validation
from cmc_eval.data.examples import Examples
from cmc_eval.data.overlap import apart_from
from cmc_eval.engine.trial import Fold
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, info, report
from cmc_eval.methods.base import AnyMethod, Plan

_FEW_SHOT_DRAWS = 5
_SMALL_VALIDATION = 50


def seeds_of(method: AnyMethod) -> range:
    count = method.options.get("seeds") or (_FEW_SHOT_DRAWS if method.shots else 1)
    return range(method.job.seed, method.job.seed + count)


def plans_for(method: AnyMethod, division: Division) -> list[Plan]:
    seeds, train = seeds_of(method), division.train
    if not method.trains:
        return [Plan(train, seed, train) for seed in seeds]
    if method.shots:
        if method.fix:
            raise InputError(f"--shots does not apply while there is a setting to choose on validation. {method.fix}.")
        return [
            Plan(drawn := train.take(rows), seed, drawn)
            for seed, rows in zip(seeds, method.draws(train, seeds), strict=True)
        ]
    if division.validation is not None:
        plans = [Plan(train, seed, train, division.validation) for seed in seeds]
    else:
        plans = [_validated(method, train, seed, method.fix) for seed in seeds]
    _report_small_validation(plans[0])
    return plans


def fraction_plan(method: AnyMethod, train: Examples, fraction: float, seed: int) -> Plan:
    """Its validation comes out of it: a validation split would be more labels than it claims."""
    strata, target = method.target.strata(train), method.target
    rows = draw_fraction(strata, train.units, fraction, seed)
    for name, own in target.members(train):
        if len(own) and not np.isin(own, rows).any():
            what = "no item" if name == "all" else f"no item of {name!r}, which has {len(own):,}"
            raise InputError(f"--fractions {fraction:g} leaves {what}. Give a larger fraction, or use --shots.")
    return _validated(method, train.take(rows), seed, None, f"The fraction {fraction:g}")


def folds_for(method: AnyMethod, items: Examples, count: int, seed: int) -> list[Fold]:
    if count > (units := int(items.units.max()) + 1):
        raise InputError(f"--folds {count} needs as many independent items or groups, and there are {units}.")
    numbers = draw_folds(method.target.strata(items), items.units, count, seed)
    sides, untaught = [], []
    for number in range(count):
        train, test = (items.take(np.flatnonzero(side)) for side in (numbers != number, numbers == number))
        train = apart_from(train, test)  # a blank tile may be in every group
        tested = dict(method.target.members(test))
        untaught += [name for name, rows in method.target.members(train) if not len(rows) and len(tested[name])]
        sides.append((train, test))
    _check_untaught(untaught, [name for name, rows in method.target.members(items) if len(rows)])
    folds = [Fold(_validated(method, train, seed, method.fix), test) for train, test in sides]
    _report_small_validation(folds[0].plan)
    return folds


def _check_untaught(untaught: list[str], classes: list[str]) -> None:
    if 2 * len(untaught) > len(classes):
        raise InputError(
            f"{len(untaught)} of the {len(classes)} classes lie in one group each, so no fold could learn the classes "
            "that it is tested on. Add groups or, if the items are independent, give --columns group=none."
        )
    for name in untaught:
        report(caveat("class_in_one_fold", f"All items of {name!r} are in one fold, so its fit cannot learn them."))


def _report_small_validation(plan: Plan) -> None:
    if (held := plan.validation) is not None and len(held) < _SMALL_VALIDATION:
        report(info("small_validation", f"Only {len(held)} items validate, so the choices made on them are noisy."))


def _validated(method: AnyMethod, train: Examples, seed: int, fix: str | None, what: str = "The training set") -> Plan:
    """With a `fix` to suggest, too little data is refused."""
    strata, units = method.target.strata(train), train.units
    rows = np.flatnonzero(strata >= 0)
    try:
        held = rows[split_for_validation(strata[rows], units[rows], seed)[1]]
    except TooLittleDataError:
        cause = "is too small"
        if fix:
            # Refused as too small, unless it is only its copies that make it so.
            split_for_validation(strata[rows], train.take(rows).groups, seed, fix)
            cause = "has too few distinct items"
        report(
            caveat(
                "no_validation", f"{what} {cause} to validate on, so nothing is tuned and the deepest layer is kept."
            )
        )
        return Plan(train, seed, train)
    validation = train.take(held)
    fitting = apart_from(train.take(np.flatnonzero(~np.isin(units, units[held]))), validation)
    return Plan(train, seed, fitting, validation)
