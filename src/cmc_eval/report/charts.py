"""Charts as SVG data URIs. Labels stay text, so browsers draw any script and nothing is read as a formula."""

import io
import math
import warnings
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmc_eval.core.record import Record, deciding_kind, main_kind, scored_split
from cmc_eval.core.record_parts import Interval
from cmc_eval.core.score import Score
from cmc_eval.core.sections import data_uri
from cmc_eval.report.extra_scores import fraction_label
from cmc_eval.report.summary import printable, selected_layer_index

_MOST_TICK_LABELS = 51
_MOST_CLASSES_WITH_COUNTS = 20
_COUNT_TOO_WIDE = 100_000


class Chart:
    """A figure that is drawn only if a page shows it. Its `str` is a data URI."""

    def __init__(self, figure: Figure) -> None:
        self._content: Figure | str = figure

    def __str__(self) -> str:
        if isinstance(self._content, Figure):
            self._content = as_svg(self._content)
        return self._content


def as_svg(figure: Figure) -> str:
    """Return the figure as a data URI."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cmc-eval"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # only measured here; the browser has the fonts
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def plain_label(text: str, length: int = 28) -> str:
    """Return the text cut to `length`, and escaped so that matplotlib reads no formula in it."""
    text = printable(text)
    if len(text) > length:
        text = text[: length - 1] + "…"
    return text.replace("$", r"\$")


def style_score_axes(axes: Axes) -> None:
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def layer_figure(record: Record) -> Figure:
    """Return the test scores by layer with their intervals, and the validation score that chose among them."""
    layers = record.layers
    all_are_validated = all(deciding_kind(record).key in layer["validation"] for layer in layers)
    kind = deciding_kind(record) if all_are_validated else main_kind(record)
    return curve_figure(
        kind,
        names=[layer["name"] for layer in layers],
        scores=[layer["test"][kind.key] for layer in layers],
        intervals=[layer["intervals"][kind.key] for layer in layers],
        validation_scores=[layer["validation"][kind.key] for layer in layers] if all_are_validated else [],
        marked_index=selected_layer_index(record),
        split=scored_split(record),
    )


def fractions_figure(record: Record) -> Figure:
    """Return the main score at each fraction of the labels and with them all, on a logarithmic axis."""
    kind = main_kind(record)
    results = record.details["fractions"]
    fractions = [result["fraction"] for result in results]
    scores = [result["scores"][kind.key] for result in results]
    intervals = [result["intervals"][kind.key] for result in results]
    if fractions[-1] < 1:
        fractions.append(1)
        scores.append(record.scores[kind.key])
        intervals.append(record.intervals[kind.key])
    names = [fraction_label(fraction) for fraction in fractions]
    return curve_figure(kind, names, scores, intervals, positions=[math.log(fraction) for fraction in fractions])


def curve_figure(
    kind: Score,
    names: Sequence[str],
    scores: Sequence[float],
    intervals: Sequence[Interval],
    *,
    validation_scores: Sequence[float] = (),
    marked_index: int | None = None,
    positions: Sequence[float] | None = None,
    split: str = "test",
) -> Figure:
    """Return a curve of test scores, one for each of `names`. A score that has no interval gets no error bar."""
    if positions is None:
        positions = range(len(names))
    figure = Figure(figsize=(8, 3.4))
    axes = figure.subplots()

    heights = kind.scale * np.array(scores)
    interval_ends = np.array([interval or (np.nan, np.nan) for interval in intervals])
    error_bars = np.abs(kind.scale * interval_ends.T - heights)
    label = plain_label(f"{split} {kind.label}")
    axes.errorbar(positions, heights, error_bars, marker="o", markersize=4, capsize=3, label=label)
    if validation_scores:
        label = plain_label(f"validation {kind.label}", 40)
        axes.plot(positions, kind.scale * np.array(validation_scores), ":x", color="0.45", markersize=5, label=label)
    if marked_index is not None:
        axes.axvspan(marked_index - 0.3, marked_index + 0.3, color="C0", alpha=0.08, linewidth=0)

    name_points(axes, positions, names, _MOST_TICK_LABELS)
    axes.set_ylabel(plain_label(kind.unit or kind.label))
    style_score_axes(axes)
    axes.legend(frameon=False)
    return figure


def confusion_figure(matrix: np.ndarray, class_names: Sequence[str]) -> Figure:
    """Return a heat map whose rows are the true classes, shaded by their share. A small one also shows the counts."""
    class_count = len(class_names)
    is_small = class_count <= _MOST_CLASSES_WITH_COUNTS
    side = min(max(0.42 * class_count, 3.2), 9)
    figure = Figure(figsize=(side + 1.2, side))
    axes = figure.subplots()
    shares = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    figure.colorbar(image, label="% of the true class", shrink=0.8)

    if class_count <= _MOST_TICK_LABELS:
        ticks = range(class_count)
        labels = [plain_label(name) for name in class_names]
        font_size = 9 if is_small else 7
        rotation = 45 if is_small else 90
        axes.set_xticks(
            ticks, labels, ha="right", va="center", size=font_size, rotation=rotation, rotation_mode="anchor"
        )
        axes.set_yticks(ticks, labels, size=font_size)
    if is_small and matrix.max() < _COUNT_TOO_WIDE:
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 55 else "0.2"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", size=8, color=colour)
    axes.set(xlabel="predicted class", ylabel="true class")
    return figure


def name_points(axes: Axes, positions: Sequence[float], names: Sequence[str], most: int) -> None:
    """Label the x axis with at most `most` of the names, slanted if they are long."""
    step = math.ceil(len(names) / most)
    labels = [plain_label(name) for name in names[::step]]
    if len(names) * max(map(len, labels)) > most:
        axes.set_xticks(positions[::step], labels, rotation=45, ha="right")
    else:
        axes.set_xticks(positions[::step], labels)
