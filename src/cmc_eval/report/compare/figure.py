"""`compare --figure`: the runs' curves with their intervals, as one figure for a paper."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmc_eval.core.score import Score
from cmc_eval.errors import InputError
from cmc_eval.files.ownership import replace_own_file
from cmc_eval.report.charts import name_points, plain_label, style_score_axes
from cmc_eval.report.compare.curves import Panel, curve_panels
from cmc_eval.report.compare.footnotes import footnotes_of
from cmc_eval.report.compare.runs import ComparedRun

_MAKER = "cmc-eval"
# No dates, so that the same runs give the same file.
_METADATA_OF_SUFFIX = {
    ".pdf": {"Creator": _MAKER, "CreationDate": None},
    ".svg": {"Creator": _MAKER, "Date": None},
    ".png": {"Software": _MAKER},
}
_TRUE_TYPE = 42  # publishers refuse the default, Type 3 fonts
_PANELS_PER_ROW = 2
_PANEL_INCHES = (4.2, 3.2)
_MARKERS = "osD^vP*X"  # so that curves differ in grey print too
_MOST_STEPS_NAMED = 26


def save_figure(runs: Sequence[ComparedRun], kinds: Mapping[str, Score], path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in _METADATA_OF_SUFFIX:
        raise InputError(f"Cannot tell the format of {path}. End its name in one of {', '.join(_METADATA_OF_SUFFIX)}.")
    panels = curve_panels(runs, kinds)
    if not panels:
        raise InputError(
            f"These runs have no curve for {path}. Give runs that were made with --layers all or --fractions, or the "
            "folder of a sweep."
        )
    figure = figure_of(panels)
    if caveats := [plain_label(str(footnote), 400) for footnote in footnotes_of(runs)]:
        line_length = int(17 * figure.get_figwidth())
        figure.text(0, 0, "\n".join(textwrap.fill(caveat, line_length) for caveat in caveats), size=7, va="top")

    content = io.BytesIO()
    settings = matplotlib.rc_context({"pdf.fonttype": _TRUE_TYPE, "svg.fonttype": "none", "svg.hashsalt": _MAKER})
    with settings, warnings.catch_warnings():
        if suffix == ".svg":
            warnings.filterwarnings("ignore", "Glyph")  # whatever shows it has the fonts
        figure.savefig(content, format=suffix[1:], dpi=300, bbox_inches="tight", metadata=_METADATA_OF_SUFFIX[suffix])
    replace_own_file(path, content.getvalue(), lambda file: _MAKER.encode() in file.read_bytes())


def figure_of(panels: Sequence[Panel]) -> Figure:
    """Panels of one title share their scale, and a run has one colour throughout."""
    column_count = min(len(panels), _PANELS_PER_ROW)
    row_count = math.ceil(len(panels) / column_count)
    width, height = _PANEL_INCHES
    figure = Figure(figsize=(width * column_count, height * row_count), layout="constrained")
    labels = list(dict.fromkeys(curve.label for panel in panels for curve in panel.curves))
    first_of_title: dict[str, Axes] = {}
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, number, sharey=first_of_title.get(panel.title))
        first_of_title.setdefault(panel.title, axes)
        _draw(axes, panel, labels)
    return figure


def _draw(axes: Axes, panel: Panel, all_labels: Sequence[str]) -> None:
    kind = panel.kind
    handles = []
    for curve in panel.curves:
        style = all_labels.index(curve.label)
        colour = f"C{style % 10}"
        positions = [panel.steps[step] for step in curve.points]
        heights = kind.scale * np.array([score.value for score in curve.points.values()])
        ends = kind.scale * np.array([score.interval or (np.nan, np.nan) for score in curve.points.values()])
        marker = _MARKERS[style % len(_MARKERS)]
        bars = np.abs(ends.T - heights)
        handles.append(axes.errorbar(positions, heights, bars, color=colour, marker=marker, markersize=4, capsize=2))
        if curve.selected in curve.points:
            ringed = (panel.steps[curve.selected], kind.scale * curve.points[curve.selected].value)
            axes.plot(*ringed, "o", markersize=11, fillstyle="none", color=colour)

    name_points(axes, list(panel.steps.values()), list(panel.steps), _MOST_STEPS_NAMED)
    axes.set_title(plain_label(panel.title, 56), size=10)
    axes.set_xlabel(panel.step_name)
    axes.set_ylabel(plain_label(f"{kind.label}, {kind.unit}" if kind.unit else kind.label, 40))
    axes.tick_params(labelsize=8)
    style_score_axes(axes)
    axes.legend(handles, [plain_label(curve.label, 60) for curve in panel.curves], frameon=False, fontsize=8)
