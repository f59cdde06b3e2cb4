"""Image-to-image retrieval: each test item looks for its class among the others. A prediction is the features."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Picture, Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.errors import InputError
from cmc_eval.features.rows import Features
from cmc_eval.findings import caveat, report
from cmc_eval.targets.base import Outcome
from cmc_eval.targets.classes_report import item_picture
from cmc_eval.targets.known_classes import KnownClassesTarget, unit_vectors_of

_KS = (1, 5, 10)
_MAP = "mean_average_precision"
_SIMILARITIES_AT_ONCE = 1 << 20
_MOST_ITEMS = 100_000  # every query ranks all the others
_MISSES_SHOWN = 9


class ImageRetrieval(KnownClassesTarget[Features]):
    name = kind = "neighbors"
    task = "image retrieval"
    scores = (*(Score(f"recall_at_{k}", f"R@{k}") for k in _KS), Score(_MAP, "mAP"))

    def check(self, train: Examples, test: Examples) -> None:
        super().check(train, test)
        if len(test) > _MOST_ITEMS:
            raise InputError(
                f"{test.split.name} has {len(test):,} items, and --protocol neighbors ranks at most {_MOST_ITEMS:,}. "
                "Keep a sample of them."
            )
        has_match = _has_match(test.truth, test.groups)
        if not has_match.any():
            raise InputError(
                f"No item of {test.split.name} has another of its class outside its own group, so there is nothing to "
                "find. Add some or, if the items are independent, give --columns group=none."
            )
        if not has_match.all():
            message = (
                f"{np.count_nonzero(~has_match):,} of the {len(test):,} items have no other of their class outside "
                "their own group. They are searched through, and are no queries."
            )
            report(caveat("queries_without_match", message))

    def baseline(self, train: Examples, examples: Examples) -> Features:
        """An encoder that says nothing of the items ranks them at random."""
        return np.random.default_rng(0).normal(size=(len(examples), 8))

    def evaluate(self, examples: Examples, prediction: Features, train: Examples) -> Outcome:
        statistics, nearest = retrieval_statistics(unit_vectors_of(prediction), examples.truth, examples.groups)
        return Outcome(statistics, items={"label": examples.truth, "nearest": nearest})

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {**super().describe(test, outcome), "protocol": {"similarity": "cosine"}}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Features]) -> list[Section]:
        nearest = outcome.items["nearest"]
        misses = np.flatnonzero((test.truth[nearest] != test.truth) & _has_match(test.truth, test.groups))
        dataset = test.as_dataset()
        pictures = []
        for query in np.random.default_rng(0).permutation(misses)[:_MISSES_SHOWN].tolist():
            for role, index in (("query", query), ("its nearest", int(nearest[query]))):
                caption = [role, self.names[test.truth[index]], test.name_of(index)]
                pictures.append(Picture(item_picture(dataset, index), caption))
        text = f"For {len(misses):,} queries the nearest item is of another class. These are drawn at random."
        return [Section("Misses", text, pictures=pictures, wide_pictures="video" in dataset.features)]


class _QueryScores(NamedTuple):
    values: torch.Tensor  # (queries,)
    shifts: torch.Tensor  # (queries, ranks): how much lower each is without the item at that rank


def retrieval_statistics(
    vectors: torch.Tensor, labels: np.ndarray, groups: np.ndarray
) -> tuple[dict[str, ScoreStatistics], np.ndarray]:
    """Return the scores' statistics, and each item's nearest. An item never finds its own group or its copies.

    An item moves a score as a query, and also by its place in the other queries' lists. The statistics hold both.
    """
    item_count = len(labels)
    # Ties fall in this order, as a dataset's own is often by class.
    gallery = torch.from_numpy(np.random.default_rng(0).permutation(item_count))
    gallery_vectors = vectors[gallery]
    all_labels, all_groups = torch.tensor(labels), torch.tensor(groups)
    is_query = _has_match(labels, groups)

    keys = [score.key for score in ImageRetrieval.scores]
    values = torch.zeros(len(keys), item_count, dtype=torch.float64)
    gallery_shifts = torch.zeros_like(values)
    nearest = torch.arange(item_count)
    blocks = torch.from_numpy(np.flatnonzero(is_query)).split(max(_SIMILARITIES_AT_ONCE // item_count, 1))
    for queries in tqdm(blocks, "Ranking", unit="block", delay=3, leave=False):
        is_own_group = all_groups[queries, None] == all_groups[gallery]
        similarities = (vectors[queries] @ gallery_vectors.T).masked_fill_(is_own_group, -2)
        ranked = gallery[similarities.argsort(dim=1, descending=True, stable=True)]
        is_match = (all_labels[ranked] == all_labels[queries, None]) & (all_groups[ranked] != all_groups[queries, None])
        nearest[queries] = ranked[:, 0]
        for row, found in enumerate([*(_recall(is_match, k) for k in _KS), _average_precision(is_match)]):
            values[row, queries] = found.values
            gallery_shifts[row].index_add_(0, ranked[:, : found.shifts.shape[1]].flatten(), found.shifts.flatten())

    query_count = int(is_query.sum())
    statistics = {}
    for key, by_query, as_gallery_item in zip(keys, values.numpy(), gallery_shifts.numpy(), strict=True):
        score = by_query.sum() / query_count
        shifts = is_query * (by_query - score) / max(query_count - 1, 1) + as_gallery_item / query_count
        statistics[key] = ScoreStatistics.linearised(
            np.array([score]), shifts[:, None], is_query[:, None].astype(float)
        )
    return statistics, nearest.numpy()


def _has_match(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return whether each item's class occurs in another group."""
    classes_of_groups = np.unique(np.stack([labels, groups]), axis=1)[0]
    return np.bincount(classes_of_groups)[labels] > 1


def _recall(is_match: torch.Tensor, k: int) -> _QueryScores:
    first = is_match[:, :k].double()
    hits = first.sum(1)
    next_matches = is_match[:, k : k + 1].any(1)  # it moves up when an item before it is left out
    is_only_hit = (hits == 1) & ~next_matches & (is_match.sum(1) > 1)
    is_just_missed = (hits == 0) & next_matches
    return _QueryScores((hits > 0).double(), first * is_only_hit[:, None] - is_just_missed[:, None].double())


def _average_precision(is_match: torch.Tensor) -> _QueryScores:
    matches = is_match.double()
    found = matches.cumsum(1)
    totals = found[:, -1:]
    ranks = torch.arange(1, matches.shape[1] + 1, dtype=torch.float64)
    terms = matches * found / ranks
    precision = terms.sum(1, keepdim=True) / totals

    def summed_after(later_terms: torch.Tensor) -> torch.Tensor:
        return later_terms.sum(1, keepdim=True) - later_terms.cumsum(1)

    # Without an item, those after it move up a rank, and have one match less before them if it was one.
    before = functional.pad(terms.cumsum(1), (1, -1))
    moved_up = matches / (ranks - 1).clamp_min(1)
    without_other = (before + summed_after(moved_up * found)) / totals
    without_match = (before + summed_after(moved_up * (found - 1))) / (totals - 1).clamp_min(1)
    without_item = torch.where(is_match, torch.where(totals > 1, without_match, precision), without_other)
    return _QueryScores(precision[:, 0], precision - without_item)
