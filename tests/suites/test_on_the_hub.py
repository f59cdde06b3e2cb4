"""Encoders and datasets that a suite names by their ids on the Hub."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import cmc_eval
from cmc_eval import Result
from cmc_eval.engine import run as engine_run
from tests.data.test_hub import COMMIT, DatasetHandler
from tests.hub.stand_in_hub import StandInHub

BENCHMARK = f"""
name: hues
version: 1
tasks:
  - dataset: ada/absent
    dataset_revision: "{COMMIT}"
  - dataset: ada/tints
    dataset_revision: "{COMMIT}"
options: {{l2: 1}}
"""
# The dataset viewer has an address of its own, which HF_ENDPOINT does not move.
SCRIPT = """
import datasets, cmc_eval
datasets.config.USE_PARQUET_EXPORT = False
print(cmc_eval.suite("hues.yaml", "vit", out="out"))
cmc_eval.probe("vit", "ada/tints", l2=1, out="one")
print(cmc_eval.suite("one", out="again").conclusion)
"""


def test_a_dataset_is_fixed_by_its_commit_and_one_that_cannot_be_fetched_fails_alone(lab, command, monkeypatch):
    Path("hues.yaml").write_text(BENCHMARK)
    with StandInHub() as hub:
        hub.RequestHandlerClass = DatasetHandler
        hub.patch(monkeypatch)
        assert command("export-dataset tints --out export --push-to-hub ada/tints")[0] == 0
        environment = hub.environment(lab / "home")
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert "vit on absent failed: Cannot load 'ada/absent' from the Hub" in done.stdout, done.stderr
    assert "1 of 2 runs finished" in done.stdout and "1 of 1 runs finished" in done.stdout
    [listed] = yaml.safe_load(Path("one/suite.yaml").read_text())["datasets"]
    assert (listed["dataset"], listed["dataset_revision"]) == ("ada/tints", COMMIT)
    assert Result.load("out/tints/vit").benchmark["dataset_revision"] == COMMIT


@pytest.fixture
def published_vit(lab, monkeypatch):
    """Has `ada/vit` load as the tiny model, at a commit of ones unless another is asked for."""
    load_encoder = engine_run.load_encoder

    def load(source, options, encoder_class):
        encoder = load_encoder(
            "vit", {key: value for key, value in options.items() if key != "revision"}, encoder_class
        )
        encoder.origin |= {"id": source, "revision": options.get("revision", "1" * 40)}
        return encoder

    monkeypatch.setattr(engine_run, "load_encoder", load)
    score = "{encoder: Ada/ViT, revision: '1111111', score: '61,5', draws: [60, 63], source: <b>Ada</b> 2024}"
    task = f"{{dataset: tints, l2: 1, shots: 2, seeds: 2, published: [{score}]}}"
    Path("hues.yaml").write_text(f"name: hues\nversion: 1\ntasks: [{task}]")


def test_a_published_score_stands_beside_ours(published_vit):
    result = cmc_eval.suite("hues.yaml", "ada/vit", out="out")
    run = result.runs["tints", "vit"]
    ours = 100 * run.scores["top1_accuracy"]
    sentence = f"{ours:.2f} here and 61.50 in <b>Ada</b> 2024 ({ours - 61.5:+.2f})"
    assert sentence in str(run) and "and 60.00, 63.00 there" in str(run) and sentence in str(result.table)
    assert f"{ours:.2f} 61.50" in " ".join(re.sub(r" \[[a-z,]+\]", "", str(result)).split())
    assert "published,vit,,tints,,,top1_accuracy,61.5," in Path("out/comparison.csv").read_text()
    assert "<b>Ada" not in Path("out/comparison.html").read_text()
    [listed] = yaml.safe_load(Path("out/suite.yaml").read_text())["encoders"]
    assert listed["revision"] == "1" * 40 and "weights_fingerprints" not in listed


@pytest.mark.parametrize("options", [{"revision": "2" * 40}, {"mean": [0.1]}])
def test_but_not_beside_another_revision_or_an_altered_model(published_vit, options):
    [run] = cmc_eval.suite("hues.yaml", "ada/vit", out="out", **options).runs.values()
    assert run.benchmark["published"] == []
    assert any("--revision 1111111" in note for note in run.notes) == ("revision" in options)
