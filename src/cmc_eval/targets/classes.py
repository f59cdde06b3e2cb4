"""One class for each image or video. A prediction is an array of logits, with a row per item or per clip."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import datasets
import numpy as np
import torch

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.class_matching import match_classes
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, with_column
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.metrics.ranking import true_class_ranks
from cmc_eval.targets.base import Outcome, Target, ValidationScore, report_classes
from cmc_eval.targets.class_values import ClassValues, item_blocks
from cmc_eval.targets.decision_scores import best_threshold, macro_f1, rates_of_decisions
from cmc_eval.targets.outputs import IMPOSSIBLE_LOGIT, average_clips
from cmc_eval.targets.probability_scores import at_temperatures, calibration_error, fit_temperature, log_loss
from cmc_eval.targets.ranking_scores import mean_auroc, mean_average_precision

_RANK_OF_UNKNOWN_CLASS = np.iinfo(np.int32).max


_TOP1 = Score.fraction("top1_accuracy")
_TOP5 = Score.fraction("top5_accuracy")
_PER_CLASS = Score.fraction("mean_per_class_accuracy")
_AUROC = Score("auroc", "AUROC", within_folds=True, optional=True)
_LOG_LOSS = Score("log_loss", "log loss", "", False, (0, math.inf), needs="probabilities", optional=True)
_ECE = Score("ece", "ECE", higher_is_better=False, needs="probabilities", optional=True)
_AT_THRESHOLD = (Score("sensitivity", "sensitivity", optional=True), Score("specificity", "specificity", optional=True))
_AT_TEMPERATURE = (
    replace(_LOG_LOSS, key="calibrated_log_loss", label="calibrated log loss"),
    replace(_ECE, key="calibrated_ece", label="calibrated ECE"),
)
_OF_ANY_CLASSES = (Score("macro_f1", "macro F1", optional=True), _LOG_LOSS, _ECE, *_AT_TEMPERATURE)


def _secondary(*scores: Score) -> list[Score]:
    return [replace(score, secondary=True) for score in scores]


_OF_TWO_CLASSES = (
    _AUROC,
    Score("average_precision", "average precision", within_folds=True, optional=True),
    _TOP1,
    *_secondary(*_AT_THRESHOLD, _PER_CLASS, *_OF_ANY_CLASSES, _TOP5),
)


class Classes(Target[np.ndarray]):
    name = kind = "class"
    scores: Sequence[Score] = (_TOP1, _TOP5, _PER_CLASS, *_secondary(_AUROC, *_OF_ANY_CLASSES))

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        self.names = dataset.class_names
        self.task = "video" if "video" in dataset.columns else "classification"
        self.is_binary = len(self.names) == 2
        if self.is_binary:
            self.scores = _OF_TWO_CLASSES
        else:
            refuse(options, ["positive"], f"to {dataset.name}, which has {len(self.names)} classes and not two")
        super().__init__(dataset, options)

        self._positive = None if "positive" not in options else _index_of(str(options["positive"]), self.names)
        selected = self.selection_score
        if selected.function is None and selected.key in [score.key for score in (*_AT_THRESHOLD, *_AT_TEMPERATURE)]:
            raise InputError(
                f"{selected.key} cannot choose, as it is itself fitted on validation. Give another as --select."
            )

    @property
    def positive(self) -> int:
        """Of two classes, the one that is to be found."""
        return 1 if self._positive is None else self._positive

    @property
    def _tunes_by_loss(self) -> bool:
        """AUROC hardly changes with the penalty, and could choose one under which no item is ever called positive."""
        return self.is_binary and self.tunes_penalty and "select" not in self.options

    def read(self, split: Split) -> Examples:
        return split.all_rows(column_values(split.dataset, "label").to_numpy().astype(np.int64))

    def check(self, train: Examples, test: Examples) -> None:
        train_classes = np.unique(train.truth)
        if len(train_classes) == 1:
            raise InputError(
                f"The train split has one class only, {self.names[train_classes[0]]!r}. A probe needs two or more."
            )
        if self.is_binary and self._positive is None:
            first, second = np.bincount((train if len(train) else test).truth, minlength=2)
            self._positive = int(second <= first)

        if len(train):
            untrained = np.setdiff1d(test.truth, train_classes)
            what = "have test items but no training items, so those count as wrong"
            report_classes("untrained_classes", untrained, self.names, what)
            candidates = train_classes
        else:
            candidates = np.array(self.dataset.class_subset or range(len(self.names)))
        what = "have no test items, so per-class accuracy and its interval omit them"
        report_classes("untested_classes", np.setdiff1d(candidates, test.truth), self.names, what)

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        self._refuse_own_numbering(facts)
        labels = column_values(rows, "label").to_pylist()
        our_label = match_classes(facts.class_names, sorted({*labels, *facts.class_subset}), self.names)
        classes = tuple(sorted(set(our_label.values())))
        if len(classes) < 2:
            raise InputError(f"{facts.name} has one class only, so there would be nothing to choose among.")
        feature = datasets.ClassLabel(names=list(self.names))
        aligned = with_column(rows, "label", [our_label[label] for label in labels], feature)
        return aligned, classes if len(classes) < len(self.names) else ()

    def _refuse_own_numbering(self, facts: DatasetFacts) -> None:
        """A set of some of the classes often numbers them afresh. A class folder's name is the user's own choice."""
        count = len(facts.class_names)
        counts_from_zero = set(facts.class_names) == set(map(str, range(count)))
        if counts_from_zero and count != len(self.names) and facts.layout != "classes":
            raise InputError(
                f"{facts.name} numbers its {count} classes from 0 and does not name them, while {self.dataset.name} "
                f"has {len(self.names)}. Name the classes of both: in a ClassLabel, a classnames.txt or class folders."
            )

    def baseline(self, train: Examples, examples: Examples) -> np.ndarray:
        """Each class is as likely as it is common."""
        counts = np.bincount(train.truth, minlength=len(self.names))
        logits = np.where(counts > 0, np.log(np.maximum(counts, 1)), IMPOSSIBLE_LOGIT).astype(np.float32)
        return np.tile(logits, (len(examples), 1))

    def evaluate(self, examples: Examples, prediction: np.ndarray, train: Examples) -> Outcome:
        outcome = self._accuracies(examples, prediction, train)
        labels = examples.truth
        predicted = outcome.items["prediction"]
        statistics = outcome.statistics | {"macro_f1": macro_f1(labels, predicted)}
        if self.output_kind == "answers":
            return replace(outcome, statistics=statistics)

        values = self._ranking_values(prediction, len(examples))
        columns = ((values.of_class(label), labels == label) for label in self._ranked_classes(labels))
        auroc = mean_auroc(columns, len(labels))
        if auroc is not None:
            statistics["auroc"] = auroc
            if self.is_binary:
                is_positive = labels[:, None] == self.positive
                of_positive = values.of_class(self.positive)[:, None]
                statistics["average_precision"] = mean_average_precision(of_positive, is_positive)

        if self.output_kind == "probabilities":
            statistics["log_loss"] = log_loss(values.of_own_class(labels))
            statistics["ece"] = calibration_error(values.highest(), predicted == labels, examples.groups)
        return replace(outcome, statistics=statistics)

    def validation_scores(
        self, examples: Examples, predictions: Sequence[np.ndarray], train: Examples
    ) -> list[ValidationScore | None]:
        if self._tunes_by_loss:
            return [self._score_by_loss(examples, outputs, train) for outputs in predictions]
        # Among many classes the other scores take far longer than the accuracies, and most runs choose by one.
        if self.selection_score not in (_TOP1, _TOP5, _PER_CLASS):
            return super().validation_scores(examples, predictions, train)
        return [
            self.validation_score(examples, logits, self._accuracies(examples, logits, train))
            if np.isfinite(logits).all()
            else None
            for logits in predictions
        ]

    def calibrate(self, validation: Examples, prediction: np.ndarray) -> dict[str, float]:
        if self.output_kind == "answers":
            return {}
        values = self._ranking_values(prediction, len(validation))
        calibration = {}
        if self.output_kind == "probabilities":
            calibration["temperature"] = fit_temperature(values, validation.truth)
        if self.is_binary:
            threshold = best_threshold(values.of_class(self.positive), validation.truth == self.positive)
            if threshold is not None:
                calibration["threshold"] = threshold
        return calibration

    def evaluate_calibrated(
        self, examples: Examples, prediction: np.ndarray, calibration: Mapping[str, np.ndarray]
    ) -> dict[str, ScoreStatistics]:
        labels = examples.truth
        values = self._ranking_values(prediction, len(examples))
        predicted = values.best_class()
        statistics: dict[str, ScoreStatistics] = {}
        if self.is_binary:
            is_called = predicted == self.positive
            if "threshold" in calibration:
                is_called = values.of_class(self.positive) > calibration["threshold"]
            statistics |= rates_of_decisions(is_called, labels == self.positive)

        if "temperature" in calibration:
            of_true_class, confidence = at_temperatures(values, labels, calibration["temperature"])
            statistics["calibrated_log_loss"] = log_loss(of_true_class)
            statistics["calibrated_ece"] = calibration_error(confidence, predicted == labels, examples.groups)
        return statistics

    def in_words(self) -> None:
        return None

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        protocol = {"positive": self.names[self.positive]} if self.is_binary else {}
        if self._tunes_by_loss:
            protocol["penalty_chosen_by"] = "validation loss"
        return {
            "dataset": {"classes": len(self.names)},
            "protocol": protocol,
            "details": {"class_names": list(self.names), **outcome.details},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        # Imported here, as fit_linear_probe needs no matplotlib.
        from cmc_eval.targets.classes_report import classification_sections
        from cmc_eval.targets.curves_report import ranking_section, reliability_section

        curves = []
        if "auroc" in outcome.statistics and self.output_kind != "answers":
            values = self._ranking_values(predict(test), len(test))
            section = ranking_section(
                {label: self.names[label] for label in self._ranked_classes(test.truth)},
                truth_of=lambda label: test.truth == label,
                values_of=values.of_class,
                is_cross_validated="fold" in outcome.items,
            )
            curves.append(section)
        if self.output_kind == "probabilities":
            curves.append(reliability_section(outcome.items["confidence"], outcome.items["prediction"] == test.truth))
        return [*curves, *classification_sections(test, outcome.items, self.names)]

    def _accuracies(self, examples: Examples, prediction: np.ndarray, train: Examples) -> Outcome:
        if np.isnan(prediction).any():
            raise InputError(f"The head gives NaN on {examples.split.name}. Lower --learning-rates.")
        known_classes = np.unique(train.truth) if len(train) else None
        return evaluate_logits(prediction, examples.truth, known_classes)

    def _score_by_loss(self, examples: Examples, outputs: np.ndarray, train: Examples) -> ValidationScore:
        """Return the loss that was fitted, with its sign turned: the cross-entropy, or ridge's squared error."""
        if self.output_kind == "probabilities":
            score = self._accuracies(examples, outputs, train).tiebreak
        else:
            errors = average_clips(outputs, len(examples)) - np.eye(2)[examples.truth]
            score = -float(np.square(errors).mean())
        return ValidationScore(score, tiebreak=score)

    def _ranked_classes(self, labels: np.ndarray) -> list[int]:
        return [self.positive] if self.is_binary else np.unique(labels).tolist()

    def _ranking_values(self, prediction: np.ndarray, item_count: int) -> ClassValues:
        """Return what orders the items for each class: its probability, or else its own output."""
        has_probabilities = self.output_kind == "probabilities"
        if self.is_binary and not has_probabilities:
            outputs = average_clips(prediction.astype(np.float64), item_count)
            prediction = outputs - outputs[:, ::-1]
        return ClassValues(prediction, item_count, softmax=has_probabilities)


def _index_of(name: str, names: Sequence[str]) -> int:
    if name in names:
        return names.index(name)
    folded = [other.casefold() for other in names]
    if folded.count(name.casefold()) != 1:
        raise unknown_name("class for --positive", name, names)
    return folded.index(name.casefold())


def evaluate_logits(logits: np.ndarray, labels: np.ndarray, known_classes: np.ndarray | None = None) -> Outcome:
    """An item's clips vote with their probabilities. An item whose class is not known is a miss at every k."""
    scores = torch.from_numpy(logits)
    clips = len(scores) // len(labels)
    if clips > 1:
        scores = scores.double().log_softmax(1).unflatten(0, (-1, clips)).logsumexp(1)
    ranks, is_tied = true_class_ranks(scores.numpy(), labels)
    if known_classes is not None:
        ranks = np.where(np.isin(labels, known_classes), ranks, _RANK_OF_UNKNOWN_CLASS)

    log_likelihoods, confidence = _likelihoods_and_confidence(scores, labels)
    class_weights = 1 / np.bincount(labels)[labels]
    return Outcome(
        statistics={
            "top1_accuracy": ScoreStatistics.of_items(ranks < 1),
            "top5_accuracy": ScoreStatistics.of_items(ranks < 5),
            "mean_per_class_accuracy": ScoreStatistics.of_items(ranks < 1, class_weights),
        },
        items={
            "label": labels,
            "prediction": scores.numpy().argmax(1),
            "rank": ranks,
            "confidence": confidence,
        },
        tiebreak=float(np.maximum(log_likelihoods, -100).mean()),
        details={"tied": int(is_tied.sum())},
    )


def _likelihoods_and_confidence(logits: torch.Tensor, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log probability of each item's own class, and its highest probability."""
    of_own_class = np.empty(len(labels), logits.numpy().dtype)
    highest = logits.new_empty(len(labels))
    for items in item_blocks(*logits.shape):
        log_probabilities = logits[items].log_softmax(1)
        of_own_class[items] = log_probabilities.numpy()[np.arange(len(log_probabilities)), labels[items]]
        highest[items] = log_probabilities.amax(1)
    return of_own_class, highest.exp().float().numpy()
