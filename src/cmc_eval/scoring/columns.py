"""Picks the scores, the labels and the row names out of a file's arrays or columns."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import PREDICTION_NAMES, REFERENCE_NAMES, ROW_NAMES, ArrayFile, Entry
from cmc_eval.files.listing import composed
from cmc_eval.files.tables import column_key, is_number
from cmc_eval.findings import caveat, info, report
from cmc_eval.scoring.strays import without_strays

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})


@dataclass(frozen=True)
class Picked:
    values: np.ndarray
    row_names: list[str] | None = None
    column_names: list[str] | None = None
    spare: Sequence[Entry] = ()  # the entries that were not read, of which any may be an id


def pick_predictions(
    file: ArrayFile,
    *,
    key: str | None = None,
    references: Entry | None = None,
    classes: Collection[str] = (),
    ids: Collection[str] = (),
) -> Picked:
    """A matrix of scores, or one predicted class for each row.

    `references` is an entry known not to be either, `ids` names others, and `classes` are names of classes.
    """
    chosen = file.named(PREDICTION_NAMES, key=key)
    references = references or _unused_labels(file)
    row_names, rest = _split_off_row_names(file, chosen, references)
    others = [entry for entry in rest if entry is not references and entry.name not in ids]
    if chosen is not None and key is None and (columns := _scores_beside(file, chosen, others, classes)):
        chosen, others = None, columns
    if chosen is None:
        others = others or [entry for entry in rest if len(file.entries) <= 2]
        if not others or (len(others) > 1 and (not file.is_table or any(entry.values.ndim > 1 for entry in others))):
            raise file.cannot_choose("predictions", "predictions")
        if len(others) > 1 and len(others := without_strays(file, others, classes)) > 1:
            names, spare = [entry.name for entry in others], file.without(references, *others)
            return Picked(_as_matrix(file, others), _as_names(row_names), names if all(names) else None, spare)
        chosen = others[0]
    elif key is None and others:
        report(info("target_guessed", f"{file.path}: the predictions are {chosen.name!r}."))
    return Picked(checked_values(file, chosen), _as_names(row_names), spare=file.without(chosen, references))


def pick_references(file: ArrayFile, *, key: str | None = None) -> Picked:
    """One true class for each row, as a number or a name."""
    chosen = file.named(REFERENCE_NAMES, key=key)
    ids, rest = _split_off_row_names(file, chosen)
    if chosen is None and len(rest) != 1:
        raise file.cannot_choose("true classes", "label")
    chosen = chosen or rest[0]
    return Picked(checked_values(file, chosen), _as_names(ids), spare=file.without(chosen))


def without_shared_prefix(header: list[str], classes: Collection[str]) -> list[str]:
    """prob_cat and prob_dog are the scores of cat and dog."""
    prefix = re.match(r"[A-Za-z]+[_ ]", os.path.commonprefix(header))  # noqa: RUF071
    bare = [name[prefix.end() :] for name in header] if prefix else header
    return bare if len(set(bare) & set(classes)) > len(set(header) & set(classes)) else header


def _scores_beside(file: ArrayFile, predicted: Entry, others: list[Entry], classes: Collection[str]) -> list[Entry]:
    """Each class's score says more than the predicted class, where a table has both."""
    columns = [entry for entry in others if entry.name and entry.values.dtype.kind == "f" and entry.values.ndim == 1]
    if not file.is_table or predicted.values.ndim > 1 or len(columns) < 2:
        return []
    if len(columns := without_strays(file, columns, classes)) < 2:
        return []
    names = without_shared_prefix([entry.name for entry in columns], classes)
    numbers = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    is_series = None not in numbers and {int(each[2]) for each in numbers if each} == set(range(len(names)))
    winners = np.stack([entry.values for entry in columns], axis=1).argmax(axis=1).tolist()
    meanings = [
        {name, str(int(found[2]) if is_series and found else at)}
        for at, (name, found) in enumerate(zip(names, numbers, strict=True))
    ]
    differing = sum(
        str(cell).removesuffix(".0") not in meanings[at] for cell, at in zip(predicted.values, winners, strict=True)
    )
    if differing and not (is_series or (classes and set(classes) <= set(names))):
        return []
    if differing:
        message = (
            f"{file.path}: in {differing} rows {predicted.name!r} is not the class of the highest score. The scores "
            f"are read; for that column, give --predictions-key {predicted.name}."
        )
        report(caveat("predictions_differ", message))
    return columns


def checked_values(file: ArrayFile, entry: Entry) -> np.ndarray:
    """Numbers, or a vector of names with none missing."""
    values = entry.values
    if values.ndim == 0:
        raise InputError(f"{file.path}: expected a value for each row, got the single value {values.item()!r:.40}.")
    if values.dtype != object:
        return values
    if values.ndim > 1:
        raise InputError(f"{file.path}: expected numbers, got text such as {values.flat[0]!r:.40}.")
    for row, cell in enumerate(values):
        if not isinstance(cell, str):
            raise _odd_item(file, values)
        if cell.casefold() in _MISSING:
            raise InputError(f"{file.place(row)}: {entry.name or 'the value'} is missing ({cell!r}). Fill it in.")
    return np.array([composed(cell.strip()) for cell in values], object)


def _unused_labels(file: ArrayFile) -> Entry | None:
    """A column of true classes that is not being read as such. It must not pass for scores, nor the reverse."""
    entry = file.named(REFERENCE_NAMES)
    if entry is None or not file.is_table or entry.values.dtype.kind != "f" or entry.values.ndim != 1:
        return entry
    if np.array_equal(entry.values, np.trunc(entry.values)) and not file.named(PREDICTION_NAMES):
        raise InputError(f"{file.path}: column {entry.name!r} could be scores or true classes. Rename or remove it.")
    return None  # a class that happens to have such a name


def _split_off_row_names(file: ArrayFile, *taken: Entry | None) -> tuple[Entry | None, list[Entry]]:
    """The entry that names the rows, and the others but for `taken[0]`."""
    rest = file.without(taken[0])
    if len(file.entries) == 1:
        return None, rest
    named = [entry for name in ROW_NAMES if (entry := file.named([name])) and entry.values.ndim == 1]
    named = [entry for entry in named if not any(entry is other for other in taken) and _holds_ids(entry)]
    first = file.entries[0]
    if not named and file.is_table and not any(first is other for other in taken) and _could_name_rows(first, file):
        named = [first]
    return next(iter(named), None), [entry for entry in rest if not any(entry is other for other in named)]


def _holds_ids(entry: Entry) -> bool:
    """One of ImageNet's classes is called "file", so the name alone does not tell."""
    if column_key(entry.name).endswith(("id", "ids")):
        return True
    cells = [str(cell) for cell in entry.values]
    return entry.values.dtype.kind != "f" and (len(set(cells)) == len(cells) or not all(map(is_number, cells)))


def _could_name_rows(entry: Entry, file: ArrayFile) -> bool:
    if entry.is_text:
        return entry.values.ndim == 1 and not any(isinstance(cell, str) and is_number(cell) for cell in entry.values)
    # Row numbers beside one column of classes.
    return len(file.entries) == 2 and file.entries[1].values.dtype.kind != "f" and _counts_rows(entry.values, 3)


def _counts_rows(values: np.ndarray, fewest: int) -> bool:
    if values.ndim != 1 or values.dtype.kind != "i" or len(values) < fewest:
        return False
    return int(values[0]) in (0, 1) and bool((np.diff(values) == 1).all())


def _as_matrix(file: ArrayFile, columns: Sequence[Entry]) -> np.ndarray:
    fractional = 2 * sum(column.values.dtype.kind == "f" for column in columns) >= len(columns)
    for position, column in enumerate(columns):
        values, name = column.values, f"{column.name!r:.60}" if column.name else position + 1
        if values.dtype == object:
            row = next((at for at, cell in enumerate(values) if not is_number(str(cell))), None)
            if row is None:
                raise InputError(f"{file.path}: column {name} holds its numbers as text. Save them as decimals.")
            raise InputError(
                f"{file.place(row)}: expected a number in column {name}, got {values[row]!r:.40}. "
                "Mend the cell, or remove the column if it holds no scores."
            )
        if _counts_rows(values, 2 if fractional and position == 0 else 4) or (fractional and _unlike_fractions(values)):
            raise InputError(
                f"{file.path}: column {name} ({values[0]}, {values[1]}, ...) could be row numbers, classes or scores. "
                "Head it 'id' or 'label', or remove it; if it is scores, write them as decimals."
            )
    return np.stack([column.values for column in columns], axis=1)


def _unlike_fractions(values: np.ndarray) -> bool:
    """Whether these are too many whole numbers for a column of scores that happen to be round."""
    if values.dtype.kind not in "iu" or len(values) < 4:
        return False
    return bool(values.max() > 1 or (len(values) >= 8 and values.min() != values.max()))


def _as_names(entry: Entry | None) -> list[str] | None:
    return None if entry is None else [composed(str(cell)) for cell in entry.values]


def _odd_item(file: ArrayFile, items: np.ndarray) -> InputError:
    def describe(item: object) -> str:
        if not isinstance(item, list | np.ndarray):
            return "a number" if isinstance(item, int | float) else "a name" if isinstance(item, str) else "no value"
        return f"{len(item)} numbers" if all(isinstance(cell, int | float | np.number) for cell in item) else "no value"

    kinds = [describe(item) for item in items]
    row = next((at for at, kind in enumerate(kinds) if kind != kinds[0] or kind == "no value"), 0)
    expected = f"{kinds[0]}, as in the first row" if row else "numbers or a class name"
    return InputError(f"{file.place(row)}: expected {expected}, got {items[row]!r:.60}.")
