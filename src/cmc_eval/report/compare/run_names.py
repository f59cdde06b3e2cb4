"""Names that tell runs apart, in a comparison and in the rows of a paper's table."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from cmc_eval.report.compare.runs import ComparedRun


def named_apart(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return the runs, each with a name that no other on its dataset has, and with its row in a paper's table."""
    names = _distinct_names(runs)
    rows = _row_names(runs)
    return [run.named(name, row) for run, name, row in zip(runs, names, rows, strict=True)]


def _folder_name(run: ComparedRun) -> str:
    folder = run.record.folder
    return folder.absolute().name if folder else ""


def _distinct_names(runs: Sequence[ComparedRun]) -> list[str]:
    """Return each encoder's name. Where it has several runs on one dataset, the first mark that differs is added."""
    names = [run.name for run in runs]
    protocols = [run.protocol for run in runs]
    folders = [_folder_name(run) for run in runs]
    numbers = [f"run {number}" for number in range(1, len(runs) + 1)]
    for marks in (protocols, folders, numbers):
        name_counts = Counter((name, run.dataset) for run, name in zip(runs, names, strict=True))
        mark_counts = Counter((run.name, run.dataset, mark) for run, mark in zip(runs, marks, strict=True))
        for index, (run, mark) in enumerate(zip(runs, marks, strict=True)):
            name_is_shared = name_counts[names[index], run.dataset] > 1
            mark_is_unique = mark_counts[run.name, run.dataset, mark] == 1
            if mark and name_is_shared and mark_is_unique:
                names[index] = f"{run.name} ({mark})"
    return names


def _row_names(runs: Sequence[ComparedRun]) -> list[str]:
    """Return each run's row. Runs share one only with the same weights and protocol, whatever their files' names."""
    first_folders: dict[str, dict[str, str]] = defaultdict(dict)  # by name, and then by weights
    protocols: dict[tuple[str, str, str], set[str]] = defaultdict(set)  # by name, test data and dataset
    for run in runs:
        first_folders[run.name].setdefault(run.weights, _folder_name(run))
        protocols[run.name, run.test_data, run.dataset].add(run.protocol)
    names_with_several_protocols = {name for (name, *_), used in protocols.items() if len(used) > 1}

    rows = []
    for run in runs:
        marks = []
        if len(first_folders[run.name]) > 1:
            marks.append(_mark_of_weights(run.weights, first_folders[run.name]))
        if run.name in names_with_several_protocols:
            marks.append(run.protocol)
        rows.append(f"{run.name} ({', '.join(marks)})" if marks else run.name)
    return rows


def _mark_of_weights(weights: str, folder_by_weights: dict[str, str]) -> str:
    """Return the folder of the weights' first run if folders tell all the weights apart, and else a short hash."""
    folders = list(folder_by_weights.values())
    if all(folders) and len(set(folders)) == len(folders):
        return folder_by_weights[weights]
    return weights[:6]
