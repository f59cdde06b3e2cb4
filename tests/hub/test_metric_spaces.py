import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gradio as gr
import pytest
from huggingface_hub import SpaceCard

from cmc_eval.cli.main import main
from cmc_eval.cli.publishing.metric_export import export_metrics, metric_sources
from cmc_eval.metrics.catalog import SCORERS
from tests.hub.stand_in_hub import StandInHub

ROOT = Path(__file__).parents[2]


@pytest.fixture
def hub(monkeypatch):
    with StandInHub() as hub:
        hub.patch(monkeypatch)
        yield hub


@pytest.mark.parametrize("name", SCORERS)
def test_a_clone_and_an_export_hold_the_sources_unchanged(name, tmp_path):
    assert main(["export-metrics", name, "--out", str(tmp_path)]) == 0
    for file_name, source in metric_sources(name).items():
        content = source.read_bytes()
        assert (tmp_path / name / file_name).read_bytes() == (ROOT / "cmc" / name / file_name).read_bytes() == content
        assert not (tmp_path / name / file_name).is_symlink()
    card = SpaceCard.load(tmp_path / name / "README.md").data
    assert (card.sdk, card.app_file, len(card.short_description) <= 60) == ("gradio", "app.py", True)


def test_an_export_replaces_nothing(tmp_path, capsys):
    command = ["export-metrics", "--out", str(tmp_path)]
    assert main(command) == main(command) == 0
    (tmp_path / "mean_iou/README.md").write_text("mine")
    assert main(command) == 2
    assert "holds other files" in capsys.readouterr().err
    assert (tmp_path / "mean_iou/README.md").read_text() == "mine"


def test_published_metrics_load_without_this_package(hub, tmp_path):
    assert main(["publish-metrics", "clip_diagonal_accuracy", "--namespace", "cmc"]) == 0
    assert main(["publish-metrics", "topk_accuracy", "mean_iou", "--namespace", "cmc", "--static"]) == 0
    script = """
import json, sys
for absent in ("cmc_eval", "torch", "transformers", "PIL", "gradio", "sklearn", "scipy"):
    sys.modules[absent] = None
import evaluate
print(json.dumps([
    evaluate.load("cmc/clip_diagonal_accuracy").compute(logits=[[2, 1], [4, 3]])["clip_diagonal_accuracy"],
    evaluate.load("cmc/topk_accuracy", k=1).compute(predictions=[[2, 1]], references=[0])["top1_accuracy"],
    evaluate.load("cmc/mean_iou").compute(predictions=[[[0]]], references=[[[0]]], num_labels=4)["mean_iou"],
]))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=hub.environment(tmp_path), capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == [0.5, 1.0, 0.25]
    assert ("GET", "/spaces/cmc/mean_iou/resolve/main/confusion.py") in hub.requests


def test_publishing_twice_to_a_namespace_of_ones_own(hub, capsys):
    for _ in range(2):
        assert main(["publish-metrics", "mean_iou", "--namespace", "ada", "--private"]) == 0
    assert f"{hub.url}/spaces/ada/mean_iou" in capsys.readouterr().out
    assert list(hub.spaces) == ["ada/mean_iou"]
    assert hub.created_with["ada/mean_iou"]["sdk"] == "gradio"
    card = hub.spaces["ada/mean_iou"]["README.md"].decode()
    assert 'evaluate.load("ada/mean_iou"' in card and "cmc/" not in card


def test_without_a_paid_plan_a_metric_is_a_static_space(hub, capsys):
    hub.has_a_plan, command = False, ["publish-metrics", "mean_iou", "--namespace", "ada"]
    assert main(command) == 2 and "--static" in capsys.readouterr().err
    assert main([*command, "--static"]) == 0
    files = hub.spaces["ada/mean_iou"]
    card = SpaceCard(files["README.md"].decode()).data
    assert hub.created_with["ada/mean_iou"]["sdk"] == card.sdk == "static"
    assert b"ada/mean_iou" in files[card.app_file] and "app.py" not in files


def test_a_dry_run_sends_nothing(hub, capsys):
    assert main(["publish-metrics", "--namespace", "ada", "--dry-run"]) == 0
    assert re.findall("Space (.*):", capsys.readouterr().out) == [f"ada/{name}" for name in SCORERS]
    assert hub.requests == []


def test_refusals_are_explained(hub, capsys, monkeypatch):
    def error_of(*arguments):
        assert main(["publish-metrics", "mean_iou", *arguments]) == 2
        return capsys.readouterr().err

    assert "not a valid Space id" in error_of("--namespace", "a/b")
    assert "The Hub refused grace/mean_iou" in error_of("--namespace", "grace")
    hub.spaces["ada/mean_iou"], hub.created_with["ada/mean_iou"] = {}, {}
    assert "exists and is public" in error_of("--namespace", "ada", "--private")
    assert hub.spaces == {"ada/mean_iou": {}}
    with StandInHub() as stopped:
        stopped.patch(monkeypatch)
    assert "Cannot reach" in error_of("--namespace", "ada")
    monkeypatch.setattr("cmc_eval.cli.publishing.spaces.get_token", lambda: None)
    assert "hf auth login" in error_of("--namespace", "ada")


@pytest.mark.parametrize(
    "name, key, expected",
    [
        ("clip_diagonal_accuracy", "clip_diagonal_accuracy", [0.6667, 0.5]),
        ("mean_iou", "mean_iou", [0.5, 1.0]),
        ("topk_accuracy", "top1_accuracy", [0.5, 0.0]),
    ],
)
def test_the_widget_computes_its_examples(name, key, expected, tmp_path):
    [folder] = export_metrics(tmp_path, [name])
    app = runpy.run_path(str(folder / "app.py"))
    compute = next(event.fn for event in app["build_page"](folder).fns.values() if event.api_name == "compute")
    examples = app["_PAGES"][name][1]
    results = [json.loads(json.dumps(compute(*example), allow_nan=False)) for example in examples]
    assert [result[key] for result in results] == pytest.approx(expected)
    with pytest.raises(gr.Error, match="&lt;b&gt;"):
        compute(*examples[0][:-1], '{"<b>": 1}')
    with pytest.raises(gr.Error, match="expected JSON"):
        compute("[1,", *examples[0][1:])
