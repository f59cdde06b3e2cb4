"""Which reference belongs to which prediction: by id wherever both files have one, and else by position."""

import itertools
from collections.abc import Callable

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import composed
from cmc_eval.scoring.columns import PickedValues

_PANDAS_INDEX = ""  # in place of a column's name


def reference_rows(predicted: PickedValues, true: PickedValues) -> np.ndarray:
    """Return, for each prediction, the row of its reference."""
    for side in (predicted, true):
        if side.row_names and len(side.row_names) != len(side.values):
            raise InputError(f"{side.file.path} has {len(side.row_names)} ids for {len(side.values)} rows.")
    if predicted.file is true.file and len(predicted.values) == len(true.values):
        return np.arange(len(true.values))
    rows = _rows_by_shared_ids(predicted, true)
    if rows is not None:
        return rows
    if _row_names_differ(predicted, true):
        _refuse_unmatched_names(predicted, true)
    return _rows_by_position(predicted, true)


def rows_by_index(file: ArrayFile, other: ArrayFile) -> np.ndarray | None:
    """Return, for each row of a file, the other's row with the same pandas index; None if that changes no pair."""
    if file.index is None or other.index is None:
        return None
    index, other_index = _as_ids(file.index), _as_ids(other.index)
    if not index or not other_index or index == other_index or set(index) != set(other_index):
        return None
    row_of_number = {number: row for row, number in enumerate(other_index)}
    return np.array([row_of_number[number] for number in index])


def refuse_misleading_index(
    file: ArrayFile, other: ArrayFile, rows: np.ndarray, agreement: Callable[[np.ndarray], float]
) -> None:
    """A new table that was made from a shuffled one is numbered afresh, and then belongs to it by position.

    `agreement` says how well the files fit each other with the other's rows in a given order.
    """
    by_index = rows_by_index(file, other)
    if by_index is None or not np.array_equal(by_index, rows):
        return
    has_fresh_index = any(_are_row_numbers([str(number) for number in side.index]) for side in (file, other))  # type: ignore[union-attr]
    if has_fresh_index and agreement(np.arange(len(rows))) >= agreement(rows):
        raise InputError(
            f"{file.path} and {other.path} have the same row numbers in another order, yet fit each other as well by "
            "position. Head that column 'id' in both to pair rows by it, or remove it to pair them by position."
        )


def shared_id_columns(file: ArrayFile, other: ArrayFile) -> list[str]:
    """Return the names of the columns that both files have, with the same values, once each."""
    other_ids = {column_key(array.name): _as_ids(array.values) for array in other.arrays if array.name}
    names = []
    for array in file.arrays:
        expected = other_ids.get(column_key(array.name))
        if expected and set(_as_ids(array.values) or ()) == set(expected):
            names.append(array.name)
    return names


def _rows_by_shared_ids(predicted: PickedValues, true: PickedValues) -> np.ndarray | None:
    """Return the pairing that the files' ids give, whatever their columns are called, or None if they share none."""
    pairings: dict[bytes, tuple[str, np.ndarray]] = {}  # each distinct one, with a column that gives it
    both_count_rows = False
    column_pairs = itertools.product(_possible_ids(predicted).items(), _possible_ids(true).items())
    for (name, ids), (true_name, true_ids) in column_pairs:
        if set(ids) != set(true_ids) or name == true_name == _PANDAS_INDEX:
            continue
        if ids == true_ids and _are_row_numbers(ids):
            both_count_rows = True
            continue
        row_of_id = {item_id: row for row, item_id in enumerate(true_ids)}
        rows = np.array([row_of_id[item_id] for item_id in ids])
        pairings[rows.tobytes()] = (name or true_name, rows)

    if len(pairings) > 1:
        names = [name for name, _ in pairings.values()]
        raise InputError(
            f"{predicted.file.path} and {true.file.path} pair up in one way by {names[0]!r} and in another by "
            f"{names[1]!r}. Remove the column that is no id."
        )
    if pairings:
        [(_, rows)] = pairings.values()
        return rows
    # Row numbers 0, 1, 2 on both sides agree in any order of the items, so other ids outrank them.
    if both_count_rows and not _row_names_differ(predicted, true):
        return np.arange(len(true.values))
    return None


def _rows_by_position(predicted: PickedValues, true: PickedValues) -> np.ndarray:
    count = len(predicted.values)
    true_count = len(true.values)
    # pandas heads an unnamed column "0", which looks like a label.
    scores_have_pandas_header = predicted.column_names is not None and predicted.column_names[0] == "0"
    if true_count == count + 1 and scores_have_pandas_header and _starts_with_zero(true):
        return np.arange(1, true_count)
    if count != true_count:
        message = f"{predicted.file.path} has {count} rows and {true.file.path} has {true_count}."
        if abs(count - true_count) == 1:
            message += " If a first line is a header, call the column of classes 'label'."
        raise InputError(message)
    if _starts_with_zero(predicted) and _starts_with_zero(true):
        raise InputError(
            f"{predicted.file.path} and {true.file.path} both begin with 0, which may be a class or pandas' header. "
            "Head the columns 'prediction' and 'label'."
        )
    rows = None if predicted.row_names and true.row_names else rows_by_index(predicted.file, true.file)
    return np.arange(count) if rows is None else rows


def _possible_ids(side: PickedValues) -> dict[str, list[str]]:
    """Return every column that was not read as scores or classes, and has another value in each row."""
    columns = {array.name or "the first column": array.values for array in side.unread}
    if side.file.index is not None:
        columns[_PANDAS_INDEX] = side.file.index
    possible = {}
    for name, values in columns.items():
        ids = _as_ids(values)
        if ids and len(ids) == len(side.values):
            possible[name] = ids
    return possible


def _as_ids(values: np.ndarray) -> list[str] | None:
    """Return the values as text, or None if they are fractions or not all different."""
    is_float = values.dtype.kind == "f"
    if values.ndim != 1 or (is_float and not np.array_equal(values, np.trunc(values))):
        return None
    ids = [composed(str(cell)) for cell in values.tolist()]
    if is_float:
        ids = [text.removesuffix(".0") for text in ids]
    return ids if len(set(ids)) == len(ids) else None


def _are_row_numbers(ids: list[str]) -> bool:
    if ids[0] not in ("0", "1"):
        return False
    return all(text == str(number) for number, text in enumerate(ids, start=int(ids[0])))


def _row_names_differ(predicted: PickedValues, true: PickedValues) -> bool:
    return bool(predicted.row_names and true.row_names) and predicted.row_names != true.row_names


def _starts_with_zero(side: PickedValues) -> bool:
    is_bare_column = side.file.is_text_without_header and len(side.file.arrays) == 1
    return is_bare_column and str(side.values[0]) == "0"


def _refuse_unmatched_names(predicted: PickedValues, true: PickedValues) -> None:
    _refuse_repeated_names(predicted)
    _refuse_repeated_names(true)
    for side, other in ((predicted, true), (true, predicted)):
        other_names = set(other.row_names or ())
        for row, name in enumerate(side.row_names or ()):
            if name not in other_names:
                raise InputError(f"{side.file.place(row)}: the id {name!r:.60} is not in {other.file.path}.")


def _refuse_repeated_names(side: PickedValues) -> None:
    seen = set()
    for row, name in enumerate(side.row_names or ()):
        if name in seen:
            raise InputError(
                f"{side.file.place(row)}: the id {name!r:.60} occurs twice, so rows cannot be paired by id."
            )
        seen.add(name)
