"""What a comparison found, as plain values, two tables and charts, before any format."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section, Table
from cmc_eval.report.compare.footnotes import Footnote, marks_of, with_marks
from cmc_eval.report.compare.pairs import Pair
from cmc_eval.report.compare.runs import Run
from cmc_eval.report.coverage import interval_coverage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Compared:
    _runs: list[Run]
    _kinds: dict[str, Score]  # the scores that are shown
    pairs: list[Pair]
    notes: list[str]  # on the comparison itself, and the runs' caveats
    _footnotes: list[Footnote]

    @property
    def caveats(self) -> list[str]:
        """The runs' caveats, each after the mark that its scores have in the tables."""
        return [str(footnote) for footnote in self._footnotes]

    @property
    def _other_notes(self) -> list[str]:
        caveats = {footnote.text for footnote in self._footnotes}
        return [note for note in self.notes if note not in caveats]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with percentages as fractions."""

        def described(run: Run) -> dict[str, object]:
            parts, shown = ("value", "interval", "mean", "std"), [key for key in self._kinds if key in run.scores]
            facts = {name: getattr(run, name) for name in ("name", "task", "dataset", "protocol", "layer")}
            facts["caveats"] = [finding.to_dict() for finding in run.record.caveats]
            return facts | {"scores": {key: {part: getattr(run.scores[key], part) for part in parts} for key in shown}}

        return {"runs": [*map(described, self._runs)], "pairs": [*map(asdict, self.pairs)], "notes": self.notes}


def table_sections(found: Compared) -> list[Section]:
    in_percent = all(kind.is_percent for kind in found._kinds.values())
    runs = f"Test scores{' in percent' if in_percent else ''}."
    coverages = list(dict.fromkeys(filter(None, (interval_coverage(run.record) for run in found._runs))))
    if coverages:
        runs += f" The 95% intervals cover {'; or, by the protocol, '.join(coverages)}."
    pairs = f"A minus B{' in points' * in_percent}, on the same test items"
    pairs += ", with a paired 95% interval." if any(pair.interval for pair in found.pairs) else "."
    differences = [Section("Differences", pairs, table=_pairs_table(found))] * bool(found.pairs)
    return [Section("Runs", runs, table=_runs_table(found)), *differences]


def curve_sections(found: Compared) -> list[Section]:
    """A chart for each test set on which some run scored several layers."""
    from cmc_eval.report.charts import as_svg  # matplotlib takes longer to import than the rest takes to run

    groups = defaultdict(list)
    for run in found._runs:
        if kind := next((kind for key, kind in found._kinds.items() if run.curves.get(key)), None):
            groups[run.test_data, kind].append(run)
    return [
        Section(
            f"By layer on {runs[0].dataset}",
            "Each run's layers, evenly spaced from its first to its last. A ring marks the selected one.",
            chart=as_svg(_curves_figure(runs, kind)),
        )
        for (_, kind), runs in groups.items()
        if any(len(run.layer_names) > 1 for run in runs)
    ]


def _runs_table(found: Compared) -> Table:
    has_spread, rows = any(run.repeats > 1 for run in found._runs), []
    for run in found._runs:
        own = [run.scores.get(key) for key in found._kinds]
        marks = marks_of([run], found._footnotes)
        scores = [with_marks(score.kind.show(score.value, score.interval), marks) if score else "-" for score in own]
        spreads = ", ".join(f"{each.kind.show(each.mean)} ± {each.kind.show(each.std)}" for each in own if each)
        spread = f"{spreads} over {run.repeats} {run.repeated_over}" if run.repeats > 1 and spreads else "-"
        rows.append([run.name, run.dataset, run.protocol, run.layer, *scores, *[spread] * has_spread])
    titles = [kind.title for kind in found._kinds.values()]
    return Table(["run", "dataset", "protocol", "layer", *titles, *["mean ± sd"] * has_spread], rows)


def _pairs_table(found: Compared) -> Table:
    several_datasets, several_scores = len({run.dataset for run in found._runs}) > 1, len(found._kinds) > 1
    rows = [
        [
            *(pair.first, pair.second),
            *[pair.dataset] * several_datasets,
            *[found._kinds[pair.score].title] * several_scores,
            _difference_text(found, pair),
            pair.verdict + "; protocols differ" * bool(pair.differing_settings),
        ]
        for pair in found.pairs
    ]
    return Table(["A", "B", *["dataset"] * several_datasets, *["score"] * several_scores, "A - B", "verdict"], rows)


def runs_of(found: Compared, pair: Pair) -> list[Run]:
    test_data = {run.test_data for run in found._runs if (run.name, run.dataset) == (pair.first, pair.dataset)}
    return [run for run in found._runs if run.name in (pair.first, pair.second) and run.test_data in test_data]


def _difference_text(found: Compared, pair: Pair) -> str:
    show = found._kinds[pair.score].show_difference
    interval = " [{}, {}]".format(*map(show, pair.interval)) if pair.interval else ""
    return with_marks(show(pair.difference) + interval, marks_of(runs_of(found, pair), found._footnotes))


def _curves_figure(runs: Sequence[Run], kind: Score) -> "Figure":
    from matplotlib.figure import Figure

    from cmc_eval.report.charts import plain_label

    figure = Figure(figsize=(8, 3.6))
    axes = figure.subplots()
    lines = []
    for run in runs:
        scores = kind.scale * np.array(run.curves[kind.key])
        depths = np.linspace(1, 0, len(scores))[::-1]
        lines += axes.plot(depths, scores, marker="o", markersize=4)
        if run.layer in run.layer_names:
            at = run.layer_names.index(run.layer)
            axes.plot(depths[at], scores[at], "o", markersize=11, fillstyle="none", color=lines[-1].get_color())
    axes.set_xticks([0, 1], ["first layer", "last layer"])
    axes.set_ylabel(plain_label(f"test {kind.label}, {kind.unit}", 40))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    names = [plain_label(run.name, 70) for run in runs]
    axes.legend(lines, names, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=min(len(runs), 2))
    return figure
