"""Further test sets, on which the selected probe is scored and nothing is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import datasets

from cmc_eval.data.content import media_column
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.splits import SEEDED, holds_without_splits
from cmc_eval.engine.run import Run
from cmc_eval.errors import InputError

# The main test set's items that overlap no training item are scored as a further set. No user's set has this name.
WITHOUT_OVERLAP = ""


@dataclass(frozen=True)
class FurtherSet:
    dataset_name: str
    examples: Examples
    classes: tuple[int, ...] = ()  # the only ones that can win, where it lacks some


def read_further_sets(run: Run) -> dict[str, FurtherSet]:
    further_sets = {}
    for name, data in run.data.test_sets.items():
        try:
            further_sets[name] = _read(run, name, data)
        except InputError as error:
            raise InputError(f"--test-set {name}: {error}") from error
    return further_sets


def _read(run: Run, name: str, data: Mapping[str, datasets.Dataset]) -> FurtherSet:
    facts = describe(data)
    for column in (media_column(run.data.facts.columns), run.target.column):
        if column not in facts.columns:
            raise InputError(f"{facts.name} has no {column} column, as {run.data.facts.name} has.")
    labelled = [split for split, rows in data.items() if not is_unlabeled(rows, [run.target.column])]
    if not labelled:
        raise InputError(f"{facts.name} has no labelled items.")
    for finding in filter(holds_without_splits, facts.findings):
        run.findings.append(replace(finding, message=f"{name}: {finding.message}"))

    # A set that has a split of its own is scored on that. Otherwise all of it is.
    held_out = [split for split in ("test", "validation") if split in labelled]
    scored = held_out[:1] if held_out and facts.split_origin != SEEDED else labelled
    rows = datasets.concatenate_datasets([data[split] for split in scored])
    main_data = run.data.datasets[0]
    train = main_data.get("train") or next(iter(main_data.values()))
    rows, classes = run.target.align_test_set(rows, facts, train)
    return FurtherSet(facts.name, run.target.read(Split(name, rows, run.runtime, is_further_set=True)), classes)
