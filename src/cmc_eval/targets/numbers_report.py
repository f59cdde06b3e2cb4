"""What the report shows of a regression: prediction against truth, and the largest errors."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Picture, Section, Table
from cmc_eval.data.examples import Examples
from cmc_eval.report.charts import Chart, plain_label
from cmc_eval.targets.classes_report import item_picture

_MOST_CHARTS = 6
_MOST_POINTS = 2000
_MISTAKES = 12


def regression_sections(
    test: Examples, predicted: np.ndarray, by_number: Sequence[Params], scores: Sequence[Score]
) -> list[Section]:
    names = [number["name"] for number in by_number]
    table = None
    if len(by_number) > 1:
        rows = [[number["name"], *(score.show(number[score.key]) for score in scores)] for number in by_number]
        table = Table(["number", *(score.title for score in scores)], rows)
    chart = Chart(_scatter_plots(test.truth, predicted, names))
    return [
        Section("Prediction against truth", "On the line, the two are equal.", chart=chart, table=table),
        _largest_errors(test, predicted, names),
    ]


def _largest_errors(test: Examples, predicted: np.ndarray, names: Sequence[str]) -> Section:
    dataset = test.as_dataset()
    errors = np.abs(predicted - test.truth) / test.truth.std(axis=0)
    pictures = []
    for row in np.argsort(-errors.max(axis=1), kind="stable")[:_MISTAKES].tolist():
        column = int(errors[row].argmax())
        caption = [
            f"{names[column]}: {test.truth[row, column]:.4g}",
            f"predicted: {predicted[row, column]:.4g}",
            test.name_of(row),
        ]
        pictures.append(Picture(item_picture(dataset, row), caption))
    return Section("Largest errors", pictures=pictures, wide_pictures="video" in dataset.features)


def _scatter_plots(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> Figure:
    count = min(len(names), _MOST_CHARTS)
    across = min(count, 3)
    down = math.ceil(count / 3)
    step = math.ceil(len(truth) / _MOST_POINTS)
    figure = Figure(figsize=(min(4.5 * across, 10), 4 if count == 1 else 3.3 * down), layout="constrained")
    for column in range(count):
        axes = figure.add_subplot(down, across, column + 1)
        axes.scatter(truth[::step, column], predicted[::step, column], s=10, alpha=0.6, linewidths=0)
        axes.axline((truth[0, column], truth[0, column]), slope=1, color="0.5", linewidth=0.8)
        axes.set(xlabel=plain_label(f"true {names[column]}"), ylabel="predicted")
        axes.spines[["top", "right"]].set_visible(False)
    return figure
