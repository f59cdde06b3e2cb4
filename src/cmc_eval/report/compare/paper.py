"""The table of a paper: encoders as rows, datasets as columns, and bold for all that cannot be told from the best."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cmc_eval.core.score import Score
from cmc_eval.report.compare.columns import Cell, Column, Scored, score_column, summary_column
from cmc_eval.report.compare.footnotes import Footnote, footnotes_of
from cmc_eval.report.compare.methods_paragraph import methods_paragraph, statistics_sentences
from cmc_eval.report.compare.pairs import differing_settings
from cmc_eval.report.compare.runs import Run
from cmc_eval.report.compare.units import on_shared_units


@dataclass(frozen=True)
class Grid:
    rows: list[str]
    columns: list[Column]
    with_intervals: bool
    methods: str
    notes: list[str]
    notes_on_settings: list[str]  # those of `notes` that a comparison gives in more detail
    footnotes: list[Footnote]

    @property
    def caption(self) -> str:
        has_intervals = any(cell.interval for column in self.columns for cell in column.cells.values())
        intervals = ", with 95% intervals" if self.with_intervals and has_intervals else ""
        return f"Test scores{intervals}. Bold: the best, and all that a paired test at 95% cannot tell from it."

    @property
    def header(self) -> list[str]:
        return ["Encoder", *(column.title for column in self.columns)]

    def shown(self, column: Column, cell: Cell) -> str:
        show = column.kind.show_bound
        interval = " [{}, {}]".format(*map(show, cell.interval)) if self.with_intervals and cell.interval else ""
        return show(cell.value) + interval


def paper_grid(runs: Sequence[Run], kinds: dict[str, Score], with_intervals: bool) -> Grid:
    runs = _with_rows_as_names(runs)
    groups, footnotes = _by_test_data(runs), footnotes_of(runs)
    scored = [Scored(group, key) for group in groups for key in kinds if key in group[0].scores]
    names = Counter(group[0].dataset for group in groups)
    is_uniform = len({part.kind for part in scored}) == 1
    columns, notes, notes_on_settings, seen = [], [], [], Counter[tuple[str, str]]()
    for part in scored:
        dataset = title = part.runs[0].dataset
        seen[dataset, part.key] += 1
        if names[dataset] > 1:
            title += f" ({seen[dataset, part.key]})"
            notes.append(f"Runs on different test items are called {dataset}, so they have a column each.")
        if not is_uniform:
            title += f", {part.kind.title}"
        columns.append(score_column(title, part, footnotes))
        if differing := differing_settings(part.runs):
            notes_on_settings.append(f"On {dataset}, the runs differ in {', '.join(differing)}.")
        notes += [
            f"{run.name} has no per-item outcomes on {dataset}, so the runs' intervals stand in for its paired test."
            for run in part.runs
            if part.key not in run.statistics
        ]
    if len(entering := _one_for_each_dataset(scored, runs)) > 1:
        summary = summary_column([scored[index] for index in entering], footnotes)
        if summary is None:
            notes.append("Too few rows have every dataset, so there is no average.")
        else:
            if len(entering) < len(columns):
                titles = "; ".join(columns[index].title for index in entering)
                notes.append(f"The {summary.kind.label} takes one score of each dataset: {titles}.")
            if summary.kind.key == "mean_rank":
                notes.append("The scores are of different kinds, so their ranks are averaged; 1 is the best.")
            columns.append(summary)
    methods = methods_paragraph(runs, [part.kind for part in scored])
    statistics = statistics_sentences(runs, groups, with_intervals)
    return Grid(
        rows=list(dict.fromkeys(run.name for run in runs)),
        columns=columns,
        with_intervals=with_intervals,
        methods=" ".join([methods, *statistics]),
        notes=list(dict.fromkeys([*notes_on_settings, *notes])),
        notes_on_settings=notes_on_settings,
        footnotes=footnotes,
    )


def _by_test_data(runs: Sequence[Run]) -> list[list[Run]]:
    every = [part for run in runs for part in (run, *run.further)]
    # One encoder may meet one test set twice, after training on different data.
    repeated = {data for (_, data), count in Counter((run.name, run.test_data) for run in every).items() if count > 1}
    groups = defaultdict(list)
    for run in every:
        groups[run.test_data, run.dataset if run.test_data in repeated else ""].append(run)
    return [on_shared_units(group) for group in groups.values()]


def _one_for_each_dataset(scored: Sequence[Scored], runs: Sequence[Run]) -> list[int]:
    """The columns that are independent: of each dataset's own test set, its main score or else the first shown."""
    own_test_data = {run.test_data for run in runs}
    chosen: dict[str, int] = {}
    for index, part in enumerate(scored):
        run = part.runs[0]
        if run.test_data not in own_test_data:
            continue
        first = scored[chosen.setdefault(run.test_data, index)]
        if first.runs is part.runs and part.key == next(iter(run.scores)):
            chosen[run.test_data] = index
    return list(chosen.values())


def _with_rows_as_names(runs: Sequence[Run]) -> list[Run]:
    """Runs that would share a cell keep their own names, which tell them apart."""
    cells = Counter((run.row, run.test_data, run.dataset) for run in runs)
    return [run.named(run.row) if run.row and cells[run.row, run.test_data, run.dataset] == 1 else run for run in runs]
