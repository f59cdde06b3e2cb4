"""What a comparison found, as plain values, two tables and charts, before any format."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section, Table
from cmc_eval.report.compare.curves import curve_panels
from cmc_eval.report.compare.footnotes import Footnote, marks_of, with_marks
from cmc_eval.report.compare.pairs import Pair
from cmc_eval.report.compare.runs import ComparedRun, MeasuredScore
from cmc_eval.report.coverage import interval_coverage


@dataclass(frozen=True)
class ComparedRuns:
    runs: list[ComparedRun]
    kinds: dict[str, Score]  # the scores that are shown
    pairs: list[Pair]
    notes: list[str]  # on the comparison itself, and the runs' caveats
    footnotes: list[Footnote]

    @property
    def caveats(self) -> list[str]:
        """The runs' caveats, each after the mark that its scores have in the tables."""
        return [str(footnote) for footnote in self.footnotes]

    @property
    def notes_without_caveats(self) -> list[str]:
        """The notes on the comparison itself, without the runs' caveats."""
        caveats = {footnote.text for footnote in self.footnotes}
        return [note for note in self.notes if note not in caveats]

    def to_dict(self) -> dict[str, Any]:
        """Return the runs, the pairs and the notes as plain values, with percentages as fractions."""
        return {
            "runs": [self._describe_run(run) for run in self.runs],
            "pairs": [asdict(pair) for pair in self.pairs],
            "notes": self.notes,
        }

    def shown_scores(self, run: ComparedRun) -> list[MeasuredScore]:
        """Return the scores of a run that the comparison shows."""
        return [run.scores[key] for key in self.kinds if key in run.scores]

    @property
    def column_kinds(self) -> list[Score]:
        """The shown scores. One key may stand for several, such as the RMSE of numbers and that of depth in metres."""
        kinds = {}
        for key in self.kinds:
            for run in self.runs:
                if key in run.scores:
                    kinds[_column_of(run.scores[key].kind)] = run.scores[key].kind
        return list(kinds.values())

    def kind_of(self, pair: Pair) -> Score:
        return next(run.scores[pair.score].kind for run in self.runs_of(pair) if pair.score in run.scores)

    def runs_of(self, pair: Pair) -> list[ComparedRun]:
        """Return the runs that a pair compares."""
        contests = {run.contest for run in self.runs if run.name == pair.first and run.dataset == pair.dataset}
        return [run for run in self.runs if run.name in (pair.first, pair.second) and run.contest in contests]

    def _describe_run(self, run: ComparedRun) -> dict[str, object]:
        scores = {}
        for score in self.shown_scores(run):
            scores[score.kind.key] = {
                "value": score.value,
                "interval": score.interval,
                "mean": score.mean,
                "std": score.std,
            }
        return {
            "name": run.name,
            "task": run.task,
            "dataset": run.dataset,
            "protocol": run.protocol,
            "layer": run.layer,
            "caveats": [finding.to_dict() for finding in run.record.caveats],
            "scores": scores,
            "benchmark": run.benchmark,
        }


def table_sections(comparison: ComparedRuns) -> list[Section]:
    """Return the table of the runs, that of any published scores, and that of the differences if any were paired."""
    sections = [Section("Runs", _runs_caption(comparison), table=_runs_table(comparison))]
    if any(run.published for run in comparison.runs):
        caption = "Ours, beside what has been published for the same model and revision."
        sections.append(Section("Published scores", caption, table=_published_table(comparison)))
    if comparison.pairs:
        sections.append(Section("Differences", _pairs_caption(comparison), table=_pairs_table(comparison)))
    return sections


def curve_sections(comparison: ComparedRuns) -> list[Section]:
    """Return a chart for each curve over layers, fractions of the labels or checkpoints that the runs have."""
    from cmc_eval.report.charts import as_svg  # matplotlib takes longer to import than the rest takes to run
    from cmc_eval.report.compare.figure import figure_of

    panels_by_title = defaultdict(list)
    for panel in curve_panels(comparison.runs, comparison.kinds):
        panels_by_title[panel.title].append(panel)
    text = "The bars are 95% intervals. A ring marks what validation selected."
    return [Section(title, text, chart=as_svg(figure_of(panels))) for title, panels in panels_by_title.items()]


def _column_of(kind: Score) -> tuple[str, str, str]:
    return kind.key, kind.label, kind.unit


def _all_in_percent(comparison: ComparedRuns) -> bool:
    return all(kind.is_percent for kind in comparison.column_kinds)


def _runs_caption(comparison: ComparedRuns) -> str:
    caption = "Test scores in percent." if _all_in_percent(comparison) else "Test scores."
    coverages = []
    for run in comparison.runs:
        coverage = interval_coverage(run.record)
        if coverage and coverage not in coverages:
            coverages.append(coverage)
    if coverages:
        caption += f" The 95% intervals cover {'; or, by the protocol, '.join(coverages)}."
    return caption


def _pairs_caption(comparison: ComparedRuns) -> str:
    caption = "A minus B in points" if _all_in_percent(comparison) else "A minus B"
    caption += ", on the same test items"
    if any(pair.interval for pair in comparison.pairs):
        caption += ", with a paired 95% interval"
    return f"{caption}."


def _runs_table(comparison: ComparedRuns) -> Table:
    has_spread = any(run.repeats > 1 for run in comparison.runs)
    kinds = comparison.column_kinds
    header = ["run", "dataset", "protocol", "layer", *(kind.title for kind in kinds)]
    if has_spread:
        header.append("mean ± sd")

    rows = []
    for run in comparison.runs:
        row = [run.name, run.dataset, run.protocol, run.layer]
        marks = marks_of([run], comparison.footnotes)
        scores_by_column = {_column_of(score.kind): score for score in run.scores.values()}
        for kind in kinds:
            score = scores_by_column.get(_column_of(kind))
            row.append(with_marks(score.kind.show(score.value, score.interval), marks) if score else "-")
        if has_spread:
            row.append(_spread_text(run, comparison.shown_scores(run)))
        rows.append(row)
    return Table(header, rows)


def _published_table(comparison: ComparedRuns) -> Table:
    rows = []
    for run in comparison.runs:
        for published in run.published:
            score = run.scores[published["score"]]
            kind = score.kind
            ours = with_marks(kind.show(score.value), marks_of([run], comparison.footnotes))
            gap = kind.show_difference(score.value - published["value"])
            rows.append(
                [run.name, run.dataset, kind.title, ours, kind.show(published["value"]), gap, published["source"]]
            )
    return Table(["run", "task", "score", "ours", "published", "difference", "source"], rows)


def _spread_text(run: ComparedRun, scores: Sequence[MeasuredScore]) -> str:
    if run.repeats < 2 or not scores:
        return "-"
    spreads = ", ".join(f"{score.kind.show(score.mean)} ± {score.kind.show(score.std)}" for score in scores)
    return f"{spreads} over {run.repeats} {run.repeated_over}"


def _pairs_table(comparison: ComparedRuns) -> Table:
    has_several_datasets = len({run.dataset for run in comparison.runs}) > 1
    has_several_scores = len(comparison.column_kinds) > 1
    header = ["A", "B"]
    if has_several_datasets:
        header.append("dataset")
    if has_several_scores:
        header.append("score")
    header += ["A - B", "verdict"]

    rows = []
    for pair in comparison.pairs:
        row = [pair.first, pair.second]
        if has_several_datasets:
            row.append(pair.dataset)
        if has_several_scores:
            row.append(comparison.kind_of(pair).title)
        row.append(_difference_text(comparison, pair))
        row.append(f"{pair.verdict}; protocols differ" if pair.differing_settings else pair.verdict)
        rows.append(row)
    return Table(header, rows)


def _difference_text(comparison: ComparedRuns, pair: Pair) -> str:
    kind = comparison.kind_of(pair)
    text = kind.show_difference(pair.difference)
    if pair.interval:
        low, high = pair.interval
        text += f" [{kind.show_difference(low)}, {kind.show_difference(high)}]"
    return with_marks(text, marks_of(comparison.runs_of(pair), comparison.footnotes))
