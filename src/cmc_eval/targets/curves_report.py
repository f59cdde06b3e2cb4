"""The report's ROC, precision-recall and reliability curves."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.figure import Figure

from cmc_eval.core.sections import Section
from cmc_eval.report.charts import Chart, plain_label, style_score_axes
from cmc_eval.targets.probability_scores import BINS, confidence_bins

_MOST_CURVES = 10
_MOST_POINTS = 400
_GAP = {"wspace": 0.3}  # fixed, as a layout engine would draw each figure twice more


def ranking_section(
    names: Mapping[int, str],
    *,
    truth_of: Callable[[int], np.ndarray],
    values_of: Callable[[int], np.ndarray],
    is_cross_validated: bool,
) -> Section:
    """Return both curves for the classes or tags that `names` has by id. A truth is NaN where it is unknown."""
    positives = {label: np.count_nonzero(truth_of(label) == 1) for label in names}
    usable = [label for label in names if positives[label] and (truth_of(label) == 0).any()]
    drawn = sorted(usable, key=lambda label: -positives[label])[:_MOST_CURVES]

    figure = Figure(figsize=(8.6, 3.6))
    roc, precision_recall = figure.subplots(1, 2, gridspec_kw=_GAP)
    roc.plot([0, 100], [0, 100], ":", color="0.6")
    lines = []
    for label in drawn:
        false_rates, recalls, precisions = 100 * _curve_points(values_of(label), truth_of(label))
        lines += roc.plot([0, *false_rates], [0, *recalls], linewidth=1.3)
        precision_recall.step([0, *recalls], [precisions[0], *precisions], where="pre", linewidth=1.3)
    roc.set(xlabel="false positive rate, %", ylabel="sensitivity, %")
    precision_recall.set(xlabel="recall, %", ylabel="precision, %", ylim=(-2, 102))
    for axes in (roc, precision_recall):
        style_score_axes(axes)
    labels = [plain_label(names[label]) for label in drawn]
    precision_recall.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    text = "Each curve finds one class or tag among all the other items."
    if len(drawn) < len(usable):
        text += f" The {len(drawn)} commonest of {len(usable):,} are drawn."
    if is_cross_validated:
        text += " The curves pool the folds, while the scores are taken within each."
    return Section("ROC and precision-recall curves", text, chart=Chart(figure))


def _curve_points(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the false positive rates, the recalls and the precisions, from the highest threshold down."""
    is_known = ~np.isnan(truth)
    step_of_item = np.unique(-values[is_known], return_inverse=True)[1]
    found = np.bincount(step_of_item, truth[is_known]).cumsum()
    called = np.bincount(step_of_item).cumsum()
    points = np.stack([(called - found) / (called[-1] - found[-1]), found / found[-1], found / called])
    # Evenly along the ROC curve, as a rare class's items all lie in its first few steps.
    distances = points[0] + points[1]
    kept = np.searchsorted(distances, np.linspace(0, distances[-1], _MOST_POINTS))
    return points[:, np.unique(kept)]


def reliability_section(confidence: np.ndarray, is_right: np.ndarray) -> Section:
    bins = confidence_bins(confidence)
    counts = np.bincount(bins, minlength=BINS)
    is_filled = counts > 0
    mean_confidence = np.bincount(bins, confidence, BINS)[is_filled] / counts[is_filled]
    accuracy = np.bincount(bins, is_right, BINS)[is_filled] / counts[is_filled]

    figure = Figure(figsize=(8, 3.2))
    curve, histogram = figure.subplots(1, 2, sharex=True, gridspec_kw=_GAP)
    curve.plot([0, 100], [0, 100], ":", color="0.6")
    curve.plot(100 * mean_confidence, 100 * accuracy, marker="o", markersize=4)
    curve.set(xlabel="confidence, %", ylabel="accuracy, %")
    histogram.stairs(counts, np.linspace(0, 100, BINS + 1), fill=True, color="0.6")
    histogram.set(xlabel="confidence, %", ylabel="test items")
    for axes in (curve, histogram):
        style_score_axes(axes)

    text = (
        f"Accuracy in {BINS} equal bins of confidence, with no temperature. Below the diagonal, the probe is too sure."
    )
    return Section("Reliability", text, chart=Chart(figure))
