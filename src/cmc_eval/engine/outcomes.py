"""From a candidate to its prediction, and from that to an outcome with every score of the run."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cmc_eval.core.resampling import statistics_without_interval
from cmc_eval.data.examples import Examples
from cmc_eval.errors import InputError
from cmc_eval.methods.base import AnyMethod
from cmc_eval.methods.selection import Candidate
from cmc_eval.methods.training_set import LayerFeatures
from cmc_eval.targets.base import AnyTarget, Outcome
from cmc_eval.targets.outputs import ARRAY_KINDS, checked_prediction, score_inputs
from cmc_eval.targets.score_functions import statistics_on_test, value_or_nan

ItemCalibration = Mapping[str, np.ndarray]  # each of the values that `Target.calibrate` gave, for every example


def predict(method: AnyMethod, candidate: Candidate, features: LayerFeatures) -> Any:
    prediction = candidate.predict(features)
    if method.target.kind not in ARRAY_KINDS:
        return prediction
    row_count = len(next(iter(features.values())))
    return checked_prediction(prediction, row_count, method.target.names, f"A candidate of {method.name}")


def evaluate(
    target: AnyTarget, examples: Examples, prediction: Any, train: Examples, calibration: ItemCalibration
) -> Outcome:
    """Return the outcome on test items, where every score that is not optional must have a value."""
    outcome = target.evaluate(examples, prediction, train)
    given = outcome.statistics | target.evaluate_calibrated(examples, prediction, calibration)
    statistics = {}
    for score in target.scores:
        if score.function is not None:
            truth, output = score_inputs(target.kind, examples.truth, prediction, score.needs)
            where = f"the items of {examples.split.name}"
            statistics[score.key] = statistics_on_test(score, truth, output, examples.groups, where)
        elif score.key in given:
            statistics[score.key] = given[score.key]
        elif not score.optional:
            raise InputError(f"The score {score.key} has no function, and {target.name} gives no statistics for it.")
    return replace(outcome, statistics=statistics)


def evaluate_without_intervals(target: AnyTarget, examples: Examples, prediction: Any, train: Examples) -> Outcome:
    """Return the outcome on validation items, or that of the baseline. It lacks any score that is undefined there."""
    outcome = target.evaluate(examples, prediction, train)
    statistics = {}
    for score in target.scores:
        if score.function is None:
            if score.key in outcome.statistics:
                statistics[score.key] = outcome.statistics[score.key]
            continue
        value = value_or_nan(score, *score_inputs(target.kind, examples.truth, prediction, score.needs))
        if math.isfinite(value):
            statistics[score.key] = statistics_without_interval(value, len(examples))
    return replace(outcome, statistics=statistics)
