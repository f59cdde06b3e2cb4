"""The names of columns, folders and files that plainly stand for a patient, a slide or a clip."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from cmc_eval.files.column_names import column_key

_PEOPLE = "patient|pat|pt|subject|subj|sub|person|participant|speaker|signer|actor|driver|user|donor|individual|case"
# Like people, these keep their number under every class. Clips are often numbered anew in each.
_SPECIMENS = "slide|wsi|study|lesion|specimen"
_RECORDINGS = "video|vid|clip|sequence|seq|scene|session|recording|series|scan|exam"
_COUNTERS = "take|shot|track|visit"  # mostly numbered within something else

_COLUMN = re.compile(
    rf"(?:(?P<prefix>.*)_)?(?P<word>{_PEOPLE}|{_SPECIMENS}|{_RECORDINGS}|{_COUNTERS}|animal|mouse|group)_?"
    r"(?:(?P<id>(?:instance_?)?(?:id|uid|uuid)|barcode)|no|nr|num|number|name|code)?|(?P<code>pid|mrn|ptid)"
)
_NEUTRAL_PREFIXES = (None, "source", "src", "orig", "original", "parent", "anon")
# These also head columns of categories: the scene is a kitchen, the sequence is T2.
_ALSO_CATEGORIES = ("scene", "animal", "lesion", "specimen", "sequence", "seq", "series", "scan", "exam", "case")
_FEWEST_NUMBERED_GROUPS = 5
_MOST_CATEGORIES = 20
_FLAGS = frozenset({"0", "1", "-1", "0.0", "1.0", "true", "false", "yes", "no"})

_SUBJECT_FOLDER = re.compile(rf"({_PEOPLE}|{_SPECIMENS}|[ps]|id)[ _-]?(\d.*|[a-z])", re.IGNORECASE)
_RECORDING_FOLDER = re.compile(rf"({_RECORDINGS}|take|shot|track|v|run|trial)[ _-]?(\d.*|[a-z])", re.IGNORECASE)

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
    """Return whether a column is named like a group, and so is no target unasked. A `person` of 0 and 1 is a tag."""
    match = _COLUMN.fullmatch(column_key(column))
    if match is None:
        return False
    if match["id"] or column == "group":
        return True
    values = {str(cell).strip().lower() for cell in cells} - {"", "none"}
    are_flags = bool(values) and values <= _FLAGS
    return not are_flags


def names_groups(column: str, values: Collection[str]) -> bool:
    """Return whether a column plainly holds groups, by its name and its distinct values."""
    match = _COLUMN.fullmatch(column_key(column))
    if match is None or not may_name_groups(column, values):
        return False
    if match["word"] == "group":
        return match["prefix"] is None  # not age_group
    if match["id"] or match["code"]:
        return True
    if match["prefix"] not in _NEUTRAL_PREFIXES or re.fullmatch(_COUNTERS, match["word"]):
        return False
    if match["word"] not in _ALSO_CATEGORIES:
        return True
    are_numbered = all(re.search(r"\d", value) for value in values)
    return len(values) > _MOST_CATEGORIES or (are_numbered and len(values) >= _FEWEST_NUMBERED_GROUPS)


def names_people(column: str) -> bool:
    """Return whether a column is named for people or animals, and not for what was taken or recorded from them."""
    match = _COLUMN.fullmatch(column_key(column))
    if match is None:
        return False
    return bool(match["code"] or re.fullmatch(f"{_PEOPLE}|animal|mouse", match["word"]))


def is_subject_folder(name: str) -> bool:
    """Return whether it names a person or a specimen. patient07 is one under every class, where clip07 need not be."""
    return _SUBJECT_FOLDER.fullmatch(name) is not None


def is_group_folder(name: str) -> bool:
    """Return whether it names a person, a specimen or a recording."""
    return is_subject_folder(name) or _RECORDING_FOLDER.fullmatch(name) is not None


def person_in_path(path: str, class_name: str) -> str:
    """Return the patient or subject that any part of a path names, or ""."""
    if match := _TCGA_PATIENT.search(path):
        return match[0]
    return _numbered_word(_PERSON_IN_NAME, path, class_name)


def source_in_path(path: str, class_name: str) -> str:
    """Return the slide or clip that a file was cut from, by its folder or its name, or ""."""
    *folders, name = path.split("/")
    for depth, folder in enumerate(folders, 1):
        if folder != class_name and _SOURCE_IN_NAME.match(folder) and is_group_folder(folder):
            return folder if is_subject_folder(folder) else "/".join(folders[:depth])
    stem = name.rpartition(".")[0] or name
    if match := _PART_OF_SOURCE.match(stem):
        from cmc_eval.data.splits import standard_split  # slow to import, and scoring a file never gets here

        source = match[1]
        is_class_or_split = column_key(source) == column_key(class_name) or standard_split(source)
        return "" if is_class_or_split else source
    if _SOURCE_IN_NAME.fullmatch(stem):
        return ""  # scan_001.png is that file's own number
    return _numbered_word(_SOURCE_IN_NAME, stem, class_name)


def source_video(path: str, class_name: str) -> str | None:
    """Return the group of a clip that is named in the manner of UCF-101 or HMDB-51, and None for any other."""
    stem = PurePosixPath(path.partition("::")[0]).stem
    if match := _UCF_NAME.fullmatch(stem):
        return match[1].lower()  # one class is spelt in two ways
    action = re.escape(class_name.replace(" ", "_"))
    if match := re.fullmatch(f"(.*)_{action}{_HMDB_ENDING}", stem):
        # Per class, as the official splits group them: they put one film on both sides for different actions.
        return f"{class_name}/{match[1]}"
    return None


def _numbered_word(pattern: re.Pattern[str], text: str, class_name: str) -> str:
    """Return the first word with its number that `pattern` finds, as patient6 for Patient-06; or ""."""
    for match in pattern.finditer(text):
        word = match["word"].lower()
        # In the class "person" or "person07", person07_2.jpg is named for its class.
        if word not in re.findall("[a-z]+", class_name.lower()):
            return word + (match["number"].lstrip("0") or "0")
    return ""
