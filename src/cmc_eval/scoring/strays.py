"""Tells the columns of a table that hold each class's score from others, such as a loss."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cmc_eval.errors import InputError, some
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.column_names import column_key
from cmc_eval.files.tables import is_number
from cmc_eval.findings import info, report

_NEVER_A_CLASS = re.compile(
    r"(.*_)?(nll|entropy|conf|confidence|uncertainty|latency|timestamp)(_.*)?|.+_loss|(max|top1?|best)_(prob|probability|"
    r"score|logit)|sample_weight|prob|probability"
)
_SELDOM_A_CLASS = re.compile(r"(.*_)?(loss|margin|epoch|seed|correct)(_.*)?|score")
_FEWEST_TELLING_ROWS = 8
MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
_NUMBERED = re.compile(r"(\D*)(\d+)", re.ASCII)
_SCORE_PREFIX = re.compile(r"(p|probs?|proba|logits?|scores?)[_ ]")
_NAMED_AS_SCORE = re.compile(r"(p|probs?|proba|logits?|scores?)[_ \d]", re.IGNORECASE)  # a class's column would be too
_USUAL_SERIES = re.compile(r"(|[pcdf]|class|prob[as]?|logits?|scores?)[_ ]?")


@dataclass(frozen=True)
class KnownClasses:
    names: Collection[str] = ()
    are_all: bool = False  # as `--class-names` gives them; the labels may lack some


NO_CLASSES = KnownClasses()


def without_strays(file: ArrayFile, columns: Sequence[NamedArray], classes: KnownClasses) -> list[NamedArray]:
    """Return the columns that hold a class's scores. One is left out only on evidence, and doubt is refused."""
    if not all(column.name for column in columns):
        return list(columns)

    class_keys = {column_key(name) for name in classes.names}
    open_columns = [column for column in columns if column_key(column.name) not in class_keys]
    strays = [column for column in open_columns if _holds_only_words(column)]
    if not _add_up(_without(columns, strays)):
        named = [column for column in open_columns if _NEVER_A_CLASS.fullmatch(column_key(column.name))]
        if len(named) < len(_without(columns, strays)):  # not conf_cat, conf_dog
            strays += _without(named, strays)
        doubtful = _doubtful(_without(columns, strays), open_columns)
        strays += _settled_as_strays(file, doubtful, _without(columns, strays + doubtful), classes)
        strays += [column for column in _outside_the_probabilities(_without(columns, strays)) if column in open_columns]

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


def _holds_only_words(column: NamedArray) -> bool:
    """Return whether it is a column of remarks. One whose scores are missing has no words, or only such as n/a."""
    if not column.is_text or column.values.ndim != 1:
        return False
    cells = {str(cell).casefold() for cell in column.values}
    return not any(map(is_number, cells)) and bool(cells - MISSING_VALUES)


def _doubtful(columns: Sequence[NamedArray], open_columns: Sequence[NamedArray]) -> list[NamedArray]:
    """Return those of `open_columns` whose names suggest, and do not show, that they are no class."""
    by_name = [column for column in columns if _SELDOM_A_CLASS.fullmatch(column_key(column.name))]
    if len(by_name) == len(columns):  # loss_cat, loss_dog
        by_name = []
    doubtful = by_name + _outside_the_series(_without(columns, by_name))
    return [column for column in doubtful if column in open_columns]


def _settled_as_strays(
    file: ArrayFile, doubtful: Sequence[NamedArray], others: Sequence[NamedArray], classes: KnownClasses
) -> list[NamedArray]:
    if classes.are_all:
        return [] if len(classes.names) == len(others) + len(doubtful) else list(doubtful)
    if _add_up(others) or all(_NAMED_AS_SCORE.match(column.name) for column in others):
        return list(doubtful)

    is_beside_known_classes = bool(classes.names) or _is_series(others)
    for column in doubtful:
        is_named_as_stray = _SELDOM_A_CLASS.fullmatch(column_key(column.name)) and is_beside_known_classes
        if not (is_named_as_stray or _is_unlike(column, others)):
            raise InputError(
                f"{file.path}: the column {column.name!r:.60} could be a class's scores or something else. Remove it "
                "if it is no class; if it is one, give --class-names."
            )
    return list(doubtful)


def _add_up(columns: Sequence[NamedArray]) -> bool:
    """Return whether they are probabilities, which add up to 1 or to 100 in every row."""
    if len(columns) < 2 or not all(column.is_numeric for column in columns):
        return False
    row_sums = sum(column.values for column in columns)
    return any(np.allclose(row_sums, whole, rtol=0.011) for whole in (1, 100))


def _is_series(columns: Sequence[NamedArray]) -> bool:
    prefixes = {_series_prefix(column.name) for column in columns}
    return len(prefixes) == 1 and None not in prefixes


def _is_unlike(column: NamedArray, others: Sequence[NamedArray]) -> bool:
    """Return whether its values cannot be scores of the kind that the others are."""
    if not column.is_numeric:
        return False
    if column.values.dtype.kind != "f":
        return any(other.is_float for other in others)
    if len(column.values) < _FEWEST_TELLING_ROWS:
        return False
    # A loss is never negative, and every class's logits sometimes are.
    is_never_negative = column.values.min() >= 0 and all(other.is_float and other.values.min() < 0 for other in others)
    is_like_a_loss = is_never_negative and _SELDOM_A_CLASS.fullmatch(column_key(column.name)) is not None
    return bool(is_like_a_loss or np.ptp(column.values) == 0)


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
