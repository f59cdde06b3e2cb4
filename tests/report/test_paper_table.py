import copy
import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest

from cmc_eval import compare, probe
from cmc_eval.cli.main import main
from tests import other_targets
from tests.planted import planted
from tests.tiny import tinted_data, tiny_encoder

RNG = np.random.default_rng(0)
NAMES = {"best": "ViT_B/16 & 100% {a} #1 ~$^\\", "close": "=close", "weak": "<b>weak</b>"}


@pytest.fixture(scope="module")
def runs():
    found = []
    for dataset, classes in (("birds", 3), ("cars_2", 4)):
        labels, noise = np.arange(700) % classes, RNG.normal(size=(700, 6))
        for key, signal in (("best", 2.0), ("close", 1.97), ("weak", 0.7)):
            run = probe(
                *planted(noise + signal * np.eye(6)[labels], labels, train=range(300), test=range(300, 700)), l2=0.01
            )
            run.encoder["id"], run.dataset["name"] = NAMES[key], dataset
            run.encoder["weights_fingerprint"] = key  # planted features are weights, so they differ by dataset
            found.append(run)
    return found


def test_rows_columns_the_average_and_bold(runs):
    table = json.loads(compare(runs).paper_table().render("json"))
    assert table["rows"] == list(NAMES.values()) and [each["title"] for each in table["columns"]] == [
        "birds",
        "cars_2",
        "Average",
    ]
    for column in table["columns"]:
        assert [cell["is_best"] for cell in column["cells"].values()] == [True, True, False]
    average = table["columns"][2]["cells"][NAMES["weak"]]
    assert average["value"] == pytest.approx((runs[2].scores["top1_accuracy"] + runs[5].scores["top1_accuracy"]) / 2)
    assert average["interval"][0] < average["value"] < average["interval"][1]


def test_a_row_that_lacks_a_dataset_has_no_average_and_unlike_scores_have_none(runs):
    last_row = compare(runs[:5]).paper_table().render("markdown").splitlines()[6]
    assert last_row.replace(" ", "").endswith("|-|-|")
    mixed = compare([runs[0], probe(tiny_encoder(), other_targets.number_data())]).paper_table()
    assert "Average" not in str(mixed) and "dataset, R²" in str(mixed) and "no average" in mixed.notes[-1]


def test_each_format_keeps_names_as_text(runs):
    table, best = compare(runs).paper_table(intervals=True), 100 * runs[0].scores["top1_accuracy"]
    assert f"**{best:.1f} \\[" in table.render("markdown") and rf"\textbf{{{best:.1f}}} &" in table.render("latex")
    assert f"<b>{best:.1f}</b> <small>[" in table.render("html") and "<b>weak" not in table.render("html")
    first, second, _ = csv.DictReader(io.StringIO(table.render("csv")))
    assert (float(first["birds"]), first["birds bold"], second["encoder"]) == (pytest.approx(best), "True", "'=close")
    assert float(first["birds low"]) < best < float(first["birds high"])


def test_the_paragraph_says_what_was_done(runs):
    paragraph = compare(runs).paper_table().methods
    assert "logistic regression" in paragraph and "nothing was tuned" in paragraph and "top-1 in percent" in paragraph
    tuned = probe(tiny_encoder(), other_targets.number_data(), layers="all")
    paragraph = compare([runs[0], tuned]).paper_table().methods
    assert "the layer and the L2 strength were chosen on a held-out part of the training set (dataset)" in paragraph


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(runs, tmp_path):
    every = [
        *runs,
        probe(tiny_encoder(), other_targets.number_data()),
        probe(tiny_encoder(), other_targets.normals_data()),
    ]
    for number, run in enumerate(every):
        run.save(tmp_path / str(number))
    folders = [str(tmp_path / str(number)) for number in range(len(every))]
    assert (
        main(["compare", *folders, "--paper", "--intervals", "--scores", "all", "--out", str(tmp_path / "table.tex")])
        == 0
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout[-900:]


def as_table(runs):
    table = json.loads(compare(runs).paper_table().render("json"))
    return {each["title"]: {row: cell["value"] for row, cell in each["cells"].items()} for each in table["columns"]}


def test_a_row_is_one_set_of_weights_whatever_its_file_is_called(runs):
    ours, theirs = [copy.deepcopy(runs[at]) for at in (0, 3)], [copy.deepcopy(runs[at]) for at in (2, 5)]
    for weights, own in (("aaaaaaaa", ours), ("bbbbbbbb", theirs)):
        for run in own:
            run.encoder.update(id="vit", checkpoint={"file": "last.pth"}, weights_fingerprint=weights)
    assert list(as_table([ours[0], theirs[1]])) == ["birds", "cars_2"]
    means = [np.mean([run.scores["top1_accuracy"] for run in own]) for own in (ours, theirs)]
    assert list(as_table([*ours, *theirs])["Average"].values()) == pytest.approx(means)


@pytest.mark.parametrize("dataset", ["birds", "fewer birds"])
def test_no_run_overwrites_another_on_the_same_test_items(runs, dataset):
    again = copy.deepcopy(runs[2])
    again.encoder["id"], again.dataset["name"] = runs[0].encoder["id"], dataset
    values = [value for column in as_table([runs[0], again]).values() for value in column.values()]
    assert values == [run.scores["top1_accuracy"] for run in (runs[0], again)]


def test_the_paragraph_calls_no_layer_the_best_that_nothing_chose():
    run = probe(tiny_encoder(), tinted_data(30, 9), layers="all", shots=2)
    assert "from layer late" in compare([run]).paper_table().render("markdown")
