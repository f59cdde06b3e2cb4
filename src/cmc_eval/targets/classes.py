"""One class for each image or video. A prediction is an array of logits, with a row per item or per clip."""

from collections.abc import Callable, Mapping, Sequence

import datasets
import numpy as np
import torch

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.class_matching import match_classes
from cmc_eval.data.draws import members_of
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, with_column
from cmc_eval.errors import InputError
from cmc_eval.job import Job
from cmc_eval.metrics.ranking import true_class_ranks
from cmc_eval.targets.base import Facts, Outcome, VectorTarget

_NEVER = np.iinfo(np.int32).max


class Classes(VectorTarget):
    scores = tuple(map(Score.fraction, ("top1_accuracy", "top5_accuracy", "mean_per_class_accuracy")))

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.names = job.facts.class_names
        self.task = "video" if "video" in job.facts.columns else "classification"

    def read(self, split: Split) -> Examples:
        labels = column_values(split.dataset, "label").to_numpy().astype(np.int64)
        return Examples(split, np.arange(len(labels)), labels)

    def check(self, train: Examples, test: Examples) -> None:
        if len(taught := np.unique(train.truth)) == 1:
            raise InputError(
                f"The train split has one class only, {self.names[taught[0]]!r}. A probe needs two or more."
            )
        if len(taught):
            untaught = np.setdiff1d(test.truth, taught)
            self.report_classes(
                "untrained_classes",
                untaught,
                self.names,
                "have test items but no training items, so those count as wrong",
            )
        untested = np.setdiff1d(
            taught if len(taught) else self.job.facts.class_subset or range(len(self.names)), test.truth
        )
        self.report_classes(
            "untested_classes",
            untested,
            self.names,
            "have no test items, so per-class accuracy and its interval omit them",
        )

    def judge(self, examples: Examples, prediction: np.ndarray, taught: Examples) -> Outcome:
        if np.isnan(prediction).any():
            raise InputError(f"The head gives NaN on {examples.split.name}. Lower --learning-rates.")
        return judge_logits(prediction, examples.truth, np.unique(taught.truth) if len(taught) else None)

    def baseline(self, taught: Examples, examples: Examples) -> np.ndarray:
        return np.tile(np.bincount(taught.truth, minlength=len(self.names)).astype(np.float32), (len(examples), 1))

    def adopt(self, rows: datasets.Dataset, facts: DatasetFacts) -> tuple[datasets.Dataset, tuple[int, ...]]:
        labels = column_values(rows, "label").to_pylist()
        ours = match_classes(facts.class_names, sorted({*labels, *facts.class_subset}), self.names)
        among = tuple(sorted(set(ours.values())))
        if len(among) < 2:
            raise InputError(f"{facts.name} has one class only, so there would be nothing to choose among.")
        matched = with_column(
            rows, "label", [ours[label] for label in labels], datasets.ClassLabel(names=list(self.names))
        )
        return matched, among if len(among) < len(self.names) else ()

    def among(self, prediction: np.ndarray, classes: Sequence[int]) -> np.ndarray:
        return among_classes(prediction, classes)

    def strata(self, examples: Examples) -> np.ndarray:
        return examples.truth

    def members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        return list(zip(self.names, members_of(examples.truth, len(self.names)), strict=True))

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        return {
            "dataset": {"classes": len(self.names)},
            "details": {"class_names": list(self.names), **outcome.details},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        from cmc_eval.targets.classes_report import classification_sections  # fit_linear_probe needs no matplotlib

        return classification_sections(test, outcome.items, self.names)


def among_classes(logits: np.ndarray, subset: Sequence[int]) -> np.ndarray:
    """Only those in `subset`, if there is one, can win."""
    return np.where(np.isin(np.arange(logits.shape[1]), subset), logits, np.float32(-1e30)) if subset else logits


def judge_logits(logits: np.ndarray, labels: np.ndarray, known: np.ndarray | None = None) -> Outcome:
    """An item's clips vote with their probabilities. One whose class is not `known` is a miss at every k."""
    scores = torch.from_numpy(logits)
    if (clips := len(scores) // len(labels)) > 1:
        scores = scores.double().log_softmax(1).unflatten(0, (-1, clips)).logsumexp(1)
    ranks, tied = true_class_ranks(scores.numpy(), labels)
    if known is not None:
        ranks = np.where(np.isin(labels, known), ranks, _NEVER)
    log_probabilities = scores.log_softmax(1)
    likelihood = np.maximum(log_probabilities.numpy()[np.arange(len(labels)), labels], -100).mean()
    confidence = log_probabilities.amax(1).exp().float().numpy()
    return Outcome(
        {
            "top1_accuracy": ScoreStatistics.of_items(ranks < 1),
            "top5_accuracy": ScoreStatistics.of_items(ranks < 5),
            "mean_per_class_accuracy": ScoreStatistics.of_items(ranks < 1, 1 / np.bincount(labels)[labels]),
        },
        {"label": labels, "prediction": scores.numpy().argmax(1), "rank": ranks, "confidence": confidence},
        tiebreak=float(likelihood),
        details={"tied": int(tied.sum())},
    )
