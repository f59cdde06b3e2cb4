"""Tells the columns of a table that hold each class's score from others, such as a loss."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from cmc_eval.errors import InputError, some
from cmc_eval.files.array_file import ArrayFile, Entry
from cmc_eval.files.tables import column_key
from cmc_eval.findings import info, report

_NEVER_A_CLASS = re.compile(
    r"(.*_)?(loss|nll|entropy|conf|confidence|uncertainty|margin|epoch|seed|correct|latency|timestamp)(_.*)?|"
    r"(max|top1?|best)_(prob|probability|score|logit)|sample_weight|prob|probability|score"
)
_NUMBERED = re.compile(r"(\D*)(\d+)", re.ASCII)


def without_strays(file: ArrayFile, columns: Sequence[Entry], classes: Collection[str] = ()) -> list[Entry]:
    """`classes` are names that are known to be classes'."""
    known = {column_key(name) for name in classes}
    if not all(entry.name for entry in columns):
        return list(columns)
    strays = [entry for entry in columns if _NEVER_A_CLASS.fullmatch(column_key(entry.name))]
    strays = [] if len(strays) == len(columns) else strays  # conf_cat, conf_dog
    for find in (_outside_the_series, _outside_the_probabilities):
        strays += find(_less(columns, strays))
    strays = [entry for entry in strays if column_key(entry.name) not in known]
    if strays:
        names = some(repr(stray.name) for stray in strays)
        report(info("columns_not_scores", f"{file.path}: not read as the scores of a class: {names}."))
    return _less(columns, strays)


def refuse_unlikely_class(file: ArrayFile, scores: np.ndarray, names: Sequence[str], labels: np.ndarray) -> None:
    """A column that is never the true class, and yet always wins or lies far from the others, is likelier none."""
    if scores.dtype.kind not in "fiu" or labels.dtype.kind not in "iu" or not np.isfinite(scores).all():
        return
    unused = np.setdiff1d(np.arange(len(names)), labels)
    if not 0 < len(unused) <= max(len(names) // 4, 1) or len(names) < 3 or len(scores) <= len(names) // 2:
        return
    wins = np.bincount(scores.argmax(axis=1), minlength=len(names)) / len(scores)
    # Where labels are numbers, a stray column shifts those after it, so any may be the one.
    odd = [
        at
        for at in range(len(names))
        if (at in unused and wins[at] >= 0.5) or wins[at] == 1 < len(set(labels.tolist()))
    ]
    if odd:
        raise InputError(
            f"{file.path}: the column {names[odd[0]]!r:.60} is the highest in {wins[odd[0]]:.0%} of the rows, and "
            "there are more columns than true classes. Remove it if it is no class; if it is one, give --class-names."
        )


def _less(columns: Sequence[Entry], strays: Sequence[Entry]) -> list[Entry]:
    gone = set(map(id, strays))
    return [entry for entry in columns if id(entry) not in gone]


def _outside_the_series(columns: Sequence[Entry]) -> list[Entry]:
    """Beside p0, p1, p2 or prob_cat, prob_dog."""

    def series(entry: Entry) -> str | None:
        found = _NUMBERED.fullmatch(entry.name) or re.match(r"(p|probs?|proba|logits?|scores?)[_ ]", entry.name)
        return found[1] if found else None

    counts = Counter(name for name in map(series, columns) if name is not None)
    if not counts or (count := counts.most_common(1)[0])[1] < max(2, len(columns) / 2):
        return []
    rest = [entry for entry in columns if series(entry) != count[0]]
    numbers = [
        int(found[2]) for entry in columns if series(entry) == count[0] and (found := _NUMBERED.fullmatch(entry.name))
    ]
    is_plain = re.fullmatch(r"(|[pcdf]|class|prob[as]?|logits?|scores?)[_ ]?", count[0].lower()) is not None
    is_whole = not numbers or (min(numbers) == 0 and max(numbers) == len(numbers) - 1) or bool(count[0])
    return [entry for entry in rest if entry.values.dtype.kind in "fiu"] * (is_plain and is_whole)


def _outside_the_probabilities(columns: Sequence[Entry]) -> list[Entry]:
    """The one without which every row adds up to 1, or to 100."""
    if len(columns) < 3 or any(entry.values.dtype.kind not in "fiu" or len(entry.values) < 2 for entry in columns):
        return []
    totals = sum(entry.values for entry in columns)
    for whole in (1, 100):
        if np.allclose(totals, whole, rtol=0.03):
            return []
        if len(found := [entry for entry in columns if np.allclose(totals - entry.values, whole, rtol=0.011)]) == 1:
            return found
    return []
