"""Target: what is predicted, how its column is read, and how a prediction of it is scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import datasets
import numpy as np

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params, Scores
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.draws import members_of
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import cells_of
from cmc_eval.errors import InputError, first_line, unknown_name
from cmc_eval.findings import Finding, caveat, report
from cmc_eval.targets.outputs import ARRAY_KINDS, OutputKind, score_inputs
from cmc_eval.targets.score_functions import call_score_function

Prediction = TypeVar("Prediction")  # what a method gives for some examples, such as an array of logits


class ValidationScore(NamedTuple):
    """What validation maximises: the selection score, with its sign turned where lower is better."""

    score: float
    tiebreak: float = 0.0


@dataclass(frozen=True)
class Outcome:
    """How a prediction fared on some examples.

    Attributes:
        statistics: By score key, with a row for each example. The engine adds those of scores that have a function.
        items: Arrays with a row for each example, which are kept as `Result.outcomes`.
        tiebreak: Where two candidates have the same validation score, the higher wins.
        details: Anything else that the target's `describe` or `sections` needs.
    """

    statistics: dict[str, ScoreStatistics] = field(default_factory=dict)
    items: dict[str, np.ndarray] = field(default_factory=dict)
    tiebreak: float = 0.0
    details: Params = field(default_factory=dict)

    @property
    def scores(self) -> Scores:
        return {key: statistics.score for key, statistics in self.statistics.items()}


class Target(ABC, Generic[Prediction]):
    """What is predicted. A subclass sets `name`, `column`, `kind` and `scores`, and has `parse` and `baseline`.

    The `kind` says which methods can fit it, and what its truth and predictions are:

    - "class": the truth is an index into `names`, and a prediction has a logit for each of them.
    - "tags": the truth has a boolean for each of `names`, and a prediction a logit.
    - "number": the truth has a number for each of `names`, and so has a prediction.

    A target holds no truth. It sees examples only when the engine hands it some.
    """

    name: ClassVar[str]
    kind: ClassVar[str]
    column: str = "label"
    scores: Sequence[Score]  # the main one first
    names: Sequence[str] = ()  # of the classes, tags or numbers
    task: str = ""  # names the run for readers; the default is `name`
    output_kind: OutputKind = "probabilities"  # the engine sets these two, by the run's method
    tunes_penalty = False
    has_answers: ClassVar[bool] = True  # which a pre-trained encoder could have seen
    answer_views: ClassVar[tuple[str, ...]] = ()  # views that are made from the truth, which an encoder must not read
    caveat_in_16_bits: ClassVar[Finding | None] = None  # for features that were computed or stored so

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        self.dataset = dataset
        self.options = options
        self.task = self.task or self.name
        if self.kind == "number" and not self.names:
            self.names = (self.column,)
        main_key = options.get("main_score") or self.scores[0].key
        scores = self._with_added_scores(options.get("scores") or ())  # type: ignore[arg-type]
        if main_key not in [score.key for score in scores]:
            raise unknown_name("main score", main_key, [score.key for score in scores])
        main, *others = sorted(scores, key=lambda score: score.key != main_key)
        self.scores = [replace(main, secondary=False), *others]
        by_key = {score.key: score for score in self.scores}
        selected = options.get("select") or self.scores[0].key
        if selected not in by_key:
            raise unknown_name("score to select by", selected, by_key)
        self.selection_score = by_key[selected]

    # Reading

    @classmethod
    def check_dataset(cls, data: Mapping[str, datasets.Dataset], options: Options) -> None:
        """Refuse a dataset for which the target could not be made."""

    def parse(self, cell: Any) -> Any:
        """Return one row's truth from its cell, which is text where it comes from a table. Raise ValueError if bad."""
        raise NotImplementedError(f"{type(self).__name__} needs a method parse(cell), or read(split).")

    def read(self, split: Split) -> Examples:
        """Return the split's items with their checked truth."""
        values = []
        for row, cell in enumerate(cells_of(split.dataset, self.column)):
            try:
                values.append(self._checked_truth(self.parse(cell)))
            except (ValueError, LookupError, TypeError) as error:
                item = split.all_rows().name_of(row)
                raise InputError(
                    f"{item} of {split.name} has {cell!r:.60} as its {self.column}: {first_line(error)}. "
                    "Correct it, or remove the row."
                ) from error
        return split.all_rows(np.array(values))

    def texts(self, examples: Examples) -> Sequence[str]:
        """Return the texts that an image-text model is to match with these images, if the target has any."""
        return ()

    def check(self, train: Examples, test: Examples) -> None:
        """Refuse, or report, what is odd about the two. `train` is empty where nothing is trained."""

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        """Return a further test set's rows with their truth in this run's terms, and its classes if it lacks some."""
        return rows, ()

    def fingerprint_arrays(self, examples: Examples, is_test: bool) -> list[np.ndarray]:
        """Return what the record's fingerprints hash. Runs are paired where that of their test split is equal."""
        arrays = [content_digests(examples, is_test), examples.truth]
        if is_test:
            names = examples.rows if examples.group_names is None else examples.group_names
            arrays.append(np.unique(names, return_inverse=True)[1].astype(np.int64))
        return arrays

    # Splitting

    def strata(self, examples: Examples) -> np.ndarray:
        """Return each item's stratum. Validation takes its share of each, and nothing of stratum -1."""
        return examples.truth if self.kind == "class" else np.zeros(len(examples), np.int64)

    def class_members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        """Return each class's name with the indices of its examples, from which `--shots` draws."""
        if self.kind == "class":
            return list(zip(self.names, members_of(examples.truth, len(self.names)), strict=True))
        if self.kind == "tags":
            return [
                (name, np.flatnonzero(has_tag == 1)) for name, has_tag in zip(self.names, examples.truth.T, strict=True)
            ]
        return [("all", np.arange(len(examples)))]

    # Scoring

    @abstractmethod
    def baseline(self, train: Examples, examples: Examples) -> Prediction:
        """Return the best constant answer that `train` suggests, as a prediction for each of `examples`."""

    def evaluate(self, examples: Examples, prediction: Prediction, train: Examples) -> Outcome:
        """Return the statistics of the scores that have no function. `train` is what the prediction was learnt from."""
        truth, predicted = score_inputs(self.kind, examples.truth, np.asarray(prediction), "prediction")
        return Outcome(items={"truth": truth, "prediction": predicted})

    def validation_scores(
        self, examples: Examples, predictions: Sequence[Prediction], train: Examples
    ) -> list[ValidationScore | None]:
        """Return the score of each candidate's prediction, or None for one that diverged."""
        scores: list[ValidationScore | None] = []
        for prediction in predictions:
            if not np.isfinite(np.asarray(prediction)).all():
                scores.append(None)
                continue
            outcome = self.evaluate(examples, prediction, train)
            scores.append(self.validation_score(examples, prediction, outcome))
        return scores

    def validation_score(self, examples: Examples, prediction: Prediction, outcome: Outcome) -> ValidationScore:
        score = self.selection_score
        if score.function is None:
            if score.key not in outcome.statistics:  # as AUROC has no value on items of one class
                score = next(other for other in self.scores if other.key in outcome.statistics)
            return ValidationScore(score.sign * outcome.statistics[score.key].score, outcome.tiebreak)
        truth, output = score_inputs(self.kind, examples.truth, np.asarray(prediction), score.needs)
        value = call_score_function(score, truth, output, where="the validation items")
        # A correlation, say, is undefined for a candidate whose answer is constant.
        return ValidationScore(-np.inf if np.isnan(value) else score.sign * value, outcome.tiebreak)

    def calibrate(self, validation: Examples, prediction: Prediction) -> dict[str, float]:
        """Return what is fitted to a candidate's outputs on validation, such as a temperature or a threshold."""
        return {}

    def evaluate_calibrated(
        self, examples: Examples, prediction: Prediction, calibration: Mapping[str, np.ndarray]
    ) -> dict[str, ScoreStatistics]:
        """Return the statistics of the `optional` scores that need what `calibrate` gave.

        `calibration` has each value once for every example, as it differs between folds. Without validation it is
        empty.
        """
        return {}

    # Describing

    def in_words(self) -> str | None:
        """Return what is predicted, for the line that says what was read. None stands for the dataset's classes."""
        return f"the column {self.column!r}"

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        """Return additions to the record's `dataset`, `protocol`, `validation` and `details`, under those keys."""
        return {}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Prediction]) -> list[Section]:
        """Return what the report shows below the scores."""
        return []

    def _with_added_scores(self, added: Sequence[Score]) -> tuple[Score, ...]:
        if added and self.kind not in ARRAY_KINDS:
            raise InputError(
                f"--scores applies to classes, tags and numbers, and this run's task is {self.task}. Leave it out."
            )
        added_keys = {score.key for score in added}
        # The user's own AUROC, say, takes the place of ours.
        scores = (*(score for score in self.scores if not (score.optional and score.key in added_keys)), *added)
        keys = [score.key for score in scores]
        for score in scores:
            if keys.count(score.key) > 1:
                raise InputError(f"The run has two scores with the key {score.key!r}. Give yours another.")
            if score.needs == "probabilities" and self.kind == "number":
                raise InputError(f"The score {score.key} needs probabilities, and numbers have none. Leave it out.")
        return scores

    def _checked_truth(self, value: Any) -> Any:
        if self.kind == "class":
            if not isinstance(value, int | np.integer) or not 0 <= value < len(self.names):
                raise ValueError(f"parse gives {value!r:.40}, which is no index into its {len(self.names)} names")
            return int(value)
        if self.kind not in ARRAY_KINDS:
            return value
        vector = np.atleast_1d(np.asarray(value, np.float64))
        if vector.shape != (len(self.names),) or not np.isfinite(vector).all():
            raise ValueError(f"parse gives {value!r:.40}, not a finite number for each of {', '.join(self.names)}")
        return vector.astype(bool) if self.kind == "tags" else vector


def content_digests(examples: Examples, is_test: bool) -> np.ndarray:
    """Return a hash of each item. For test it leaves out other views, so that encoders of any views are paired."""
    digests = examples.split.digests if is_test else examples.split.input_digests
    return digests[examples.rows]


def report_classes(code: str, labels: np.ndarray, names: Sequence[str], what: str) -> None:
    """Report a caveat that lists these classes, if there are any."""
    if len(labels):
        listed = ", ".join(repr(names[label]) for label in labels[:10])
        report(caveat(code, f"{len(labels)} classes {what}: {listed}."))


AnyTarget = Target[Any]
