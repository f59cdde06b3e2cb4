"""What users stored with format version 1 must open whole. Never regenerate the files beside this test."""

import json
from pathlib import Path

import datasets
import pytest
from PIL import Image

import cmc_eval

STORED = Path(__file__).parent / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
IMAGE = STORED / "image.png"


def test_a_run_folder():
    result, record = cmc_eval.Result.load(STORED / "run"), json.loads((STORED / "run" / "result.json").read_text())
    assert {key: getattr(result, key) for key in record if key != "format_version"} == {
        key: value for key, value in record.items() if key != "format_version"
    }
    assert (result.outcomes["prediction"] == result.outcomes["label"]).mean() == result.scores["top1_accuracy"]
    assert result.tallies["top1_accuracy"].interval() == pytest.approx(result.intervals["top1_accuracy"])


def test_a_linear_probe_on_a_transformers_encoder():
    probe = cmc_eval.LinearProbe.from_pretrained(STORED / "run" / "probe")
    assert probe.config.id2label == {0: "blue", 1: "green", 2: "red"}
    assert probe(probe.encoder.preprocess(IMAGE)).logits[0].tolist() == pytest.approx(EXPECTED["logits"], abs=1e-3)


def test_a_segmentation_probe_on_a_timm_encoder():
    probe = cmc_eval.SegmentationProbe.from_pretrained(STORED / "segmentation_probe")
    logits = probe(probe.encoder.preprocess(IMAGE)).logits.mean(dim=(0, 2, 3))
    assert logits.tolist() == pytest.approx(EXPECTED["segmentation_logits"], abs=1e-3)
    assert probe.segment(IMAGE).shape == Image.open(IMAGE).size[::-1]


def test_a_cmc_encoder():
    encoder = cmc_eval.FrozenEncoder.from_pretrained(STORED / "cmc_encoder")
    features = encoder(encoder.preprocess(IMAGE), "conv5", pooling="mean")["conv5"][0]
    assert features.tolist() == pytest.approx(EXPECTED["cmc_features"], abs=1e-4)
    assert encoder.views == ("L", "ab") and len(encoder.seen_items) == 30


@pytest.mark.parametrize("load", [datasets.load_dataset, cmc_eval.load_dataset], ids=["stock", "ours"])
def test_a_parquet_export(load, tmp_path):
    test = load(str(STORED / "export"), cache_dir=str(tmp_path))["test"]
    assert test.features["label"].names == ["blue", "green", "red"]
    assert [(row["label"], row["image"].size) for row in test] == [(label, (24, 20)) for label in range(3)]
