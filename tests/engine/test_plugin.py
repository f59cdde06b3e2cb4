"""The package in examples/plugin, installed by pip and used as its page of the manual shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, pairwise_distances_argmin
from sklearn.neighbors import NearestCentroid

import cmc_eval
from cmc_eval import InputError, Result
from cmc_eval.cli.main import main
from cmc_eval.core import plugins
from tests.manual import ROOT, commands

PAGE = ROOT / "docs/extending.md"
SOURCE = ROOT / "examples/plugin"
NAMES = ["--encoder", "histogram", "--dataset", "fruit", "--protocol", "centroid", "--target", "ripeness"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    copy = shutil.copytree(SOURCE, folder / "source")  # building writes into it
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, copy], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def installed(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(tmp_path)
    plugins._entry_points.cache_clear()
    yield
    plugins._entry_points.cache_clear()


def test_the_pages_commands_give_intervals_a_comparison_and_a_report(capsys):
    for arguments in commands(PAGE):
        assert main(arguments) == 0, arguments
    printed = capsys.readouterr().out
    result = Result.load("runs/centroid")
    assert (result.encoder["id"], result.dataset["name"], result.task) == ("histogram", "fruit", "ripeness")
    assert list(result.scores) == ["steps_off", "right_stage", "kappa"]
    assert all(low < result.scores[key] < high for key, (low, high) in result.intervals.items())
    assert result.intervals["steps_off"][1] < result.details["baseline"]["steps_off"]
    assert "Cohen&#39;s kappa" in Path("runs/centroid/report.html").read_text()
    assert re.search(r"\(centroid\)  histogram \(logreg\)  Cohen's kappa +\S+ \[-\S+, \+\S+\]", printed)
    assert "histogram is better" in printed  # than the suite's coarse one
    from_suite = Result.load("runs/orchard/fruit/histogram")
    assert (from_suite.scores, from_suite.intervals) == (result.scores, result.intervals)
    assert "steps off" in Path("runs/orchard/table.tex").read_text() + Path("runs/orchard/comparison.md").read_text()


def test_its_scores_are_scikit_learns():
    from cmc_eval_fruit.dataset import fruit
    from cmc_eval_fruit.encoder import histogram
    from cmc_eval_fruit.target import STAGES

    result = cmc_eval.probe("histogram", "fruit", target="ripeness", protocol="centroid", scores="kappa")
    encoder = histogram()
    features, stages = {}, {}
    for name, rows in fruit().items():
        [features[name]] = encoder(encoder.preprocess(rows["image"][:])).values()
        stages[name] = [STAGES.index(stage) for stage in rows["stage"]]
    centroids = NearestCentroid().fit(features["train"], stages["train"]).centroids_
    predicted = pairwise_distances_argmin(features["test"], centroids, metric=result.protocol["distance"])
    assert result.scores["steps_off"] == pytest.approx(np.abs(predicted - stages["test"]).mean())
    assert result.scores["kappa"] == pytest.approx(cohen_kappa_score(stages["test"], predicted))


def test_a_new_process_finds_it_and_its_record_opens_without_it(site):
    command = [sys.executable, "-m", "cmc_eval"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([*command, "probe", *NAMES, "--out", "run"], env=environment, check=True, capture_output=True)
    printed = subprocess.check_output([*command, "compare", "run", "--paper", "--intervals"], text=True)
    assert "by the centroid protocol" in printed and "We report steps off" in printed


def test_its_target_reads_its_column_from_a_table(tmp_path):
    from cmc_eval_fruit.dataset import fruit

    lines = ["File name;Split;Ripeness"]
    for name, rows in fruit().items():
        for number, row in enumerate(rows):
            row["image"].save(f"{name}{number:03d}.png")
            lines.append(f"{name}{number:03d}.png;{name};{row['stage'].title()}")
    Path("sheet.csv").write_text("\n".join(lines))
    options = {"target": "ripeness", "protocol": "centroid"}
    from_table = cmc_eval.probe("histogram", "sheet.csv", columns="stage=Ripeness", **options)
    assert from_table.scores == cmc_eval.probe("histogram", "fruit", **options).scores
    Path("sheet.csv").write_text("\n".join([*lines[:-1], "test119.png;test;rotten"]))
    with pytest.raises(InputError, match=r"test119.png of test has 'rotten' as its stage: expected one of green"):
        cmc_eval.probe("histogram", "sheet.csv", columns="stage=Ripeness", **options)


def test_it_passes_the_battery(undrawn_charts):
    from cmc_eval_fruit.dataset import fruit

    cmc_eval.testing.check_method("centroid")
    cmc_eval.testing.check_target("ripeness", fruit())


def test_a_path_of_the_same_name_is_not_passed_over():
    Path("fruit").mkdir()
    with pytest.raises(InputError, match=r"both an installed plugin and a path here. Write ./fruit"):
        cmc_eval.preview("fruit")


def test_the_page_shows_its_files():
    blocks = re.findall(r"^```(?:py|toml)\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    source = "".join(file.read_text() for file in [SOURCE / "pyproject.toml", *SOURCE.rglob("*.py")])
    assert [block for block in blocks if block not in source] == [] and len(blocks) >= 5
