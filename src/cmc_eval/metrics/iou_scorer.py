"""Mean intersection over union."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .confusion import LabelRules, check_absent_rule, iou_scores
from .inputs import as_numbers, as_sequence, check_same_length
from .pixel_pairs import PixelPairs, count_pixel_pairs
from .scorer import Reduced, Scorer

logger = logging.getLogger(__name__)

_PIXELS_FOR_THREADS = 100_000
_MOST_THREADS = 4  # more only wait for memory
_AVERAGED_PER_IMAGE = ("mean_iou", "mean_iou_present")


@dataclass(frozen=True, kw_only=True)
class IouScorer(Scorer):
    num_labels: int | None = None
    ignore_index: int | None = None
    label_map: Mapping[int, int] | None = None
    reduce_labels: bool = False
    nan_to_num: float | None = None
    absent: str = "zero"
    per_image: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_absent_rule(self.absent)
        if not (self.nan_to_num is None or isinstance(self.nan_to_num, Real)):
            raise ValueError(f"`nan_to_num`: expected a number or None, got {self.nan_to_num!r}.")
        if self.num_labels is not None:
            self.label_rules()

    def label_rules(self) -> LabelRules:
        if self.num_labels is None:
            raise ValueError("`num_labels` is missing: give the number of classes.")
        return LabelRules(self.num_labels, self.ignore_index, self.label_map, self.reduce_labels)

    def reduce(self, batch: Mapping[str, Any]) -> list[Reduced]:
        predictions = as_sequence(batch.get("predictions"), "predictions")
        references = as_sequence(batch.get("references"), "references")
        check_same_length(predictions=predictions, references=references)
        if _is_flat_list_of_labels(references):  # which is one mask
            return [count_pixel_pairs(predictions, references)._asdict()]
        indices = range(len(references))
        threads = _threads_for(predictions, references)
        if threads == 1:
            return list(map(_reduce_pair, indices, predictions, references))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(_reduce_pair, indices, predictions, references))

    def _summarise(self, parts: Sequence[Reduced]) -> dict[str, Any]:
        rules = self.label_rules()
        total = np.zeros((3, rules.num_labels), np.int64)
        image_means = []
        for index, part in enumerate(parts):
            counts = rules.class_counts(rules.scored(PixelPairs(**part), where=f"[{index}]"))
            total += counts
            if self.per_image and counts.any():
                scores = self._scores(counts)
                image_means.append([scores[key] for key in _AVERAGED_PER_IMAGE])
        if not total.any():
            raise ValueError(
                f"`references`: expected pixels to score, got no valid pixels: the masks are empty or every pixel is "
                f"ignored (ignore_index={self.ignore_index}, reduce_labels={self.reduce_labels})."
            )
        scores = self._scores(total)
        if self.per_image:
            scores.update(zip(_AVERAGED_PER_IMAGE, np.mean(image_means, axis=0), strict=True))
        reported: dict[str, Any] = {key: self._reported(value) for key, value in scores.items()}
        empty_count = len(parts) - len(image_means)
        if self.per_image and empty_count:
            reported["empty_masks"] = empty_count
            logger.warning("Masks with no valid pixel, left out of the mean: %d.", empty_count)
        return reported

    def _scores(self, counts: np.ndarray) -> dict[str, Any]:
        return iou_scores(counts, ignore_index=self.ignore_index, absent=self.absent)

    def _reported(self, value: np.ndarray) -> float | np.ndarray:
        value = value * self.scale
        if value.ndim == 0:
            return float(value)
        return value if self.nan_to_num is None else np.nan_to_num(value, nan=self.nan_to_num)


def _is_flat_list_of_labels(references: Any) -> bool:
    if len(references) == 0:
        return False
    first = next(iter(references))
    return _as_mask(first, "references[0]").ndim == 0


def _reduce_pair(index: int, prediction: object, reference: object) -> Reduced:
    where = f"[{index}]"
    prediction = _as_mask(prediction, f"predictions{where}")
    reference = _as_mask(reference, f"references{where}")
    return count_pixel_pairs(prediction, reference, where=where)._asdict()


def _threads_for(predictions: Any, references: Any) -> int:
    """Return how many threads to count with, which is several only for large masks."""
    if not (_are_large_arrays(predictions) and _are_large_arrays(references)):
        return 1
    setting = os.environ.get("OMP_NUM_THREADS", "")
    allowed = int(setting) if setting.isdecimal() else (os.cpu_count() or 1)
    return max(1, min(_MOST_THREADS, allowed))


def _are_large_arrays(masks: Any) -> bool:
    """False for a dataset's column or for images, which a pool would decode all at once."""
    in_memory = isinstance(masks, list | tuple) or hasattr(masks, "ndim")
    if not in_memory or len(masks) < 2:
        return False
    first = next(iter(masks))
    return math.prod(getattr(first, "shape", ())) >= _PIXELS_FOR_THREADS


def _as_mask(value: object, name: str) -> np.ndarray:
    """Return the mask as an array, without any axis of one channel."""
    mask = as_numbers(value, name)
    if mask.ndim == 3 and mask.shape[0] == 1:
        return mask[0]
    if mask.ndim == 3 and mask.shape[2] == 1:
        return mask[..., 0]
    if mask.ndim > 2:
        raise ValueError(
            f"`{name}`: expected a mask of class ids, shape (height, width), got {mask.shape}. "
            "Take the argmax of logits, and turn colours into class ids."
        )
    return mask
