"""Checks that a method learns from its training items alone, and that what it saves is what was scored."""

import datasets
import numpy as np
import torch

from cmc_eval.data.examples import Examples
from cmc_eval.engine.outcomes import evaluate_without_intervals, predict
from cmc_eval.methods.selection import Candidate
from cmc_eval.targets.outputs import ARRAY_KINDS
from cmc_eval.testing.subject import SEED, Subject, WatchedRun, require


def check_learns(subject: Subject) -> None:
    result = subject.usual.result
    main = subject.usual.run.target.scores[0]
    require(
        not any(finding.code == "near_baseline" for finding in result.caveats),
        f"On easy data, {main.label} is {main.show(result.scores[main.key])}: no better than a constant answer. "
        "A prediction has a column for each of target.names, in that order, and higher means likelier.",
    )


def check_fits_are_independent(subject: Subject) -> None:
    """A method that remembers one fit in the next would, in cross-validation, have learnt its test items."""
    method = subject.usual.run.method
    if not method.trains or method.shots:
        return
    spread = subject.run(subject.data, seed=SEED - 1, seeds=2).result.spread
    assert spread is not None
    following = spread["runs"][1]["scores"]
    require(
        all(np.isclose(following[key], score, rtol=1e-9) for key, score in subject.usual.result.scores.items()),
        "A fit gives another score when it follows another fit. Keep nothing on the method from one to the next.",
    )


def check_items_are_predicted_alone(subject: Subject) -> None:
    watched = subject.usual
    if watched.run.target.kind not in ARRAY_KINDS:
        return
    test = watched.folds[0].test
    first_few = test.take(np.arange(max(len(test) // 4, 1)))
    for name, candidate in watched.candidates.items():
        alone = _predicted_values(watched, candidate, first_few)
        among_all = _predicted_values(watched, candidate, test)[: len(alone)]
        require(
            np.allclose(alone, among_all, rtol=1e-3, atol=1e-3, equal_nan=True),
            f"What the candidate {name} predicts for an item depends on the other test items. Take means and "
            "scales from the training items.",
        )


def check_validation_truth_changes_no_candidate(subject: Subject) -> None:
    if subject.usual.folds[0].validation is None:
        return
    train = subject.data["train"]
    is_validation = np.isin(np.arange(len(train)), subject.usual.folds[0].validation.rows)
    validation = train.select(np.flatnonzero(is_validation))
    data = {**subject.data, "train": train.select(np.flatnonzero(~is_validation))}
    first = subject.run(data | {"validation": validation})
    second = subject.run(data | {"validation": subject.with_other_truth(validation)})
    # A search may end at another place, so only the candidates of both runs are compared.
    shared = sorted(first.candidates.keys() & second.candidates.keys())
    require(shared, "With other validation truth, none of the candidates is the same.")
    for name in shared:
        before = _predicted_values(first, first.candidates[name], first.folds[0].test)
        after = _predicted_values(second, second.candidates[name], second.folds[0].test)
        require(
            np.allclose(before, after, atol=1e-5, equal_nan=True),
            f"The validation truth changes the candidate {name}. Let validation only choose among candidates.",
        )


def check_groups_stay_apart(subject: Subject) -> None:
    """Train gets pairs of items as groups and six copies in other groups, and test gets a copy of its first item."""
    if subject.usual.folds[0].validation is None or "bags" in subject.usual.run.options:  # a bag is a whole group
        return
    train, test = (_without_groups(subject.data[name]) for name in ("train", "test"))
    count = len(train)
    train = train.select([*range(count), *range(6)]).add_column("group", [f"g{row // 2}" for row in range(count + 6)])
    test = datasets.concatenate_datasets([test.add_column("group", ["t"] * len(test)), train.select([0])])
    watched = subject.run({"train": train, "test": test})
    fold = watched.folds[0]
    assert fold.validation is not None
    fitted_groups = set(watched.fitted_rows % count // 2)
    require(fitted_groups.isdisjoint(fold.validation.rows % count // 2), "A group both trains and validates.")
    require({0, 1, count}.isdisjoint(fold.train.rows), "Training items share a group or a picture with test.")
    require(watched.result.dataset["test_size"] == len(test), "The test set has lost items.")


def check_saved_probe(subject: Subject) -> None:
    watched = subject.usual
    run, result = watched.run, watched.result
    is_on_images = run.target.kind in ARRAY_KINDS and "image" in run.data.facts.columns
    if result.probe is None or not is_on_images or run.method.shots:  # a few-shot score is a mean of several probes
        return
    result.probe.save_pretrained(subject.folder / "probe")
    model = type(result.probe).from_pretrained(subject.folder / "probe", encoder=result.probe.encoder)
    fold = watched.folds[0]
    with torch.no_grad():
        logits = model(model.encoder.preprocess(fold.test.as_dataset()["image"][:])).logits.numpy()
    outcome = evaluate_without_intervals(run.target, fold.test, logits, fold.train)
    for key, score in outcome.scores.items():
        require(np.isclose(score, result.scores[key], rtol=1e-3), f"The saved probe gives another {key} than the run.")


def _predicted_values(watched: WatchedRun, candidate: Candidate, examples: Examples) -> np.ndarray:
    """Return the prediction as one flat array, whether it is an array or a map for each item."""
    run = watched.run
    prediction = predict(run.method, candidate, run.features.features(examples))
    return np.concatenate([np.ravel(torch.as_tensor(part).cpu()) for part in prediction])


def _without_groups(split: datasets.Dataset) -> datasets.Dataset:
    return split.remove_columns("group") if "group" in split.features else split
