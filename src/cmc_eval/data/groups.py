"""Settles each row's group: the patient, slide or clip whose items stay on one side of every split.

A source only lists its evidence. What counts is decided here, for every source alike, before any split is drawn.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cmc_eval.data.group_names import names_groups, names_people, person_in_path, source_in_path, source_video
from cmc_eval.data.listed_rows import Groups, ListedRows
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.splits import join_linked
from cmc_eval.errors import InputError
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import composed
from cmc_eval.findings import info, report

_SOURCE_VIDEO = "the source video"


class UnmatchedPatternError(InputError):
    """`--group-pattern` finds no group in a file's path."""


class _Clue(NamedTuple):
    groups: Groups
    is_of_people: bool = False
    is_certain: bool = False


def assign_groups(rows: ListedRows, options: ReadOptions) -> Groups | None:
    """Return a group for every row, or None where the rows are independent."""
    if options.has_independent_rows:
        return None
    groups = find_groups(rows, options)
    if groups is None and rows.is_video and rows.reads_names:
        groups = Groups([""] * len(rows), _SOURCE_VIDEO)  # each file is a source of its own
    if groups is None or all(groups.values):
        return groups
    values = [name or lone_name for name, lone_name in zip(groups.values, rows.lone_group_names(), strict=True)]
    return Groups(values, groups.origin)


def find_groups(rows: ListedRows, options: ReadOptions) -> Groups | None:
    """Return the groups that the evidence shows. What the user states replaces all that names suggest."""
    stated = _stated_groups(rows, options)
    if stated:
        return _joined(stated)
    clues = _without_counters([*_clues_from_columns(rows), *_clues_from_paths(rows)])
    if not clues:
        return None
    groups = _joined([clue.groups for clue in clues])
    if not all(clue.is_certain for clue in clues):
        count = len(set(groups.values) - {""})
        message = (
            f"{count:,} groups are taken from {groups.origin}, and each stays on one side of every split. If the "
            "items are independent, give --columns group=none"
        )
        report(info("groups_found", message))
    return groups


def below_common_folder(paths: Sequence[str]) -> list[str]:
    """Return the paths without the folders that all of them lie in, which tell nothing about its rows."""
    slashed = [path.partition("::")[0].replace(os.sep, "/") for path in paths]
    start = os.path.commonprefix([path for path in slashed if path]).rfind("/") + 1  # noqa: RUF071 - cut at a slash
    return [path[start:] for path in slashed]


def _stated_groups(rows: ListedRows, options: ReadOptions) -> list[Groups]:
    wanted = {column_key(name) for name in options.columns.get("group", ())}
    stated = [_column_groups(name, cells) for name, cells in rows.group_columns.items() if column_key(name) in wanted]
    if options.group_pattern is not None:
        stated.append(Groups([_captured(options.group_pattern, path) for path in rows.paths], "--group-pattern"))
    return stated


def _captured(pattern: re.Pattern[str], path: str) -> str:
    if not path:
        raise UnmatchedPatternError(
            "--group-pattern reads each file's path, and the rows have none. Add a column, and give --columns "
            "group=NAME."
        )
    match = pattern.search(path)
    if not (match and match[1]):
        raise UnmatchedPatternError(
            f"--group-pattern '{pattern.pattern}' captures nothing in {path}. It must find a group in every path."
        )
    return match[1]


def _column_groups(name: str, cells: Sequence[object]) -> Groups:
    values = ["" if cell is None or cell != cell else str(cell).strip() for cell in cells]  # NaN is not itself
    return Groups(values, f"the column {name!r}")


def _clues_from_columns(rows: ListedRows) -> list[_Clue]:
    clues = []
    for name, cells in rows.group_columns.items():
        groups = _column_groups(name, cells)
        distinct = set(groups.values) - {""}
        if column_key(name) == "group" and distinct:
            clues.append(_Clue(groups, is_certain=True))
        elif len(distinct) < 2 or groups.values == rows.class_names:
            continue
        elif names_groups(name, distinct):
            clues.append(_Clue(groups, is_of_people=names_people(name)))
        else:
            message = f"the column {name!r} is taken for a category. If it names groups, give --columns group={name}"
            report(info("column_is_no_group", message))
    return sorted(clues, key=lambda clue: (not clue.is_certain, not clue.is_of_people))


def _clues_from_paths(rows: ListedRows) -> list[_Clue]:
    def read_paths(read: Callable[[str, str], str | None]) -> list[str]:
        return [read(path, name) or "" for path, name in zip(rows.paths, rows.class_names, strict=True)]

    clues = []
    if rows.folder_groups is not None:
        clues.append(_Clue(rows.folder_groups, is_certain=True))
    if not rows.reads_names:
        return clues
    if rows.is_video:
        videos = read_paths(source_video)
        if any(videos):  # the rest of such a name is a title, and says nothing of patients
            return [*clues, _Clue(Groups(videos, _SOURCE_VIDEO), is_certain=True)]
    for read in (person_in_path, source_in_path):
        values = read_paths(read)
        named = [value for value in values if value]
        distinct = set(named)
        # A few names that happen to hold such a word are no rule of the dataset.
        if len(distinct) < 2 or len(values) > len(named) == len(distinct):
            continue
        if read is source_in_path and _are_the_classes(values, rows.class_names):
            continue
        example = rows.paths[values.index(named[0])]
        clues.append(_Clue(Groups(values, f"names such as {example}"), is_of_people=read is person_in_path))
    return clues


def _are_the_classes(values: Sequence[str], class_names: Sequence[str]) -> bool:
    """Return whether they only name the classes, as in tum_tile_1.png and norm_tile_1.png."""
    return len(set(values)) == len(set(class_names)) == len(set(zip(values, class_names, strict=True)))


def _without_counters(clues: list[_Clue]) -> list[_Clue]:
    """Slide 1 of every patient is not one slide. Taken for one, it would join all patients into one group."""
    if len(clues) < 2:
        return clues
    main = max(clues, key=lambda clue: (clue.is_of_people, len(set(clue.groups.values))))
    main_count = len(set(main.groups.values) - {""})
    kept = []
    for clue in clues:
        members = defaultdict(set)
        for value, main_value in zip(clue.groups.values, main.groups.values, strict=True):
            if value and main_value:
                members[value].add(main_value)
        sizes = [len(main_groups) for main_groups in members.values()]
        is_widespread = max(sizes, default=0) > max(main_count / 2, 1)
        cuts_across = sum(sizes) > main_count  # unlike a video, which holds its clips whole
        if is_widespread and (main.is_of_people or cuts_across) and not (clue.is_certain or clue.is_of_people):
            message = (
                f"{clue.groups.origin} recurs across most groups of {main.groups.origin}, so it is no group itself. "
                "To keep it whole too, name it with --columns group=NAME"
            )
            report(info("column_is_no_group", message))
        else:
            kept.append(clue)
    return kept


def _joined(partitions: Sequence[Groups]) -> Groups:
    """Rows that share a group in any of the partitions share one here, which is named as in the first."""
    rows = len(partitions[0].values)
    components = np.arange(rows)
    names: list[str] = [""] * rows
    origins: list[str] = []
    for partition in partitions:
        merged = _merged(components, partition.values)
        if origins and merged.max() == components.max():
            continue  # it joins nothing new
        prefix = f"{len(origins)}:" if origins else ""  # slide 7 is not patient 7
        names = [name or (value and prefix + value) for name, value in zip(names, partition.values, strict=True)]
        origins.append(partition.origin)
        components = merged
    first_names: dict[int, str] = {}
    for component, name in zip(components.tolist(), names, strict=True):
        if name:
            first_names[component] = min(name, first_names.get(component, name))
    return Groups([first_names.get(component, "") for component in components.tolist()], " and ".join(origins))


def _merged(components: np.ndarray, values: Sequence[str]) -> np.ndarray:
    """Return the components numbered from 0 again, after those with a value in common are joined."""
    first_rows: dict[str, int] = {}
    partners = [first_rows.setdefault(id_key(value), row) if value else row for row, value in enumerate(values)]
    return join_linked(int(components.max()) + 1, components, components[partners])[components]


def id_key(value: str) -> str:
    """Return a key that is equal for P07 and p07, and for 7 and the 7.0 that pandas writes."""
    return composed(value).casefold().removesuffix(".0")
