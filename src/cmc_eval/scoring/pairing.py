"""Which reference belongs to which prediction: by id wherever both files have one, and else by position."""

import itertools

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile
from cmc_eval.files.listing import composed
from cmc_eval.files.tables import column_key
from cmc_eval.findings import caveat, report
from cmc_eval.scoring.columns import Picked


def reference_rows(predicted: Picked, true: Picked, predicted_file: ArrayFile, true_file: ArrayFile) -> np.ndarray:
    """For each prediction, the row of its reference."""
    count, true_count = len(predicted.values), len(true.values)
    for picked, file in ((predicted, predicted_file), (true, true_file)):
        if picked.row_names and len(picked.row_names) != len(picked.values):
            raise InputError(f"{file.path} has {len(picked.row_names)} ids for {len(picked.values)} rows.")
    if predicted_file is true_file and count == true_count:
        return np.arange(count)
    if (rows := _by_any_shared_ids(predicted, true, predicted_file, true_file)) is not None:
        return rows
    if predicted.row_names and true.row_names and predicted.row_names != true.row_names:
        _refuse_unmatched(predicted.row_names, true.row_names, predicted_file, true_file)
    # pandas heads an unnamed column "0", which looks like a label.
    if true_count == count + 1 and _starts_with_zero(true, true_file) and (predicted.column_names or [""])[0] == "0":
        return np.arange(1, true_count)
    if count != true_count:
        hint = " If a first line is a header, call the column of classes 'label'." * (abs(count - true_count) == 1)
        raise InputError(f"{predicted_file.path} has {count} rows and {true_file.path} has {true_count}.{hint}")
    if _starts_with_zero(predicted, predicted_file) and _starts_with_zero(true, true_file):
        message = (
            f"{predicted_file.path} and {true_file.path} both begin with 0, which is scored as a row. If it is "
            "pandas' header, save them with header=False, or name the columns 'prediction' and 'label'."
        )
        report(caveat("first_row_scored", message))
    if (
        predicted_file.index is not None
        and true_file.index is not None
        and not (predicted.row_names and true.row_names)
    ):
        own_index, other_index = (list(map(str, index)) for index in (predicted_file.index, true_file.index))
        if own_index != other_index and set(own_index) == set(other_index):
            raise InputError(
                f"{predicted_file.path} and {true_file.path} have the same row numbers in another order. "
                "Head that column 'id' in both to pair rows by it, or remove it to pair them by position."
            )
    return np.arange(count)


def shared_id_columns(file: ArrayFile, other: ArrayFile) -> list[str]:
    """The names of the columns of `file` that hold, once each, the same values as one of that name in `other`."""
    theirs = {column_key(entry.name): _as_ids(entry.values) for entry in other.entries if entry.name}
    return [
        entry.name
        for entry in file.entries
        if (known := theirs.get(column_key(entry.name))) and set(_as_ids(entry.values) or ()) == set(known)
    ]


def _starts_with_zero(picked: Picked, file: ArrayFile) -> bool:
    is_bare = bool(file.lines) and file.is_table and len(file.entries) == 1 and not file.names
    return is_bare and str(picked.values[0]) == "0"


def _as_ids(values: np.ndarray) -> list[str] | None:
    if values.ndim != 1 or (values.dtype.kind == "f" and not np.array_equal(values, np.trunc(values))):
        return None
    ids = [composed(str(cell)).removesuffix(".0" * (values.dtype.kind == "f")) for cell in values.tolist()]
    return ids if len(set(ids)) == len(ids) else None


def _possible_ids(picked: Picked, file: ArrayFile) -> dict[str, list[str]]:
    """Every column that was not read as scores or classes, and has another value in each row."""
    spare = {entry.name or "the first column": entry.values for entry in picked.spare}
    spare |= {} if file.index is None else {"": file.index}
    found = {name: _as_ids(values) for name, values in spare.items() if len(values.shape) == 1}
    return {name: ids for name, ids in found.items() if ids and len(ids) == len(picked.values)}


def _by_any_shared_ids(
    predicted: Picked, true: Picked, predicted_file: ArrayFile, true_file: ArrayFile
) -> np.ndarray | None:
    """Row numbers 0, 1, 2 on both sides agree in any order of the items, so other ids outrank them."""
    orders: dict[bytes, tuple[str, np.ndarray]] = {}
    by_counting = None
    sides = _possible_ids(predicted, predicted_file).items(), _possible_ids(true, true_file).items()
    for (name, own), (other_name, other) in itertools.product(*sides):
        if set(own) != set(other) or name == other_name == "":
            continue
        places = {each: row for row, each in enumerate(other)}
        rows = np.array([places[each] for each in own])
        if own == other and own in ([*map(str, range(start, start + len(own)))] for start in (0, 1)):
            by_counting = rows
        else:
            orders[rows.tobytes()] = name or other_name, rows
    if len(orders) > 1:
        first, second = (name for name, _ in list(orders.values())[:2])
        raise InputError(
            f"{predicted_file.path} and {true_file.path} pair up in one way by {first!r} and in another by "
            f"{second!r}. Remove the column that is no id."
        )
    has_other_names = predicted.row_names and true.row_names and predicted.row_names != true.row_names
    return next((rows for _, rows in orders.values()), None if has_other_names else by_counting)


def _refuse_unmatched(own: list[str], other: list[str], file: ArrayFile, other_file: ArrayFile) -> None:
    positions = _positions(own, file), _positions(other, other_file)
    for (ids, home), (other_ids, elsewhere) in itertools.permutations(zip(positions, (file, other_file), strict=True)):
        for name, row in ids.items():
            if name not in other_ids:
                raise InputError(f"{home.place(row)}: the id {name!r:.60} is not in {elsewhere.path}.")


def _positions(ids: list[str], file: ArrayFile) -> dict[str, int]:
    positions: dict[str, int] = {}
    for row, name in enumerate(ids):
        if positions.setdefault(name, row) != row:
            raise InputError(f"{file.place(row)}: the id {name!r:.60} occurs twice, so rows cannot be paired by id.")
    return positions
