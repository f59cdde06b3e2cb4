import json

import datasets
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from cmc_eval import InputError
from cmc_eval.files.limits import Limits
from cmc_eval.scoring.classification import read_classification
from cmc_eval.scoring.files import score

SCORES = np.array([[0.5, 0.25, 0.125], [0.25, 0.375, 0.5], [0.0, 1.0, -2.5], [0.75, 0.5, 0.25], [0.25, 1.5, 0.5]])
LABELS = np.array([0, 1, 1, 2, 1])
NAMES = ["café", "dog", "sea lion"]
IDS = ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"]
FRAME = pd.DataFrame(SCORES, columns=NAMES)
CSV, BARE = FRAME.to_csv(index=False), FRAME.to_csv(index=False, header=False)
NAMED = [NAMES[label] for label in LABELS]
RECORDS = pd.DataFrame({"id": IDS, "logits": SCORES.tolist(), "label": LABELS})


def save(folder, name, content):
    path = folder / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def lines(*cells):
    return "".join(f"{cell}\n" for cell in cells)


def check(read):
    np.testing.assert_array_equal(read.predictions, SCORES)
    np.testing.assert_array_equal(read.references, LABELS)


SCORE_FORMS = {
    "plain.npy": lambda path: np.save(path, SCORES),
    "big_endian_fortran.npy": lambda path: np.save(path, np.asfortranarray(SCORES, ">f4")),
    "unnamed.npz": lambda path: np.savez_compressed(path, SCORES),
    "bfloat16.safetensors": lambda path: safetensors.torch.save_file({"x": torch.tensor(SCORES).bfloat16()}, path),
    "lists.json": json.dumps(SCORES.tolist()),
    "utf16.json": json.dumps({"model": "mine", "Scores": SCORES.tolist()}).encode("utf-16"),
    "pandas_default.json": FRAME.to_json(),
    "pandas_records.json": FRAME.to_json(orient="records"),
    "pandas_index.json": FRAME.to_json(orient="index"),
    "pandas_split.json": FRAME.to_json(orient="split"),
    "pandas_named_rows.json": FRAME.set_axis(IDS).to_json(),
    "by_file_name.json": json.dumps(dict(zip(IDS, SCORES.tolist(), strict=True))),
    "rows.jsonl": lines(*SCORES.tolist(), ""),
    "old_line_ends.jsonl": lines(*SCORES.tolist()).replace("\n", "\r"),
    "columns.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_axis([9, 4, 7, 1, 0]).to_parquet,
    "header.csv": CSV,
    "no_header.csv": BARE,
    "UPPER.CSV": CSV.upper(),
    "semicolons.csv": CSV.replace(",", ";"),
    "decimal_commas.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "decimal_commas_no_header.csv": FRAME.to_csv(index=False, header=False, sep=";", decimal=","),
    "quoted_decimal_commas.csv": FRAME.to_csv(index=False, decimal=","),
    "tabs.tsv": CSV.replace(",", "\t"),
    "tabs.csv": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "bom.csv": BARE.encode("utf-8-sig"),
    "utf16.tsv": CSV.replace(",", "\t").encode("utf-16"),
    "windows1252.csv": CSV.encode("cp1252"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "blank_rows.csv": "\n" + CSV.replace("\n", "\n,,\n\n"),
    "title.csv": "Scores of run 3\n\n" + CSV,
    "padded_title.csv": "Scores of run 3,,\n,,\n" + CSV,
    "title_no_header.csv": "Scores\n" + BARE,
    "pandas_index.csv": FRAME.to_csv(),
    "pandas_index_twice.csv": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "pandas_default.csv": pd.DataFrame(SCORES).to_csv(),
    "pandas_numbered_header.csv": pd.DataFrame(SCORES).to_csv(index=False),
    "row_names.csv": FRAME.set_axis(IDS).to_csv(),
    "row_names_no_header.csv": FRAME.set_axis(IDS).to_csv(header=False),
    "numeric_ids.csv": FRAME.assign(ID=[7, 3, 9, 1, 2]).to_csv(index=False),
    "with_labels.csv": FRAME.assign(label=LABELS).to_csv(index=False),
    "a_class_called_key.csv": CSV.replace("dog", "key"),
    "a_class_called_target.csv": CSV.replace("dog", "target"),
    "columns_out_of_order.csv": pd.DataFrame(SCORES).add_prefix("p")[["p2", "p0", "p1"]].to_csv(index=False),
    "unsorted_wordnet_ids.csv": FRAME.set_axis(["n0300", "n0100", "n0200"], axis=1).to_csv(index=False),
    "quoted.csv": FRAME.to_csv(index=False, quoting=1),
    "unicode_minus.csv": CSV.replace("-", "\N{MINUS SIGN}"),
    "savetxt.txt": lambda path: np.savetxt(path, SCORES, header="a b c"),
    "savetxt.csv": lambda path: np.savetxt(path, SCORES, delimiter=",", header="a,b,c"),
}
LABEL_FORMS = {
    "plain.npy": lambda path: np.save(path, LABELS),
    "column.npy": lambda path: np.save(path, LABELS[:, None]),
    "names.npy": lambda path: np.save(path, NAMED),
    "list.json": json.dumps(LABELS.tolist()),
    "quoted.json": json.dumps(LABELS.astype(str).tolist()),
    "names.jsonl": lines(*map(json.dumps, NAMED)),
    "series.json": pd.Series(LABELS).to_json(),
    "categories.parquet": pd.DataFrame({"label": pd.Categorical(NAMED)}).to_parquet,
    "no_header.csv": lines(*LABELS),
    "header.csv": lines("Label", *LABELS),
    "unknown_header.csv": lines("Klasse", *LABELS),
    "title.csv": lines("True classes, checked", "", "label", *LABELS),
    "floats.txt": lambda path: np.savetxt(path, LABELS),
    "pandas_series.csv": pd.Series(LABELS).to_csv(),
    "pandas_series_no_header.csv": pd.Series(LABELS).to_csv(header=False),
    "names.csv": lines(*NAMED),
    "names_under_a_header.csv": lines("class", *NAMED).encode("cp1252"),
    "names_in_other_case.csv": lines(*NAMED).upper(),
    "names_from_macos.csv": lines(*NAMED).replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    "among_other_columns.csv": pd.DataFrame({"file": IDS, "True Label": LABELS, "note": "x"}).to_csv(sep=";"),
}
JOINT_FORMS = {
    "both.npz": lambda path: np.savez(path, logits=SCORES, labels=LABELS, ids=IDS),
    "both.safetensors": lambda path: safetensors.numpy.save_file({"logits": SCORES, "labels": LABELS}, path),
    "both.json": json.dumps({"predictions": SCORES.tolist(), "references": LABELS.tolist()}),
    "records.jsonl": RECORDS.to_json(orient="records", lines=True),
    "lines.json": RECORDS.to_json(orient="records", lines=True),
    "by_id.json": RECORDS.set_index("id").to_json(orient="index"),
    "datasets.parquet": lambda path: datasets.Dataset.from_pandas(RECORDS).to_parquet(path, batch_size=2),
    "names.csv": FRAME.assign(label=NAMED).to_csv(),
}


@pytest.mark.parametrize("name", SCORE_FORMS)
def test_scores_in_every_form(name, tmp_path):
    check(read_classification(save(tmp_path, name, SCORE_FORMS[name]), save(tmp_path, "y.csv", lines(*LABELS))))


@pytest.mark.parametrize("name", LABEL_FORMS)
def test_labels_in_every_form(name, tmp_path):
    check(read_classification(save(tmp_path, "x.csv", CSV), save(tmp_path, name, LABEL_FORMS[name])))


@pytest.mark.parametrize("name", JOINT_FORMS)
def test_both_in_one_file(name, tmp_path):
    path = save(tmp_path, name, JOINT_FORMS[name])
    check(read_classification(path))
    assert score("topk_accuracy", path, k=(1, 2)).scores == {
        "top1_accuracy": 0.6,
        "top2_accuracy": 0.8,
        "n": 5,
        "tied": 0,
    }


@pytest.mark.parametrize(
    "scores, labels",
    [
        (FRAME.set_axis(IDS).to_csv(), pd.DataFrame({"file": IDS, "label": LABELS})[::-1].to_csv(index=False)),
        (pd.DataFrame(SCORES).to_csv(index=False), pd.Series(LABELS).to_csv(index=False)),
        (pd.DataFrame(SCORES, columns=[1, 2, 3]).to_csv(), lines(*LABELS + 1)),
        (pd.DataFrame(SCORES, columns=["c1", "c2", "c3"]).to_csv(), lines(*LABELS + 1)),
        (pd.DataFrame(SCORES, columns=["c1", "c2", "c3"]).to_csv(), lines(*LABELS)),
        (pd.DataFrame(SCORES, columns=[30, 10, 20]).to_csv(), lines(*np.array([30, 10, 20])[LABELS])),
    ],
    ids=["rows by id", "pandas' header 0", "classes from 1", "numbered from 1", "counted from 0", "any numbers"],
)
def test_rows_and_classes_are_lined_up(scores, labels, tmp_path):
    check(read_classification(save(tmp_path, "x.csv", scores), save(tmp_path, "y.csv", labels)))


def test_class_names_and_keys_may_be_given(tmp_path):
    labels = save(tmp_path, "y.csv", lines(*NAMED))
    shuffled = save(tmp_path, "x.csv", FRAME[NAMES[::-1]].to_csv())
    check(read_classification(shuffled, labels, class_names=NAMES))
    several = save(tmp_path, "x.npz", lambda path: np.savez(path, first=-SCORES, last=SCORES, truth=LABELS))
    check(read_classification(several, labels, class_names=NAMES, predictions_key="last"))
    with pytest.raises(InputError, match=r"Cannot tell the predictions.*'first', 'last'"):
        read_classification(several)
    with pytest.raises(InputError, match="Did you mean 'last'"):
        read_classification(several, predictions_key="lst")


def test_predicted_names(tmp_path):
    path = save(tmp_path, "x.csv", "y_true,y_pred,confidence\ncat,Cat,0.9\ndog,cat,0.6\ndog,fox,0.5\ndog,dog,0.7\n")
    assert score("topk_accuracy", path).scores == {"top1_accuracy": 0.5, "n": 4, "tied": 0}


@pytest.mark.parametrize(
    "scores, labels, message",
    [
        (CSV.replace("0.375", "oops"), lines(*LABELS), "x.csv, line 3: expected a number in column 'dog', got 'oops'"),
        (CSV.replace("0.375", ""), lines(*LABELS), "line 3: expected a number"),
        (CSV.replace("\n0.75", "\n"), lines(*LABELS), "line 5: expected a number"),
        (CSV.replace("0.375", "NaN"), lines(*LABELS), "NaN in row 1"),
        (CSV.replace("0.375,", ""), lines(*LABELS), "line 3: expected 3 cells"),
        (CSV.replace(",", ";").replace("0.375", "0,375"), lines(*LABELS), "one decimal mark"),
        ("a;b\n1,200;950\n3;4\n", lines(0, 1), "'1,200' could have a decimal mark or a thousands separator"),
        (FRAME.to_csv(header=False), lines(*LABELS), "row numbers, classes or scores"),
        (FRAME.set_axis([90, 14, 7, 31, 2]).to_csv(header=False), lines(*LABELS), "row numbers, classes or scores"),
        (FRAME.assign(fold=[1, 2, 3, 4, 5]).to_csv(index=False), lines(*LABELS), "row numbers, classes or scores"),
        (FRAME.assign(Klasse=LABELS).to_csv(), lines(*LABELS), "column 'Klasse'.*classes or scores"),
        (FRAME.assign(target=1.0).to_csv(), lines(*LABELS), "'target' could be scores or true classes"),
        (CSV, lines(*LABELS[1:]), "has 5 rows and .* has 4"),
        (CSV, lines("label", 0, 1, "NA", 2, 1), "y.csv, line 4: label is missing"),
        (CSV, lines(*NAMED).replace("sea lion", "sealion"), "line 4.*Did you mean 'sea lion'"),
        (BARE, lines(*NAMED), "line 1: expected a class id, got 'café'"),
        (CSV.replace("sea lion", "dog"), lines(*["dog"] * 5), "several classes are named 'dog'"),
        (CSV, lines(*LABELS + 1), "got 3 in row 3"),
        (CSV.replace(",".join(NAMES), "c1,c2,c3"), lines(1, 2, 1, 2, 1), "could count columns from 0"),
        (FRAME.set_axis(IDS).to_csv(), lines("id,label", *(f"{name},0" for name in "vwxyz")), "'a.jpg' is not in"),
        (FRAME.to_csv(), pd.Series(LABELS, range(5)[::-1]).to_csv(), "same row numbers in another order"),
        (lines("Vorhersage", "a", "b", "a"), lines("Klasse", "a", "a", "b"), "could be a header or a class"),
        (lines("cat", "dog"), lines("chat", "chien"), "no class name in common"),
        (CSV, None, "Give the references too"),
    ],
    ids=lambda value: (value or "")[:12],
)
def test_what_is_wrong_or_ambiguous_is_named(scores, labels, message, tmp_path):
    with pytest.raises(InputError, match=message):
        score("topk_accuracy", save(tmp_path, "x.csv", scores), labels and save(tmp_path, "y.csv", labels))


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("x.npy", lambda path: np.save(path, np.array([{}], object)), "pickled"),
        ("x.npz", lambda path: np.savez(path, x=np.array([{}], object)), "pickled"),
        ("x.npy", lambda path: np.save(path, np.zeros((10**9, 0))), "is empty|Cannot read"),
        ("x.pt", b"", "save it as one of"),
        ("x.json", "[[1, 2], [3]]", "row 1: expected 2 numbers"),
        ("x.json", "[[1, 2], [3, null]]", "row 1"),
        ("x.json", '{"a": [1], "a": [2]}', "'a' occurs twice"),
        ("x.json", pd.DataFrame(np.eye(2)).to_json(), "Cannot tell rows from columns"),
        ("x.json", "[" * 100_000, "Cannot read"),
        ("x.jsonl", "[1, 2]\n\n[3, 4\n", "line 3 is not valid JSON"),
        ("x.jsonl", '{"logits": [1, 2]}\n{"logit": [3, 4]}\n', "line 2: expected the keys"),
        ("x.parquet", pd.DataFrame({"a": [0.5, None], "b": [0.5, 0.1]}).to_parquet, "row 1: expected a number"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_files_are_named(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_classification(save(tmp_path, name, content), save(tmp_path, "y.csv", lines(0, 1)))


@pytest.mark.parametrize(
    "name, content",
    [
        ("x.npz", lambda path: np.savez_compressed(path, np.zeros((1000, 1000)))),
        ("x.parquet", pd.DataFrame({"x": np.zeros(10**6)}).to_parquet),
        ("x.csv", "0,0\n" * 50_000),
    ],
    ids=["npz", "parquet", "csv"],
)
def test_small_files_that_grow_are_refused_under_a_limit(name, content, tmp_path):
    path = save(tmp_path, name, content)
    assert path.stat().st_size < 10**6
    with pytest.raises(InputError, match="over the limit of 1,000,000"):
        read_classification(path, limits=Limits(max_bytes=10**6))
