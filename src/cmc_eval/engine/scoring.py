"""Scores the fitted probes on test. No test truth is used before this step, and nothing is chosen after it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cmc_eval.core.record_parts import Scores
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.engine.fitting import FitResult
from cmc_eval.engine.folds import Repetition
from cmc_eval.engine.outcomes import evaluate, evaluate_without_intervals, predict
from cmc_eval.engine.run import Run
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.methods.selection import Candidate
from cmc_eval.targets.base import AnyTarget, Outcome
from cmc_eval.targets.outputs import ARRAY_KINDS, among_classes, checked_prediction

Predictor = Callable[[Examples], Any]
Evaluate = Callable[[AnyTarget, Examples, Any, Examples], Outcome]


@dataclass(frozen=True)
class TestOutcomes:
    """How one repetition fared."""

    by_layer: dict[str, Outcome]
    selected: Outcome  # of each fold's fit at its selected layer
    further: dict[str, Outcome]  # the same, by further test set
    sections: list[Section]  # for the report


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

    def predictor_of(candidates: Sequence[Candidate]) -> Predictor:
        return _out_of_fold(folds, [partial(_predict_examples, run, candidate) for candidate in candidates])

    by_layer = {}
    for layer in run.features.layers:
        predictor = predictor_of([fit.best[layer] for fit in fits])
        by_layer[layer] = _evaluate_over_folds(evaluate, target, folds, predictor, train)

    predict_selected = predictor_of([fit.selected for fit in fits])
    if len({fit.selected_layer for fit in fits}) == 1:
        selected = by_layer[fits[0].selected_layer]
    else:
        selected = _evaluate_over_folds(evaluate, target, folds, predict_selected, train)

    further = {}
    for name, test_set in further_sets.items():
        prediction = among_classes(predict_selected(test_set.examples), test_set.classes)
        further[name] = evaluate(target, test_set.examples, prediction, train)
    sections = target.sections(test, selected, predict_selected) if with_sections else []
    return TestOutcomes(by_layer, selected, further, sections)


def baseline_scores(target: AnyTarget, folds: Repetition) -> Scores:
    """Return the scores of the best constant answer. Where nothing is trained, it is learnt from the scored split."""
    splits = folds[0].splits
    train = splits.train if len(splits.train) else splits.test
    constants = [partial(_baseline, target, fold.train if len(folds) > 1 else train) for fold in folds]
    return _evaluate_over_folds(evaluate_without_intervals, target, folds, _out_of_fold(folds, constants), train).scores


def further_baseline_scores(target: AnyTarget, test_set: FurtherSet, train: Examples) -> Scores:
    prediction = among_classes(_baseline(target, train, test_set.examples), test_set.classes)
    return evaluate_without_intervals(target, test_set.examples, prediction, train).scores


def _baseline(target: AnyTarget, train: Examples, examples: Examples) -> Any:
    prediction = target.baseline(train, examples)
    if target.kind not in ARRAY_KINDS:
        return prediction
    return checked_prediction(prediction, len(examples), target.names, f"The baseline of {target.name}")


def _predict_examples(run: Run, candidate: Candidate, examples: Examples) -> Any:
    return predict(run.method, candidate, run.features.features(examples))


def _evaluate_over_folds(
    evaluate_part: Evaluate, target: AnyTarget, folds: Repetition, predictor: Predictor, train: Examples
) -> Outcome:
    """The folds' predictions are pooled, except for the scores that rank items: those are taken within each fold."""
    test = folds[0].splits.test
    outcome = evaluate_part(target, test, predictor(test), train)
    if len(folds) == 1:
        return outcome

    fold_of_item = _fold_of_each(folds, test)
    statistics = dict(outcome.statistics)
    ranking_keys = [score.key for score in target.scores if score.within_folds]
    if ranking_keys:
        by_fold = [evaluate_part(target, fold.test, predictor(fold.test), train).statistics for fold in folds]
        for key in ranking_keys:
            if all(key in fold_statistics for fold_statistics in by_fold):
                parts = [fold_statistics[key] for fold_statistics in by_fold]
                statistics[key] = ScoreStatistics.mean_over_folds(parts, fold_of_item)
            else:
                statistics.pop(key, None)
    statistics = {key: replace(pooled, cross_validated=True) for key, pooled in statistics.items()}
    return replace(outcome, statistics=statistics, items=outcome.items | {"fold": fold_of_item})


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
