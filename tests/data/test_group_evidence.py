"""Which columns and file names give groups, and which only look like it."""

import pytest

from cmc_eval.data.groups import find_groups
from cmc_eval.data.listed_rows import ListedRows
from cmc_eval.data.request import ReadOptions

ROWS = range(24)
CLASSES = ["cat", "dog"] * 12
BY_FOUR = [list(range(start, start + 4)) for start in range(0, 24, 4)]


def groups_of(paths=("",) * 24, options=None, classes=CLASSES, **columns):
    """The rows of each group, or None."""
    rows = ListedRows(paths, paths, [""] * 24, {"label": classes}, str, None, None, group_columns=columns)
    options = ReadOptions.of(options or {})
    found = None if options.has_independent_rows else find_groups(rows, options)
    if found is None:
        return None
    return [[row for row in ROWS if found.values[row] == name] for name in dict.fromkeys(found.values)]


@pytest.mark.parametrize(
    "column",
    [
        *(
            "patient_id",
            "Patient ID",
            "PatientID",
            "patient",
            "MRN",
            "subject",
            "case_id",
            "wsi",
            "slide_name",
            "group",
        ),
        *("StudyInstanceUID", "SeriesInstanceUID", "lesion_id", "source_video", "bcr_patient_barcode", "scene"),
    ],
)
def test_a_column_that_names_groups(column):
    assert groups_of(**{column: [f"x{row // 4}" for row in ROWS]}) == BY_FOUR


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("age_group", ["20-29", "30-39", "40-49"]),
        ("scene", ["kitchen", "hall", "yard"]),
        ("sequence", ["T1", "T2"]),
        ("person", [0, 1, 1]),
        ("num_person", [0, 1, 2]),
        ("visit", [1, 2, 3]),
        ("study_id", ["trial 7"]),
        ("subject", ["cat", "dog"]),
    ],
)
def test_a_column_that_only_looks_like_it(column, values):
    assert groups_of(**{column: [values[row % len(values)] for row in ROWS]}) is None


def test_of_several_columns_none_crosses():
    slides = [row // 2 for row in ROWS]
    slides[4] = slides[3]  # a slide with tissue of two patients
    assert groups_of(slide_id=slides, patient_id=[row // 4 for row in ROWS]) == [[*range(8)], *BY_FOUR[2:]]
    assert len(groups_of(clip_id=[row // 2 for row in ROWS], video_id=[row // 16 for row in ROWS])) == 2


def test_a_number_within_each_patient_does_not_join_them():
    assert groups_of(patient_id=[row // 4 for row in ROWS], slide_id=[row % 2 for row in ROWS]) == BY_FOUR


def test_ids_are_matched_as_people_and_pandas_write_them():
    assert groups_of(patient_id=[("p{}", "P{}", " p{} ", "p{}")[row % 4].format(row // 4) for row in ROWS]) == BY_FOUR
    assert groups_of(patient_id=[row // 4 if row % 2 else float(row // 4) for row in ROWS]) == BY_FOUR


def test_what_is_stated_replaces_what_is_suggested():
    columns = {"patient_id": [row // 2 for row in ROWS], "site": [row // 4 for row in ROWS]}
    assert groups_of(options={"columns": {"group": "site"}}, **columns) == BY_FOUR
    assert groups_of(options={"columns": {"group": "None"}}, **columns) is None


@pytest.mark.parametrize(
    "name",
    [
        *("patient{group:02d}_x{row}_y1.png", "Patient-{group}_{row}.jpg", "{row}_case_{group}.png"),
        *("sub-0{group}/anat/{row}.png", "TCGA-A1-A0S{group}-01Z_{row}.png", "slide{letter}_{row}.png"),
        *(
            "clip{group}_{row}.png",
            "beach{letter}_frame_{row}.png",
            "S22-{group}_x{row}_y0.png",
            "video_{group}/{row}.png",
        ),
    ],
)
def test_a_file_name_that_names_its_group(name):
    assert groups_of([name.format(row=row, group=row // 4, letter="ABCDEF"[row // 4]) for row in ROWS]) == BY_FOUR


@pytest.mark.parametrize(
    "name",
    [
        *("IMG_{row}.jpg", "{label}/scan_{half}.png", "{label}_tile_{row}.png", "{short}_patch_{row}.png"),
        *("Screen Shot 202{group}-01-05 at {row}.png", "WhatsApp Video 202{group}-01-05 at {row}.png"),
        *("VID_2024010{group}_{row}.png", "staircase{group}_{row}.png", "PATCH_{group}_{row}.png"),
    ],
)
def test_a_file_name_that_only_looks_like_it(name):
    names = [
        name.format(row=row, half=row // 2, group=row // 4, label=CLASSES[row], short=CLASSES[row][0]) for row in ROWS
    ]
    assert groups_of(names) is None


def test_a_name_that_is_the_class_is_no_group():
    people = [f"person{row // 4}" for row in ROWS]
    assert groups_of([f"{person}/{person}_{row}.png" for row, person in enumerate(people)], classes=people) is None
