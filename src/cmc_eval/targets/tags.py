"""Any number of tags for each image or video. A prediction is an array of logits, with a row per item or per clip."""

from collections.abc import Callable, Mapping

import datasets
import numpy as np
import pyarrow.compute as pc
from scipy.special import logit

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.data.class_matching import match_classes
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values, with_column
from cmc_eval.data.roles import UNKNOWN_TAGS
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError, some
from cmc_eval.findings import caveat, info, report
from cmc_eval.targets.base import Outcome, Target
from cmc_eval.targets.curves_report import ranking_section
from cmc_eval.targets.outputs import average_clips
from cmc_eval.targets.ranking_scores import mean_auroc, mean_average_precision
from cmc_eval.targets.tags_report import tagging_sections

_MAP = "mean_average_precision"


class Tags(Target[np.ndarray]):
    """The truth is an (items, tags) array: of booleans or, if the dataset has unknown cells, of 1, 0 and NaN."""

    name = kind = "tags"
    task = "tagging"
    column = "tags"
    scores = (Score(_MAP, "mAP", within_folds=True), Score("auroc", "AUROC", within_folds=True, optional=True))

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        self.names = dataset.class_names
        super().__init__(dataset, options)
        if UNKNOWN_TAGS in dataset.columns:
            refuse(options, ["scores"], f"to {dataset.name}, as a score's function could not tell its unknown cells")

    def read(self, split: Split) -> Examples:
        truth = self._listed_in(split.dataset, "tags")
        if UNKNOWN_TAGS in split.dataset.features:
            truth = np.where(self._listed_in(split.dataset, UNKNOWN_TAGS), np.float32("nan"), truth)
        return split.all_rows(truth)

    def check(self, train: Examples, test: Examples) -> None:
        in_train = (train.truth == 1).any(axis=0)
        in_test = (test.truth == 1).any(axis=0)
        untrained = self._quoted_names(in_test & ~in_train)
        if untrained:
            raise InputError(
                f"No training item has the tag {some(untrained)}, so it cannot be learnt. Check its spelling, add "
                "items that have it, or remove it."
            )
        if not in_test.any():
            raise InputError(f"No item of {test.split.name} has a tag, so there is nothing to score.")
        self._report_untested(~in_test, "no test item, so mAP omits them")
        self._report_untested(
            in_test & ~(test.truth == 0).any(axis=0),
            "every test item, so any probe gets them right and AUROC omits them",
        )
        unknown_count = int(np.isnan(test.truth).sum())
        if unknown_count:
            message = f"{unknown_count:,} of the {test.truth.size:,} test cells are unknown, and do not count."
            report(info("unknown_tags", message))

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        cells = column_values(rows, "tags").to_pylist()
        our_tag = match_classes(facts.class_names, sorted({tag for tags in cells for tag in tags}), self.names)
        feature = datasets.List(datasets.ClassLabel(names=list(self.names)))
        rows = with_column(rows, "tags", [[our_tag[tag] for tag in tags] for tags in cells], feature)
        if UNKNOWN_TAGS in rows.features:
            unknown = column_values(rows, UNKNOWN_TAGS).to_pylist()
            our_tag = match_classes(facts.class_names, sorted({tag for tags in unknown for tag in tags}), self.names)
            rows = with_column(rows, UNKNOWN_TAGS, [[our_tag[tag] for tag in tags] for tags in unknown], feature)
        return rows, ()

    def baseline(self, train: Examples, examples: Examples) -> np.ndarray:
        """Each tag is as likely as it is common. All items tie, so its average precision is its share of them."""
        known_counts = np.maximum((~np.isnan(train.truth)).sum(axis=0), 1)
        shares = np.clip((train.truth == 1).sum(axis=0) / known_counts, 1e-9, 1 - 1e-9)
        return np.tile(logit(shares).astype(np.float32), (len(examples), 1))

    def evaluate(self, examples: Examples, prediction: np.ndarray, train: Examples) -> Outcome:
        truth = examples.truth
        logits = average_clips(prediction, len(examples))
        statistics = {_MAP: mean_average_precision(logits, truth)}
        auroc = mean_auroc(zip(logits.T, truth.T, strict=True), len(truth))
        if auroc is not None:
            statistics["auroc"] = auroc

        losses = np.logaddexp(0, np.where(truth == 1, -logits, logits))[~np.isnan(truth)]
        tiebreak = -float(losses.mean()) if len(losses) else 0.0
        return Outcome(statistics, items={"tags": truth, "logits": logits}, tiebreak=tiebreak)

    def in_words(self) -> str:
        return counted(self.names, "tags")

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {
            "dataset": {"classes": len(self.names)},
            "details": {"class_names": list(self.names), "tags": self._scores_by_tag(test, outcome)},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], np.ndarray]) -> list[Section]:
        logits = outcome.items["logits"]
        sections = tagging_sections(test, logits, self._scores_by_tag(test, outcome))
        if "auroc" in outcome.statistics:
            curves = ranking_section(
                dict(enumerate(self.names)),
                truth_of=lambda tag: test.truth[:, tag],
                values_of=lambda tag: logits[:, tag],
                is_cross_validated="fold" in outcome.items,
            )
            sections.insert(1, curves)
        return sections

    def _listed_in(self, dataset: datasets.Dataset, column: str) -> np.ndarray:
        """Return whether each row lists each tag in that column."""
        cells = column_values(dataset, column).combine_chunks()
        is_listed = np.zeros((len(cells), len(self.names)), bool)
        is_listed[pc.list_parent_indices(cells).to_numpy(), pc.list_flatten(cells).to_numpy()] = True
        return is_listed

    def _scores_by_tag(self, test: Examples, outcome: Outcome) -> list[Params]:
        """What is undefined is None."""
        by_group = outcome.statistics[_MAP].by_group(test.groups)
        rows = []
        for tag, name in enumerate(self.names):
            statistics = by_group.column(tag)
            positives = int((test.truth[:, tag] == 1).sum())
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
