"""From a run's dataset to its train, validation and test examples, with no group or picture shared among them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import datasets
import numpy as np

from cmc_eval.data.bags import as_bags
from cmc_eval.data.examples import Examples, Split, find_copies
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.overlap import overlaps, report_kept_overlap, train_without_overlap, validation_without_overlap
from cmc_eval.data.splits import SEEDED
from cmc_eval.engine.run import Run
from cmc_eval.engine.split_roles import split_for_rankme, split_to_score, splits_for_training
from cmc_eval.engine.test_sets import WITHOUT_OVERLAP, FurtherSet, read_further_sets
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, report


@dataclass(frozen=True)
class DataSplits:
    """The dataset's own splits. For cross-validation, `train` and `test` are both all of it."""

    train: Examples  # empty where nothing is trained
    test: Examples
    validation: Examples | None = None  # None: a part of train validates
    left_out: Examples | None = None  # the training items that overlap a test set


def overlap_rule(run: Run) -> str:
    """A published split or protocol is kept as it is, or its scores could not stand beside the published ones."""
    is_benchmark = run.suite_entry is not None and run.suite_entry.benchmark is not None
    is_published = run.data.facts.is_official or run.method.is_published_protocol or is_benchmark
    return run.options.get("overlap") or ("keep" if is_published else "drop")


def split_data(run: Run) -> tuple[list[DataSplits], dict[str, FurtherSet]]:
    """Return the dataset's splits, once for each of its official splits that the run uses, and the further sets."""
    further_sets = read_further_sets(run)
    further_examples = [test_set.examples for test_set in further_sets.values()]
    all_splits = [_read_splits(run, data) for data in run.data.datasets]
    parts = [part for splits in all_splits for part in (splits.train, splits.test, splits.validation) if part]
    find_copies([*parts, *further_examples], run.runtime)
    if run.method.trains:
        all_splits = [_without_overlap(splits, further_examples, overlap_rule(run)) for splits in all_splits]
    if "bags" in run.options:
        all_splits = [_in_bags(splits) for splits in all_splits]
        for name, test_set in further_sets.items():
            further_sets[name] = replace(test_set, examples=as_bags(test_set.examples))
    for splits in all_splits:
        run.target.check(splits.train, splits.test)

    if len(all_splits) == 1:
        # Where overlap was kept, the test items that it does not touch are scored as well.
        test = all_splits[0].test
        is_shared = overlaps(test, all_splits[0].train)
        if is_shared.any() and not is_shared.all():
            further_sets[WITHOUT_OVERLAP] = FurtherSet(run.data.facts.name, test.where(~is_shared))
    return all_splits, further_sets


def pool_for_folds(run: Run) -> DataSplits:
    """Return all the labelled items. In cross-validation each trains in some folds, and is tested in one."""
    facts = run.data.facts
    data = run.data.datasets[0]
    labelled = {name: data[name] for name in names_of_splits_read(run, data)}
    if not labelled:
        raise InputError(f"{facts.name} has no labelled items to cross-validate on.")
    if len(labelled) > 1 and not facts.split_origin.endswith(SEEDED):
        message = f"The folds are drawn from {' and '.join(labelled)} together, so the dataset's own split is not used."
        report(caveat("folds_pool_splits", message))
    items = run.target.read(Split("all", datasets.concatenate_datasets(list(labelled.values())), run.runtime))
    find_copies([items], run.runtime)
    if "bags" in run.options:
        items = as_bags(items)
    run.target.check(items, items)
    return DataSplits(items, items)


def names_of_splits_read(run: Run, data: Mapping[str, datasets.Dataset]) -> list[str]:
    """Return train, test and any validation; or the one that is scored, where nothing is trained; or those of folds."""
    dataset_name = run.data.facts.name
    if "folds" in run.options:
        return [name for name, rows in data.items() if not is_unlabeled(rows, [run.target.column])]
    if run.method.trains:
        return [name for name in splits_for_training(data, dataset_name, run.target.column) if name]
    if run.target.has_answers:
        return [split_to_score(data, dataset_name, run.options.get("split"))]
    return [split_for_rankme(data)]


def _read_splits(run: Run, data: Mapping[str, datasets.Dataset]) -> DataSplits:
    parts = [run.target.read(run.split(name, data[name])) for name in names_of_splits_read(run, data)]
    if run.method.trains:
        return DataSplits(*parts)
    [scored] = parts
    return DataSplits(train=scored.take(np.arange(0)), test=scored)


def _without_overlap(splits: DataSplits, further_examples: list[Examples], rule: str) -> DataSplits:
    tests = [splits.test, *further_examples]
    train = splits.train
    if rule == "drop":
        train = train_without_overlap(train, tests)
    else:
        for test in tests:
            report_kept_overlap(train, test)
    validation = splits.validation
    if validation is not None:
        validation = validation_without_overlap(validation, [*tests, train])
    return replace(splits, train=train, validation=validation, left_out=splits.train.without(train))


def _in_bags(splits: DataSplits) -> DataSplits:
    """Overlap is settled among the items first, so no tile of a training bag is in a test bag."""
    validation = None if splits.validation is None else as_bags(splits.validation)
    return replace(splits, train=as_bags(splits.train), test=as_bags(splits.test), validation=validation)
