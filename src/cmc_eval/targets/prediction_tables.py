"""The table of `predictions.csv`: a row for each item or bag, with the answer and how sure it is."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from cmc_eval.data.examples import Examples
from cmc_eval.findings import info, report
from cmc_eval.targets.base import AnyTarget
from cmc_eval.targets.class_values import ClassValues
from cmc_eval.targets.outputs import average_clips, score_inputs

_FIXED_COLUMNS = ("id", "group", "label", "prediction", "confidence")
_MOST_PROBABILITIES = 20_000_000  # they would take 400 MB as text


def table_of_run(target: AnyTarget, test: Examples, prediction: np.ndarray, tag_threshold: float) -> pd.DataFrame:
    groups = None if test.group_names is None else test.group_names.tolist()
    has_probabilities = target.output_kind == "probabilities"
    has_too_many = has_probabilities and len(test) * len(target.names) > _MOST_PROBABILITIES
    if has_too_many:
        message = "predictions.csv has no column for each class, as they are too many. `cmc-eval predict` gives them."
        report(info("probabilities_left_out", message))
    table = prediction_table(
        target.kind,
        target.names,
        test.ids,
        groups,
        prediction,
        has_probabilities,
        tag_threshold,
        column_for_each_name=not has_too_many,
    )
    table.insert(2, "label", _in_words(target.kind, target.names, test.truth))
    return table


def prediction_table(
    kind: str,
    names: Sequence[str],
    ids: Sequence[str],
    groups: Sequence[str] | None,
    prediction: np.ndarray,
    has_probabilities: bool,
    tag_threshold: float,
    *,
    column_for_each_name: bool = True,
) -> pd.DataFrame:
    """Return the table without `label`. `prediction` has a row for each item, or for each of its clips."""
    item_count = len(ids)
    confidence = np.full(item_count, np.nan)
    by_name = None
    if kind == "class":
        _, answers = score_inputs(kind, np.empty(item_count), prediction, "prediction")
        if has_probabilities:
            probabilities = ClassValues(prediction, item_count, softmax=True)
            confidence = probabilities.highest()
            by_name = probabilities.whole() if column_for_each_name else None
    elif kind == "tags":
        outputs = average_clips(prediction.astype(np.float64), item_count)
        answers = outputs > tag_threshold
        if has_probabilities:
            by_name = expit(outputs)
            confidence = np.maximum(by_name, 1 - by_name).min(axis=1)  # that of the least certain tag
    else:
        answers = average_clips(prediction.astype(np.float64), item_count)
        by_name = answers if len(names) > 1 else None

    columns = {"id": ids, "group": groups or "", "prediction": _in_words(kind, names, answers)}
    table = pd.DataFrame(columns | {"confidence": confidence})
    if by_name is None or not column_for_each_name:
        return table
    prefix = "p_" if set(names) & set(_FIXED_COLUMNS) else ""
    return pd.concat([table, pd.DataFrame(by_name, columns=[prefix + name for name in names], copy=False)], axis=1)


def _in_words(kind: str, names: Sequence[str], answers: np.ndarray) -> list[str] | list[float]:
    """Return a cell for each item: its class, its number, or its tags or numbers with semicolons between."""
    if kind == "class":
        return [names[label] for label in answers.tolist()]
    if kind == "tags":
        return [";".join(names[tag] for tag in np.flatnonzero(row == 1).tolist()) for row in answers]
    if len(names) == 1:
        return answers[:, 0].tolist()
    return [";".join(map(str, row)) for row in answers.tolist()]
