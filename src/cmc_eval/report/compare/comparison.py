"""compare: which of several runs is really better."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.errors import InputError, explained, unknown_name
from cmc_eval.report.compare.comparability import (
    notes_on_comparable_runs,
    notes_on_incomparable_runs,
    on_benchmarks_terms,
)
from cmc_eval.report.compare.differing_settings import differing_settings
from cmc_eval.report.compare.footnotes import footnotes_of
from cmc_eval.report.compare.formats import FORMATS
from cmc_eval.report.compare.pairs import Pair, compare_pair
from cmc_eval.report.compare.paper import paper_grid
from cmc_eval.report.compare.paper_formats import PaperTable
from cmc_eval.report.compare.run_names import named_apart
from cmc_eval.report.compare.runs import ComparedRun, RunSource, as_results, read_run
from cmc_eval.report.compare.shared_groups import on_shared_groups
from cmc_eval.report.compare.suite_order import as_in_their_suites, with_task_name
from cmc_eval.report.compare.tables import ComparedRuns, curve_sections, table_sections
from cmc_eval.report.table_files import format_name, save_rendered


class Comparison(ComparedRuns):
    """`pairs` holds a difference for every two runs on the same test data. `print` it for the tables."""

    def __str__(self) -> str:
        return self.render("table").rstrip()

    __repr__ = __str__

    def render(self, format: str = "table") -> str:
        """Return the text as `table`, `markdown`, `csv`, `latex`, `html` or `json`, and write nothing.

        A suffix that `save` knows, such as `.tex`, may stand for its format.
        """
        return FORMATS[format_name(format)](self)

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Write one file. Its suffix tells the format: .txt, .md, .csv, .tex, .html or .json."""
        save_rendered(self.render, Path(path), format)

    def tables(self) -> list[Section]:
        """Return the table of the runs and that of their differences, for a page of your own."""
        return table_sections(self)

    def curves(self) -> list[Section]:
        """Return a chart of the scores by layer for each test set, for a page of your own."""
        return curve_sections(self)

    def save_figure(self, path: str | os.PathLike[str]) -> None:
        """Write the curves over layers, fractions of the labels and checkpoints, as .pdf, .svg or .png."""
        from cmc_eval.report.compare.figure import save_figure  # matplotlib takes a while to import

        save_figure(self.runs, self.kinds, Path(path))

    def paper_table(self, *, intervals: bool = False) -> PaperTable:
        """Return encoders as rows and datasets as columns, with an average and a paragraph that states the protocol."""
        with explained("A run's record is damaged", "Copy it again."):
            return PaperTable(paper_grid(self.runs, self.kinds, intervals))


def compare(
    runs: Iterable[RunSource] | Mapping[str, RunSource], *, scores: str | Sequence[str] | None = None
) -> Comparison:
    """Put runs in one table, and give every two on the same test data their difference with a paired 95% interval.

    Args:
        runs: Folders of runs, suites or sweeps, zips of runs, or `Result`s; or a dict of runs, whose keys name them.
        scores: Keys of the runs' `scores`, or "all". The default is each task's main score.
    """
    named_runs = _read_and_name(runs)
    kinds = _kinds_to_show(named_runs, scores)
    runs_by_test_data = defaultdict(list)
    for run in named_runs:
        runs_by_test_data[run.contest].append(run)

    pairs: list[Pair] = []
    notes = notes_on_comparable_runs(named_runs) + notes_on_incomparable_runs(named_runs)
    notes += _notes_on_test_data(list(runs_by_test_data.values()))
    for comparable_runs in runs_by_test_data.values():
        if len(comparable_runs) < 2:
            continue
        comparable_runs = on_shared_groups(comparable_runs)
        pairs += _all_pairs(comparable_runs, kinds)
        notes += _notes_on_settings(comparable_runs)
        notes += _notes_on_unpaired_runs(comparable_runs, kinds)
        notes += _notes_on_withheld_intervals(comparable_runs, kinds)
    if len(pairs) > 1:
        notes.append("Each interval holds for its own pair: between equals, about 1 pair in 20 looks real by chance.")
    footnotes = footnotes_of(named_runs)
    notes += [footnote.text for footnote in footnotes]
    return Comparison(runs=named_runs, kinds=kinds, pairs=pairs, notes=notes, footnotes=footnotes)


def _read_and_name(sources: Iterable[RunSource] | Mapping[str, RunSource]) -> list[ComparedRun]:
    if not isinstance(sources, Mapping):
        return named_apart(on_benchmarks_terms(as_in_their_suites([read_run(each) for each in as_results(sources)])))
    runs = [read_run(result) for result in as_results(sources.values())]
    if len(runs) > len(sources):
        raise InputError("runs: a folder or an archive that is given a name must hold one run. Give it in a list.")
    return on_benchmarks_terms([with_task_name(run).named(str(name)) for run, name in zip(runs, sources, strict=True)])


def _kinds_to_show(runs: Sequence[ComparedRun], scores: str | Sequence[str] | None) -> dict[str, Score]:
    """Return the scores that were asked for, or else each run's main score and its headline ones."""
    kinds = {}
    for run in runs:
        for key, score in run.scores.items():
            kinds[key] = score.kind
    if not scores:
        main_keys = {run.main_key for run in runs}
        return {key: kind for key, kind in kinds.items() if key in main_keys or kind.headline}

    asked_keys = [key.strip() for key in scores.split(",")] if isinstance(scores, str) else list(scores)
    choices = [*kinds, "all"]
    for key in asked_keys:
        if key not in choices:
            raise unknown_name("score", str(key), choices)
    if "all" in asked_keys:
        return kinds
    return {key: kinds[key] for key in asked_keys}


def _all_pairs(runs: Sequence[ComparedRun], kinds: Mapping[str, Score]) -> list[Pair]:
    pairs = []
    for key in kinds:
        pairable_runs = [run for run in runs if key in run.statistics]
        for first, second in itertools.combinations(pairable_runs, 2):
            pairs.append(compare_pair(first, second, key))
    return pairs


def _notes_on_test_data(runs_by_test_data: Sequence[Sequence[ComparedRun]]) -> list[str]:
    notes = []
    if len({runs[0].test_data for runs in runs_by_test_data}) > 1:
        notes.append("Runs on different test data are not paired, and their scores cannot be compared.")
    sides_by_dataset = defaultdict(list)
    for runs in runs_by_test_data:
        sides_by_dataset[runs[0].dataset].append(", ".join(run.name for run in runs))
    for dataset, sides in sides_by_dataset.items():
        if len(sides) > 1:
            notes.append(
                f"Though all are called {dataset}, the test items or their labels differ: {' against '.join(sides)}."
            )
    return notes


def _notes_on_settings(runs: Sequence[ComparedRun]) -> list[str]:
    notes = []
    for setting in differing_settings(runs):
        names_by_value = defaultdict(list)
        for run in runs:
            if setting in run.settings:
                names_by_value[run.settings[setting]].append(run.name)
        sides = "; ".join(f"{value} for {', '.join(names)}" for value, names in names_by_value.items())
        notes.append(f"On {runs[0].dataset}, the runs differ in {setting}: {sides}.")
    return notes


def _notes_on_unpaired_runs(runs: Sequence[ComparedRun], kinds: Mapping[str, Score]) -> list[str]:
    notes = []
    for run in runs:
        unpaired_keys = [key for key in kinds if key in run.scores and key not in run.statistics]
        if unpaired_keys:
            notes.append(
                f"{run.name} has no per-item outcomes (outcomes.npz) for {', '.join(unpaired_keys)} that match the "
                "others', so it is not paired."
            )
    return notes


def _notes_on_withheld_intervals(runs: Sequence[ComparedRun], kinds: Mapping[str, Score]) -> list[str]:
    reasons = []
    for run in runs:
        for key in kinds:
            if key not in run.statistics:
                continue
            reason = run.statistics[key].doubt(run.scores[key].kind.bounds)
            if reason and reason not in reasons:
                reasons.append(reason)
    dataset = runs[0].dataset
    return [f"On {dataset}, no reliable interval can be given for a difference, as {reason}." for reason in reasons]
