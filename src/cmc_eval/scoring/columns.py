"""Picks the scores, the labels and the row names out of a file's arrays or columns."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.column_names import PREDICTION_NAMES, REFERENCE_NAMES, ROW_NAMES, column_key
from cmc_eval.files.listing import composed
from cmc_eval.files.tables import is_number
from cmc_eval.findings import caveat, info, report
from cmc_eval.scoring.groups import without_group_columns
from cmc_eval.scoring.strays import MISSING_VALUES, NO_CLASSES, KnownClasses, without_strays


@dataclass(frozen=True)
class PickedValues:
    """The predictions or the references of a file."""

    file: ArrayFile
    values: np.ndarray
    row_names: list[str] | None
    unread: Sequence[NamedArray]  # the file's other arrays, of which any may be an id or a group
    column_names: list[str] | None = None


def pick_predictions(
    file: ArrayFile,
    *,
    key: str | None = None,
    references: NamedArray | None = None,
    classes: KnownClasses = NO_CLASSES,
    ids: Collection[str] = (),
) -> PickedValues:
    """Return a matrix of scores, or one predicted class for each row.

    `references` is an array known not to be either, `ids` names others.
    """
    named = file.find(PREDICTION_NAMES, key=key)
    references = references or _unused_labels(file)
    id_columns = _id_columns(file, taken=[named, references])
    remaining = file.without(named, *id_columns)
    others = [array for array in remaining if array is not references and array.name not in ids]

    if named is None:
        if not others and len(file.arrays) <= 2:
            others = remaining
        columns = _unnamed_predictions(file, others, classes)
    elif key is not None:
        columns = [named]
    elif class_scores := _scores_beside(file, named, others, classes):
        columns = without_strays(file, class_scores, classes)
    else:
        columns = [named]
        if others:
            report(info("target_guessed", f"{file.path}: the predictions are {named.name!r}."))

    row_names = _row_names(id_columns)
    unread = file.without(references, *columns)
    if len(columns) == 1:
        return PickedValues(file, checked_values(file, columns[0]), row_names, unread)
    header = [column.name for column in columns]
    return PickedValues(file, _as_matrix(file, columns), row_names, unread, header if all(header) else None)


def pick_references(file: ArrayFile, *, key: str | None = None) -> PickedValues:
    """Return one true class for each row, as a number or a name."""
    labels = file.find(REFERENCE_NAMES, key=key)
    id_columns = _id_columns(file, taken=[labels])
    if labels is None:
        remaining = without_group_columns(file.without(*id_columns))
        if len(remaining) != 1:
            raise file.cannot_choose("true classes", "label")
        labels = remaining[0]
    return PickedValues(file, checked_values(file, labels), _row_names(id_columns), file.without(labels))


def without_shared_prefix(header: list[str], classes: Collection[str]) -> list[str]:
    """Return cat and dog for prob_cat and prob_dog, where that matches more of `classes`."""
    prefix = re.match(r"[A-Za-z]+[_ ]", os.path.commonprefix(header))  # noqa: RUF071
    if prefix is None:
        return header
    bare = [name[prefix.end() :] for name in header]
    return bare if len(set(bare) & set(classes)) > len(set(header) & set(classes)) else header


def checked_values(file: ArrayFile, array: NamedArray) -> np.ndarray:
    """Return numbers, or a vector of names with none missing."""
    values = array.values
    if values.ndim == 0:
        raise InputError(f"{file.path}: expected a value for each row, got the single value {values.item()!r:.40}.")
    if values.dtype != object:
        return values
    if values.ndim > 1:
        raise InputError(f"{file.path}: expected numbers, got text such as {values.flat[0]!r:.40}.")
    for row, cell in enumerate(values):
        if not isinstance(cell, str):
            raise _odd_item_error(file, values)
        if cell.casefold() in MISSING_VALUES:
            raise InputError(f"{file.place(row)}: {array.name or 'the value'} is missing ({cell!r}). Fill it in.")
    return np.array([composed(cell.strip()) for cell in values], object)


def _unnamed_predictions(file: ArrayFile, arrays: list[NamedArray], classes: KnownClasses) -> list[NamedArray]:
    """Return the only array, or a table's columns of scores."""
    arrays = without_group_columns(arrays)
    if len(arrays) == 1:
        return arrays
    if not arrays or not file.is_table or any(array.values.ndim > 1 for array in arrays):
        raise file.cannot_choose("predictions", "predictions")
    return without_strays(file, arrays, classes)


def _scores_beside(
    file: ArrayFile, predicted: NamedArray, others: list[NamedArray], classes: KnownClasses
) -> list[NamedArray]:
    """Return the columns of each class's score, if a table has them too: they say more than the predicted class."""
    columns = [column for column in others if column.name and column.is_float and column.values.ndim == 1]
    if not file.is_table or predicted.values.ndim > 1 or len(columns) < 2:
        return []
    columns = without_strays(file, without_group_columns(columns), classes)
    if len(columns) < 2:
        return []

    names = without_shared_prefix([column.name for column in columns], classes.names)
    series_numbers = _series_numbers(names)
    class_ids = series_numbers or range(len(names))
    winners = np.stack([column.values for column in columns], axis=1).argmax(axis=1).tolist()
    differing = 0
    for cell, winner in zip(predicted.values, winners, strict=True):
        if str(cell).removesuffix(".0") not in (names[winner], str(class_ids[winner])):
            differing += 1
    if not differing:
        return columns

    names_every_class = bool(classes.names) and set(classes.names) <= set(names)
    if not series_numbers and not names_every_class:
        return []
    message = (
        f"{file.path}: in {differing} rows {predicted.name!r} is not the class of the highest score. The scores "
        f"are read; for that column, give --predictions-key {predicted.name}."
    )
    report(caveat("predictions_differ", message))
    return columns


def _series_numbers(names: list[str]) -> list[int] | None:
    """Return the number that ends each name, if those count from 0 in any order."""
    numbers = []
    for name in names:
        match = re.fullmatch(r"\D*(\d+)", name)
        if match is None:
            return None
        numbers.append(int(match[1]))
    return numbers if set(numbers) == set(range(len(names))) else None


def _unused_labels(file: ArrayFile) -> NamedArray | None:
    """Return a column of true classes that is not being read as such. It must not pass for scores, nor the reverse."""
    column = file.find(REFERENCE_NAMES)
    if column is None or not file.is_table or not column.is_float or column.values.ndim != 1:
        return column
    if np.array_equal(column.values, np.trunc(column.values)) and not file.find(PREDICTION_NAMES):
        raise InputError(f"{file.path}: column {column.name!r} could be scores or true classes. Rename or remove it.")
    return None  # a class that happens to have such a name


def _id_columns(file: ArrayFile, taken: Collection[NamedArray | None]) -> list[NamedArray]:
    """Return the columns that name the rows, the likeliest first. Those in `taken` have another role."""
    if len(file.arrays) == 1:
        return []
    named = [column for column in file.find_all(ROW_NAMES) if column not in taken and _holds_ids(column)]
    if named:
        return named
    if file.is_table and file.arrays[0] not in taken and _first_column_names_rows(file):
        return [file.arrays[0]]
    return []


def _row_names(id_columns: list[NamedArray]) -> list[str] | None:
    if not id_columns:
        return None
    return [composed(str(cell)) for cell in id_columns[0].values]


def _holds_ids(column: NamedArray) -> bool:
    """One of ImageNet's classes is called "file", so the name alone does not tell."""
    if column.values.ndim != 1:
        return False
    if column_key(column.name).endswith(("id", "ids")):
        return True
    if column.is_float:
        return False
    cells = [str(cell) for cell in column.values]
    return len(set(cells)) == len(cells) or not all(map(is_number, cells))


def _first_column_names_rows(file: ArrayFile) -> bool:
    first, *others = file.arrays
    if first.is_text:
        return first.values.ndim == 1 and not any(isinstance(cell, str) and is_number(cell) for cell in first.values)
    # Row numbers beside one column of classes.
    return len(others) == 1 and not others[0].is_float and _counts_rows(first.values, fewest=3)


def _counts_rows(values: np.ndarray, fewest: int) -> bool:
    """Return whether there are at least `fewest` values, and they count up from 0 or 1."""
    if values.ndim != 1 or values.dtype.kind != "i" or len(values) < fewest:
        return False
    return int(values[0]) in (0, 1) and bool((np.diff(values) == 1).all())


def _as_matrix(file: ArrayFile, columns: Sequence[NamedArray]) -> np.ndarray:
    mostly_fractions = 2 * sum(column.is_float for column in columns) >= len(columns)
    is_square_of_whole_numbers = len(columns) == len(columns[0].values) and not any(
        column.is_float or column.name for column in columns
    )
    for position, column in enumerate(columns):
        values = column.values
        name = f"{column.name!r:.60}" if column.name else str(position + 1)
        if values.dtype == object:
            raise _text_in_scores_error(file, name, values)
        fewest_row_numbers = 2 if mostly_fractions and position == 0 else 4
        counts_rows = _counts_rows(values, fewest_row_numbers) and not is_square_of_whole_numbers
        if counts_rows or (mostly_fractions and _is_unlike_fractions(values)):
            raise InputError(
                f"{file.path}: column {name} ({values[0]}, {values[1]}, ...) could be row numbers, classes or scores. "
                "Head it 'id' or 'label', or remove it; if it is scores, write them as decimals."
            )
    return np.stack([column.values for column in columns], axis=1)


def _is_unlike_fractions(values: np.ndarray) -> bool:
    """Return whether these are too many whole numbers for a column of scores that happen to be round."""
    if values.dtype.kind not in "iu" or len(values) < 4:
        return False
    return bool(values.max() > 1 or (len(values) >= 8 and values.min() != values.max()))


def _text_in_scores_error(file: ArrayFile, name: str, cells: np.ndarray) -> InputError:
    for row, cell in enumerate(cells):
        if not is_number(str(cell)):
            return InputError(
                f"{file.place(row)}: expected a number in column {name}, got {cell!r:.40}. "
                "Mend the cell, or remove the column if it holds no scores."
            )
    return InputError(f"{file.path}: column {name} holds its numbers as text. Save them as decimals.")


def _odd_item_error(file: ArrayFile, items: np.ndarray) -> InputError:
    """Return the error for the first item that is unlike the first row's."""
    first_kind = _kind_of_item(items[0])
    if first_kind is not None:
        for row, item in enumerate(items):
            if _kind_of_item(item) != first_kind:
                return InputError(f"{file.place(row)}: expected {first_kind}, as in the first row, got {item!r:.60}.")
    return InputError(f"{file.place(0)}: expected numbers or a class name, got {items[0]!r:.60}.")


def _kind_of_item(item: object) -> str | None:
    """Return what an item is, in words, or None if it cannot be a prediction or a label."""
    if isinstance(item, int | float):
        return "a number"
    if isinstance(item, str):
        return "a name"
    if isinstance(item, list | np.ndarray) and all(isinstance(cell, int | float | np.number) for cell in item):
        return f"{len(item)} numbers"
    return None
