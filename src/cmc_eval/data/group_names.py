"""The names of columns, folders and files that plainly stand for a patient, a slide or a clip."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from cmc_eval.data.splits import standard_split
from cmc_eval.files.tables import column_key

_PEOPLE = "patient|pat|pt|subject|subj|sub|person|participant|speaker|signer|actor|driver|user|donor|individual|case"
# Like people, these keep their number under every class. Clips are often numbered anew in each.
_SPECIMENS = "slide|wsi|study|lesion|specimen"
_RECORDINGS = "video|vid|clip|sequence|seq|scene|session|recording|series|scan|exam"
_COUNTERS = "take|shot|track|visit"  # mostly numbered within something else

_COLUMN = re.compile(
    rf"(?:(?P<prefix>.*)_)?(?P<word>{_PEOPLE}|{_SPECIMENS}|{_RECORDINGS}|{_COUNTERS}|animal|mouse|group)_?"
    r"(?:(?P<id>(?:instance_?)?(?:id|uid|uuid)|barcode)|no|nr|num|number|name|code)?|(?P<code>pid|mrn|ptid)"
)
_PLAIN_PREFIXES = (None, "source", "src", "orig", "original", "parent", "anon")
# These also head columns of categories: the scene is a kitchen, the sequence is T2.
_ALSO_CATEGORIES = ("scene", "animal", "lesion", "specimen", "sequence", "seq", "series", "scan", "exam", "case")
_FEWEST_NUMBERED_GROUPS = 5
_MOST_CATEGORIES = 20
_FLAGS = frozenset({"0", "1", "-1", "0.0", "1.0", "true", "false", "yes", "no"})

_BEING_FOLDER = re.compile(rf"({_PEOPLE}|{_SPECIMENS}|[ps]|id)[ _-]?(\d.*|[a-z])", re.IGNORECASE)
_SOURCE_FOLDER = re.compile(rf"({_RECORDINGS}|take|shot|track|v|run|trial)[ _-]?(\d.*|[a-z])", re.IGNORECASE)

# A word and its number, as in patient06, Case-B12 or slide_A; but no date, as in "Video 2024-05-01".
_NUMBERED = (
    r"(?<![A-Za-z])(?P<word>(?i:{}))(?:[ _-]?(?i:id|no))?[ _-]?"
    r"(?!(?:19|20)\d\d(?:[_.-]\d\d[_.-]\d\d|[01]\d[0-3]\d))(?P<number>[A-Z]?\d+|(?<![A-Z])[A-Z](?![A-Za-z]))"
)
_PERSON_IN_NAME = re.compile(_NUMBERED.format(_PEOPLE))
_SOURCE_IN_NAME = re.compile(_NUMBERED.format(f"{_SPECIMENS}|{_RECORDINGS}"))
_TCGA_PATIENT = re.compile(r"TCGA-\w\w-\w{4}")
_PART_OF_SOURCE = re.compile(r"(.+?)[ _.-]+(?:(?:frame|tile|patch|slice)[ _-]?\d|x[ _=-]?\d+[ _-]y[ _=-]?\d)", re.I)
_UCF_NAME = re.compile(r"v_(\w+_g\d+)_c\d+")
_HMDB_ENDING = r"_[fhul]_[cn]m_np\d+_[a-z]{2}_(?:goo|med|bad)_\d+"


def may_name_groups(column: str, cells: Collection[object] = ()) -> bool:
    """Whether a column is named like a group, and so is no target unasked. A `person` of 0 and 1 is a tag."""
    found = _COLUMN.fullmatch(column_key(column))
    if found is None:
        return False
    values = {str(cell).strip().lower() for cell in cells} - {"", "none"}
    return bool(found["id"]) or column == "group" or not (values and values <= _FLAGS)


def names_groups(column: str, values: Collection[str]) -> bool:
    """Whether it plainly is one, by its name and its distinct values."""
    found = _COLUMN.fullmatch(column_key(column))
    if found is None or not may_name_groups(column, values):
        return False
    if found["word"] == "group":
        return found["prefix"] is None  # not age_group
    if found["id"] or found["code"]:
        return True
    if found["prefix"] not in _PLAIN_PREFIXES or re.fullmatch(_COUNTERS, found["word"]):
        return False
    if found["word"] not in _ALSO_CATEGORIES:
        return True
    are_numbered = all(re.search(r"\d", value) for value in values)
    return len(values) > _MOST_CATEGORIES or (are_numbered and len(values) >= _FEWEST_NUMBERED_GROUPS)


def names_people(column: str) -> bool:
    found = _COLUMN.fullmatch(column_key(column))
    return found is not None and bool(found["code"] or re.fullmatch(f"{_PEOPLE}|animal|mouse", found["word"]))


def names_a_being(folder: str) -> bool:
    """patient07 is the same one under every class, where clip07 need not be."""
    return _BEING_FOLDER.fullmatch(folder) is not None


def names_a_unit(folder: str) -> bool:
    return names_a_being(folder) or _SOURCE_FOLDER.fullmatch(folder) is not None


def person_in_path(path: str, class_name: str) -> str:
    """The patient or subject that any part of a path names, or ""."""
    if found := _TCGA_PATIENT.search(path):
        return found[0]
    return _numbered_word(_PERSON_IN_NAME, path, class_name)


def source_in_path(path: str, class_name: str) -> str:
    """The slide or clip that a file was cut from, by its folder or its name, or ""."""
    *folders, name = path.split("/")
    stem = name.rpartition(".")[0] or name
    for depth, folder in enumerate(folders, 1):
        if folder != class_name and _SOURCE_IN_NAME.match(folder) and names_a_unit(folder):
            return folder if names_a_being(folder) else "/".join(folders[:depth])
    if found := _PART_OF_SOURCE.match(stem):
        is_a_source = column_key(found[1]) != column_key(class_name) and not standard_split(found[1])
        return found[1] if is_a_source else ""
    if _SOURCE_IN_NAME.fullmatch(stem):
        return ""  # scan_001.png is that file's own number
    return _numbered_word(_SOURCE_IN_NAME, stem, class_name)


def source_video(path: str, class_name: str) -> str | None:
    """The group of a clip named in the manner of UCF-101 or HMDB-51, else None."""
    stem = PurePosixPath(path.partition("::")[0]).stem
    if found := _UCF_NAME.fullmatch(stem):
        return found[1].lower()  # one class is spelt in two ways
    if found := re.fullmatch(rf"(.*)_{re.escape(class_name.replace(' ', '_'))}{_HMDB_ENDING}", stem):
        # Per class, as the official splits group them: they put one film on both sides for different actions.
        return f"{class_name}/{found[1]}"
    return None


def _numbered_word(pattern: re.Pattern[str], text: str, class_name: str) -> str:
    for found in pattern.finditer(text):
        word = found["word"].lower()
        # In the class "person" or "person07", person07_2.jpg is named for its class.
        if word not in re.findall("[a-z]+", class_name.lower()):
            return word + (found["number"].lstrip("0") or "0")
    return ""
