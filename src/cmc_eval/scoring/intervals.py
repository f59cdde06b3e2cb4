"""Each metric's scores with their 95% intervals, from the same statistics as a run builds."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.findings import caveat, report
from cmc_eval.metrics.confusion import iou_scores
from cmc_eval.metrics.contrastive import ContrastiveScorer
from cmc_eval.metrics.iou_scorer import IouScorer
from cmc_eval.metrics.pixel_pairs import PixelPairs
from cmc_eval.metrics.ranking import Rivals
from cmc_eval.metrics.retrieval import embedding_rivals
from cmc_eval.metrics.scorer import Reduced
from cmc_eval.metrics.topk_scorer import TopkScorer

Scores = dict[str, Any]
Intervals = dict[str, list[float] | None]

# Masks times classes. The jackknife holds several arrays of this size at once.
_MOST_MASK_COUNTS = 20_000_000


def topk_with_intervals(
    scorer: TopkScorer, predictions: np.ndarray, references: np.ndarray, groups: np.ndarray | None
) -> tuple[Scores, Intervals]:
    """Return the scores and their intervals. Each item is one observation, or each group if there are `groups`."""
    parts = scorer.reduce({"predictions": predictions, "references": references})
    scores = scorer.summarise(parts)
    ranks = Rivals.joined(part["rivals"] for part in parts).ranks(scorer.ties)
    statistics = {}
    for key in scores:
        if match := re.fullmatch(r"top(\d+)_accuracy", key):
            statistics[key] = _hits_within(int(match[1]), ranks, groups)
    return scores, _intervals_of(statistics, scorer.scale)


def retrieval_with_intervals(scorer: ContrastiveScorer, inputs: Mapping[str, np.ndarray]) -> tuple[Scores, Intervals]:
    """Return the scores and their intervals. In both directions, an image with its texts is one observation."""
    [part] = scorer.reduce(inputs)
    if "logits" not in inputs:
        # Ranking the embeddings is nearly all of the work, so it is done once, for the scores and the intervals.
        to_text, to_image = embedding_rivals(
            part.get("image_embeddings"), part.get("text_embeddings"), part.get("image_ids"), part.get("text_ids")
        )
        part = {"form": np.array("logits"), "to_text": np.array(to_text), "to_image": np.array(to_image)}
    scores = scorer.summarise([part])

    image_ranks = Rivals(*part["to_text"]).ranks(scorer.ties)
    text_ranks = Rivals(*part["to_image"]).ranks(scorer.ties)
    image_groups = _numbered_ids(inputs.get("image_ids"))
    text_groups = _numbered_ids(inputs.get("text_ids"))
    statistics = {
        "clip_diagonal_accuracy": _hits_within(1, image_ranks, image_groups),
        "text_to_image_accuracy": _hits_within(1, text_ranks, text_groups),
    }
    for key in scores:
        direction, _, k = key.partition("_recall_at_")
        if direction == "image_to_text":
            statistics[key] = _hits_within(int(k), image_ranks, image_groups)
        elif direction == "text_to_image":
            statistics[key] = _hits_within(int(k), text_ranks, text_groups)
    return scores, _intervals_of(statistics, scorer.scale)


def iou_with_intervals(scorer: IouScorer, parts: Sequence[Reduced]) -> tuple[Scores, Intervals]:
    """Return the scores and their intervals. Each of `parts` has one mask's counts, and is one observation."""
    scores = scorer.summarise(parts)
    class_count = scorer.label_rules().num_labels
    if len(parts) * class_count > _MOST_MASK_COUNTS:
        keys = [key for key, value in scores.items() if isinstance(value, float)]
        _report_withheld(keys, f"{len(parts):,} masks of {class_count:,} classes would take too much memory")
        return scores, dict.fromkeys(keys)
    return scores, _intervals_of(_mask_statistics(scorer, parts), scorer.scale)


def _hits_within(k: int, ranks: np.ndarray, groups: np.ndarray | None) -> ScoreStatistics:
    statistics = ScoreStatistics.of_items(ranks < k)
    return statistics if groups is None else statistics.by_group(groups)


def _numbered_ids(ids: np.ndarray | None) -> np.ndarray | None:
    return None if ids is None else np.unique(ids, return_inverse=True)[1]


def _mask_statistics(scorer: IouScorer, parts: Sequence[Reduced]) -> dict[str, ScoreStatistics]:
    rules = scorer.label_rules()
    counts = np.empty((len(parts), 3, rules.num_labels), np.int64)
    for index, part in enumerate(parts):
        counts[index] = rules.class_counts(rules.scored(PixelPairs(**part)))

    is_scored = np.arange(rules.num_labels) != scorer.ignore_index
    intersection, predicted, reference = counts[:, :, is_scored].transpose(1, 0, 2)
    union = predicted + reference - intersection
    pixel_accuracy = ScoreStatistics(intersection.sum(axis=1, keepdims=True), reference.sum(axis=1, keepdims=True))
    statistics = {
        "mean_iou": ScoreStatistics(intersection, union, skip_empty=scorer.absent == "skip"),
        "mean_iou_present": ScoreStatistics(intersection, union, skip_empty=True),
        "mean_accuracy": ScoreStatistics(intersection, reference, skip_empty=True),
        "overall_accuracy": pixel_accuracy,
        "pixel_accuracy": pixel_accuracy,
    }
    if scorer.per_image:
        has_pixels = counts.any(axis=(1, 2))
        mask_scores = iou_scores(counts[has_pixels], ignore_index=scorer.ignore_index, absent=scorer.absent)
        for key in ("mean_iou", "mean_iou_present"):
            statistics[key] = ScoreStatistics.of_items(mask_scores[key])
    return statistics


def _intervals_of(statistics: Mapping[str, ScoreStatistics], scale: int) -> Intervals:
    """Return each score's interval, times `scale`. One that would not hold is None, and a caveat says why."""
    intervals: Intervals = {}
    withheld = defaultdict(list)
    for key, score_statistics in statistics.items():
        interval = score_statistics.interval()
        if interval is None:
            intervals[key] = None
            withheld[score_statistics.doubt()].append(key)
        else:
            intervals[key] = [scale * end for end in interval]
    for reason, keys in withheld.items():
        _report_withheld(keys, str(reason))
    return intervals


def _report_withheld(keys: Sequence[str], reason: str) -> None:
    report(caveat("no_interval", f"No reliable interval can be given for {', '.join(keys)}, as {reason}."))
