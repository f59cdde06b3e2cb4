"""Settles each row's group: the patient, slide or clip whose items stay on one side of every split.

A source only lists its evidence. What counts is decided here, for every source alike, before any split is drawn.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from cmc_eval.data.group_names import names_groups, names_people, person_in_path, source_in_path, source_video
from cmc_eval.data.request import ReadOptions
from cmc_eval.errors import InputError
from cmc_eval.files.listing import composed
from cmc_eval.files.tables import column_key
from cmc_eval.findings import info, report

SOURCE_VIDEO = "the source video"


class UnmatchedPatternError(InputError):
    """`--group-pattern` finds no group in a file's path."""


class Groups(NamedTuple):
    values: list[str]  # for each row; "" where it belongs with no other
    origin: str  # in words, such as "the column 'patient_id'"


@dataclass(frozen=True)
class GroupEvidence:
    """Each sequence has an entry for every row of every split."""

    paths: Sequence[str]  # from the dataset's own folder; "" where a row has none
    class_names: Sequence[str]  # "" where a row has none
    columns: Mapping[str, Sequence[object]] = field(default_factory=dict)  # stated, or named like a group
    folders: Groups | None = None  # as a folder's layout gives them
    is_video: bool = False
    reads_names: bool = True  # not where the groups are known already, as in a published set


class _Clue(NamedTuple):
    groups: Groups
    is_of_people: bool = False
    is_certain: bool = False


def settle_groups(evidence: GroupEvidence, request: ReadOptions) -> Groups | None:
    """None where the rows are independent. What the user states replaces all that names suggest."""
    if request.has_independent_rows:
        return None
    if stated := _stated_groups(evidence, request):
        return _joined(stated)
    clues = _without_counters([*_clues_from_columns(evidence), *_clues_from_paths(evidence)])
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
    """Without the folders that all of them lie in, which tell where the dataset is and nothing about its rows."""
    plain = [path.partition("::")[0].replace(os.sep, "/") for path in paths]
    start = os.path.commonprefix([path for path in plain if path]).rfind("/") + 1  # noqa: RUF071 - cut at a slash
    return [path[start:] for path in plain]


def _stated_groups(evidence: GroupEvidence, request: ReadOptions) -> list[Groups]:
    wanted = {column_key(name) for name in request.columns.get("group", ())}
    stated = [_column_groups(name, cells) for name, cells in evidence.columns.items() if column_key(name) in wanted]
    if request.group_pattern is not None:
        stated.append(Groups([_captured(request.group_pattern, path) for path in evidence.paths], "--group-pattern"))
    return stated


def _captured(pattern: re.Pattern[str], path: str) -> str:
    if not path:
        raise UnmatchedPatternError(
            "--group-pattern reads each file's path, and the rows have none. Add a column, and give --columns "
            "group=NAME."
        )
    found = pattern.search(path)
    if not (found and found[1]):
        raise UnmatchedPatternError(
            f"--group-pattern '{pattern.pattern}' captures nothing in {path}. It must find a group in every path."
        )
    return found[1]


def _column_groups(name: str, cells: Sequence[object]) -> Groups:
    values = ["" if cell is None or cell != cell else str(cell).strip() for cell in cells]  # NaN is not itself
    return Groups(values, f"the column {name!r}")


def _clues_from_columns(evidence: GroupEvidence) -> list[_Clue]:
    clues = []
    for name, cells in evidence.columns.items():
        groups = _column_groups(name, cells)
        distinct = set(groups.values) - {""}
        if column_key(name) == "group" and distinct:
            clues.append(_Clue(groups, is_certain=True))
        elif len(distinct) < 2 or list(groups.values) == list(evidence.class_names):
            continue
        elif names_groups(name, distinct):
            clues.append(_Clue(groups, is_of_people=names_people(name)))
        else:
            message = f"the column {name!r} is taken for a category. If it names groups, give --columns group={name}"
            report(info("column_is_no_group", message))
    return sorted(clues, key=lambda clue: (not clue.is_certain, not clue.is_of_people))


def _clues_from_paths(evidence: GroupEvidence) -> list[_Clue]:
    def read_paths(read: Callable[[str, str], str | None]) -> list[str]:
        return [read(path, name) or "" for path, name in zip(evidence.paths, evidence.class_names, strict=True)]

    clues = []
    if evidence.folders is not None:
        clues.append(_Clue(evidence.folders, is_certain=True))
    if not evidence.reads_names:
        return clues
    if evidence.is_video and any(videos := read_paths(source_video)):
        return [*clues, _Clue(Groups(videos, SOURCE_VIDEO), is_certain=True)]  # the rest of such a name is a title
    for read in (person_in_path, source_in_path):
        values = read_paths(read)
        named = [value for value in values if value]
        distinct = set(named)
        # A few names that happen to hold such a word are no rule of the dataset.
        if len(distinct) < 2 or len(values) > len(named) == len(distinct):
            continue
        if read is source_in_path and _are_the_classes(values, evidence.class_names):
            continue
        example = next(path for path, value in zip(evidence.paths, values, strict=True) if value)
        clues.append(_Clue(Groups(values, f"names such as {example}"), is_of_people=read is person_in_path))
    return clues


def _are_the_classes(values: Sequence[str], class_names: Sequence[str]) -> bool:
    """As tum_tile_1.png and norm_tile_1.png are named for the classes tumour and normal."""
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
        sizes = [len(found) for found in members.values()]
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
    least: dict[int, str] = {}
    for component, name in zip(components.tolist(), names, strict=True):
        if name:
            least[component] = min(name, least.get(component, name))
    return Groups([least.get(component, "") for component in components.tolist()], " and ".join(origins))


def _merged(components: np.ndarray, values: Sequence[str]) -> np.ndarray:
    """Numbered from 0 again, after those with a value in common are joined."""
    first_rows: dict[str, int] = {}
    partners = [first_rows.setdefault(id_key(value), row) if value else row for row, value in enumerate(values)]
    size = int(components.max()) + 1
    links = coo_array((np.ones(len(values), bool), (components, components[partners])), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1][components]


def id_key(value: str) -> str:
    """Equal for P07 and p07, and for 7 and the 7.0 that pandas writes in a column with a gap."""
    return composed(value).casefold().removesuffix(".0")
