"""One number or several for each image or video. With several, each score is their mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import datasets
import numpy as np
import pyarrow.compute as pc

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info, report
from cmc_eval.targets.base import Outcome, Target
from cmc_eval.targets.numbers_report import regression_sections
from cmc_eval.targets.outputs import average_clips

_SCORES = (
    Score("r2", "R²", "", bounds=(-math.inf, 1)),
    Score("rmse", "RMSE", "", higher_is_better=False, bounds=(0, math.inf)),
    Score("mae", "MAE", "", higher_is_better=False, bounds=(0, math.inf)),
)


class Numbers(Target[np.ndarray]):
    name = kind = "number"
    task = "regression"
    column = "numbers"
    scores = _SCORES

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        self.names = dataset.number_names
        super().__init__(dataset, options)

    def read(self, split: Split) -> Examples:
        cells = column_values(split.dataset, "numbers").combine_chunks()
        values = pc.list_flatten(cells).to_numpy(zero_copy_only=False)
        is_bad = pc.list_value_length(cells).fill_null(0).to_numpy() != len(self.names)
        if not is_bad.any():
            values = values.reshape(len(cells), -1)
            is_bad = ~np.isfinite(values).all(axis=1)
        if is_bad.any():
            raise InputError(f"Row {is_bad.argmax()} of {split.name} does not hold {len(self.names)} finite numbers.")
        return split.all_rows(values)

    def check(self, train: Examples, test: Examples) -> None:
        for part in (train, test):
            is_constant = np.ptp(part.truth, axis=0) == 0
            if is_constant.any():
                column = int(is_constant.argmax())
                raise InputError(
                    f"{self.names[column]!r} is {part.truth[0, column]:g} throughout {part.split.name}, so "
                    "there is nothing to explain. Add items that differ, or leave the column out."
                )
        float32_steps = np.spacing(np.abs(train.truth).max(axis=0).astype(np.float32))
        for column in np.flatnonzero(float32_steps > 0.01 * train.truth.std(axis=0)).tolist():
            message = (
                f"{self.names[column]!r} is large beside its spread, so the saved probe, in float32, gives it only to "
                f"the nearest {float32_steps[column]:.2g}. The scores are exact. Subtract a constant to avoid this."
            )
            report(info("probe_rounds", message))

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        if len(self.names) > 1 and facts.number_names and tuple(self.names) != facts.number_names:
            raise InputError(
                f"{facts.name} has the numbers {some(facts.number_names)}, not {some(self.names)} in that order."
            )
        return rows, ()

    def baseline(self, train: Examples, examples: Examples) -> np.ndarray:
        return np.tile(train.truth.mean(axis=0), (len(examples), 1))

    def evaluate(self, examples: Examples, prediction: np.ndarray, train: Examples) -> Outcome:
        truth = examples.truth
        predicted = average_clips(prediction, len(examples)).astype(np.float64)
        errors = predicted - truth
        rmse = ScoreStatistics(np.square(errors), np.ones(truth.shape), repeats=truth.shape[1], reduction="root")
        mae = replace(rmse, hits=np.abs(errors), reduction="mean")
        return Outcome(
            statistics={"r2": explained_variance(errors, truth), "rmse": rmse, "mae": mae},
            items={"truth": truth, "prediction": predicted},
            tiebreak=-rmse.score,
        )

    def in_words(self) -> str:
        return counted(self.names, "numbers") if len(self.names) > 1 else self.names[0]

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {"details": {"numbers": self._scores_by_number(outcome)}}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        return regression_sections(test, outcome.items["prediction"], self._scores_by_number(outcome), _SCORES)

    def _scores_by_number(self, outcome: Outcome) -> list[Params]:
        rows = []
        for column, name in enumerate(self.names):
            scores = {score.key: outcome.statistics[score.key].column(column).score for score in _SCORES}
            rows.append({"name": name, **scores})
        return rows


def explained_variance(errors: np.ndarray, truth: np.ndarray) -> ScoreStatistics:
    """Return the statistics of R². As in scikit-learn, it is 0 where the truth is constant."""
    count = len(truth)
    squared_errors = np.square(errors)
    squared_deviations = np.square(truth - truth.mean(axis=0))
    error_sums = squared_errors.sum(axis=0)
    deviation_sums = squared_deviations.sum(axis=0)

    def r2(unexplained: np.ndarray, total: np.ndarray) -> np.ndarray:
        varies = total > 1e-12 * deviation_sums
        return 1 - np.divide(unexplained, total, out=np.ones(unexplained.shape), where=varies)

    scores = r2(error_sums, deviation_sums)
    without_item = r2(error_sums - squared_errors, deviation_sums - squared_deviations * count / max(count - 1, 1))
    statistics = ScoreStatistics.linearised(scores, scores - without_item, np.ones(truth.shape))
    return replace(statistics, repeats=truth.shape[1])
