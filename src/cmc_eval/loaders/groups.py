"""What belongs together: clips cut from one video, and the folders and columns that name a patient or the like."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from pathlib import PurePosixPath

from cmc_eval.files.tables import column_key
from cmc_eval.findings import caveat, report

_UCF_NAME = re.compile(r"v_(\w+_g\d+)_c\d+")
_HMDB_ENDING = r"_[fhul]_[cn]m_np\d+_[a-z]{2}_(?:goo|med|bad)_\d+"
_BEINGS = "patient|pat|pt|subject|subj|sub|person|participant|speaker|signer|actor|driver|user|donor|individual|case"
_SOURCES = "video|vid|clip|sequence|seq|scene|session|recording|take|shot|track|study|series|scan|exam|slide|lesion"
_UNIT_COLUMN = re.compile(
    rf"(.*_)?({_BEINGS}|{_SOURCES}|animal|specimen|group|visit)_?(id|uid|no|nr|num|number|name|code)?|pid|mrn"
)
_BEING_FOLDER = re.compile(rf"({_BEINGS}|[ps]|id)[ _-]?(\d.*|[a-z])", re.IGNORECASE)
_SOURCE_FOLDER = re.compile(rf"({_SOURCES}|v|run|trial)[ _-]?(\d.*|[a-z])", re.IGNORECASE)


def source_video(path: str, class_name: str) -> str | None:
    """The group of a clip named in the manner of UCF-101 or HMDB-51, else None."""
    stem = PurePosixPath(path.partition("::")[0]).stem
    if found := _UCF_NAME.fullmatch(stem):
        return found[1].lower()  # one class is spelt in two ways
    if found := re.fullmatch(rf"(.*)_{re.escape(class_name.replace(' ', '_'))}{_HMDB_ENDING}", stem):
        # Per class, as the official splits group them: they put one film on both sides for different actions.
        return f"{class_name}/{found[1]}"
    return None


def names_a_being(folder: str) -> bool:
    """patient07 is the same one under every class, where clip07 need not be."""
    return _BEING_FOLDER.fullmatch(folder) is not None


def names_a_unit(folder: str) -> bool:
    return names_a_being(folder) or _SOURCE_FOLDER.fullmatch(folder) is not None


def is_unit_column(name: str) -> bool:
    return _UNIT_COLUMN.fullmatch(column_key(name)) is not None


def notes_on_crossing(column: str, by_split: Mapping[str, Iterable[Hashable]]) -> None:
    """For an unused column that looks like a unit."""
    homes = defaultdict(set)
    for split, values in by_split.items():
        for value in set(values) - {None, ""} if split != "unlabeled" else ():
            homes[value].add(split)
    if not (crossing := sorted(str(value) for value, splits in homes.items() if len(splits) > 1)):
        return
    report(
        caveat(
            "x",
            f"the column {column!r} is not used, but {len(crossing):,} of its {len(homes):,} values, such as "
            f"{crossing[0]!r}, are in more than one split, which can raise the score. If it tells which items belong "
            f"together, give --columns group={column}",
        )
    )
