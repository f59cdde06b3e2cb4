"""What is under test: a method and a target on some data, with runs of them whose fits can be looked at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from cmc_eval.engine.encoder_loading import EncoderSource
from cmc_eval.engine.folds import Fold, plan_fits
from cmc_eval.engine.run import Run, prepare_run
from cmc_eval.engine.steps import execute
from cmc_eval.findings import collecting
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.report.result import Result
from cmc_eval.targets.base import ValidationScore

SEED = 3
Splits = Mapping[str, datasets.Dataset]


def require(holds: object, broken_rule: str) -> None:
    """Like `assert`, but it also works under `python -O`."""
    if not holds:
        raise AssertionError(broken_rule)


class _WatchedSelection(Selection):
    """Passes all on to the engine's selection, and keeps each candidate as it first came."""

    def __init__(self, selection: Selection, candidates: dict[str, Candidate]) -> None:
        self._selection = selection
        self._candidates = candidates
        self.best = selection.best
        self.diverged = selection.diverged

    def score(self, candidate: Candidate) -> ValidationScore | None:
        self._keep(candidate)
        return self._selection.score(candidate)

    def offer(self, *candidates: Candidate) -> Sequence[ValidationScore | None]:
        for candidate in candidates:
            self._keep(candidate)
        return self._selection.offer(*candidates)

    def _keep(self, candidate: Candidate) -> None:
        self._candidates.setdefault(f"{candidate.layer} {candidate.params}", candidate)


@dataclass
class WatchedRun:
    run: Run
    result: Result
    folds: list[Fold]
    # Of the method's first fit: the rows that it was given, and its candidates by their layer and params.
    fitted_rows: np.ndarray
    candidates: dict[str, Candidate]


@dataclass
class Subject:
    encoder: EncoderSource
    data: Splits
    options: Mapping[str, Any]
    folder: Path

    @cached_property
    def usual(self) -> WatchedRun:
        """The run on the data as it was given."""
        return self.run(self.data)

    def run(self, data: Splits, **changes: Any) -> WatchedRun:
        options = {"seed": SEED, "cache_dir": self.folder / "cache", **self.options, **changes}
        if options.get("protocol") == "zero-shot":
            del options["protocol"]
            options.pop("target", None)
            run = prepare_run("retrieve", self.encoder, data, options)
        else:
            run = prepare_run("probe", self.encoder, data, {"layers": "all", **options})
        fits = _watch_fits(run)
        with collecting(run.findings):
            plan = plan_fits(run)
        result = execute(run, plan=plan)
        repetitions, _ = plan
        return WatchedRun(run, result, [folds[0] for folds in repetitions], *fits[0])

    def with_other_truth(self, split: datasets.Dataset) -> datasets.Dataset:
        """Return the same pictures with their truth shuffled, or turned where it is a map of the picture's shape."""
        column = self.usual.run.target.column
        if isinstance(split.features[column], datasets.Image):
            return split.map(lambda row: {column: row[column].rotate(180)}, keep_in_memory=True)
        order = np.random.default_rng(0).permutation(len(split))
        truth = split.select_columns(column).select(order)
        return datasets.concatenate_datasets([split.remove_columns(column), truth], axis=1)


def _watch_fits(run: Run) -> list[tuple[np.ndarray, dict[str, Candidate]]]:
    """Return a list that gains the rows and the candidates of each of the method's fits."""
    fits = []
    fit = run.method.fit

    def watched_fit(train: TrainingSet, selection: Selection) -> None:
        candidates: dict[str, Candidate] = {}
        fits.append((train.item_rows, candidates))
        fit(train, _WatchedSelection(selection, candidates))

    run.method.fit = watched_fit  # type: ignore[method-assign]
    return fits
