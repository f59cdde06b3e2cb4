"""One class for each image or video. A prediction is an array of logits, with a row per item or per clip."""

from collections.abc import Callable, Mapping

import datasets
import numpy as np
import torch

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.class_matching import match_classes
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, with_column
from cmc_eval.errors import InputError
from cmc_eval.metrics.ranking import true_class_ranks
from cmc_eval.targets.base import Outcome, Target, report_classes
from cmc_eval.targets.outputs import IMPOSSIBLE_LOGIT

_RANK_OF_UNKNOWN_CLASS = np.iinfo(np.int32).max


class Classes(Target[np.ndarray]):
    name = kind = "class"
    scores = (
        Score.fraction("top1_accuracy"),
        Score.fraction("top5_accuracy"),
        Score.fraction("mean_per_class_accuracy"),
    )

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        self.names = dataset.class_names
        self.task = "video" if "video" in dataset.columns else "classification"
        super().__init__(dataset, options)

    def read(self, split: Split) -> Examples:
        return split.all_rows(column_values(split.dataset, "label").to_numpy().astype(np.int64))

    def check(self, train: Examples, test: Examples) -> None:
        train_classes = np.unique(train.truth)
        if len(train_classes) == 1:
            raise InputError(
                f"The train split has one class only, {self.names[train_classes[0]]!r}. A probe needs two or more."
            )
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
        if np.isnan(prediction).any():
            raise InputError(f"The head gives NaN on {examples.split.name}. Lower --learning-rates.")
        known_classes = np.unique(train.truth) if len(train) else None
        return evaluate_logits(prediction, examples.truth, known_classes)

    def in_words(self) -> None:
        return None

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {
            "dataset": {"classes": len(self.names)},
            "details": {"class_names": list(self.names), **outcome.details},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        from cmc_eval.targets.classes_report import classification_sections  # fit_linear_probe needs no matplotlib

        return classification_sections(test, outcome.items, self.names)


def evaluate_logits(logits: np.ndarray, labels: np.ndarray, known_classes: np.ndarray | None = None) -> Outcome:
    """An item's clips vote with their probabilities. An item whose class is not known is a miss at every k."""
    scores = torch.from_numpy(logits)
    clips = len(scores) // len(labels)
    if clips > 1:
        scores = scores.double().log_softmax(1).unflatten(0, (-1, clips)).logsumexp(1)
    ranks, is_tied = true_class_ranks(scores.numpy(), labels)
    if known_classes is not None:
        ranks = np.where(np.isin(labels, known_classes), ranks, _RANK_OF_UNKNOWN_CLASS)

    log_probabilities = scores.log_softmax(1)
    log_likelihoods = log_probabilities.numpy()[np.arange(len(labels)), labels]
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
            "confidence": log_probabilities.amax(1).exp().float().numpy(),
        },
        tiebreak=float(np.maximum(log_likelihoods, -100).mean()),
        details={"tied": int(is_tied.sum())},
    )
