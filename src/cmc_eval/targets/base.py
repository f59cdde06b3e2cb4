"""Target: what is predicted, and how a prediction of it is judged."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import datasets
import numpy as np

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.divisions import split_to_score
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.errors import unknown_name
from cmc_eval.findings import caveat, report
from cmc_eval.job import Job

Prediction = TypeVar("Prediction")  # what a method gives for some examples, such as an array of logits
Merit = tuple[float, float]  # what validation maximises
Facts = dict[str, object]  # for the record, as JSON values


@dataclass(frozen=True)
class Outcome:
    """How a prediction fared. The tallies, by score, have a row for each of the examples."""

    statistics: dict[str, ScoreStatistics]
    items: dict[str, np.ndarray] = field(default_factory=dict)  # kept as `Result.outcomes`
    tiebreak: float = 0.0  # where the main score is equal, the higher wins
    details: Facts = field(default_factory=dict)

    @property
    def scores(self) -> dict[str, float]:
        return {key: tally.score for key, tally in self.statistics.items()}


class Target(ABC, Generic[Prediction]):
    task: str  # names the run for readers; nothing depends on it
    scores: Sequence[Score]  # the main one first
    column: str = "label"  # that holds the truth
    has_answers = True  # which a pre-trained encoder could have seen
    answer_views: ClassVar[tuple[str, ...]] = ()  # those made from the truth, which an encoder must not read

    def __init__(self, job: Job) -> None:
        self.job = job
        if (asked := job.options.get("select")) not in (None, *(keys := [kind.key for kind in self.scores])):
            raise unknown_name("score to select by", str(asked), keys)

    @abstractmethod
    def read(self, split: Split) -> Examples:
        """The split's items with their checked truth."""

    @abstractmethod
    def judge(self, examples: Examples, prediction: Prediction, taught: Examples) -> Outcome:
        """`taught` are the examples that the prediction was learnt from."""

    @abstractmethod
    def baseline(self, taught: Examples, examples: Examples) -> Prediction:
        """The best constant answer that `taught` suggests, given for each of `examples`."""

    @property
    def deciding(self) -> Score:
        """The score that validation chooses by."""
        return next((kind for kind in self.scores if kind.key == self.job.options.get("select")), self.scores[0])

    def adopt(self, rows: datasets.Dataset, facts: DatasetFacts) -> tuple[datasets.Dataset, tuple[int, ...]]:
        """A further test set's rows with their truth in this run's terms; and its classes, if it has only some."""
        return rows, ()

    def among(self, prediction: Prediction, classes: Sequence[int]) -> Prediction:
        """With only those of `classes`, if there are any, able to win."""
        return prediction

    def scored_split(self, data: Mapping[str, datasets.Dataset]) -> str:
        """Where nothing is trained."""
        return split_to_score(data, self.job.facts.name, self.job.options.get("split"))

    def merit(self, outcome: Outcome) -> Merit:
        main = self.deciding
        return main.sign * outcome.statistics[main.key].score, outcome.tiebreak

    def merits(self, examples: Examples, predictions: Sequence[Prediction], taught: Examples) -> list[Merit | None]:
        """Of candidates on validation; None for one that diverged. This one takes arrays."""
        return [
            self.merit(self.judge(examples, each, taught)) if np.isfinite(np.asarray(each)).all() else None
            for each in predictions
        ]

    def in_words(self) -> str | None:
        """What is predicted, for the line that says what was read; None for the dataset's own classes."""
        return None

    def check(self, train: Examples, test: Examples) -> None:
        """Refuse, or note, what is odd about the two."""

    def strata(self, examples: Examples) -> np.ndarray:
        """Validation takes its share of each stratum, and nothing of stratum -1."""
        return np.zeros(len(examples), np.int64)

    def members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        """Each class's name and examples, of which `--shots` draws."""
        return [("all", np.arange(len(examples)))]

    def identity(self, examples: Examples, is_scored: bool) -> list[np.ndarray]:
        """What the record's fingerprints hash. Runs are paired where that of their test split is equal."""
        groups = examples.rows if examples.groups is None else examples.groups
        numbers = np.unique(groups, return_inverse=True)[1].astype(np.int64)
        digests = examples.split.digests if is_scored else examples.split.inputs
        return [digests[examples.rows], examples.truth, *[numbers] * is_scored]

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        """Additions to the record's `dataset`, `protocol` and `details`."""
        return {}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Prediction]) -> list[Section]:
        """What the report shows below the scores."""
        return []

    def report_classes(self, code: str, labels: np.ndarray, names: Sequence[str], what: str) -> None:
        if len(labels):
            listed = ", ".join(repr(names[label]) for label in labels[:10])
            report(caveat(code, f"{len(labels)} classes {what}: {listed}."))


class VectorTarget(Target[np.ndarray]):
    """One whose prediction is an array with a column for each of `names`, and a row per item or per clip."""

    names: Sequence[str]
    problem_type: str | None = None  # as transformers' configs name it


def clips_averaged(rows: np.ndarray, items: int) -> np.ndarray:
    return rows if len(rows) == items else rows.reshape(items, -1, rows.shape[1]).mean(axis=1)


def mean_scores(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {key: statistics.fmean(each[key] for each in runs) for key in (runs[0] if runs else ())}
