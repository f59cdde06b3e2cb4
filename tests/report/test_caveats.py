"""A caveat reaches every output that shows its number, and an interval that is withheld reaches none."""

import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest

from cmc_eval import Finding, Result, compare, model_card_data
from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.report.compare.formats import FORMATS
from cmc_eval.report.page import render_report
from tests.report.made_up_runs import add_score, made_up_run

CAVEAT, INFO = Finding("overlap_kept", "caveat", "Twelve items are copies"), Finding("split", "info", "A seeded split")


def on(dataset, name, hits, **fields):
    run = made_up_run(name, hits, test=dataset, **fields)
    run.dataset["name"] = dataset
    return run


def share(right, size=400):
    return np.arange(size) < right


@pytest.fixture
def runs():
    return [
        on("birds", "A", share(300), findings=[INFO, CAVEAT]),
        on("birds", "B", share(200)),
        on("cars", "A", share(320)),
        on("cars", "B", share(100)),
    ]


def columns_of(runs, **options):
    table = json.loads(compare(runs, **options).paper_table().render("json"))
    return {column["title"]: column["cells"] for column in table["columns"]}


@pytest.mark.parametrize("format", FORMATS)
def test_tables_have_the_caveat_and_not_the_info(runs, format):
    for shown in (compare(runs), compare(runs).paper_table()):
        shown.notes.extend(["C failed"])
        lines = [line for line in shown.render(format).splitlines() if not line.startswith("%")]
        assert CAVEAT.message in "".join(lines) and INFO.message not in shown.render(format)


def test_the_mark_is_on_its_cell_and_on_the_average_and_nowhere_else(runs):
    marked = {(title, row) for title, cells in columns_of(runs).items() for row in cells if cells[row]["marks"]}
    assert marked == {("birds", "A"), ("Average", "A")}
    table = compare(runs).paper_table()
    assert "| **75.0**<sup>a</sup> | **80.0** |" in " ".join(table.render("markdown").split())
    assert "75.0 * [a]" in str(table)
    assert r"\textbf{75.0}\textsuperscript{a} &" in table.render("latex") and "75.0 [a]" in table.render("html")
    first, second = csv.DictReader(io.StringIO(table.render("csv")))
    assert CAVEAT.message in first["Average caveats"] and not first["cars caveats"] + second["birds caveats"]


def test_a_runs_own_outputs_tell_a_caveat_from_an_info(runs):
    assert f"Note: {INFO.message}\nCAVEAT: {CAVEAT.message}" in str(runs[0])
    page = render_report(runs[0])
    assert f'"caveat"><strong>Caveat:</strong> {CAVEAT.message}' in page and f'"note">{INFO.message}' in page
    [entry] = model_card_data(runs[0]).eval_results
    assert entry.metric_args["caveats"] == [CAVEAT.message] and "overlap kept" in entry.metric_name


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_footnote_compiles_whatever_it_quotes(runs, tmp_path):
    runs[1].findings = [Finding("odd", "caveat", "'猫' ≥ «café» R² 5% \\x_{y} --folds")]
    text = compare(runs).paper_table().render("latex") + compare(runs).render("latex")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{text}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-900:]


def rare_classes(quality):
    """Of 30 masks and 40 classes, 5 are common, 15 in one mask each and 20 in none."""
    unions = np.zeros((30, 40), int)
    unions[:, :5] = 1000
    unions[np.arange(15), np.arange(5, 20)] = 100
    return ScoreStatistics(np.random.default_rng(0).binomial(unions, quality), unions)


def test_with_no_interval_none_is_shown_and_the_swap_test_still_decides(tmp_path):
    qualities = {"A": 0.6, "B": 0.3}
    runs = [on(data, name, rare_classes(qualities[name]), key="mean_iou") for data in "xy" for name in qualities]
    runs[0].save(tmp_path)
    assert Result.load(tmp_path).intervals == {"mean_iou": None} and "no interval" in render_report(runs[0])
    comparison = compare(runs)
    assert [(pair.interval, pair.better) for pair in comparison.pairs] == [(None, "A")] * 2
    for shown in (comparison, comparison.paper_table(intervals=True)):
        assert " [" not in str(shown) and all("nan" not in shown.render(format).split() for format in FORMATS)
    assert " [" not in str(runs[0]) and model_card_data(runs[0]).eval_results[0].metric_args is None
    assert [(cell["interval"], cell["is_best"]) for cell in columns_of(runs)["Average"].values()] == [
        (None, True),
        (None, False),
    ]


def test_unlike_scores_have_a_mean_rank(runs):
    runs[2:] = [on("rooms", name, share(right), key="mean_iou") for name, right in (("A", 90), ("B", 40))]
    ranks = columns_of(runs)["Mean rank"]
    assert [(cell["value"], cell["is_best"]) for cell in ranks.values()] == [(1, True), (2, False)]


def test_one_score_of_each_dataset_enters_the_average(runs):
    for run in runs:
        add_score(run, Score.fraction("top5_accuracy"), ScoreStatistics.of_items(share(390)))
        run.details["test_sets"] = {
            "again": {
                "scores": dict.fromkeys(run.scores, 0.1),
                "intervals": dict.fromkeys(run.scores),
                "spread": None,
                "fingerprint": 1,
            }
        }
    columns = columns_of(runs, scores="top5_accuracy,top1_accuracy")
    assert len(columns) == 9 and columns["Average"]["A"]["value"] == pytest.approx((300 + 320) / 800)
    assert not {"Average", "Mean rank"} & set(columns_of(runs[:2], scores="all"))


def test_the_paragraph_tells_of_groups_overlap_and_the_correction_only_where_there_were_any(runs):
    plain = compare(runs).paper_table(intervals=True).methods
    assert not any(word in plain for word in ("group", "copies", "Holm", "draws"))
    runs[0].dataset["groups"] = {"count": 40, "from": "the column 'patient_id'"}
    runs[0].dataset["overlap"] = {"rule": "drop", "train_items_left_out": 17, "test_items_overlapping": 3}
    paragraph = compare([*runs, on("birds", "C", share(10))]).paper_table().methods
    assert "40 groups, from the column 'patient_id' (A on birds)" in paragraph and "17 training items" in paragraph
    assert "Holm" in paragraph and "intervals" not in paragraph


def test_the_score_without_overlap_is_shown(runs):
    scores, intervals = {"top1_accuracy": 0.5}, {"top1_accuracy": [0.4, 0.6]}
    runs[0].details["without_overlap"] = {"size": 388, "scores": scores, "intervals": intervals, "baseline": scores}
    assert all("50.00 [40.0, 60.0]" in text for text in (str(runs[0]), render_report(runs[0])))
