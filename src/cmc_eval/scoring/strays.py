"""Tells the columns of a table that hold each class's score from others, such as a loss."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from cmc_eval.errors import InputError, some
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.column_names import column_key
from cmc_eval.findings import info, report

_NEVER_A_CLASS = re.compile(
    r"(.*_)?(loss|nll|entropy|conf|confidence|uncertainty|margin|epoch|seed|correct|latency|timestamp)(_.*)?|"
    r"(max|top1?|best)_(prob|probability|score|logit)|sample_weight|prob|probability|score"
)
_NUMBERED = re.compile(r"(\D*)(\d+)", re.ASCII)
_SCORE_PREFIX = re.compile(r"(p|probs?|proba|logits?|scores?)[_ ]")
_USUAL_SERIES = re.compile(r"(|[pcdf]|class|prob[as]?|logits?|scores?)[_ ]?")


def without_strays(file: ArrayFile, columns: Sequence[NamedArray], classes: Collection[str] = ()) -> list[NamedArray]:
    """Return the columns that may hold a class's scores. One that is named as in `classes` is always kept."""
    if not all(column.name for column in columns):
        return list(columns)
    strays = [column for column in columns if _NEVER_A_CLASS.fullmatch(column_key(column.name))]
    if len(strays) == len(columns):  # conf_cat, conf_dog
        strays = []
    strays += _outside_the_series(_without(columns, strays))
    strays += _outside_the_probabilities(_without(columns, strays))

    class_keys = {column_key(name) for name in classes}
    strays = [column for column in strays if column_key(column.name) not in class_keys]
    if strays:
        names = some(repr(stray.name) for stray in strays)
        report(info("columns_not_scores", f"{file.path}: not read as the scores of a class: {names}."))
    return _without(columns, strays)


def refuse_unlikely_class(file: ArrayFile, scores: np.ndarray, names: Sequence[str], labels: np.ndarray) -> None:
    """Refuse a column that is never the true class and yet wins most rows: it is likelier no class at all."""
    if scores.dtype.kind not in "fiu" or labels.dtype.kind not in "iu" or not np.isfinite(scores).all():
        return
    if len(names) < 3 or len(scores) <= len(names) // 2:
        return
    never_true = np.setdiff1d(np.arange(len(names)), labels)
    if not 0 < len(never_true) <= max(len(names) // 4, 1):
        return
    win_shares = np.bincount(scores.argmax(axis=1), minlength=len(names)) / len(scores)
    labels_vary = len(np.unique(labels)) > 1
    for column, share in enumerate(win_shares):
        # Where labels are numbers, a stray column shifts those after it, so any that always wins may be the one.
        if (share >= 0.5 and column in never_true) or (share == 1 and labels_vary):
            raise InputError(
                f"{file.path}: the column {names[column]!r:.60} is the highest in {share:.0%} of the rows, and there "
                "are more columns than true classes. Remove it if it is no class; if it is one, give --class-names."
            )


def _without(columns: Sequence[NamedArray], strays: Sequence[NamedArray]) -> list[NamedArray]:
    left_out = set(strays)
    return [column for column in columns if column not in left_out]


def _outside_the_series(columns: Sequence[NamedArray]) -> list[NamedArray]:
    """Return the other columns of numbers, where most are a series such as p0, p1, p2 or prob_cat, prob_dog."""
    prefixes = {column: _series_prefix(column.name) for column in columns}
    counts = Counter(prefix for prefix in prefixes.values() if prefix is not None)
    if not counts:
        return []
    [(prefix, count)] = counts.most_common(1)
    if count < max(2, len(columns) / 2) or not _USUAL_SERIES.fullmatch(prefix.lower()):
        return []
    if not prefix:  # bare numbers are a series only if they count from 0
        numbers = [int(column.name) for column in columns if prefixes[column] == ""]
        if min(numbers) != 0 or max(numbers) != len(numbers) - 1:
            return []
    return [column for column in columns if prefixes[column] != prefix and column.is_numeric]


def _series_prefix(name: str) -> str | None:
    match = _NUMBERED.fullmatch(name) or _SCORE_PREFIX.match(name)
    return match[1] if match else None


def _outside_the_probabilities(columns: Sequence[NamedArray]) -> list[NamedArray]:
    """Return the one column without which every row adds up to 1 or to 100, if there is one."""
    if len(columns) < 3 or not all(column.is_numeric and len(column.values) >= 2 for column in columns):
        return []
    row_sums = sum(column.values for column in columns)
    for whole in (1, 100):
        if np.allclose(row_sums, whole, rtol=0.03):
            return []
        surplus = [column for column in columns if np.allclose(row_sums - column.values, whole, rtol=0.011)]
        if len(surplus) == 1:
            return surplus
    return []
