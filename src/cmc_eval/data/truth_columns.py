"""From the cells that hold the truth to the standard columns, with one set of classes for all the splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import datasets

from cmc_eval.data.listed_rows import ListedRows, Place
from cmc_eval.data.request import RAW_TARGET
from cmc_eval.data.roles import UNKNOWN_TAGS, is_usual_name
from cmc_eval.data.source import CAPTIONS, NUMBERS, UNLABELED
from cmc_eval.data.spellings import usual_spellings
from cmc_eval.data.truth import Truth, read_truth
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info, report

_WITHHELD: tuple[object, ...] = (None, str(UNLABELED), [])  # how a competition fills its test set's column
_FEATURES = {"numbers": NUMBERS, "captions": CAPTIONS, RAW_TARGET: datasets.Value("string")}


def read_target_columns(
    columns: Mapping[str, Sequence[Any]],
    role: str,
    target: str | None,
    place: Place,
    *,
    is_guess: bool = False,
    is_declared: bool = False,
) -> Truth:
    """Return the classes, tags or numbers in these columns, by title. `target` is what the run predicts."""
    if role == RAW_TARGET:
        [cells] = columns.values()
        return Truth(RAW_TARGET, [None if cell in (None, "") else str(cell) for cell in cells])
    if target is None and not role and all(is_usual_name("tags", name) for name in columns):
        target = "tags"
    truth = read_truth(columns, role, target, place, is_declared=is_declared)
    if is_guess:
        what = truth.column.removesuffix("s")
        report(info("target_guessed", f"the {what}s are taken from {some(map(repr, columns))}"))
    return truth


def with_clean_truth(rows: ListedRows) -> tuple[ListedRows, list[str]]:
    """Return the rows with one spelling for each class and None for withheld truth, and the classes' names."""
    rows_by_split = defaultdict(list)
    for row, split in enumerate(rows.splits):
        rows_by_split[split].append(row)
    refuse_rows_in_no_split(rows.splits, rows.place)
    truth = {column: _all_or_none(rows, column, rows_by_split) for column in rows.truth if column != UNKNOWN_TAGS}
    if UNKNOWN_TAGS in rows.truth:
        truth[UNKNOWN_TAGS] = [tags or [] for tags in rows.truth[UNKNOWN_TAGS]]

    names = list(rows.declared_names)
    if "label" in truth and not names:
        usual = usual_spellings(label for label in truth["label"] if label is not None)  # train/cat and test/Cat
        truth["label"] = [usual.get(label, label) for label in truth["label"]]
        names = sorted(set(truth["label"]) - {None})
    elif "tags" in truth and not names:
        names = sorted({tag for tags in truth["tags"] for tag in tags or ()})
    return replace(rows, truth=truth), names


def refuse_rows_in_no_split(splits: Sequence[str], place: Place) -> None:
    if "" in splits and any(splits):
        raise InputError(f"{place(splits.index(''))} is in no split, though other rows are. Give it one.")


def encode_truth(rows: ListedRows, names: Sequence[str]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Return each column's values as Arrow stores them, and its type. Maps stay as the source gave them."""
    ids = {name: index for index, name in enumerate(names)}
    columns: dict[str, list[Any]] = {}
    features: dict[str, Any] = {}
    for column, values in rows.truth.items():
        if column == "label":
            columns[column] = [UNLABELED if name is None else ids[name] for name in values]
            features[column] = datasets.ClassLabel(names=list(names))
        elif column == "tags":
            columns[column] = [None if tags is None else sorted({ids[tag] for tag in tags}) for tags in values]
            features[column] = datasets.List(datasets.ClassLabel(names=list(names)))
        elif column == UNKNOWN_TAGS:  # a tag that no row has is not among the names
            columns[column] = [sorted(ids[tag] for tag in tags if tag in ids) for tags in values]
            features[column] = datasets.List(datasets.ClassLabel(names=list(names)))
        else:
            columns[column] = list(values)
            features[column] = _FEATURES.get(column, datasets.Image())
    return columns, features


def report_absent_classes(rows: ListedRows, names: Sequence[str], rows_by_split: Mapping[str, Sequence[int]]) -> None:
    """Only for classes that were found in the rows: a declared class is often unused."""
    if "label" not in rows.truth or rows.declared_names:
        return
    for split, members in rows_by_split.items():
        present = {rows.truth["label"][row] for row in members}
        absent = [name for name in names if name not in present]
        if absent and present != {None}:
            report(info("class_absent_from_split", f"the {split} split has no items of {some(absent)}"))


def _all_or_none(rows: ListedRows, column: str, rows_by_split: Mapping[str, Sequence[int]]) -> list[Any]:
    """A split may withhold all of its truth, but not a part of it."""
    values = list(rows.truth[column])
    for split, members in rows_by_split.items():
        withheld = (None,) if split in ("", "train") else _WITHHELD
        if all(values[row] in withheld for row in members):
            for row in members:
                values[row] = None
            continue
        for row in members:
            if values[row] is None:
                what = "value in the target's column" if column == RAW_TARGET else column
                mark = " (-1 means none)" if column == "label" else ""
                raise InputError(
                    f"{rows.place(row)} has no {what}{mark}, though other rows have. Fill it in, remove the row, or "
                    "move it to a split named 'unlabeled'."
                )
    return values
