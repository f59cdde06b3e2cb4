"""A run's rounds: each is one seed, draw or fraction on one division of the data."""

from typing import NamedTuple

from cmc_eval.data.divisions import Division
from cmc_eval.engine.trial import Fold, Trial
from cmc_eval.methods.base import Plan


class Setup(NamedTuple):
    division: Division
    folds: list[Fold]
    fraction: float | None = None  # of the labels, for a point of the curve; None in the run itself


class Round(NamedTuple):
    setup: Setup
    trial: Trial

    @property
    def division(self) -> Division:
        return self.setup.division

    @property
    def plan(self) -> Plan:
        return self.setup.folds[0].plan
