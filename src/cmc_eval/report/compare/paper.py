"""The table of a paper: encoders as rows, datasets as columns, and bold for all that cannot be told from the best."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cmc_eval.core.score import Score
from cmc_eval.report.compare.columns import (
    MEAN_RANK,
    ColumnRuns,
    PaperCell,
    PaperColumn,
    score_column,
    summary_column,
)
from cmc_eval.report.compare.comparability import notes_on_incomparable_runs
from cmc_eval.report.compare.differing_settings import differing_settings
from cmc_eval.report.compare.footnotes import Footnote, footnotes_of
from cmc_eval.report.compare.methods_paragraph import methods_paragraph, statistics_sentences
from cmc_eval.report.compare.runs import ComparedRun
from cmc_eval.report.compare.shared_groups import on_shared_groups
from cmc_eval.report.compare.suite_order import row_order
from cmc_eval.report.published import beside_published


@dataclass(frozen=True)
class PaperGrid:
    """All that the table holds, before any format."""

    rows: list[str]
    columns: list[PaperColumn]
    with_intervals: bool
    methods: str
    notes: list[str]
    notes_on_settings: list[str]  # those of `notes` that a comparison gives in more detail
    footnotes: list[Footnote]
    spread_sentence: str  # what ± stands for, or nothing
    ranking_column: PaperColumn  # the average, or else the first

    @property
    def caption(self) -> str:
        has_intervals = any(cell.interval for column in self.columns for cell in column.cells.values())
        subject = "Test scores, with 95% intervals" if self.with_intervals and has_intervals else "Test scores"
        bold = "Bold: the best, and all that a paired test at 95% cannot tell from it."
        return f"{subject}. {bold} {self.spread_sentence}".rstrip()

    @property
    def header(self) -> list[str]:
        return ["Encoder", *(column.title for column in self.columns)]

    def cell_text(self, column: PaperColumn, cell: PaperCell) -> str:
        """Return a cell's number, with its spread if it has one."""
        text = column.kind.show_bound(cell.value)
        return text if cell.std is None else f"{text} ± {column.kind.show_bound(cell.std)}"

    def interval_text(self, column: PaperColumn, cell: PaperCell | None) -> str:
        """Return a cell's interval, if it has one and the table shows those."""
        if not (self.with_intervals and cell and cell.interval):
            return ""
        low, high = cell.interval
        return f"[{column.kind.show_bound(low)}, {column.kind.show_bound(high)}]"


def paper_grid(runs: Sequence[ComparedRun], kinds: Mapping[str, Score], with_intervals: bool) -> PaperGrid:
    """Return the table of these scores, with a column for each on each test set, and their average."""
    runs = _named_by_row(runs)
    footnotes = footnotes_of(runs)
    runs_by_test_set = _runs_by_test_set(runs)
    columns_by_test_set = _columns_by_test_set(runs_by_test_set, kinds)
    score_columns = [column for columns in columns_by_test_set for column in columns]

    columns = [score_column(column, footnotes) for column in score_columns]
    notes_on_settings = _notes_on_settings(score_columns)
    notes = notes_on_incomparable_runs(runs) + notes_on_settings + _notes_on_columns(score_columns, runs_by_test_set)
    for run in runs:
        notes += [f"{run.name} on {run.dataset}: {beside_published(run.record, each)}." for each in run.published]

    summary = None
    averaged_columns = _one_column_for_each_dataset(columns_by_test_set, runs)
    if len(averaged_columns) > 1:
        summary = summary_column(averaged_columns, footnotes)
        notes += _notes_on_summary(summary, averaged_columns, len(score_columns))
        if summary is not None:
            columns.append(summary)

    methods = [methods_paragraph(runs, [column.kind for column in score_columns])]
    methods += statistics_sentences(runs, runs_by_test_set, with_intervals)
    return PaperGrid(
        rows=row_order(runs),
        columns=columns,
        with_intervals=with_intervals,
        methods=" ".join(methods),
        notes=list(dict.fromkeys(notes)),
        notes_on_settings=notes_on_settings,
        footnotes=footnotes,
        spread_sentence=_spread_sentence([run for column in score_columns for run in column.runs]),
        ranking_column=summary or columns[0],
    )


def _spread_sentence(runs: Sequence[ComparedRun]) -> str:
    phrases = []
    for over, number in (("draws", "their mean"), ("seeds", "the first seed's")):
        counts = sorted({run.repeats for run in runs if run.repeats > 1 and run.repeated_over == over})
        if counts:
            phrases.append(f"over {' or '.join(map(str, counts))} {over}, where the score is {number}")
    return f"±: the standard deviation {'; or '.join(phrases)}." if phrases else ""


def _named_by_row(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return the runs under their rows' names. Runs that would share a cell keep their own, which tell them apart."""
    runs_in_cell = Counter((run.row, run.test_data, run.dataset) for run in runs)
    named_runs = []
    for run in runs:
        is_alone = runs_in_cell[run.row, run.test_data, run.dataset] == 1
        named_runs.append(run.named(run.row) if run.row and is_alone else run)
    return named_runs


def _runs_by_test_set(runs: Sequence[ComparedRun]) -> list[list[ComparedRun]]:
    """Return the runs on each test set, further test sets included, ready to be paired."""
    all_runs = []
    for run in runs:
        all_runs += [run, *run.further]
    # One encoder may meet one test set twice, after training on different data. The datasets' names then divide it.
    meetings = Counter((run.name, run.test_data) for run in all_runs)
    met_twice = {test_data for (_, test_data), count in meetings.items() if count > 1}
    test_sets = defaultdict(list)
    for run in all_runs:
        dataset = run.dataset if run.test_data in met_twice else ""
        test_sets[run.contest, dataset].append(run)
    return [on_shared_groups(test_set_runs) for test_set_runs in test_sets.values()]


def _shared_dataset_names(runs_by_test_set: Sequence[Sequence[ComparedRun]]) -> set[str]:
    """Return the names that several test sets have."""
    counts = Counter(runs[0].dataset for runs in runs_by_test_set)
    return {dataset for dataset, count in counts.items() if count > 1}


def _columns_by_test_set(
    runs_by_test_set: Sequence[Sequence[ComparedRun]], kinds: Mapping[str, Score]
) -> list[list[ColumnRuns]]:
    """Return, for each test set, a titled column for each of the scores that any of its runs has."""
    shared_names = _shared_dataset_names(runs_by_test_set)
    shown_kinds: set[Score] = set()
    for runs in runs_by_test_set:
        for run in runs:
            shown_kinds.update(score.kind for key, score in run.scores.items() if key in kinds)

    title_counts: Counter[tuple[str, str]] = Counter()
    columns_by_test_set = []
    for runs in runs_by_test_set:
        dataset = runs[0].dataset
        columns = []
        for key in kinds:
            runs_with_score = [run for run in runs if key in run.scores]
            if not runs_with_score:
                continue
            title_counts[dataset, key] += 1
            title = dataset
            if dataset in shared_names:
                title += f" ({title_counts[dataset, key]})"
            if len(shown_kinds) > 1:
                title += f", {runs_with_score[0].scores[key].kind.title}"
            columns.append(ColumnRuns(title, runs_with_score, key))
        columns_by_test_set.append(columns)
    return columns_by_test_set


def _one_column_for_each_dataset(
    columns_by_test_set: Sequence[Sequence[ColumnRuns]], runs: Sequence[ComparedRun]
) -> list[ColumnRuns]:
    """Return columns that are independent: of each dataset's own test set, its main score or else the first shown."""
    remaining_test_data = {run.test_data for run in runs}
    independent_columns = []
    for columns in columns_by_test_set:
        if not columns:
            continue
        first_run = columns[0].runs[0]
        if first_run.test_data in remaining_test_data:
            remaining_test_data.remove(first_run.test_data)
            columns_by_key = {column.key: column for column in columns}
            independent_columns.append(columns_by_key.get(first_run.main_key, columns[0]))
    return independent_columns


def _notes_on_settings(columns: Sequence[ColumnRuns]) -> list[str]:
    notes = []
    for column in columns:
        if settings := differing_settings(column.runs):
            notes.append(f"On {column.runs[0].dataset}, the runs differ in {', '.join(settings)}.")
    return notes


def _notes_on_columns(columns: Sequence[ColumnRuns], runs_by_test_set: Sequence[Sequence[ComparedRun]]) -> list[str]:
    shared_names = _shared_dataset_names(runs_by_test_set)
    notes = []
    for column in columns:
        dataset = column.runs[0].dataset
        if dataset in shared_names:
            notes.append(f"Runs on different test items are called {dataset}, so they have a column each.")
        for run in column.runs:
            if len(column.runs) > 1 and column.key not in run.statistics:
                notes.append(
                    f"{run.name} has no per-item outcomes on {dataset}, so the runs' intervals stand in for its "
                    "paired test."
                )
    return notes


def _notes_on_summary(
    summary: PaperColumn | None, averaged_columns: Sequence[ColumnRuns], column_count: int
) -> list[str]:
    if summary is None:
        return ["Too few rows have every dataset, so there is no average."]
    notes = []
    if len(averaged_columns) < column_count:
        titles = "; ".join(column.title for column in averaged_columns)
        notes.append(f"The {summary.kind.label} takes one score of each dataset: {titles}.")
    if summary.kind is MEAN_RANK:
        notes.append("The scores are of different kinds, so their ranks are averaged; 1 is the best.")
    return notes
