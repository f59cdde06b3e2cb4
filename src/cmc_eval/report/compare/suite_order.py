"""Runs that a suite made keep the names and the order that it gave them, however their folders are listed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cmc_eval.report.compare.runs import ComparedRun


def as_in_their_suites(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Each suite's runs stand together, where the first of them was."""
    origins = _origins(runs)
    weights_of_row: dict[object, str] = {}
    ordered = []
    for run, origin in zip(runs, origins, strict=True):
        place = run.record.place
        if place is None:
            ordered.append(((origin, 0, 0), with_task_name(run)))
            continue
        # A row is one encoder, even where each dataset's image size gives its weights another fingerprint.
        weights = weights_of_row.setdefault((origin, place["encoder"]), run.weights)
        named = replace(with_task_name(run).named(place["encoder"]), weights=weights)
        ordered.append(((origin, place["column"], place["row"]), named))
    return [run for _, run in sorted(ordered, key=lambda entry: entry[0])]


def row_order(runs: Sequence[ComparedRun]) -> list[str]:
    """Return the runs' names, each once. A suite's row keeps its place even where it lacks the first column."""
    origins = _origins(runs)
    keys: dict[str, tuple[int, int]] = {}
    for run, origin in zip(runs, origins, strict=True):
        keys.setdefault(run.name, (origin, run.record.place["row"] if run.record.place else 0))
    return sorted(keys, key=keys.__getitem__)


def with_task_name(run: ComparedRun) -> ComparedRun:
    """Return the run with its dataset under the name that its suite or its benchmark has for it."""
    if run.record.place is not None:
        return _on(run, run.record.place["dataset"])
    return _on(run, run.benchmark["task"]) if run.benchmark else run


def _on(run: ComparedRun, dataset: str) -> ComparedRun:
    return run.on_dataset(f"{dataset} (partial)" if run.record.dataset["partial"] else dataset)


def _origins(runs: Sequence[ComparedRun]) -> list[int]:
    """Return, for each run, the index of the first run of its suite; its own, if it is of none."""
    first_of_suite: dict[Path, int] = {}
    origins = []
    for index, run in enumerate(runs):
        folder = run.record.folder if run.record.place else None
        origins.append(index if folder is None else first_of_suite.setdefault(folder.resolve().parent.parent, index))
    return origins
