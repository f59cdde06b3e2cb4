"""Any number of tags for each image or video. A prediction is an array of logits, with a row per item or per clip."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmc_eval.core.score import Score, percent
from cmc_eval.core.sections import Picture, Section, Table
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.class_matching import match_classes
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, with_column
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError, some
from cmc_eval.findings import caveat, report
from cmc_eval.job import Job
from cmc_eval.report.coverage import BY_CLASS
from cmc_eval.targets.base import Facts, Outcome, VectorTarget, clips_averaged
from cmc_eval.targets.classes_report import item_picture

_KEY = "mean_average_precision"
_MISTAKES = 18


class Tags(VectorTarget):
    """The truth is an (items, tags) array of booleans."""

    task, column, problem_type = "tagging", "tags", "multi_label_classification"
    scores = (Score(_KEY, "mAP", within_folds=True),)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.names = job.facts.class_names

    def read(self, split: Split) -> Examples:
        cells = column_values(split.dataset, "tags").combine_chunks()
        truth = np.zeros((len(cells), len(self.names)), bool)
        truth[pc.list_parent_indices(cells).to_numpy(), pc.list_flatten(cells).to_numpy()] = True
        return Examples(split, np.arange(len(truth)), truth)

    def in_words(self) -> str:
        return counted(self.names, "tags")

    def check(self, train: Examples, test: Examples) -> None:
        taught, tested = train.truth.any(axis=0), test.truth.any(axis=0)
        if untaught := [repr(self.names[tag]) for tag in np.flatnonzero(tested & ~taught).tolist()]:
            raise InputError(
                f"No training item has the tag {some(untaught)}, so it cannot be learnt. Check its spelling, add items "
                "that have it, or remove it."
            )
        if not tested.any():
            raise InputError(f"No item of {test.split.name} has a tag, so there is nothing to score.")
        for tags, what in (
            (~tested, "no test item, so mAP omits them"),
            (test.truth.all(axis=0), "every test item, so any probe gets them right"),
        ):
            if names := [repr(self.names[tag]) for tag in np.flatnonzero(tags).tolist()]:
                report(caveat("untested_tags", f"{len(names)} tags are on {what}: {some(names, 10)}."))

    def judge(self, examples: Examples, prediction: np.ndarray, taught: Examples) -> Outcome:
        logits, truth = clips_averaged(prediction, len(examples)), examples.truth
        likelihood = -np.logaddexp(0, np.where(truth, -logits, logits)).mean()
        return Outcome(
            {_KEY: mean_average_precision(logits, truth)}, {"tags": truth, "logits": logits}, float(likelihood)
        )

    def baseline(self, taught: Examples, examples: Examples) -> np.ndarray:
        """All items tie, which gives each tag its share of them."""
        return np.zeros(examples.truth.shape, np.float32)

    def adopt(self, rows: datasets.Dataset, facts: DatasetFacts) -> tuple[datasets.Dataset, tuple[int, ...]]:
        cells = column_values(rows, "tags").to_pylist()
        ours = match_classes(facts.class_names, sorted({tag for tags in cells for tag in tags}), self.names)
        matched = pa.array([[ours[tag] for tag in tags] for tags in cells], pa.list_(pa.int64()))
        return with_column(rows, "tags", matched, datasets.List(datasets.ClassLabel(names=list(self.names)))), ()

    def members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        return list(zip(self.names, map(np.flatnonzero, examples.truth.T), strict=True))

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        return {
            "dataset": {"classes": len(self.names)},
            "details": {"class_names": list(self.names), "tags": self._by_tag(test, outcome)},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        rows = [
            [
                each["name"],
                percent(each["average_precision"], each["interval"]),
                percent(each["positives"] / len(test)),
                f"{each['positives']:,}",
            ]
            for each in self._by_tag(test, outcome)
        ]
        logits, dataset = outcome.items["logits"], test.as_dataset()
        wrongness, pictures = np.where(test.truth, -logits, logits), []
        for row in np.argsort(-wrongness.max(axis=1), kind="stable")[:_MISTAKES].tolist():
            tag = int(wrongness[row].argmax())
            own = some((self.names[each] for each in np.flatnonzero(test.truth[row]).tolist()), 8) or "none"
            verdict = f"{'missed' if test.truth[row, tag] else 'wrongly'}: {self.names[tag]}"
            pictures += [Picture(item_picture(dataset[row]), [verdict, f"its tags: {own}", test.name_of(row)])] * bool(
                wrongness[row, tag] > 0
            )
        return [
            Section("Tags", BY_CLASS, table=Table(["tag", "AP, %", "by chance, %", "test items"], rows)),
            Section("Most confident mistakes", pictures=pictures, wide_pictures="video" in dataset.features),
        ]

    def _by_tag(self, test: Examples, outcome: Outcome) -> list[dict]:
        """What is undefined is None."""
        tally, described = outcome.statistics[_KEY].by_unit(test.units), []
        for tag, (name, positives) in enumerate(zip(self.names, test.truth.sum(axis=0).tolist(), strict=True)):
            own = tally.column(tag)
            precision, interval = own.score if positives else None, own.interval() if positives > 1 else None
            described.append(
                {"name": name, "average_precision": precision, "interval": interval, "positives": positives}
            )
        return described


def mean_average_precision(logits: np.ndarray, truth: np.ndarray) -> ScoreStatistics:
    precisions, shifts = zip(*map(_average_precision, logits.T, truth.T), strict=True)
    by_item = np.stack(shifts, axis=1)
    tally = ScoreStatistics.linearised(np.array(precisions), by_item, truth.astype(np.float64))
    # Average precision is too high on few items, which does not average out over the tags. That bias falls only as
    # log(n) / n, so the jackknife sees less of it than of a ratio's.
    bias = -float(by_item.sum()) / max(int(truth.any(axis=0).sum()), 1)
    return replace(tally, extra_bias=1.5 * bias)


def _average_precision(logits: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean precision at each positive, with ties as one step; and by how much each item's absence lowers it."""
    _, step = np.unique(-logits, return_inverse=True)
    positives = np.bincount(step, truth)
    found, seen, total = positives.cumsum(), np.bincount(step).cumsum(), positives.sum()
    if not total:
        return 0.0, np.zeros(len(truth))
    terms, fewer = positives * found / seen, np.maximum(seen - 1, 1)
    precision, above = terms.sum() / total, terms.cumsum() - terms

    def from_here(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1]

    less_a_negative = (above + from_here(positives * found / fewer)) / total
    less_a_positive = (above + from_here(positives * (found - 1) / fewer) - (found - 1) / fewer) / max(total - 1, 1)
    without = np.where(truth, less_a_positive[step] if total > 1 else precision, less_a_negative[step])
    return float(precision), precision - without
