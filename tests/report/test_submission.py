"""What goes into a paper or onto the Hub: the table's spread, its fit, its ranks, the figure and `.eval_results`."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from huggingface_hub import parse_eval_result_entries

import cmc_eval
from cmc_eval import Finding, InputError, compare
from cmc_eval.cli.main import main
from cmc_eval.report.compare.curves import curve_panels
from cmc_eval.report.compare.figure import figure_of
from tests.report.made_up_runs import made_up_run
from tests.space.browser import CHROMIUM, chromium
from tests.suites.test_sweep import write_checkpoints
from tests.tiny import tinted_data, tiny_encoder

ACCURACIES = {"ResNet-50": (0.5, 0.9), "DINOv2-S": (0.9, 0.7), "<i>SigLIP</i>": (0.895, 0.7), "random": (0.1, None)}


def run_on(dataset, name, accuracy):
    hits = np.random.default_rng([len(name), len(dataset)]).permutation(1000) < 1000 * accuracy
    run = made_up_run(name, hits, test=dataset)
    run.dataset["name"] = dataset
    return run


@pytest.fixture
def runs():
    return [
        run_on(dataset, name, accuracies[column])
        for column, dataset in enumerate(("STL10", "CIFAR10"))
        for name, accuracies in ACCURACIES.items()
        if accuracies[column]
    ]


def test_a_rank_is_as_wide_as_the_tests_leave_it(runs):
    first, _, average = json.loads(compare(runs).paper_table().render("json"))["columns"]
    assert [cell["ranks"] for cell in first["cells"].values()] == [[3, 3], [1, 2], [1, 2], [4, 4]]
    assert [cell["ranks"] for cell in average["cells"].values()] == [[3, 3], [1, 2], [1, 2]]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_is_a_leaderboard_that_sorts(runs, tmp_path):
    compare(runs).paper_table(intervals=True).save(tmp_path / "table.html")
    with chromium() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "table.html").as_uri())

        def column(number):
            return page.locator(f"tbody td:nth-child({number})").all_inner_texts()

        assert column(1) == ["1 to 2", "1 to 2", "3", "-"]
        assert column(2) == ["DINOv2-S", "<i>SigLIP</i>", "ResNet-50", "random"]
        page.get_by_role("button", name="CIFAR10").click()
        assert column(2)[0] == "ResNet-50"
        page.get_by_role("button", name="CIFAR10").press("Enter")
        assert column(2)[2:] == ["ResNet-50", "random"]


def test_the_spread_stands_beside_the_score():
    few, seeded = (cmc_eval.probe(tiny_encoder(), tinted_data(tint=6), **each) for each in ({"shots": 2}, {"seeds": 3}))
    table = compare({"few": few, "seeded": seeded}).paper_table()
    for run in (few, seeded):
        assert f"{100 * run.scores['top1_accuracy']:.1f} ± {100 * run.spread['std']['top1_accuracy']:.1f}" in str(table)
    assert "over 5 draws, where the score is their mean; or over 3 seeds, where the score is the first" in str(table)
    row = list(csv.DictReader(io.StringIO(table.render("csv"))))[1]
    assert float(row["dataset mean"]) == pytest.approx(100 * seeded.spread["mean"]["top1_accuracy"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_with_intervals_it_fits_one_of_two_columns(runs, tmp_path):
    runs = [run for run in runs if "<" not in run.encoder["id"]] + [
        run_on("MNIST", name, 0.8) for name in ("ResNet-50", "DINOv2-S")
    ]
    table = compare(runs).paper_table(intervals=True).render("latex")
    assert "Average" in table and table.count(r"\scriptsize") == 9
    page = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}\noindent%s\end{document}"
    (tmp_path / "paper.tex").write_text(page % f"\n{table}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-900:]


def test_the_figure_has_true_names_and_each_points_interval(tmp_path, undrawn_charts):
    encoder, checkpoints = write_checkpoints(tmp_path)
    data = tinted_data(tint=10)
    swept = cmc_eval.sweep(encoder, checkpoints, data, out=tmp_path / "training", l2=1)
    vit = cmc_eval.probe(encoder, data, layers="all", fractions=[0.5], l2=1)
    net = cmc_eval.probe(tiny_encoder(), data, layers="all", l2=1)
    comparison = compare([vit, net, *sorted((tmp_path / "training").glob("*/"))])
    of_vit, of_net, by_fraction, by_checkpoint = figure_of(curve_panels(comparison.runs, comparison.kinds)).axes

    def steps(axes):
        return [label.get_text() for label in axes.get_xticklabels()]

    def bars(axes):
        return [segment[:, 1] / 100 for segment in axes.containers[0].lines[2][0].get_segments()]

    for axes, run in ((of_vit, vit), (of_net, net)):
        assert steps(axes) == [layer["name"] for layer in run.layers]
        np.testing.assert_allclose(bars(axes), [layer["intervals"]["top1_accuracy"] for layer in run.layers])
    assert steps(by_fraction) == ["50%", "100%"] and steps(by_checkpoint) == ["epoch1", "epoch2", "epoch10"]
    np.testing.assert_allclose(bars(by_fraction)[0], vit.details["fractions"][0]["intervals"]["top1_accuracy"])
    np.testing.assert_allclose(bars(by_checkpoint), [run.intervals["top1_accuracy"] for run in swept.runs.values()])
    assert len(compare([tmp_path / "training"]).runs) == 3


@pytest.mark.parametrize(("name", "start"), [("a.pdf", b"%PDF"), ("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG")])
def test_the_figure_replaces_only_its_own_file(runs, tmp_path, name, start):
    runs[0].encoder["id"], runs[0].findings = r"$\bad{$", [Finding("odd", "caveat", "Not all was well.")]
    runs[0].save(tmp_path / "run")
    command = ["compare", str(tmp_path / "run"), "--figure", str(tmp_path / name)]
    assert main(command) == main(command) == 0
    content = (tmp_path / name).read_bytes()
    assert (
        content.startswith(start) and b"/Type3" not in content and (name != "a.svg" or b"Not all was well" in content)
    )
    (tmp_path / name).write_text("mine")
    assert main(command) == 2 and (tmp_path / name).read_text() == "mine"


def test_a_figure_needs_a_curve_and_a_format(runs, tmp_path):
    with pytest.raises(InputError, match=r"\.pdf, \.svg, \.png"):
        compare(runs).save_figure(tmp_path / "a.jpg")
    del runs[0].layers[0]
    with pytest.raises(InputError, match="--layers all or --fractions"):
        compare(runs[:1]).save_figure(tmp_path / "a.pdf")


def test_the_hub_library_reads_the_eval_results_back(tmp_path):
    benchmark = {"name": "mieb", "version": "1", "task": "MNIST", "definition": {}, "content": None, "published": []}
    benchmark |= {"dataset": "mteb/mnist", "dataset_revision": "c" * 40}
    card = tmp_path / "model" / "README.md"
    for hits, fields in (([1, 0], {"benchmark": benchmark}), ([1, 0], {}), ([1, 1, 1, 0], {"benchmark": benchmark})):
        made_up_run("ada/vit", hits, **fields).save(tmp_path / "run")
        assert main(["model-card", str(tmp_path / "run"), "--card", str(card)]) == 0
    [file] = Path(card.parent, ".eval_results").iterdir()
    of_task, other = parse_eval_result_entries(yaml.safe_load(file.read_text()))
    assert (of_task.dataset_id, of_task.task_id, of_task.value) == ("mteb/mnist", "MNIST", 75)
    assert of_task.dataset_revision == "c" * 40
    assert re.match(r"top-1 in percent; frozen encoder, logreg.*; mieb version 1; 95% interval", of_task.notes)
    assert (other.dataset_id, other.task_id, other.value) == ("pets", "classification", 50)
