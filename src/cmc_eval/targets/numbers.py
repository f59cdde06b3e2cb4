"""One number or several for each image or video. With several, each score is their mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import datasets
import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Picture, Section, Table
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info, report
from cmc_eval.job import Job
from cmc_eval.report.charts import as_svg, plain_label
from cmc_eval.targets.base import Facts, Outcome, VectorTarget, clips_averaged
from cmc_eval.targets.classes_report import item_picture

_MOST_CHARTS = 6
_MOST_POINTS = 2000
_MISTAKES = 12


class Numbers(VectorTarget):
    task, column, problem_type = "regression", "numbers", "regression"
    scores = (
        Score("r2", "R²", "", bounds=(-math.inf, 1)),
        Score("rmse", "RMSE", "", higher_is_better=False, bounds=(0, math.inf)),
        Score("mae", "MAE", "", higher_is_better=False, bounds=(0, math.inf)),
    )

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        first = next(iter(job.data[0].values())).select_columns("numbers")[0]["numbers"] or ()
        self.names = job.facts.number_names or tuple(f"number {at}" for at in range(len(first)))

    def read(self, split: Split) -> Examples:
        cells = column_values(split.dataset, "numbers").combine_chunks()
        values = pc.list_flatten(cells).to_numpy(zero_copy_only=False)
        odd = pc.list_value_length(cells).fill_null(0).to_numpy() != len(self.names)
        if odd.any() or (odd := ~np.isfinite(values.reshape(len(cells), -1)).all(axis=1)).any():
            raise InputError(f"Row {odd.argmax()} of {split.name} does not hold {len(self.names)} finite numbers.")
        return Examples(split, np.arange(len(cells)), values.reshape(len(cells), -1))

    def in_words(self) -> str:
        return counted(self.names, "numbers") if len(self.names) > 1 else self.names[0]

    def check(self, train: Examples, test: Examples) -> None:
        for part in (train, test):
            if len(constant := np.flatnonzero(np.ptp(part.truth, axis=0) == 0)):
                raise InputError(
                    f"{self.names[constant[0]]!r} is {part.truth[0, constant[0]]:g} throughout {part.split.name}, so "
                    "there is nothing to explain. Add items that differ, or leave the column out."
                )
        steps = np.spacing(np.abs(train.truth).max(axis=0).astype(np.float32))
        for at in np.flatnonzero(steps > 0.01 * train.truth.std(axis=0)).tolist():
            report(
                info(
                    "probe_rounds",
                    f"{self.names[at]!r} is large beside its spread, so the saved probe, in float32, gives it only to "
                    f"the nearest {steps[at]:.2g}. The scores are exact. Subtract a constant to avoid this.",
                )
            )

    def judge(self, examples: Examples, prediction: np.ndarray, taught: Examples) -> Outcome:
        predicted, truth = clips_averaged(prediction, len(examples)).astype(np.float64), examples.truth
        errors, ones = predicted - truth, np.ones(truth.shape)
        squared = ScoreStatistics(np.square(errors), ones, repeats=truth.shape[1], reduction="root")
        tallies = {
            "r2": explained_variance(errors, truth),
            "rmse": squared,
            "mae": replace(squared, hits=np.abs(errors), reduction="mean"),
        }
        return Outcome(tallies, {"truth": truth, "prediction": predicted}, -squared.score)

    def baseline(self, taught: Examples, examples: Examples) -> np.ndarray:
        return np.tile(taught.truth.mean(axis=0), (len(examples), 1))

    def adopt(self, rows: datasets.Dataset, facts: DatasetFacts) -> tuple[datasets.Dataset, tuple[int, ...]]:
        if len(self.names) > 1 and facts.number_names and tuple(self.names) != facts.number_names:
            raise InputError(
                f"{facts.name} has the numbers {some(facts.number_names)}, not {some(self.names)} in that order."
            )
        return rows, ()

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        return {"details": {"numbers": self._by_number(outcome)}}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        truth, predicted, dataset = test.truth, outcome.items["prediction"], test.as_dataset()
        rows = [
            [each["name"], *(kind.show(each[kind.key]) for kind in self.scores)] for each in self._by_number(outcome)
        ]
        table = Table(["number", *(kind.title for kind in self.scores)], rows) if len(rows) > 1 else None
        misses, pictures = np.abs(predicted - truth) / truth.std(axis=0), []
        for row in np.argsort(-misses.max(axis=1), kind="stable")[:_MISTAKES].tolist():
            at = int(misses[row].argmax())
            lines = [
                f"{self.names[at]}: {truth[row, at]:.4g}",
                f"predicted: {predicted[row, at]:.4g}",
                test.name_of(row),
            ]
            pictures.append(Picture(item_picture(dataset[row]), lines))
        chart = as_svg(self._scatter(truth, predicted))
        return [
            Section("Prediction against truth", "On the line, the two are equal.", chart=chart, table=table),
            Section("Largest errors", pictures=pictures, wide_pictures="video" in dataset.features),
        ]

    def _by_number(self, outcome: Outcome) -> list[dict]:
        return [
            {"name": name, **{key: tally.column(at).score for key, tally in outcome.statistics.items()}}
            for at, name in enumerate(self.names)
        ]

    def _scatter(self, truth: np.ndarray, predicted: np.ndarray) -> Figure:
        count, step = min(len(self.names), _MOST_CHARTS), -(-len(truth) // _MOST_POINTS)
        across, down = min(count, 3), -(-count // 3)
        figure = Figure(figsize=(min(4.5 * across, 10), 4 if count == 1 else 3.3 * down), layout="constrained")
        for at in range(count):
            axes = figure.add_subplot(down, across, at + 1)
            axes.scatter(truth[::step, at], predicted[::step, at], s=10, alpha=0.6, linewidths=0)
            axes.axline((truth[0, at], truth[0, at]), slope=1, color="0.5", linewidth=0.8)
            axes.set(xlabel=plain_label(f"true {self.names[at]}"), ylabel="predicted")
            axes.spines[["top", "right"]].set_visible(False)
        return figure


def explained_variance(errors: np.ndarray, truth: np.ndarray) -> ScoreStatistics:
    """R². As in scikit-learn, it is 0 for a constant truth, which a small validation part may be."""
    count, squared, spread = len(truth), np.square(errors), np.square(truth - truth.mean(axis=0))

    def r2(unexplained: np.ndarray, total: np.ndarray) -> np.ndarray:
        varies = total > 1e-12 * spread.sum(axis=0)
        return 1 - np.divide(unexplained, total, out=np.ones(unexplained.shape), where=varies)

    whole = r2(squared.sum(axis=0), spread.sum(axis=0))
    without = r2(squared.sum(axis=0) - squared, spread.sum(axis=0) - spread * count / max(count - 1, 1))
    return replace(ScoreStatistics.linearised(whole, whole - without, np.ones(truth.shape)), repeats=truth.shape[1])
