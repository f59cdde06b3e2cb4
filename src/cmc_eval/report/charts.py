"""Charts as SVG data URIs. Labels stay text, so browsers draw any script and nothing is read as a formula."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cmc_eval.core.record import Record, deciding_kind, score_kinds
from cmc_eval.core.score import Score
from cmc_eval.core.sections import data_uri
from cmc_eval.report.summary import printable, scored_split

_MOST_TICK_LABELS = 51


def as_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cmc-eval"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # only measured here; the browser has the fonts
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def plain_label(text: str, length: int = 28) -> str:
    text = printable(text)
    return (text if len(text) <= length else text[: length - 1] + "…").replace("$", r"\$")


def layer_figure(record: Record) -> Figure:
    """Test scores by layer with their intervals, and the validation score that chose among them."""
    layers, names = record.layers, [layer["name"] for layer in record.layers]
    main, deciding = next(iter(score_kinds(record).values())), deciding_kind(record)
    kind = deciding if all(layer["validation"] for layer in layers) else main
    points = [(layer["test"][kind.key], layer["intervals"][kind.key]) for layer in layers]
    validation = [layer["validation"][kind.key] for layer in layers if layer["validation"]]
    marked = names.index(record.selected_layer) if record.selected_layer in names else None
    return curve_figure(kind, names, points, validation, marked, split=scored_split(record))


def curve_figure(
    kind: Score,
    names: Sequence[str],
    points: Sequence[tuple[float, Sequence[float] | None]],
    validation: Sequence[float] = (),
    marked: int | None = None,
    places: Sequence[float] | None = None,
    split: str = "test",
) -> Figure:
    """Test scores with their intervals, one for each of `names`. One that has no interval gets no bar."""
    figure = Figure(figsize=(8, 3.4))
    axes, places = figure.subplots(), places or range(len(names))
    scores = kind.scale * np.array([score for score, _ in points])
    ends = np.array([interval or (np.nan, np.nan) for _, interval in points])
    errors = np.abs(kind.scale * ends.T - scores)
    axes.errorbar(
        places, scores, errors, marker="o", markersize=4, capsize=3, label=plain_label(f"{split} {kind.label}")
    )
    if len(validation) == len(names):
        label = plain_label(f"validation {kind.label}", 40)
        axes.plot(places, kind.scale * np.array(validation), ":x", color="0.45", markersize=5, label=label)
    if marked is not None:
        axes.axvspan(marked - 0.3, marked + 0.3, color="C0", alpha=0.08, linewidth=0)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 60 else {}
    step = -(-len(names) // _MOST_TICK_LABELS)
    axes.set_xticks(places[::step], [plain_label(name) for name in names[::step]], **slant)
    axes.set_ylabel(plain_label(kind.unit or kind.label))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def confusion_figure(matrix: np.ndarray, class_names: Sequence[str]) -> Figure:
    """Rows are true classes, shaded by their share; small matrices also show the counts."""
    count = len(class_names)
    side = min(max(0.42 * count, 3.2), 9)
    figure = Figure(figsize=(side + 1.2, side))
    axes = figure.subplots()
    shares = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    figure.colorbar(image, label="% of the true class", shrink=0.8)
    if count <= _MOST_TICK_LABELS:
        labels, size = [plain_label(name) for name in class_names], 9 if count <= 20 else 7
        slant: dict[str, Any] = {"rotation": 90 if count > 20 else 45, "rotation_mode": "anchor"}
        axes.set_xticks(range(count), labels, ha="right", va="center", size=size, **slant)
        axes.set_yticks(range(count), labels, size=size)
    if count <= 20 and matrix.max() < 100_000:
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 55 else "0.2"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", size=8, color=colour)
    axes.set(xlabel="predicted class", ylabel="true class")
    return figure
