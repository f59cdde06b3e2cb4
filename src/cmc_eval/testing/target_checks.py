"""Checks that a target's baseline and its scores mean what they say."""

from dataclasses import replace

import numpy as np

from cmc_eval.engine.outcomes import evaluate_without_intervals
from cmc_eval.targets.outputs import ARRAY_KINDS, checked_prediction
from cmc_eval.testing.subject import Subject, require

_SURE_LOGIT = 20.0


def check_baseline_ignores_truth(subject: Subject) -> None:
    target = subject.usual.run.target
    fold = subject.usual.folds[0]
    if target.kind not in ARRAY_KINDS or not len(fold.train):
        return
    all_alike = replace(fold.test, truth=fold.test.truth[np.zeros(len(fold.test), int)])
    require(
        np.array_equal(target.baseline(fold.train, fold.test), target.baseline(fold.train, all_alike)),
        "The baseline looks at the truth that it is scored on. Make it from train alone.",
    )


def check_right_answers_score_best(subject: Subject) -> None:
    target = subject.usual.run.target
    fold = subject.usual.folds[0]
    if target.kind not in ARRAY_KINDS:
        return
    best = evaluate_without_intervals(target, fold.test, _right_answers(subject), fold.train).scores
    result = subject.usual.result
    for score in target.scores:
        for others in (result.scores, result.details["baseline"]):
            if score.key in best and score.key in others:
                require(
                    score.sign * best[score.key] >= score.sign * others[score.key] - 1e-6,
                    f"The right answers get a worse {score.key} than other answers. Check its higher_is_better.",
                )


def check_order_changes_no_score(subject: Subject) -> None:
    target = subject.usual.run.target
    fold = subject.usual.folds[0]
    if target.kind not in ARRAY_KINDS:
        return
    rng = np.random.default_rng(0)
    right = _right_answers(subject)
    prediction = right + rng.normal(0, right.std(axis=0) + 1e-9, right.shape)
    order = rng.permutation(len(fold.test))
    outcome = target.evaluate(fold.test, prediction, fold.train)
    for key, statistics in outcome.statistics.items():
        require(len(statistics.hits) == len(fold.test), f"The statistics of {key} do not have a row for each item.")
    scores = evaluate_without_intervals(target, fold.test, prediction, fold.train).scores
    shuffled = evaluate_without_intervals(target, fold.test.take(order), prediction[order], fold.train).scores
    for key, score in scores.items():
        require(np.isclose(score, shuffled[key]), f"{key} changes with the order of the items.")


def _right_answers(subject: Subject) -> np.ndarray:
    target = subject.usual.run.target
    truth = subject.usual.folds[0].test.truth
    if target.kind == "class":
        return _SURE_LOGIT * np.eye(len(target.names))[truth]
    if target.kind == "tags":
        return np.where(truth, _SURE_LOGIT, -_SURE_LOGIT)
    return checked_prediction(truth, len(truth), target.names, "The truth")
