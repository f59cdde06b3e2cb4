"""Checks of a whole run, which a method and a target must both allow."""

import json

import numpy as np

from cmc_eval.report.compare.comparison import compare
from cmc_eval.report.result import Result
from cmc_eval.testing.subject import Subject, require


def check_repeatable(subject: Subject) -> None:
    first = subject.usual.result
    again = subject.run(subject.data, cache_dir=subject.folder / "another cache").result
    is_same = first.to_dict() | {"timings": None} == again.to_dict() | {"timings": None}
    require(
        is_same and _are_equal(first.outcomes, again.outcomes),
        "Two runs with one seed differ. Seed all that is random from train.seed.",
    )


def check_record(subject: Subject) -> None:
    result = subject.usual.result
    try:
        json.dumps(result.to_dict(), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"The record is not JSON: {error}. Give plain Python values, and no NaN.") from error
    has_caveat = any(finding.code == "no_interval" for finding in result.caveats)
    for key, interval in result.intervals.items():
        if interval is None:
            require(has_caveat, f"{key} has no interval, and no caveat says why.")
        else:
            require(interval[0] <= result.scores[key] <= interval[1], f"{key} lies outside its interval.")
    folder = subject.folder / "run"
    result.save(folder)
    loaded = Result.load(folder)
    require(loaded.scores == result.scores, "The saved run has other scores.")
    for pair in compare({"saved": loaded, "in memory": result}, scores="all").pairs:
        require(pair.difference == 0 and pair.better is None, f"The run differs from itself in {pair.score}.")


def check_test_truth_chooses_nothing(subject: Subject) -> None:
    if not subject.usual.run.target.has_answers:
        return
    usual = subject.usual.result
    other = subject.run({**subject.data, "test": subject.with_other_truth(subject.data["test"])}).result
    require(
        other.dataset["test_fingerprint"] != usual.dataset["test_fingerprint"],
        "Other test truth has the same fingerprint, so runs on different data would be paired.",
    )
    require(_choices(other) == _choices(usual), "The test truth changes what is chosen on validation.")
    require(
        np.array_equal(other.outcomes.get("prediction", ()), usual.outcomes.get("prediction", ())),
        "The test truth changes the predictions.",
    )


def _choices(result: Result) -> object:
    by_layer = [(layer["chosen"], layer["validation"]) for layer in result.layers]
    return result.selected_layer, result.protocol, by_layer


def _are_equal(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)
