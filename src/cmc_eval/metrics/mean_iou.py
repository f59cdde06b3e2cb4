"""The `mean_iou` module for evaluate."""

# `evaluate.load` copies only the files that this script imports itself, so it names every one that it depends on.
# ruff: noqa: F401
from datasets import Sequence, Value

from .confusion import LabelRules
from .exchange import Exchange
from .inputs import as_array
from .iou_scorer import IouScorer
from .pixel_pairs import PixelPairs
from .scorer import Scorer
from .streaming import StreamingMetric

_DESCRIPTION = """\
Each class's intersection over union, from the pixels of all masks together, averaged over the classes.

Inputs:
    predictions, references: masks of class ids, each of shape (height, width). Sizes may differ between pairs.
Options, for `load` or `compute`:
    num_labels: the number of classes. Required.
    ignore_index: the reference label whose pixels are not scored. It is never a class in the mean.
    label_map: {old: new} reference labels, applied once.
    reduce_labels: ignore reference label 0 and lower the others by one, after `label_map`.
    absent: a class in neither predictions nor references scores 0 ("zero", the default) or is left out ("skip").
    per_image: mean_iou and mean_iou_present become means of each mask's own figure.
    nan_to_num: the value to report for undefined classes, in place of NaN.
    percent: report percent, not fractions.
Returns:
    mean_iou; mean_iou_present, which always skips absent classes; mean_accuracy; overall_accuracy and its other name
    pixel_accuracy; the arrays per_category_iou and per_category_accuracy.
"""


class MeanIou(StreamingMetric):
    __doc__ = _DESCRIPTION
    _columns = dict.fromkeys(("predictions", "references"), Sequence(Sequence(Value("int64"))))

    def _default_scorer(self) -> Scorer:
        return IouScorer()
