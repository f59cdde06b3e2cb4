"""Seeds and few-shot draws: from a division of the data to the fits that a run makes on it."""

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.methods.base import AnyMethod, Plan
from cmc_eval.splits.divisions import Division
from cmc_eval.splits.draws import TooLittleDataError, draw_shots, split_for_validation

_FEW_SHOT_DRAWS = 5
_SMALL_VALIDATION = 50


def plans_for(method: AnyMethod, division: Division) -> list[Plan]:
    job, shots = method.job, method.options.get("shots")
    count = method.options.get("seeds") or (_FEW_SHOT_DRAWS if shots else 1)
    seeds, train = range(job.seed, job.seed + count), division.train
    if not method.trains:
        return [Plan(train, seed, train) for seed in seeds]
    if shots:
        if method.fix:
            raise InputError(f"--shots does not apply while there is a setting to choose on validation. {method.fix}.")
        members = method.target.members(train)
        return [Plan(drawn := train.take(draw_shots(members, shots, seed)), seed, drawn) for seed in seeds]
    plans = [_validated(method, division, seed) for seed in seeds]
    if (held := plans[0].validation) is not None and len(held) < _SMALL_VALIDATION:
        job.note(f"Only {len(held)} items validate, so the choices made on them are noisy.")
    return plans


def _validated(method: AnyMethod, division: Division, seed: int) -> Plan:
    train = division.train
    if division.validation is not None:
        return Plan(train, seed, train, division.validation)
    strata, units = method.target.strata(train), train.units
    rows = np.flatnonzero(strata >= 0)
    try:
        held = rows[split_for_validation(strata[rows], units[rows], seed)[1]]
    except TooLittleDataError:
        cause = "is too small"
        if method.fix:
            # Refused as too small, unless it is only its copies that make it so.
            split_for_validation(strata[rows], train.take(rows).groups, seed, method.fix)
            cause = "has too few distinct items"
        method.job.note(f"The training set {cause} to validate on, so nothing is tuned and the deepest layer is kept.")
        return Plan(train, seed, train)
    return Plan(train, seed, train.take(np.flatnonzero(~np.isin(units, units[held]))), train.take(held))
