"""Which columns of a user's table hold the truth, the split and the group."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from cmc_eval.data.group_names import may_name_groups
from cmc_eval.data.request import ReadOptions, how_to_choose
from cmc_eval.data.roles import FILE_COLUMNS, MAP_ROLES, is_identifier, is_usual_name
from cmc_eval.data.splits import is_split_column
from cmc_eval.data.truth import are_flags
from cmc_eval.errors import InputError
from cmc_eval.files.listing import is_media_name, suffix
from cmc_eval.files.sheets import Sheet
from cmc_eval.files.tables import column_key, is_number

HEADER_WORDS = (*FILE_COLUMNS, "caption", "captions", "text", "label", "labels", "class", "tags", "split")
_UNIT_OR_CLASS = ("scene", "animal")


@dataclass(frozen=True)
class SheetRoles:
    """`targets` maps a role to its columns. One that is "" is left to the values: classes, tags or numbers."""

    targets: dict[str, list[str]]
    split: str | None = None
    groups: tuple[str, ...] = ()  # the columns that are stated to hold groups, or are named so
    is_guess: bool = False  # nothing but their being left over points to the targets
    doubt: str | None = None  # why no target could be chosen


def sheet_roles(sheet: Sheet, file: str, request: ReadOptions) -> SheetRoles:
    stated = {
        role: [column_key(name) for name in names]
        for role, names in request.columns.items()
        if role not in ("image", "video") and all(column_key(name) in sheet.columns for name in names)
    }
    free = [key for key in sheet.columns if key != file and not any(key in keys for keys in stated.values())]
    splits = [key for key in free if is_split_column(key, sheet.columns[key])]
    split = next(iter(stated.pop("split", []) or sorted(splits, key=lambda key: key != "split")), None)
    stated.pop("group", None)
    stated_groups = [key for name in request.columns.get("group", ()) if (key := column_key(name)) in sheet.columns]
    free = [key for key in free if key not in (split, *stated_groups)]
    units = (*stated_groups, *(key for key in free if may_name_groups(key, sheet.columns[key])))
    roles = SheetRoles(stated, split, units)
    free = [key for key in free if key not in units or key in _UNIT_OR_CLASS]
    maps = {
        role: [key]
        for role in MAP_ROLES
        for key in free
        if role not in stated and is_usual_name(role, key) and _names_a_map(sheet.columns[key][0])
    }
    if stated.keys() - set(MAP_ROLES):
        return replace(roles, targets=stated | {role: keys for role, keys in maps.items() if role != "mask"})
    if stated or maps:
        return replace(roles, targets=stated | maps)
    found = _with_found_targets(roles, sheet, free, request.target)
    if request.target == "none" and (found.is_guess or found.doubt):
        return roles
    return replace(found, groups=tuple(key for key in units if key not in found.targets.get("", ())))


def with_header(sheet: Sheet, file: str, is_a_list: bool) -> tuple[Sheet, str]:
    """Names the columns of a table that has none, where its name or its values tell them."""
    name, others = Path(sheet.path).name.lower(), [key for key in sheet.columns if key != file]
    columns = {"image": sheet.columns[file]}
    for key in others:
        cells = sheet.columns[key]
        if is_split_column("", cells):
            role = "split"
        elif _names_a_map(cells[0]):
            role = "depth" if "depth" in cells[0].lower() else "mask"
        elif re.search("caption|token", name):
            role = "caption"
        else:
            role = "label" if is_a_list or re.search("label|annotation", name) else ""
        if not role or role in columns:
            raise InputError(f"{sheet.path} has no header to tell its columns. Add one: image,caption or image,label.")
        columns[role] = cells
    return replace(sheet, columns=columns, has_header=True), "image"


def _names_a_map(cell: object) -> bool:
    return isinstance(cell, str) and (is_media_name(cell) or suffix(cell) == ".npy")


def _with_found_targets(roles: SheetRoles, sheet: Sheet, free: list[str], target: str | None) -> SheetRoles:
    name = Path(sheet.path).name.lower()
    captions = [key for key in free if is_usual_name("captions", key)]
    labels = [key for key in free if is_usual_name("label", key) or is_usual_name("tags", key)]
    labels = ["label"] if "label" in labels and target != "tags" else [] if {"x", "y"} <= set(free) else labels
    labels = [key for key in labels if target == "tags" and is_usual_name("tags", key)] or labels
    if "caption" in name and captions:
        labels = []
    elif labels and ("label" in name or target):
        captions = []
    if len(labels) == 2 and _say_the_same(*(sheet.columns[key] for key in labels)):  # a class's number and its name
        labels = [min(labels, key=lambda key: is_number(str(sheet.columns[key][0])))]
    if len(labels) + bool(captions) > 1:
        listed = ", ".join([*labels, *captions])
        return replace(roles, doubt=f"{sheet.path} has several targets: {listed}. {how_to_choose('label', labels[0])}")
    if re.search("caption|token", name) and not (labels or captions):
        return replace(
            roles, doubt=f"{sheet.path} has no columns of file names and captions. Name them image and caption."
        )
    rest = [key for key in free if not is_identifier(key) and not _names_a_map(sheet.columns[key][0])]
    numeric = [key for key in rest if all(is_number(str(cell)) for cell in sheet.columns[key] if cell)]
    if captions or (labels and not (target == "number" and numeric and labels[0] not in numeric)):
        return replace(roles, targets={"captions": captions} if captions else {"": labels})
    rest = numeric if target == "number" and numeric else rest
    are_fractions = all(re.search("[.,]", "".join(map(str, sheet.columns[key]))) for key in rest)
    are_alike = all(are_flags(sheet.columns[key]) for key in rest) or (
        rest == numeric and (are_fractions or target == "number")
    )
    if len(rest) > 1 and not are_alike:
        doubt = f"The target of {sheet.path} could be any of {', '.join(rest)}. {how_to_choose('label', rest[0])}"
        return replace(roles, is_guess=True, doubt=doubt)
    return replace(roles, targets={"": rest} if rest else {}, is_guess=True)


def _say_the_same(first: list[object], second: list[object]) -> bool:
    one, other = [*map(str, first)], [*map(str, second)]
    return len(set(one)) == len(set(other)) == len(set(zip(one, other, strict=True)))
