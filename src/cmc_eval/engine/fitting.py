"""Fits a method on one fold, and chooses on validation. The method is handed only the items that it may fit on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cmc_eval.core.record_parts import Scores
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.data.examples import Examples
from cmc_eval.engine.feature_sources import FeatureSource
from cmc_eval.engine.folds import Fold
from cmc_eval.engine.identity import checkpoint_dir
from cmc_eval.engine.outcomes import evaluate_without_intervals, predict
from cmc_eval.engine.run import Run
from cmc_eval.errors import InputError
from cmc_eval.findings import info, report
from cmc_eval.methods.base import AnyMethod
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.targets.base import ValidationScore


@dataclass(frozen=True)
class FitResult:
    selected_layer: str
    best: dict[str, Candidate]  # by layer, shallow to deep
    validation_scores: dict[str, Scores]  # by layer; empty where there is no validation
    calibrations: dict[str, dict[str, float]]  # what the target fitted there; likewise

    @property
    def selected(self) -> Candidate:
        return self.best[self.selected_layer]


class FinalFit(NamedTuple):
    """After cross-validation: the fit on all the items, which is saved and never scored."""

    fold: Fold
    fit: FitResult


def fit_fold(run: Run, fold: Fold, processes: Processes) -> FitResult:
    """`processes` are those that take part in the fit."""
    if fold.validation is None:
        selection = Selection(None)
    else:
        selection = _selection_on(run, fold.validation, fold.fitting, processes)
    train = fold_training_set(run, fold, fold.fitting)
    if run.method.keeps_checkpoints:
        train = replace(train, checkpoint_dir=checkpoint_dir(run, fold))
    run.method.fit(train, selection)
    best = _best_of_each_layer(run, selection)
    if fold.validation is None:
        return FitResult(run.features.layers[-1], best, validation_scores={}, calibrations={})

    selected_layer, validation_scores, calibrations = processes.on_main(lambda: _select_layer(run, fold, best))
    has_more_items = fold.train is not fold.fitting
    for layer, candidate in best.items():
        if run.method.refits and (has_more_items or candidate.is_rough):
            best[layer] = run.method.refit(fold_training_set(run, fold, fold.train), candidate)
    return FitResult(selected_layer, best, validation_scores, calibrations)


def fitted_on(method: AnyMethod, fold: Fold) -> Examples:
    """Return the examples that the scored predictor has learnt from."""
    return fold.train if method.refits else fold.fitting


def fold_training_set(run: Run, fold: Fold, examples: Examples) -> TrainingSet:
    has_validation = fold.validation is not None
    return training_set(run.method, run.features, examples, run.runtime, fold.seed, has_validation=has_validation)


def training_set(
    method: AnyMethod, source: FeatureSource, examples: Examples, runtime: Runtime, seed: int, *, has_validation: bool
) -> TrainingSet:
    features = source.features(examples) if method.reads_stored_features and len(examples) else {}
    clips = len(next(iter(features.values()))) // len(examples) if features else 1
    return TrainingSet(
        layers=source.layers,
        features=features,
        truth=np.repeat(examples.truth, clips, axis=0),
        item_rows=examples.rows,
        seed=seed,
        has_validation=has_validation,
        runtime=runtime,
        request=source.request,
        load_items=examples.as_dataset,
        text_features=source.text_features,
    )


def _selection_on(run: Run, validation: Examples, fitting: Examples, processes: Processes) -> Selection:
    features = run.features.features(validation)

    def score_candidates(candidates: Sequence[Candidate]) -> list[ValidationScore | None]:
        predictions = [predict(run.method, candidate, features) for candidate in candidates]
        return run.target.validation_scores(validation, predictions, fitting)

    return Selection(lambda candidates: processes.on_main(lambda: score_candidates(candidates)))


def _best_of_each_layer(run: Run, selection: Selection) -> dict[str, Candidate]:
    for layer in run.features.layers:
        if layer in selection.best:
            continue
        if selection.diverged:
            raise InputError(f"Every head of layer {layer} diverged. Give smaller --learning-rates.")
        raise InputError(
            f"{run.method.name} offers no candidate for the layer {layer}. Offer one for each of train.layers."
        )
    if selection.diverged:
        message = f"These heads diverged and dropped out: {', '.join(sorted(selection.diverged))}."
        report(info("heads_diverged", message))
    return {layer: selection.best[layer] for layer in run.features.layers}


def _select_layer(
    run: Run, fold: Fold, best: Mapping[str, Candidate]
) -> tuple[str, dict[str, Scores], dict[str, dict[str, float]]]:
    """Return the layer whose best candidate wins on validation, and all their scores and calibrations there.

    This comes before any refit, after which the candidates would have seen the validation items.
    """
    validation = fold.validation
    assert validation is not None
    features = run.features.features(validation)
    scores = {}
    calibrations = {}
    ranking = {}
    for layer, candidate in best.items():
        prediction = predict(run.method, candidate, features)
        outcome = evaluate_without_intervals(run.target, validation, prediction, fold.fitting)
        scores[layer] = outcome.scores
        calibrations[layer] = run.target.calibrate(validation, prediction)
        ranking[layer] = run.target.validation_score(validation, prediction, outcome)
    return max(reversed(ranking), key=ranking.__getitem__), scores, calibrations  # of equals, the deepest
