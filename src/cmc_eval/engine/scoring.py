"""Scores the fitted probes on test. No test truth is used before this step, and nothing is chosen after it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from cmc_eval.core.record_parts import Scores
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.engine.bags_report import deciding_items_sections
from cmc_eval.engine.fitting import FitResult
from cmc_eval.engine.folds import Repetition
from cmc_eval.engine.outcomes import ItemCalibration, evaluate, evaluate_without_intervals, predict
from cmc_eval.engine.run import Run
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.methods.selection import Candidate
from cmc_eval.targets.base import AnyTarget, Outcome
from cmc_eval.targets.outputs import ARRAY_KINDS, among_classes, checked_prediction
from cmc_eval.targets.prediction_tables import table_of_run

Predictor = Callable[[Examples], Any]
Evaluate = Callable[[Examples], Outcome]


@dataclass(frozen=True)
class TestOutcomes:
    """How one repetition fared."""

    by_layer: dict[str, Outcome]
    selected: Outcome  # of each fold's fit at its selected layer
    further: dict[str, Outcome]  # the same, by further test set
    # Only the first repetition has these two.
    sections: list[Section]  # for the report
    predictions: pd.DataFrame | None


def score_on_test(
    run: Run,
    folds: Repetition,
    fits: Sequence[FitResult],
    further_sets: Mapping[str, FurtherSet],
    *,
    with_sections: bool,
) -> TestOutcomes:
    target = run.target
    test = folds[0].splits.test
    train = folds[0].train if len(folds) == 1 else test

    # One layer's at a time. The selected layer comes last, so that its prediction also serves the report.
    @lru_cache(maxsize=1)
    def predict_test(layers: tuple[str, ...]) -> Any:
        return _predictor(run, folds, fits, layers)(test)

    def predictor_of(layers: Sequence[str]) -> Predictor:
        def predict_examples(examples: Examples) -> Any:
            if examples is test and target.kind in ARRAY_KINDS:  # maps come one by one, and only once
                return predict_test(tuple(layers))
            return _predictor(run, folds, fits, layers)(examples)

        return predict_examples

    def evaluate_at(layers: Sequence[str], examples: Examples, classes: Sequence[int] = ()) -> Outcome:
        """`layers` has one for each fold."""
        calibrations = [fit.calibrations.get(layer, {}) for fit, layer in zip(fits, layers, strict=True)]
        prediction = among_classes(predictor_of(layers)(examples), classes)
        return evaluate(target, examples, prediction, train, _for_each_item(calibrations, folds, examples))

    selected_layers = [fit.selected_layer for fit in fits]
    by_layer = {}
    for layer in sorted(run.features.layers, key=selected_layers.__contains__):
        by_layer[layer] = _evaluate_over_folds(partial(evaluate_at, [layer] * len(fits)), target, folds)

    if len(set(selected_layers)) == 1:
        selected = by_layer[selected_layers[0]]
    else:
        selected = _evaluate_over_folds(partial(evaluate_at, selected_layers), target, folds)

    further = {}
    for name, test_set in further_sets.items():
        further[name] = evaluate_at(selected_layers, test_set.examples, test_set.classes)

    if not with_sections:
        return TestOutcomes(by_layer, selected, further, sections=[], predictions=None)
    predict_selected = predictor_of(selected_layers)
    sections = target.sections(test, selected, predict_selected)
    if "bags" in run.options:
        sections += deciding_items_sections(run, folds, fits)
    predictions = None
    if target.kind in ARRAY_KINDS:
        predictions = table_of_run(target, test, predict_selected(test), run.method.tag_threshold)
    return TestOutcomes(by_layer, selected, further, sections, predictions)


def baseline_scores(target: AnyTarget, folds: Repetition) -> Scores:
    """Return the scores of the best constant answer. Where nothing is trained, it is learnt from the scored split."""
    splits = folds[0].splits
    train = splits.train if len(splits.train) else splits.test
    constants = [partial(_baseline, target, fold.train if len(folds) > 1 else train) for fold in folds]
    predictor = _out_of_fold(folds, constants)

    def evaluate_constants(examples: Examples) -> Outcome:
        return evaluate_without_intervals(target, examples, predictor(examples), train)

    return _evaluate_over_folds(evaluate_constants, target, folds).scores


def further_baseline_scores(target: AnyTarget, test_set: FurtherSet, train: Examples) -> Scores:
    prediction = among_classes(_baseline(target, train, test_set.examples), test_set.classes)
    return evaluate_without_intervals(target, test_set.examples, prediction, train).scores


def _baseline(target: AnyTarget, train: Examples, examples: Examples) -> Any:
    prediction = target.baseline(train, examples)
    if target.kind not in ARRAY_KINDS:
        return prediction
    return checked_prediction(prediction, len(examples), target.names, f"The baseline of {target.name}")


def _predictor(run: Run, folds: Repetition, fits: Sequence[FitResult], layers: Sequence[str]) -> Predictor:
    candidates = [fit.best[layer] for fit, layer in zip(fits, layers, strict=True)]
    return _out_of_fold(folds, [partial(_predict_examples, run, candidate) for candidate in candidates])


def _predict_examples(run: Run, candidate: Candidate, examples: Examples) -> Any:
    return predict(run.method, candidate, run.features.features(examples))


def _evaluate_over_folds(evaluate_part: Evaluate, target: AnyTarget, folds: Repetition) -> Outcome:
    """The folds' predictions are pooled, except for the scores that rank items: those are taken within each fold."""
    test = folds[0].splits.test
    outcome = evaluate_part(test)
    if len(folds) == 1:
        return outcome

    fold_of_item = _fold_of_each(folds, test)
    statistics = dict(outcome.statistics)
    ranking_keys = [score.key for score in target.scores if score.within_folds and score.key in statistics]
    by_fold = [evaluate_part(fold.test).statistics for fold in folds] if ranking_keys else []
    for key in ranking_keys:
        parts = [fold_statistics.get(key) for fold_statistics in by_fold]
        if any(parts):
            statistics[key] = ScoreStatistics.mean_over_folds(parts, fold_of_item)
        else:
            del statistics[key]

    statistics = {key: replace(pooled, cross_validated=True) for key, pooled in statistics.items()}
    return replace(outcome, statistics=statistics, items=outcome.items | {"fold": fold_of_item})


def _for_each_item(
    calibrations: Sequence[Mapping[str, float]], folds: Repetition, examples: Examples
) -> ItemCalibration:
    """Give each example the values of the fold that tests it. What some fold lacks is left out."""
    fold_of_item = _fold_of_each(folds, examples)
    names = [name for name in calibrations[0] if all(name in calibration for calibration in calibrations)]
    return {name: np.array([calibration[name] for calibration in calibrations])[fold_of_item] for name in names}


def _fold_of_each(folds: Repetition, examples: Examples) -> np.ndarray:
    """Return the number of the fold in which each of the examples is tested."""
    return np.stack([np.isin(examples.rows, fold.test.rows) for fold in folds]).argmax(axis=0)


def _out_of_fold(folds: Repetition, predictors: Sequence[Predictor]) -> Predictor:
    """Return a predictor that has each item predicted by the fit that never saw it."""
    if len(folds) == 1:
        return predictors[0]

    def predict_by_fold(examples: Examples) -> Any:
        fold_of_item = _fold_of_each(folds, examples)
        parts = {}
        for number in np.unique(fold_of_item).tolist():
            parts[number] = predictors[number](examples.where(fold_of_item == number))
        if all(isinstance(part, np.ndarray) for part in parts.values()):
            return _in_item_order(np.concatenate(list(parts.values())), fold_of_item)
        maps = {number: iter(part) for number, part in parts.items()}
        return (next(maps[number]) for number in fold_of_item.tolist())

    return predict_by_fold


def _in_item_order(rows: np.ndarray, fold_of_item: np.ndarray) -> np.ndarray:
    """Reorder rows that come fold by fold. The rows of an item's clips stay together."""
    by_item = rows.reshape(len(fold_of_item), -1, *rows.shape[1:])
    place_of_item = np.argsort(np.argsort(fold_of_item, kind="stable"))
    return by_item[place_of_item].reshape(rows.shape)
