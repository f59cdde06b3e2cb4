"""Per-class pixel counts, and the IoU and accuracy that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .inputs import is_integer
from .pixel_pairs import PixelPairs, count_pixel_pairs

_MOST_LABELS = 1 << 20


@dataclass(frozen=True)
class LabelRules:
    """How raw labels become classes."""

    num_labels: int
    ignore_index: int | None = None
    label_map: Mapping[int, int] | None = None
    reduce_labels: bool = False

    def __post_init__(self) -> None:
        if not (is_integer(self.num_labels) and 1 <= self.num_labels <= _MOST_LABELS):
            raise ValueError(
                f"`num_labels`: expected the number of classes, from 1 to {_MOST_LABELS}, got {self.num_labels!r}."
            )
        if not (self.ignore_index is None or is_integer(self.ignore_index)):
            raise ValueError(f"`ignore_index`: expected an integer or None, got {self.ignore_index!r}.")
        mapping = {} if self.label_map is None else self.label_map
        if not (isinstance(mapping, Mapping) and all(map(is_integer, [*mapping, *mapping.values()]))):
            raise ValueError(f"`label_map`: expected a dict from integers to integers, got {self.label_map!r:.80}.")
        if self.reduce_labels and self.ignore_index is not None and 0 <= self.ignore_index < self.num_labels:
            raise ValueError(
                f"`ignore_index`: with `reduce_labels`, expected a value that is no class, got {self.ignore_index}, "
                "which could mean a label before or after the reduction. Label 0 is ignored without being named."
            )

    def scored(self, pairs: PixelPairs, *, where: str = "") -> PixelPairs:
        """Return the pairs that count, with references as classes. A prediction may be `ignore_index`, as a miss."""
        raw_references, predictions, pixels = (column.astype(np.int64) for column in pairs)
        references = raw_references
        if self.label_map:
            references = np.array([self.label_map.get(label, label) for label in raw_references.tolist()], np.int64)
        is_scored = references != self.ignore_index
        if self.reduce_labels:
            is_scored &= references != 0
            references = references - 1

        is_stray_reference = is_scored & ~self.is_class(references)
        self._refuse(raw_references[is_stray_reference], f"references{where}")
        is_stray_prediction = is_scored & ~self.is_class(predictions) & (predictions != self.ignore_index)
        self._refuse(predictions[is_stray_prediction], f"predictions{where}")
        return PixelPairs(references[is_scored], predictions[is_scored], pixels[is_scored])

    def class_counts(self, scored: PixelPairs) -> np.ndarray:
        """Return each class's intersection, predicted and reference pixels, as (3, num_labels). They add over masks."""
        references, predictions, pixels = scored
        is_right = references == predictions
        predicts_a_class = self.is_class(predictions)
        intersection = np.bincount(references[is_right], pixels[is_right], self.num_labels)
        predicted = np.bincount(predictions[predicts_a_class], pixels[predicts_a_class], self.num_labels)
        reference = np.bincount(references, pixels, self.num_labels)
        return np.array([intersection, predicted, reference], np.int64)

    def is_class(self, labels: np.ndarray) -> np.ndarray:
        return (labels >= 0) & (labels < self.num_labels)

    def _refuse(self, strays: np.ndarray, name: str) -> None:
        if strays.size:
            raise ValueError(
                f"`{name}`: expected classes 0 to {self.num_labels - 1}, got label {strays[0]}. "
                f"Check `num_labels` ({self.num_labels}) and `ignore_index` ({self.ignore_index})."
            )


class ConfusionMatrix:
    """Accumulates masks. `matrix[reference, prediction]` counts pixels; `counts` is what `iou_scores` takes.

    A pixel predicted as an `ignore_index` outside the classes is a miss in `counts` and has no column in `matrix`.
    """

    def __init__(self, num_labels: int, *, ignore_index: int | None = None) -> None:
        self.rules = LabelRules(num_labels, ignore_index)
        self.matrix = np.zeros((num_labels, num_labels), np.int64)
        self.counts = np.zeros((3, num_labels), np.int64)

    def add(self, prediction: object, reference: object) -> np.ndarray:
        """Add two label arrays of one shape, and return their own (3, num_labels) counts."""
        scored = self.rules.scored(count_pixel_pairs(prediction, reference))
        has_column = self.rules.is_class(scored.predictions)
        self.matrix[scored.references[has_column], scored.predictions[has_column]] += scored.pixels[has_column]
        counts = self.rules.class_counts(scored)
        self.counts += counts
        return counts


def iou_scores(counts: np.ndarray, *, ignore_index: int | None = None, absent: str = "zero") -> dict[str, Any]:
    """Return the result of `mean_iou` from (intersection, predicted, reference) counts, shape (..., 3, classes).

    >>> float(iou_scores(np.array([[1, 1, 0, 0]] * 3))["mean_iou"])
    0.5
    """
    check_absent_rule(absent)
    intersection, predicted, reference = np.moveaxis(np.asarray(counts, np.float64), -2, 0)
    in_mean = np.arange(intersection.shape[-1]) != ignore_index
    with np.errstate(invalid="ignore", divide="ignore"):
        iou = np.where(in_mean, intersection / (predicted + reference - intersection), np.nan)
        accuracy = intersection / reference
        mean_of_present = _mean_of_defined(iou)
        mean_of_all = np.nansum(iou, axis=-1) / in_mean.sum()
        overall = intersection.sum(axis=-1) / reference.sum(axis=-1)
        return {
            "mean_iou": mean_of_present if absent == "skip" else mean_of_all,
            "mean_iou_present": mean_of_present,
            "mean_accuracy": _mean_of_defined(accuracy),
            "overall_accuracy": overall,
            "pixel_accuracy": overall,
            "per_category_iou": iou,
            "per_category_accuracy": accuracy,
        }


def check_absent_rule(absent: object) -> None:
    if absent not in ("zero", "skip"):
        raise ValueError(f"`absent`: expected 'zero' or 'skip', got {absent!r}.")


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=-1) / np.count_nonzero(~np.isnan(values), axis=-1)
