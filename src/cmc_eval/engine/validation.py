"""Holds out a part of the training items, on which candidates are compared."""

import numpy as np

from cmc_eval.data.draws import split_for_validation
from cmc_eval.data.examples import Examples
from cmc_eval.data.overlap import apart_from
from cmc_eval.targets.base import AnyTarget


def hold_out_validation(target: AnyTarget, train: Examples, seed: int, advice: str) -> tuple[Examples, Examples]:
    """Return the items to fit on, and a fifth of each stratum to validate on, in whole groups.

    Raises:
        TooLittleDataError: With `advice`, if no validation part can be spared.
    """
    strata = target.strata(train)
    groups = train.groups
    usable = np.flatnonzero(strata >= 0)
    _, drawn = split_for_validation(strata[usable], groups[usable], seed, advice)
    validation = train.take(usable[drawn])
    other_groups = train.where(~np.isin(groups, groups[usable[drawn]]))
    return apart_from(other_groups, validation), validation  # a blank tile may be in every group


def hold_out_despite_copies(target: AnyTarget, train: Examples, seed: int, advice: str) -> tuple[Examples, Examples]:
    """Return the same two parts, but with copies allowed on both sides. Named groups still stay whole."""
    strata = target.strata(train)
    usable = np.flatnonzero(strata >= 0)
    fitting, drawn = split_for_validation(strata[usable], train.take(usable).group_names, seed, advice)
    return train.take(usable[fitting]), train.take(usable[drawn])
