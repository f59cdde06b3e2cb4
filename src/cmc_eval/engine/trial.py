"""One fit, or one for each fold: the method proposes, validation chooses, and only then is the test truth read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.errors import InputError
from cmc_eval.findings import info, report
from cmc_eval.methods.base import AnyMethod, Ballot, Candidate, Plan
from cmc_eval.targets.base import Outcome, Target, mean_scores

Predict = Callable[[Examples], object]


class Fold(NamedTuple):
    """A plan, and the test items that its fit predicts. Without `--folds` there is one, which predicts them all."""

    plan: Plan
    test: Examples


@dataclass(frozen=True)
class Fitted:
    """By layer, shallow to deep."""

    selected: str
    best: dict[str, Candidate]
    validated: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Trial:
    fits: list[Fitted]  # one for each fold
    tested: dict[str, Outcome]  # by layer
    outcome: Outcome  # of each fit at its selected layer
    further: dict[str, Outcome]  # the same, by further test set
    sections: list[Section]

    @property
    def selected(self) -> str:
        return self.fits[0].selected

    @property
    def best(self) -> dict[str, Candidate]:
        return self.fits[0].best

    def validated(self, layer: str) -> dict[str, float]:
        return mean_scores([fit.validated[layer] for fit in self.fits if fit.validated])


def run_trial(
    method: AnyMethod,
    folds: Sequence[Fold],
    test: Examples,
    further: Mapping[str, FurtherSet],
    *,
    with_sections: bool = False,
) -> Trial:
    def run(processes: Processes) -> Trial:
        fits = [_fit(method, fold.plan, processes) for fold in folds]
        with method.job.timed("scoring"):
            tested = processes.on_main(lambda: _test(method, folds, fits, test, further, with_sections))
        return Trial(fits, *tested)

    processes = method.job.runtime.processes
    return run(processes) if method.is_collective else processes.on_main(lambda: run(Processes()))


def fold_numbers(folds: Sequence[Fold], examples: Examples) -> np.ndarray:
    """The fold in which each of the examples is tested."""
    return np.stack([np.isin(examples.rows, fold.test.rows) for fold in folds]).argmax(axis=0)


def judge_test(
    target: Target[Any], folds: Sequence[Fold], test: Examples, predict: Predict, taught: Examples
) -> Outcome:
    """The folds' predictions are pooled, except for the scores that rank items: those are taken within each fold."""
    outcome = target.judge(test, predict(test), taught)
    if len(folds) == 1:
        return outcome
    tallies, numbers = dict(outcome.statistics), fold_numbers(folds, test)
    if ranking_keys := [kind.key for kind in target.scores if kind.within_folds]:
        parts = [test.take(np.flatnonzero(numbers == number)) for number in range(len(folds))]
        by_fold = [target.judge(part, predict(part), taught) for part in parts]
        for key in ranking_keys:
            tallies[key] = ScoreStatistics.mean_over_folds([fold.statistics[key] for fold in by_fold], numbers)
    tallies = {key: replace(tally, cross_validated=True) for key, tally in tallies.items()}
    return replace(outcome, statistics=tallies, items=outcome.items | {"fold": numbers})


def out_of_fold(folds: Sequence[Fold], predictors: Sequence[Predict]) -> Predict:
    """Each item is predicted by the fit that never saw it."""

    def predict(examples: Examples) -> object:
        owners = fold_numbers(folds, examples)
        used = np.unique(owners).tolist()
        parts = [predictors[at](examples.take(np.flatnonzero(owners == at))) for at in used]
        if arrays := [part for part in parts if isinstance(part, np.ndarray)]:
            by_item = np.concatenate(arrays).reshape(len(examples), -1, arrays[0].shape[1])  # with its clips
            return by_item[np.argsort(np.argsort(owners, kind="stable"))].reshape(-1, arrays[0].shape[1])
        streams = {at: iter(part) for at, part in zip(used, parts, strict=True) if isinstance(part, Iterable)}
        return (next(streams[at]) for at in owners.tolist())

    return predictors[0] if len(folds) == 1 else predict


def _fit(method: AnyMethod, plan: Plan, processes: Processes) -> Fitted:
    job, target, ballot = method.job, method.target, Ballot(method.target, plan, processes)

    def validate(held: Examples) -> dict[str, Outcome]:
        blind = held.without_truth()
        return {layer: target.judge(held, each.predict(blind), plan.fitting) for layer, each in best.items()}

    with job.timed("fitting"):
        method.propose(plan, ballot)
        best, held = _survivors(ballot, method.layers), plan.validation
        validated = {} if held is None else processes.on_main(lambda: validate(held))
        merits = {layer: target.merit(outcome) for layer, outcome in validated.items()}
        selected = max(reversed(merits), key=merits.__getitem__, default=method.layers[-1])  # of equals, the deepest
        refitted = {layer: method.refit(plan, candidate) for layer, candidate in best.items()}
    return Fitted(selected, refitted, {layer: outcome.scores for layer, outcome in validated.items()})


def _test(
    method: AnyMethod,
    folds: Sequence[Fold],
    fits: Sequence[Fitted],
    test: Examples,
    further: Mapping[str, FurtherSet],
    with_sections: bool,
) -> tuple[dict[str, Outcome], Outcome, dict[str, Outcome], list[Section]]:
    target, taught = method.target, folds[0].plan.train if len(folds) == 1 else test

    def predictor(layer: str | None) -> Predict:
        return out_of_fold(folds, [fit.best[layer or fit.selected].predict for fit in fits])

    def judged(layer: str | None) -> Outcome:
        predict = predictor(layer)
        return judge_test(target, folds, test, lambda examples: predict(examples.without_truth()), taught)

    tested = {layer: judged(layer) for layer in method.layers}
    outcome = tested[fits[0].selected] if len({fit.selected for fit in fits}) == 1 else judged(None)
    elsewhere = {name: each.judge(target, predictor(None), taught) for name, each in further.items()}
    return tested, outcome, elsewhere, target.sections(test, outcome, predictor(None)) if with_sections else []


def _survivors(ballot: Ballot, layers: tuple[str, ...]) -> dict[str, Candidate]:
    if lost := [layer for layer in layers if layer not in ballot.best]:
        raise InputError(f"Every head of layer {lost[0]} diverged. Give smaller --learning-rates.")
    if ballot.diverged:
        report(info("heads_diverged", f"These heads diverged and dropped out: {', '.join(sorted(ballot.diverged))}."))
    return {layer: ballot.best[layer] for layer in layers}
