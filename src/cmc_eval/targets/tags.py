"""Any number of tags for each image or video. A prediction is an array of logits, with a row per item or per clip."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import logit

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.class_matching import match_classes
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, with_column
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError, some
from cmc_eval.findings import caveat, report
from cmc_eval.targets.base import Outcome, Target
from cmc_eval.targets.outputs import average_clips
from cmc_eval.targets.tags_report import tagging_sections

_MAP = "mean_average_precision"


class Tags(Target[np.ndarray]):
    """The truth is an (items, tags) array of booleans."""

    name = kind = "tags"
    task = "tagging"
    column = "tags"
    scores = (Score(_MAP, "mAP", within_folds=True),)

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        self.names = dataset.class_names
        super().__init__(dataset, options)

    def read(self, split: Split) -> Examples:
        cells = column_values(split.dataset, "tags").combine_chunks()
        truth = np.zeros((len(cells), len(self.names)), bool)
        truth[pc.list_parent_indices(cells).to_numpy(), pc.list_flatten(cells).to_numpy()] = True
        return split.all_rows(truth)

    def check(self, train: Examples, test: Examples) -> None:
        in_train = train.truth.sum(axis=0) > 0
        in_test = test.truth.sum(axis=0) > 0
        untrained = self._quoted_names(in_test & ~in_train)
        if untrained:
            raise InputError(
                f"No training item has the tag {some(untrained)}, so it cannot be learnt. Check its spelling, add "
                "items that have it, or remove it."
            )
        if not in_test.any():
            raise InputError(f"No item of {test.split.name} has a tag, so there is nothing to score.")
        self._report_untested(~in_test, "no test item, so mAP omits them")
        self._report_untested(test.truth.sum(axis=0) == len(test), "every test item, so any probe gets them right")

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        cells = column_values(rows, "tags").to_pylist()
        our_tag = match_classes(facts.class_names, sorted({tag for tags in cells for tag in tags}), self.names)
        aligned = pa.array([[our_tag[tag] for tag in tags] for tags in cells], pa.list_(pa.int64()))
        return with_column(rows, "tags", aligned, datasets.List(datasets.ClassLabel(names=list(self.names)))), ()

    def baseline(self, train: Examples, examples: Examples) -> np.ndarray:
        """Each tag is as likely as it is common. All items tie, so its average precision is its share of them."""
        shares = np.clip(train.truth.mean(axis=0), 1e-9, 1 - 1e-9)
        return np.tile(logit(shares).astype(np.float32), (len(examples), 1))

    def evaluate(self, examples: Examples, prediction: np.ndarray, train: Examples) -> Outcome:
        truth = examples.truth
        logits = average_clips(prediction, len(examples))
        log_likelihood = -np.logaddexp(0, np.where(truth, -logits, logits)).mean()
        return Outcome(
            statistics={_MAP: mean_average_precision(logits, truth)},
            items={"tags": truth, "logits": logits},
            tiebreak=float(log_likelihood),
        )

    def in_words(self) -> str:
        return counted(self.names, "tags")

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {
            "dataset": {"classes": len(self.names)},
            "details": {"class_names": list(self.names), "tags": self._scores_by_tag(test, outcome)},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        return tagging_sections(test, outcome.items["logits"], self._scores_by_tag(test, outcome))

    def _scores_by_tag(self, test: Examples, outcome: Outcome) -> list[Params]:
        """What is undefined is None."""
        by_group = outcome.statistics[_MAP].by_group(test.groups)
        rows = []
        for tag, name in enumerate(self.names):
            statistics = by_group.column(tag)
            positives = int(test.truth[:, tag].sum())
            rows.append(
                {
                    "name": name,
                    "average_precision": statistics.score if positives else None,
                    "interval": statistics.interval() if positives > 1 else None,
                    "positives": positives,
                }
            )
        return rows

    def _quoted_names(self, is_listed: np.ndarray) -> list[str]:
        return [repr(self.names[tag]) for tag in np.flatnonzero(is_listed).tolist()]

    def _report_untested(self, is_untested: np.ndarray, where: str) -> None:
        names = self._quoted_names(is_untested)
        if names:
            report(caveat("untested_tags", f"{len(names)} tags are on {where}: {some(names, 10)}."))


def mean_average_precision(logits: np.ndarray, truth: np.ndarray) -> ScoreStatistics:
    precisions = np.zeros(truth.shape[1])
    shifts = np.zeros(truth.shape)
    for tag in range(truth.shape[1]):
        precisions[tag], shifts[:, tag] = _average_precision(logits[:, tag], truth[:, tag])
    statistics = ScoreStatistics.linearised(precisions, shifts, truth.astype(np.float64))
    # Average precision is too high on few items, which does not average out over the tags. That bias falls only as
    # log(n) / n, so the jackknife sees less of it than of a ratio's.
    bias = -float(shifts.sum()) / max(int(truth.any(axis=0).sum()), 1)
    return replace(statistics, extra_bias=1.5 * bias)


def _average_precision(logits: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean precision at each positive, with ties as one step, and how much each item's absence lowers it."""
    step_of_item = np.unique(-logits, return_inverse=True)[1]
    positives = np.bincount(step_of_item, truth)
    total = positives.sum()
    if not total:
        return 0.0, np.zeros(len(truth))
    positives_so_far = positives.cumsum()
    items_so_far = np.bincount(step_of_item).cumsum()
    terms = positives * positives_so_far / items_so_far
    precision = terms.sum() / total

    # Leaving an item out changes the terms from its own step on, and none before.
    earlier_terms = terms.cumsum() - terms
    other_items = np.maximum(items_so_far - 1, 1)
    without_negative = (earlier_terms + _sums_from_here(positives * positives_so_far / other_items)) / total
    later_terms = _sums_from_here(positives * (positives_so_far - 1) / other_items)
    without_positive = (earlier_terms + later_terms - (positives_so_far - 1) / other_items) / max(total - 1, 1)
    if total == 1:
        without_positive = np.full(len(terms), precision)
    without_item = np.where(truth, without_positive[step_of_item], without_negative[step_of_item])
    return float(precision), precision - without_item


def _sums_from_here(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum()[::-1]
