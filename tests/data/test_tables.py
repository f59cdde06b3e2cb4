"""Tables as datasets, and what their columns hold."""

import datasets
import pandas as pd
import pytest

from cmc_eval import InputError, load_dataset
from cmc_eval.cli.main import main
from cmc_eval.data.facts import describe
from cmc_eval.data.load import as_dataset
from tests.data.builders import contents, encoded, noise, notes_of, write

NAMES = [f"{number:03d}.png" for number in range(24)]


def cycled(*cells):
    return [cells[at % len(cells)] for at in range(len(NAMES))]


def table(root, files=NAMES, **columns):
    write(root / "images", NAMES)
    frame = pd.DataFrame({"file_name": files, **columns, "split": ["train"] * 20 + ["test"] * 4})
    frame.to_csv(root / "data.csv", index=False)
    return root / "data.csv"


def hub_like(**columns):
    rows = datasets.Dataset.from_dict({"image": [encoded(noise(at)) for at in range(24)], **columns})
    return {"train": rows.cast_column("image", datasets.Image())}


def truth(data, count=3):
    split = data["train"]
    column, names = split.column_names[1], describe(data).class_names
    cells = split[column][:count]
    return column, [
        [names[tag] for tag in cell] if column == "tags" else names[cell] if column == "label" else cell
        for cell in cells
    ]


TAGS = "tags", [["cat", "dog"], ["dog"], ["cat"]]
NUMBERS = "numbers", [[1.25], [2.5], [0.31]]
CASES = {
    "semicolons": ({"label": cycled("cat;dog", "dog", "cat")}, TAGS),
    "bars": ({"Finding Labels": cycled("dog | cat", "dog", "cat")}, TAGS),
    "commas": ({"labels": cycled("cat, dog", "dog", "cat")}, TAGS),
    "spaces": ({"tags": cycled("cat dog", "dog", "cat")}, TAGS),
    "lists": ({"labels": cycled(["cat", "dog"], ["dog"], ["cat"])}, TAGS),
    "ids": ({"Target": cycled("16 0", "7", "0")}, ("tags", [["0", "16"], ["7"], ["0"]])),
    "no tags": ({"label": cycled("cat;dog", "", "cat")}, ("tags", [["cat", "dog"], [], ["cat"]])),
    "fractions": ({"label": cycled(1.25, 2.5, 0.31)}, NUMBERS),
    "decimal commas": ({"target": cycled("1,25", "2,5", "0,31")}, NUMBERS),
    "any name": ({"yield": cycled(1.25, 2.5, 0.31)}, NUMBERS),
    "a quantity": ({"age": cycled(31, 45, 8)}, ("numbers", [[31], [45], [8]])),
    "class numbers": ({"label": cycled(3, 1, 2)}, ("label", ["3", "1", "2"])),
    "names with commas": (
        {"label": cycled("maillot", "maillot, tank suit", "tench, Tinca", "hen", "jay")},
        ("label", ["maillot", "maillot, tank suit", "tench, Tinca"]),
    ),
    "names with spaces": (
        {"label": cycled("hot dog", "dog", "hot pot", "pot")},
        ("label", ["hot dog", "dog", "hot pot"]),
    ),
    "names with slashes": (
        {"label": cycled("T-shirt/top", "top", "shirt")},
        ("label", ["T-shirt/top", "top", "shirt"]),
    ),
}
SEVERAL = {
    "flags": ({"cat": cycled(1, 0, 1), "dog": cycled(1, 1, 0)}, TAGS),
    "signs": ({"cat": cycled(1, -1, 1), "dog": cycled(1, 1, -1)}, TAGS),
    "one-hot": ({"cat": cycled(1.0, 0.0), "dog": cycled(0.0, 1.0)}, ("label", ["cat", "dog", "cat"])),
    "coordinates": ({"x": cycled(0.5, 1.5), "y": cycled(2.25, 3.0)}, ("numbers", [[0.5, 2.25], [1.5, 3], [0.5, 2.25]])),
    "an id and its name": ({"class_id": cycled(0, 1), "class_name": cycled("b", "a")}, ("label", ["b", "a", "b"])),
}


@pytest.mark.parametrize("case", CASES | SEVERAL)
def test_what_a_column_holds(tmp_path, case):
    columns, expected = (CASES | SEVERAL)[case]
    assert truth(load_dataset(table(tmp_path, **columns))) == truth(load_dataset(tmp_path)) == expected
    if case in CASES:
        once = load_dataset(hub_like(**columns))
        assert truth(once) == truth(load_dataset(once)) == expected


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (cycled(3, 1, 2), {"columns": {"number": "v"}}, ("numbers", [[3], [1], [2]])),
        (cycled(3, 1, 2), {"target": "number"}, ("numbers", [[3], [1], [2]])),
        (cycled(1.25, 2.5, 0.31), {"columns": {"label": "v"}}, NUMBERS),
        (cycled(1.25, 2.5, 0.31), {"target": "class"}, NUMBERS),
        (cycled("1.1", "1.2"), {"columns": {"class": "v"}}, ("label", ["1.1", "1.2", "1.1"])),
        (cycled("a", "b"), {"target": "tags"}, ("tags", [["a"], ["b"], ["a"]])),
    ],
)
def test_what_the_user_says_settles_it(tmp_path, cells, options, expected):
    assert (
        truth(as_dataset(table(tmp_path, v=cells), options))
        == truth(as_dataset(hub_like(v=cells), options))
        == expected
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [*cycled(1.5, 2.25)[:-1], "n/a"]}, r"line 25: expected a number as label, got 'n/a'"),
        ({"label": [f"{at}.5 m" for at in range(24)]}, "line 2: expected a number"),
        ({"label": [1.5, None, *cycled(2.5)[2:]]}, "line 3 has no numbers"),
        ({"price": cycled("1,200", "950")}, "thousands separator"),
        ({"label": [at * 7 for at in range(24)]}, "--columns number=label or --columns class=label"),
        ({"colour": cycled("red"), "shape": cycled("round", "flat")}, "any of colour, shape.*--columns label=colour"),
        ({"a": cycled(1, 0, -1), "b": cycled(1, 1)}, "has 1, 0 and -1"),
        ({}, "no column of labels"),
    ],
)
def test_faults_are_named(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        load_dataset(table(tmp_path, **columns))


@pytest.mark.parametrize(
    "files",
    [
        [f"images/{name}" for name in NAMES],
        [f".\\images\\{name.upper()}" for name in NAMES],
        [f"/elsewhere/images/{name}" for name in NAMES],
        [name[:-4] for name in NAMES],
        list(range(24)),
    ],
    ids=["relative", "windows", "another machine", "ids", "zeros dropped"],
)
def test_ways_to_name_a_file(tmp_path, files):
    clean = contents(load_dataset(table(tmp_path / "clean", label=cycled("a", "b"))))
    assert contents(load_dataset(table(tmp_path / "set", files, label=cycled("a", "b")))) == clean
    assert contents(load_dataset(tmp_path / "set")) == clean


def test_a_named_table_may_point_outside_its_folder_and_leave_files_out(tmp_path):
    write(tmp_path / "images", NAMES)
    rows = "".join(f"../images/{name[:-4]},{'ab'[at % 2]}\n" for at, name in enumerate(NAMES[:10]))
    write(tmp_path / "tables", {"train.csv": f"id,label\n{rows}", "test.csv": "id,label\n"})
    data = load_dataset(tmp_path / "tables" / "train.csv")
    assert data.num_rows == {"train": 8, "test": 2} and "test.csv beside it is not read" in notes_of(describe(data))[0]
    with pytest.raises(InputError, match=r"The table .*gone\.csv does not exist"):
        load_dataset("tables/gone.csv")


def test_every_role_by_flag_and_an_export_keeps_tags_and_numbers(tmp_path, capsys):
    parts = {"Who": cycled("p", "q", "r", "s"), "Part": cycled("train", "train", "val", "test")}
    path = table(tmp_path, w=cycled(1, 2), h=cycled(3, 4), kinds=cycled("a", "b"), **parts)
    for roles, expected in (
        ("number=w,number=h", ("numbers", [[1, 3], [2, 4], [1, 3]])),
        ("tags=kinds", ("tags", [["a"], ["b"], ["a"]])),
    ):
        flags = ["--columns", f"image=File Name,group=Who,split=Part,{roles}"]
        assert main(["export-dataset", str(path), *flags, "--out", str(tmp_path / "out")]) == 0
        assert main(["check-dataset", str(path), *flags, "--samples", str(tmp_path / "out.jpg")]) == 0
        data = load_dataset(tmp_path / "out")
        assert (truth(data), data.num_rows) == (expected, {"train": 12, "validation": 6, "test": 6})
        assert describe(data).number_names == ("w", "h") * (expected[0] == "numbers") and set(
            data["test"]["group"]
        ) == {"s"}
    assert main(["check-dataset", str(path), "--columns", "label=kind"]) == 2
    assert "Did you mean 'kinds'" in capsys.readouterr().err


def test_a_row_for_each_tag(tmp_path):
    write(write(tmp_path, NAMES[:2]), {"train.csv": "file,label\n000.png,cat\n001.png,dog\n000.png,dog\n"})
    with pytest.raises(InputError, match=r"a second label.*--target tags"):
        load_dataset(tmp_path)
    assert truth(as_dataset(tmp_path, {"target": "tags"})) == ("tags", [["cat", "dog"], ["dog"]])


def test_splits_and_units_in_the_columns_of_a_loaded_dataset():
    given = hub_like(label=cycled(0, 1), part=["train"] * 20 + ["test"] * 4, patient_id=cycled(*range(12)))
    data = load_dataset(given)
    assert data.num_rows == {"train": 20, "test": 4}
    assert "12 groups are taken from the column 'patient_id'" in notes_of(describe(data))[0]
    assert notes_of(describe(load_dataset(given, columns={"group": "patient_id", "split": "part"}))) == ()


def test_the_shared_tables(real_data):
    for name, column in (("tags", "labels"), ("median_depth", "metres")):
        frame = pd.read_csv(path := real_data / "nyu_targets" / f"{name}.csv").sort_values("file_name")
        cells = frame[frame.split == "train"][column]
        assert truth(load_dataset(path), None)[1] == [cell.split(";") if name == "tags" else [cell] for cell in cells]
