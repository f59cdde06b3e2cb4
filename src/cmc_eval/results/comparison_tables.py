"""A comparison's two tables and its charts, before any format."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cmc_eval.results.comparison_runs import Run
from cmc_eval.results.sections import Section, Table
from cmc_eval.results.summary import percent, score_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cmc_eval.results.comparison import Comparison

_RUNS = "Test scores in percent. The 95% intervals cover the sampling of the test set only."
_PAIRS = "A minus B in points, with a paired 95% interval from the same test items."


def table_sections(comparison: "Comparison") -> list[Section]:
    sections = [Section("Runs", _RUNS, table=_runs_table(comparison._runs, comparison._keys))]
    return sections + [Section("Differences", _PAIRS, table=_pairs_table(comparison))] * bool(comparison.pairs)


def curve_sections(comparison: "Comparison") -> list[Section]:
    """A chart for each test set on which some run scored several layers."""
    from cmc_eval.results.charts import as_svg  # matplotlib takes longer to import than the rest takes to run

    groups = defaultdict(list)
    for run in comparison._runs:
        key = next((key for key in comparison._keys if run.curves.get(key)), None)
        if key is not None:
            groups[run.test_data, key].append(run)
    return [
        Section(
            f"By layer on {runs[0].dataset}",
            "Each run's layers, evenly spaced from its first to its last. A ring marks the selected one.",
            chart=as_svg(_curves_figure(runs, key)),
        )
        for (_, key), runs in groups.items()
        if any(len(run.layer_names) > 1 for run in runs)
    ]


def _runs_table(runs: Sequence[Run], keys: Sequence[str]) -> Table:
    has_spread = any(run.repeats > 1 for run in runs)
    rows = [
        [
            *(run.name, run.dataset, run.protocol, run.layer),
            *(percent(run.scores[key].value, run.scores[key].interval) if key in run.scores else "-" for key in keys),
            *[_spread(run, keys)] * has_spread,
        ]
        for run in runs
    ]
    return Table(["run", "dataset", "protocol", "layer", *map(score_title, keys), *["mean ± sd"] * has_spread], rows)


def _spread(run: Run, keys: Sequence[str]) -> str:
    parts = [f"{percent(run.scores[key].mean)} ± {percent(run.scores[key].std)}" for key in keys if key in run.scores]
    return f"{', '.join(parts)} over {run.repeats} {run.repeated_over}" if run.repeats > 1 and parts else "-"


def _pairs_table(comparison: "Comparison") -> Table:
    pairs = comparison.pairs
    several_datasets = len({run.dataset for run in comparison._runs}) > 1
    several_scores = len(comparison._keys) > 1
    rows = [
        [
            *(pair.first, pair.second),
            *[pair.dataset] * several_datasets,
            *[score_title(pair.score)] * several_scores,
            "{:+z.2f} [{:+z.2f}, {:+z.2f}]".format(*(100 * value for value in (pair.difference, *pair.interval))),
            pair.verdict + "; protocols differ" * bool(pair.differing_settings),
        ]
        for pair in pairs
    ]
    return Table(["A", "B", *["dataset"] * several_datasets, *["score"] * several_scores, "A - B", "verdict"], rows)


def _curves_figure(runs: Sequence[Run], key: str) -> "Figure":
    from matplotlib.figure import Figure

    from cmc_eval.results.charts import plain_label

    figure = Figure(figsize=(8, 3.6))
    axes = figure.subplots()
    lines = []
    for run in runs:
        scores = 100 * np.array(run.curves[key])
        depths = np.linspace(1, 0, len(scores))[::-1]
        lines += axes.plot(depths, scores, marker="o", markersize=4)
        if run.layer in run.layer_names:
            at = run.layer_names.index(run.layer)
            axes.plot(depths[at], scores[at], "o", markersize=11, fillstyle="none", color=lines[-1].get_color())
    axes.set_xticks([0, 1], ["first layer", "last layer"])
    axes.set_ylabel(plain_label(f"test {score_title(key)}, %", 40))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    names = [plain_label(run.name, 70) for run in runs]
    axes.legend(lines, names, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=min(len(runs), 2))
    return figure
