"""Which columns hold the truth, the split and the groups: one set of rules for tables, datasets and arrays' tables.

What the user states comes first, then types and usual names. Only then is a column that is left over guessed at.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cmc_eval.data.group_names import may_name_groups
from cmc_eval.data.request import AbsentColumnError, ReadOptions, how_to_choose
from cmc_eval.data.roles import MAP_ROLES, is_identifier, is_usual_name
from cmc_eval.data.splits import is_split_column
from cmc_eval.data.truth import are_flags
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import is_media_name, suffix
from cmc_eval.files.sheets import Sheet
from cmc_eval.files.tables import is_number

BY_VALUES = ""  # the role of a target whose values will tell whether it holds classes, tags or numbers

# A dataset's columns have the kinds that `kind_of` gives. A table's have one of these two.
UNTYPED = "untyped"
MAP_PATH = "map_path"
_PICTURES = ("image", "array")
_SCALARS = (UNTYPED, "text", "integer", "class", "number")
_LABELS = (*_SCALARS, "list", "texts")
_GROUP_OR_CLASS = ("scene", "animal")


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    read_cells: Callable[[], Sequence[Any]]  # a streamed dataset gives none

    @property
    def key(self) -> str:
        return column_key(self.name)

    @cached_property
    def cells(self) -> Sequence[Any]:
        return self.read_cells()

    def is_named(self, role: str) -> bool:
        return is_usual_name(role, self.key)

    def holds_numbers(self) -> bool:
        if self.kind == UNTYPED:
            return all(is_number(str(cell)) for cell in self.cells if cell)
        return self.kind == "number"


@dataclass(frozen=True)
class Roles:
    targets: dict[str, list[str]] = field(default_factory=dict)  # each role's columns
    split: str | None = None
    groups: tuple[str, ...] = ()  # the columns that are stated to hold groups, or are named so
    is_guess: bool = False  # nothing but their being left over points to the targets
    doubt: str | None = None  # why no target could be chosen


def sheet_roles(sheet: Sheet, options: ReadOptions, *not_targets: str) -> Roles:
    """Return the roles of a table's columns, less those that name its files or serve another end."""
    columns = []
    for key, cells in sheet.columns.items():
        if key not in not_targets:
            kind = MAP_PATH if names_a_map(cells[0]) else UNTYPED
            columns.append(Column(key, kind, partial(sheet.columns.__getitem__, key)))
    return find_roles(columns, options, sheet.path)


def names_a_map(cell: object) -> bool:
    return isinstance(cell, str) and (is_media_name(cell) or suffix(cell) == ".npy")


def require_stated_columns(names: Iterable[str], stated: Mapping[str, Sequence[str]], where: str = "") -> None:
    names = list(names)
    keys = {column_key(name) for name in names}
    for stated_names in stated.values():
        for name in stated_names:
            if column_key(name) not in keys:
                error = AbsentColumnError.among(name, names)
                raise AbsentColumnError(f"{where}: {error}", name) if where else error


def find_roles(
    columns: Sequence[Column], options: ReadOptions, table_path: str | None = None, *, has_splits: bool = False
) -> Roles:
    """`columns` are all but the image's or video's. Where the source `has_splits`, only a stated column divides it."""
    stated = _stated_columns(columns, options)
    free = _without(columns, [column for group in stated.values() for column in group])

    split = stated.pop("split", [None])[0]
    if split is None and not has_splits:
        split = _split_column(free)
    free = _without(free, [split])

    named_groups = [column for column in free if column.kind in _SCALARS and _may_hold_groups(column)]
    groups = [*stated.pop("group", []), *named_groups]
    free = [column for column in free if column not in named_groups or column.key in _GROUP_OR_CLASS]

    roles = _find_targets(stated, free, options.target, table_path)
    if options.target == "none" and (roles.is_guess or roles.doubt):
        roles = Roles()
    by_values = roles.targets.get(BY_VALUES, ())
    group_names = tuple(column.name for column in groups if column.name not in by_values)
    return replace(roles, split=None if split is None else split.name, groups=group_names)


def _stated_columns(columns: Sequence[Column], options: ReadOptions) -> dict[str, list[Column]]:
    """Return the stated roles whose columns are here. A folder may have several tables, each with some of them."""
    by_name = {column.key: column for column in columns} | {column.name: column for column in columns}
    stated = {}
    for role, names in options.columns.items():
        matches = [by_name.get(name) or by_name.get(column_key(name)) for name in names]
        present = [column for column in matches if column is not None]
        is_usable = len(present) == len(names) or (role == "group" and present)
        if role not in ("image", "video") and is_usable:
            stated[role] = present
    return stated


def _split_column(columns: Sequence[Column]) -> Column | None:
    candidates = []
    for column in columns:
        if column.kind == UNTYPED:
            is_candidate = is_split_column(column.key, column.cells)
        else:
            # A dataset has splits of its own, so the column's values must name several.
            could_be = column.kind in ("text", "class") and column.name != "label"
            is_candidate = could_be and is_split_column("", column.cells)
        if is_candidate:
            candidates.append(column)
    return min(candidates, key=lambda column: column.key != "split", default=None)


def _may_hold_groups(column: Column) -> bool:
    return may_name_groups(column.key) and may_name_groups(column.key, column.cells)  # the name first: it reads nothing


def _find_targets(
    stated: Mapping[str, list[Column]], free: Sequence[Column], target: str | None, table_path: str | None
) -> Roles:
    maps = _named_maps(free, target)
    found = {role: columns for role, columns in maps.items() if role not in stated}
    masks = found.pop("mask", [])
    settled = {**stated, **found}
    for role, columns in found.items():
        if len(columns) > 1:
            return _doubt_among(role, columns, table_path)
    if stated.keys() - {"depth", "normals"}:
        return _roles_of(settled)
    # A table that lists maps is about them, whatever else it tells of its files.
    if any(column.kind == MAP_PATH for columns in (masks, *settled.values()) for column in columns):
        return _roles_of(settled | {"mask": masks[-1:]})

    free = _without(free, [column for columns in found.values() for column in columns])
    roles = _named_target(free, masks, target, table_path)
    if roles is None:
        needs_no_guess = target in ("depth", "normals") and bool(settled)
        roles = Roles() if needs_no_guess else _guessed_target(free, target, table_path, has_maps=bool(settled))
    return replace(roles, targets=_roles_of(settled).targets | roles.targets)


def _named_maps(columns: Sequence[Column], target: str | None) -> dict[str, list[Column]]:
    maps = {}
    for role in MAP_ROLES:
        named = _named(columns, role, (*_PICTURES, MAP_PATH))
        if role == "normals" and target != "normals":
            # Turning a dataset's arrays into pictures takes time, and most runs need no normals.
            named = [column for column in named if column.kind == MAP_PATH or column.name == "normals"]
        if named:
            maps[role] = named
    return maps


def _named_target(
    free: Sequence[Column], masks: list[Column], target: str | None, table_path: str | None
) -> Roles | None:
    """Return the one target that types and usual names point to, or None where they point to none."""
    table_name = Path(table_path or "").name.lower()
    labels = _named_labels(free, target)
    captions = [column for column in free if column.kind in (UNTYPED, "text", "texts") and column.is_named("captions")]
    if "caption" in table_name and captions:
        labels = []
    elif labels and ("label" in table_name or target):
        captions = []
    if masks and target == "mask":
        labels = captions = []
    elif labels and target:
        masks = []

    if len(labels) + len(masks) + bool(captions) > 1:
        listed = ", ".join(column.name for column in (*labels, *masks, *captions))
        choice = how_to_choose("label" if labels else "mask", (labels or masks)[0].name)
        return Roles(doubt=f"{table_path or 'The dataset'} has several targets: {listed}. {choice}")
    if masks or captions:
        return _roles_of({"mask": masks, "captions": captions})
    if labels:
        numbers = [column for column in _left_over(free) if column.holds_numbers()]
        if target == "number" and numbers and labels[0] not in numbers and not labels[0].is_named("number"):
            return None
        return _roles_of({"number" if labels[0].is_named("number") else BY_VALUES: labels})
    if re.search("caption|token", table_name):
        return Roles(doubt=f"{table_path} has no columns of file names and captions. Name them image and caption.")
    return None


def _named_labels(free: Sequence[Column], target: str | None) -> list[Column]:
    """Return the columns that could hold the classes, tags or numbers, by their names or their types."""
    tags = _named(free, "tags", _LABELS)
    numbers = _named(free, "number", ("list", "number"))
    if target == "tags":
        lists = [column for column in _left_over(free) if column.kind == "list"]
        if tags or lists:
            return tags or lists
    if target == "number" and numbers:
        return numbers

    named = _named(free, "label", _LABELS)
    if [column.key for column in named] == ["label"]:
        return named
    declared = [column for column in free if column.kind == "class"]
    if any(column in declared for column in named):
        return [column for column in named if column in declared]
    if {"x", "y"} <= {column.key for column in free}:  # y is then a coordinate
        return declared
    labels = [*named, *declared, *tags]
    if len(labels) == 2 and _say_the_same(*labels):  # a class's number and its name
        return [min(labels, key=lambda column: is_number(str(column.cells[0])))]
    return labels or numbers


def _guessed_target(free: Sequence[Column], target: str | None, table_path: str | None, *, has_maps: bool) -> Roles:
    pictures = [column for column in free if column.kind == "image" and not column.is_named("normals")]
    if pictures:
        return _doubt_among("mask", pictures, table_path) if pictures[1:] else _roles_of({"mask": pictures})
    text_lists = [column for column in free if column.kind == "texts"]
    if len(text_lists) == 1 and target != "number":
        return _roles_of({"captions": text_lists})

    rest = [column for column in _left_over(free) if column.kind in _SCALARS]
    numbers = [column for column in rest if column.holds_numbers()]
    typed_labels = [
        column for column in rest if column.kind in ("integer", "text") and column.key not in _GROUP_OR_CLASS
    ]
    if target == "number" and numbers:
        rest = numbers
    elif typed_labels:
        rest = typed_labels
    elif has_maps:
        rest = [column for column in rest if column.key not in _GROUP_OR_CLASS]

    if len(rest) > 1 and not _are_one_target(rest, target):
        return replace(_doubt_among("label", rest, table_path), is_guess=True)
    return replace(_roles_of({BY_VALUES: rest}), is_guess=True)


def _are_one_target(columns: Sequence[Column], target: str | None) -> bool:
    """Return whether these are a column for each tag, or for each number."""
    if not all(column.cells for column in columns):
        return False
    if all(are_flags(column.cells) for column in columns):
        return True
    if not all(column.holds_numbers() for column in columns):
        return False
    have_fractions = all(re.search("[.,]", "".join(map(str, column.cells))) for column in columns)
    return have_fractions or target == "number"


def _named(columns: Sequence[Column], role: str, kinds: Sequence[str]) -> list[Column]:
    """Return the column with the role's own name, or else those with any of its usual names."""
    named = [column for column in columns if column.kind in kinds and column.is_named(role)]
    return [column for column in named if column.key == role] or named


def _left_over(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if not (is_identifier(column.name) or is_identifier(column.key))]


def _without(columns: Sequence[Column], taken: Sequence[Column | None]) -> list[Column]:
    return [column for column in columns if column not in taken]


def _say_the_same(first: Column, second: Column) -> bool:
    pairs = set(zip(map(str, first.cells), map(str, second.cells), strict=True))
    return bool(pairs) and len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs}) == len(pairs)


def _roles_of(targets: Mapping[str, Sequence[Column]]) -> Roles:
    return Roles({role: [column.name for column in columns] for role, columns in targets.items() if columns})


def _doubt_among(role: str, columns: Sequence[Column], table_path: str | None) -> Roles:
    what = "target" if role == "label" else role
    listed = ", ".join(column.name for column in columns)
    choice = how_to_choose(role, columns[0].name)
    return Roles(doubt=f"The {what} of {table_path or 'the dataset'} could be any of {listed}. {choice}")
