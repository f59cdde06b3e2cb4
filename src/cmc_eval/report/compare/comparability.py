"""Which runs of a benchmark can be compared, and why others cannot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cmc_eval.report.compare.runs import ComparedRun
from cmc_eval.report.published import benchmark_in_words


def on_benchmarks_terms(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return the runs so that copies with one fingerprint are the same data, and two tasks on the same data are two."""
    first_with_content: dict[tuple[str, str], ComparedRun] = {}
    same_test_data = {}
    joined = []
    for run in runs:
        if run.benchmark and run.benchmark["content"]:
            first = first_with_content.setdefault((run.benchmark["task"], run.benchmark["content"]), run)
            if first.benchmark and first.benchmark["definition"] == run.benchmark["definition"]:
                same_test_data[run.test_data] = first.test_data
                settings = run.settings | {"training data": first.settings["training data"]}
                run = replace(run, training_data=first.training_data, settings=settings)
        joined.append(run)
    joined = [replace(run, test_data=same_test_data.get(run.test_data, run.test_data)) for run in joined]

    tasks_by_test_data = defaultdict(set)
    for run in joined:
        if run.benchmark:
            tasks_by_test_data[run.test_data].add(run.benchmark["task"])
    return [
        replace(run, rival_task=run.benchmark["task"])
        if run.benchmark and len(tasks_by_test_data[run.test_data]) > 1
        else run
        for run in joined
    ]


def notes_on_comparable_runs(runs: Sequence[ComparedRun]) -> list[str]:
    tasks_by_claim = defaultdict(list)
    for reference, rivals in _rivals_by_task(runs):
        names = [run.name for run in (reference, *rivals) if _obstacle(run, reference) is None]
        if len(names) > 1 and reference.benchmark:
            tasks_by_claim[benchmark_in_words(reference.benchmark), ", ".join(names)].append(reference.dataset)
    return [
        f"Comparable under {benchmark}, on {', '.join(tasks)}: {names}."
        for (benchmark, names), tasks in tasks_by_claim.items()
    ]


def notes_on_incomparable_runs(runs: Sequence[ComparedRun]) -> list[str]:
    notes = []
    for reference, rivals in _rivals_by_task(runs):
        for run in rivals:
            if obstacle := _obstacle(run, reference):
                notes.append(f"On {reference.dataset}, {run.name} is not comparable with {reference.name}: {obstacle}.")
    return notes


def _rivals_by_task(runs: Sequence[ComparedRun]) -> list[tuple[ComparedRun, list[ComparedRun]]]:
    """Return, for each task, its first run with checked data, and the others of that name or on those test items."""
    references: dict[str, ComparedRun] = {}
    for run in sorted(runs, key=_has_unverified_data):
        if run.benchmark:
            references.setdefault(run.benchmark["task"], run)
    rivals_by_task = []
    for task, reference in references.items():
        rivals = []
        for run in runs:
            is_rival = run.benchmark["task"] == task if run.benchmark else run.test_data == reference.test_data
            if is_rival and run is not reference:
                rivals.append(run)
        rivals_by_task.append((reference, rivals))
    return rivals_by_task


def _obstacle(run: ComparedRun, reference: ComparedRun) -> str | None:
    ours, theirs = run.benchmark, reference.benchmark
    assert theirs is not None
    if ours is None:
        return f"it was run outside {benchmark_in_words(theirs)}, which then fixed neither its data nor its protocol"
    if benchmark_in_words(ours) != benchmark_in_words(theirs):
        return f"it is of {benchmark_in_words(ours)}, not {benchmark_in_words(theirs)}"
    keys = sorted(ours["definition"].keys() | theirs["definition"].keys())
    differing = [key for key in keys if ours["definition"].get(key) != theirs["definition"].get(key)]
    if differing:
        return f"their benchmarks have one name and version, but differ in {', '.join(differing)}"
    if run.test_data == reference.test_data and run.training_data == reference.training_data:
        return None
    if _has_unverified_data(run):
        return "it was run on a local copy that could not be checked"
    # An encoder of other views also reads other columns of train.
    is_same_data = run.test_data == reference.test_data and run.views != reference.views
    return None if is_same_data else "their data differs"


def _has_unverified_data(run: ComparedRun) -> bool:
    return any(finding.code == "unverified_copy" for finding in run.record.findings)
