"""Reads predictions and true classes from files, and lines up their rows and their classes."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.arrays import read_arrays
from cmc_eval.files.column_names import REFERENCE_NAMES
from cmc_eval.files.limits import NO_LIMITS, Limits
from cmc_eval.files.listing import composed
from cmc_eval.files.tables import is_number
from cmc_eval.scoring.columns import PickedValues, pick_predictions, pick_references, without_shared_prefix
from cmc_eval.scoring.groups import find_groups, possible_group_columns
from cmc_eval.scoring.pairing import reference_rows, refuse_misleading_index, shared_id_columns
from cmc_eval.scoring.strays import KnownClasses, refuse_unlikely_class

_NUMBERED = re.compile(r"(\D*)(\d{1,9})", re.ASCII)


@dataclass(frozen=True)
class ClassificationInputs:
    predictions: np.ndarray  # scores (rows, classes), or class ids (rows,)
    references: np.ndarray  # class ids (rows,)
    class_names: list[str] | None
    row_names: list[str] | None
    groups: np.ndarray | None  # each row's, numbered from 0, where a column plainly names them


def read_classification(
    predictions: str | os.PathLike[str],
    references: str | os.PathLike[str] | None = None,
    *,
    predictions_key: str | None = None,
    references_key: str | None = None,
    class_names: Sequence[str] | None = None,
    limits: Limits = NO_LIMITS,
) -> ClassificationInputs:
    """Return the predictions and the references, in the order of the predictions' rows.

    Without `references`, the true classes are a named column or array of the predictions' file.
    """
    predicted_file = read_arrays(predictions, limits=limits)
    true_file = predicted_file if references is None else read_arrays(references, limits=limits)
    labels_beside = None
    if true_file.path == predicted_file.path:
        true_file = predicted_file
        labels_beside = _labels_beside_predictions(predicted_file, references_key)
    true = pick_references(true_file, key=references_key)

    given_names = None if class_names is None else [composed(name) for name in class_names]
    known_classes: Collection[str] = given_names or ()
    if not known_classes and true.values.dtype == object:
        known_classes = set(true.values.tolist())

    ids = [] if labels_beside else shared_id_columns(predicted_file, true_file)
    classes = KnownClasses(known_classes, are_all=given_names is not None)
    predicted = pick_predictions(
        predicted_file, key=predictions_key, references=labels_beside, classes=classes, ids=ids
    )
    if labels_beside is not None and predicted.values is labels_beside.values:
        raise predicted_file.cannot_choose("predictions", "predictions")

    rows = reference_rows(predicted, true)
    scores, labels, names = _with_common_classes(predicted, true, given_names, known_classes)
    if scores.dtype.kind in "fiu" and labels.ndim == 1:
        answers = scores.argmax(axis=1) if scores.ndim == 2 else scores
        refuse_misleading_index(predicted_file, true_file, rows, lambda order: np.mean(answers == labels[order]))
    groups = _groups_of_rows(predicted, true, rows, known_classes)
    return ClassificationInputs(scores, labels[rows], names, predicted.row_names, groups)


def _labels_beside_predictions(file: ArrayFile, key: str | None) -> NamedArray:
    labels = file.find(REFERENCE_NAMES, key=key)
    if labels is None or len(file.arrays) == 1:
        raise InputError(
            f"{file.path} does not hold both predictions and a column or array named 'label'. Give the references too."
        )
    return labels


def _groups_of_rows(
    predicted: PickedValues, true: PickedValues, rows: np.ndarray, classes: Collection[str]
) -> np.ndarray | None:
    """Return each prediction's group, from either file. `rows` are those of the predictions' references."""
    columns = possible_group_columns(predicted.unread, len(predicted.values), classes)
    if true.file is not predicted.file:
        for name, keys in possible_group_columns(true.unread, len(true.values), classes).items():
            columns[name] = keys[rows]
    return find_groups(columns, _as_vector(true.values)[rows])


def _with_common_classes(
    predicted: PickedValues, true: PickedValues, given_names: list[str] | None, known_classes: Collection[str]
) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    """Return the predictions and the labels in one numbering of the classes, and the classes' names if known."""
    scores = _as_vector(predicted.values)
    labels = _as_vector(true.values)
    names = given_names
    if scores.ndim == 2 and predicted.column_names:
        header = without_shared_prefix(predicted.column_names, known_classes)
        scores, names = _in_class_order(scores, header, given_names, predicted.file)
        if given_names is None:
            labels = _by_column_number(labels, names, true.file)
    if names is not None and scores.ndim == 2 and len(names) != scores.shape[1]:
        raise InputError(
            f"{predicted.file.path} has {scores.shape[1]} columns of scores, for {len(names)} class names."
        )
    if names is None and scores.dtype == labels.dtype == object:
        names = _shared_names(scores, labels, predicted.file, true.file)

    scores = _as_class_ids(scores, names, predicted.file)
    labels = _as_class_ids(labels, names, true.file)
    if scores.ndim == 2 and names and given_names is None and _column_numbers(names) is None:
        refuse_unlikely_class(predicted.file, scores, names, labels)
    return scores, labels, names


def _as_vector(values: np.ndarray) -> np.ndarray:
    """Return a single column of integers as a vector, and anything else as it is."""
    if values.shape[1:] == (1,) and values.dtype.kind in "iu":
        return values[:, 0]
    return values


def _in_class_order(
    scores: np.ndarray, header: list[str], class_names: list[str] | None, file: ArrayFile
) -> tuple[np.ndarray, list[str]]:
    """Return the scores and their names, in the order of the given names or of the header's own numbers.

    p0, p1, p10, p2 is a common order for a header.
    """
    header = [composed(name) for name in header]
    if class_names is not None and set(header) >= set(class_names) and _all_differ(class_names) and _all_differ(header):
        column_of = {name: column for column, name in enumerate(header)}
        return scores[:, [column_of[name] for name in class_names]], class_names
    numbers = _column_numbers(header)
    if numbers is None or max(numbers) - min(numbers) != len(numbers) - 1:  # WordNet ids, say, are names
        if class_names is None:
            _refuse_shifted_series(header, file)
        elif any(name in class_names and class_names.index(name) != place for place, name in enumerate(header)):
            raise InputError(f"{file.path}: the header has only some of the given class names. Make them agree.")
        return scores, class_names or header
    order = np.argsort(numbers)
    return scores[:, order], class_names or [header[column] for column in order]


def _refuse_shifted_series(header: list[str], file: ArrayFile) -> None:
    """After `background`, the label 0 could mean that column or `class_0`."""
    numbers = _column_numbers(header[1:])
    if numbers and len(numbers) > 1 and min(numbers) == 0:
        raise InputError(
            f"{file.path}: the column {header[0]!r:.60} stands before {header[1]!r:.60}, so a label's number could "
            "mean either. Move it to the end, or give --class-names."
        )


def _all_differ(values: Sequence[object]) -> bool:
    return len(set(values)) == len(values)


def _column_numbers(header: list[str]) -> list[int] | None:
    """Return each column's number, where all are named with one prefix and a number of their own."""
    prefixes = set()
    numbers = []
    for name in header:
        match = _NUMBERED.fullmatch(name)
        if match is None:
            return None
        prefixes.add(match[1])
        numbers.append(int(match[2]))
    return numbers if len(prefixes) == 1 and _all_differ(numbers) else None


def _by_column_number(labels: np.ndarray, header: list[str], file: ArrayFile) -> np.ndarray:
    """Return the labels as positions of columns. Under class_1, class_2 they may be the header's numbers instead."""
    numbers = _column_numbers(header)
    if numbers is None or numbers == list(range(len(numbers))) or labels.dtype == object:
        return labels
    if not np.isin(labels, numbers).all():
        return labels
    if not header[0].isdecimal() and np.isin(labels, range(len(numbers))).all():
        raise InputError(
            f"The labels in {file.path} could count columns from 0, or be the numbers in the header "
            f"({header[0]}, {header[1]}, ...). Number the header from 0, or give the labels as column names."
        )
    order = np.argsort(numbers)
    return order[np.searchsorted(numbers, labels, sorter=order)]


def _shared_names(
    predicted: np.ndarray, true: np.ndarray, predicted_file: ArrayFile, true_file: ArrayFile
) -> list[str]:
    """Return the sorted classes of two columns of names, each spelt as it first is in the references."""
    true_names = {name.casefold() for name in true}
    if not any(name.casefold() in true_names for name in predicted):
        raise InputError(
            f"{predicted_file.path} and {true_file.path} have no class name in common "
            f"({predicted[0]!r:.40}, {true[0]!r:.40}). Spell them alike."
        )
    if predicted_file.is_text_without_header and true_file.is_text_without_header:
        # Two first lines that occur nowhere below may be headers, which would be scored as one more row.
        first_lines = {true[0].casefold(), predicted[0].casefold()}
        below = {name.casefold() for name in [*true[1:], *predicted[1:]]}
        names_recur = len(below) < len(true) - 1
        if names_recur and first_lines.isdisjoint(below):
            raise InputError(
                f"{true_file.place(0)} could be a header or a class. Head the columns 'prediction' and 'label'."
            )
    spellings: dict[str, str] = {}
    for name in [*true, *predicted]:
        spellings.setdefault(name.casefold(), name)
    return sorted(spellings.values())


def _as_class_ids(values: np.ndarray, names: list[str] | None, file: ArrayFile) -> np.ndarray:
    """Return numbers as they are, and names as their positions in `names`."""
    if values.dtype != object:
        return values
    by_name = _unique_positions(names or [])
    by_folded_name = _unique_positions([name.casefold() for name in names or []])
    ids = [by_name.get(value, by_folded_name.get(value.casefold())) for value in values]
    if None not in ids:
        return np.array(ids)
    if all(value.isascii() and value.isdecimal() and len(value) < 10 for value in values):  # JSON's quoted numbers
        return values.astype(np.int64)
    unknown_rows = [row for row, class_id in enumerate(ids) if class_id is None]
    rows_with_words = [row for row in unknown_rows if not is_number(values[row])]
    row = (rows_with_words or unknown_rows)[0]
    raise _unknown_class_error(values[row], names, file.place(row))


def _unknown_class_error(value: str, names: list[str] | None, place: str) -> InputError:
    if names is None:
        return InputError(
            f"{place}: expected a class id, got {value!r:.60}. To use class names, put them in the "
            "header of the scores or give a file of class names."
        )
    if value.casefold() in map(str.casefold, names):
        return InputError(f"{place}: several classes are named {value!r:.60}. Use class ids.")
    return InputError(f"{place}: {unknown_name('class', value[:100], [name[:100] for name in names])}")


def _unique_positions(names: list[str]) -> dict[str, int | None]:
    """Return each name's position, or None for a name that occurs twice."""
    positions: dict[str, int | None] = {}
    for position, name in enumerate(names):
        positions[name] = None if name in positions else position
    return positions
