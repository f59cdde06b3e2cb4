"""Further test sets, on which the chosen probe is scored and nothing is chosen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import datasets

from cmc_eval.data.content import media_column
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.splits import SEEDED, holds_without_splits
from cmc_eval.errors import InputError
from cmc_eval.job import Job
from cmc_eval.targets.base import Outcome, Target

# The main test set's items that overlap no training item are scored as a further set. No user's set has this name.
WITHOUT_OVERLAP = ""


@dataclass(frozen=True)
class FurtherSet:
    dataset: str
    examples: Examples
    among: tuple[int, ...]  # the only classes that it has, where it lacks some

    def judge(self, target: Target[Any], predict: Callable[[Examples], object], taught: Examples) -> Outcome:
        return target.judge(self.examples, target.among(predict(self.examples.without_truth()), self.among), taught)


def further_sets(job: Job, target: Target[Any]) -> dict[str, FurtherSet]:
    found = {}
    for name, data in job.test_sets.items():
        try:
            found[name] = _read(job, target, name, data)
        except InputError as error:
            raise InputError(f"--test-set {name}: {error}") from error
    return found


def _read(job: Job, target: Target[Any], name: str, data: Mapping[str, datasets.Dataset]) -> FurtherSet:
    facts = describe(data)
    for column in (media_column(job.facts.columns), target.column):
        if column not in facts.columns:
            raise InputError(f"{facts.name} has no {column} column, as {job.facts.name} has.")
    usable = {split: rows for split, rows in data.items() if not is_unlabeled(rows, [target.column])}
    scored = next(
        ([split] for split in ("test", "validation") if split in usable and facts.split_origin != SEEDED), list(usable)
    )
    if not scored:
        raise InputError(f"{facts.name} has no labelled items.")
    for finding in filter(holds_without_splits, facts.findings):
        job.findings.append(replace(finding, message=f"{name}: {finding.message}"))
    rows, among = target.adopt(datasets.concatenate_datasets([usable[split] for split in scored]), facts)
    return FurtherSet(facts.name, target.read(Split(name, rows, job.runtime, is_further_set=True)), among)
