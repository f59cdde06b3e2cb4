"""Predictions that are arrays: a row for each image or clip, and a column for each class, tag or number."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import expit

from cmc_eval.core.score import Needs
from cmc_eval.errors import InputError
from cmc_eval.targets.class_values import ClassValues

# What a method's outputs are good for: all scores, those that only rank the items, or only the highest one's.
OutputKind = Literal["probabilities", "ranking", "answers"]

ARRAY_KINDS = ("class", "tags", "number")
# As transformers' configs name each kind.
PROBLEM_TYPES = {"class": None, "tags": "multi_label_classification", "number": "regression"}
IMPOSSIBLE_LOGIT = np.float32(-1e30)


def checked_prediction(prediction: object, row_count: int, names: Sequence[str], source: str) -> np.ndarray:
    """Return the prediction as a (rows, names) array. Another shape would be broadcast, and score wrongly."""
    array = np.asarray(prediction)
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.shape != (row_count, len(names)) or array.dtype.kind not in "fiub":
        raise InputError(
            f"{source} gives {array.dtype} of shape {array.shape}. Give a number for each of the {row_count:,} rows "
            f"and each of the target's {len(names):,} names: ({row_count}, {len(names)})."
        )
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def average_clips(rows: np.ndarray, item_count: int) -> np.ndarray:
    """Return a row for each item, from a row for each of its clips."""
    if len(rows) == item_count:
        return rows
    return rows.reshape(item_count, -1, rows.shape[1]).mean(axis=1)


def class_probabilities(logits: np.ndarray, item_count: int) -> np.ndarray:
    """Return each item's probabilities, in float64. A video's clips vote with theirs."""
    return ClassValues(logits, item_count, softmax=True).whole()


def among_classes(logits: np.ndarray, subset: Sequence[int]) -> np.ndarray:
    """Return logits with which only the classes in `subset`, if there is one, can win."""
    if not subset:
        return logits
    return np.where(np.isin(np.arange(logits.shape[1]), subset), logits, IMPOSSIBLE_LOGIT)


def score_inputs(kind: str, truth: np.ndarray, prediction: np.ndarray, needs: Needs) -> tuple[np.ndarray, np.ndarray]:
    """Return the truth and the output, in the shapes that scikit-learn's metrics take."""
    if kind == "class":
        if needs == "probabilities":
            probabilities = class_probabilities(prediction, len(truth))
            return truth, probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
        has_clips = len(prediction) > len(truth)
        return truth, ClassValues(prediction, len(truth), softmax=has_clips).best_class()

    output = average_clips(prediction.astype(np.float64), len(truth))
    if kind == "tags":
        return truth, expit(output) if needs == "probabilities" else output > 0
    return (truth[:, 0], output[:, 0]) if output.shape[1] == 1 else (truth, output)
