"""A record from someone else's target, method and scores reaches every output, with none of their code installed."""

import json
import math

import numpy as np
import pytest

from cmc_eval import Result, compare, model_card_data
from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.report.compare.formats import FORMATS
from tests.report.made_up_runs import add_score, made_up_run, two_runs

DRIFT = Score("lab/drift.v2", "drift", "", higher_is_better=False, bounds=(-math.inf, math.inf))
AGREEMENT = Score("agreement", "agreement", bounds=(-1, 1))
VALIDATED = {"validation": {"source": "part of train", "size": 20}}

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def graded_run(name, drift, test="a", **protocol):
    run = made_up_run(name, [1] * 50, test=test, task="grading", protocol={"name": "forest", **protocol})
    run.dataset["name"] = test
    run.scores.clear()
    run.intervals.clear()
    run.statistics.clear()
    rng = np.random.default_rng(0)
    add_score(run, DRIFT, ScoreStatistics.of_items(rng.normal(drift, 1, 50)))
    add_score(run, AGREEMENT, ScoreStatistics.of_items(rng.choice([-1.0, 1.0], 50)))
    run.details["baseline"] = {DRIFT.key: 9.0}
    for layer in run.layers:
        layer["chosen"] = {"trees": 10}
    return run


def test_every_output_is_made_from_the_record_alone(tmp_path):
    runs = [graded_run(name, drift, test) for test in "xy" for name, drift in (("A", -3), ("B", 2))]
    runs[0].save(tmp_path)
    runs[0] = Result.load(tmp_path)
    drift = DRIFT.show(runs[0].scores[DRIFT.key])
    assert "grading, forest protocol" in str(runs[0]) and drift in str(runs[0])
    assert f"drift<b>{drift}</b>" in (tmp_path / "report.html").read_text()
    entry = model_card_data(runs[0]).eval_results[0]
    assert (entry.task_type, entry.metric_type) == ("grading", DRIFT.key)

    comparison = compare(runs, scores="all")
    assert [pair.better for pair in comparison.pairs if pair.score == DRIFT.key] == ["A", "A"]
    table = comparison.paper_table(intervals=True)
    assert all("drift" in shown.render(format) for shown in (comparison, table) for format in FORMATS)
    ranks = json.loads(table.render("json"))["columns"][-1]
    assert (ranks["title"], ranks["cells"]["A"]["value"]) == ("Mean rank", 1)


@pytest.mark.parametrize("name", ["forest", "linear"])
def test_the_paragraph_names_an_unknown_protocol_and_claims_nothing_of_it(name):
    run = graded_run("A", 0)
    run.protocol["name"] = name
    paragraph = compare([run]).paper_table().methods
    assert f"by the {name} protocol." in paragraph and "tuned" not in paragraph and "Settings" not in paragraph
    run.protocol.update(VALIDATED)
    assert "any choice of trees was made, on a held-out part" in compare([run]).paper_table().methods


@pytest.mark.parametrize("index", [0, 1])
def test_a_score_that_only_one_run_has_gets_a_column(index):
    runs = two_runs(30, 5, 5, 10)
    add_score(runs[index], DRIFT, ScoreStatistics.of_items(np.arange(50.0)))
    columns = json.loads(compare(runs, scores="all").paper_table().render("json"))["columns"]
    assert [list(column["cells"]) for column in columns] == [["A", "B"], ["AB"[index]]]
