"""From a run's dataset to its train, validation and test examples, with nothing shared among them."""

from collections.abc import Mapping
from dataclasses import replace

import datasets
import numpy as np

from cmc_eval.data.divisions import Division, roles_for_training
from cmc_eval.data.examples import Examples, Split, find_copies
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.overlap import overlaps, report_kept_overlap, train_without_overlap, validation_without_overlap
from cmc_eval.data.splits import SEEDED, holds_without_splits
from cmc_eval.engine.test_sets import WITHOUT_OVERLAP, FurtherSet, further_sets
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, report
from cmc_eval.methods.base import AnyMethod


def overlap_rule(method: AnyMethod) -> str:
    """A published split or protocol is kept as it is, or its scores could not stand beside the published ones."""
    is_published = method.job.facts.is_official or method.name == "mieb"
    return method.options.get("overlap") or ("keep" if is_published else "drop")


def divide(method: AnyMethod) -> tuple[list[Division], dict[str, FurtherSet]]:
    """A division for each of the dataset's official splits, and the further test sets."""
    further = further_sets(method.job, method.target)
    further_examples = [test_set.examples for test_set in further.values()]
    divisions = [_read(method, data) for data in method.job.data]
    parts = [part for division in divisions for part in (division.train, division.test, division.validation) if part]
    find_copies([*parts, *further_examples], method.job.runtime)
    if method.trains:
        divisions = [_kept_apart(division, further_examples, overlap_rule(method)) for division in divisions]
    for division in divisions:
        method.target.check(division.train, division.test)
    if len(divisions) == 1 and (rest := _test_without_overlap(divisions[0])):
        further[WITHOUT_OVERLAP] = FurtherSet(method.job.facts.name, rest, ())
    return divisions, further


def pool_for_folds(method: AnyMethod) -> Division:
    """For cross-validation: every labelled item trains in some folds, and is tested in one."""
    job, target = method.job, method.target
    usable = {name: rows for name, rows in job.data[0].items() if not is_unlabeled(rows, [target.column])}
    if not usable:
        raise InputError(f"{job.facts.name} has no labelled items to cross-validate on.")
    job.findings[:] = filter(holds_without_splits, job.findings)
    if len(usable) > 1 and not job.facts.split_origin.endswith(SEEDED):
        message = f"The folds are drawn from {' and '.join(usable)} together, so the dataset's own split is not used."
        report(caveat("folds_pool_splits", message))
    items = target.read(Split("all", datasets.concatenate_datasets(list(usable.values())), job.runtime))
    find_copies([items], job.runtime)
    target.check(items, items)
    return Division(items, items)


def _read(method: AnyMethod, data: Mapping[str, datasets.Dataset]) -> Division:
    job, target = method.job, method.target
    if not method.trains:
        name = target.scored_split(data)
        scored = target.read(Split(name, data[name], job.runtime))
        return Division(scored.take(np.arange(0)), scored)
    names = roles_for_training(data, job.facts.name, target.column)
    return Division(*(target.read(Split(name, data[name], job.runtime)) for name in names))


def _kept_apart(division: Division, further: list[Examples], rule: str) -> Division:
    tests, train = [division.test, *further], division.train
    if rule == "drop":
        train = train_without_overlap(train, tests)
    else:
        for test in tests:
            report_kept_overlap(train, test)
    validation = division.validation and validation_without_overlap(division.validation, [*tests, train])
    return replace(division, train=train, validation=validation, left_out=division.train.without(train))


def _test_without_overlap(division: Division) -> Examples | None:
    """Where overlap was kept: the test items that it does not touch, if there are any."""
    is_shared = overlaps(division.test, division.train)
    return division.test.take(np.flatnonzero(~is_shared)) if is_shared.any() else None
