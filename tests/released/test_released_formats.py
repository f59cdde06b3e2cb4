"""What users stored with format version 1 must open whole. Never regenerate the files beside this test."""

import io
import json
from pathlib import Path

import av
import datasets
import numpy as np
import pytest
import torch
from PIL import Image

import cmc_eval
from tests.mask_scenes import QUICK

STORED = Path(__file__).parent / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
IMAGE = STORED / "image.png"
VIT, CLIP = STORED / "run" / "probe" / "encoder", STORED / "clip_encoder"
# How each run was made. The test split of `copies` holds some of its images several times.
RECIPES = {
    "run": (cmc_eval.probe, VIT, "tints", {"layers": "all"}),
    "segmentation_run": (cmc_eval.probe, VIT, "scenes", QUICK),
    "video_run": (cmc_eval.probe, VIT, "clips", {"frames": 2, "clips": 2}),
    "few_shot_run": (cmc_eval.probe, VIT, "copies", {"shots": 3, "seeds": 2}),
    "retrieval_run": (cmc_eval.retrieve, CLIP, "captions", {}),
    "zero_shot_run": (cmc_eval.retrieve, CLIP, "copies", {}),
}


def files_of(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def scored_rows(name):
    return cmc_eval.load_dataset(STORED / "data" / name)["test"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_folder_opens_prints_and_copies_whole(name, tmp_path):
    result, record = cmc_eval.Result.load(STORED / name), json.loads((STORED / name / "result.json").read_text())
    assert result.to_dict() == record
    assert {key: tally.score for key, tally in result.tallies.items()} == pytest.approx(result.scores)
    assert all(f"{100 * score:.2f}" in str(result) for score in result.scores.values())
    assert len(cmc_eval.model_card_data(result).eval_results) == len(result.scores)
    result.save(tmp_path)
    assert files_of(tmp_path) == files_of(STORED / name) and cmc_eval.Result.load(tmp_path) == result


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_is_paired_with_a_new_one_and_does_not_differ(name):
    evaluate, encoder, data, options = RECIPES[name]
    old, new = cmc_eval.Result.load(STORED / name), evaluate(encoder, STORED / "data" / data, **options)
    pairs = cmc_eval.compare([STORED / name, new], scores="all").pairs
    assert [pair.score for pair in pairs] == list(old.scores)
    assert [pair.difference for pair in pairs] == pytest.approx([0] * len(pairs), abs=1e-3)
    assert not any(pair.better or pair.differing_settings for pair in pairs)


def test_a_segmentation_runs_probe_gives_its_recorded_pixels():
    probe = cmc_eval.SegmentationProbe.from_pretrained(STORED / "segmentation_run" / "probe")
    right = [(probe.segment(row["image"]) == np.asarray(row["mask"])).sum() for row in scored_rows("scenes")]
    recorded = cmc_eval.Result.load(STORED / "segmentation_run").outcomes["intersection"].sum(axis=1)
    assert right == pytest.approx(recorded, abs=1)


def test_a_video_runs_probe_gives_its_recorded_predictions():
    probe = cmc_eval.LinearProbe.from_pretrained(STORED / "video_run" / "probe")
    videos = []
    for row in scored_rows("clips"):
        with av.open(io.BytesIO(row["video"]["bytes"])) as container:
            videos.append(probe.encoder.preprocess([frame.to_image() for frame in container.decode(video=0)]))
    confidence, predicted = probe(torch.stack(videos)).logits.detach().softmax(1).max(1)
    recorded = cmc_eval.Result.load(STORED / "video_run").outcomes
    assert predicted.tolist() == recorded["prediction"].tolist()
    assert confidence.tolist() == pytest.approx(recorded["confidence"], abs=1e-3)


def test_a_linear_probe_on_a_transformers_encoder():
    probe = cmc_eval.LinearProbe.from_pretrained(STORED / "run" / "probe")
    assert probe.config.id2label == {0: "blue", 1: "green", 2: "red"}
    assert probe(probe.encoder.preprocess(IMAGE)).logits[0].tolist() == pytest.approx(EXPECTED["logits"], abs=1e-3)


def test_a_segmentation_probe_on_a_timm_encoder():
    probe = cmc_eval.SegmentationProbe.from_pretrained(STORED / "segmentation_probe")
    logits = probe(probe.encoder.preprocess(IMAGE)).logits.mean(dim=(0, 2, 3))
    assert logits.tolist() == pytest.approx(EXPECTED["segmentation_logits"], abs=1e-3)
    assert probe.segment(IMAGE).shape == Image.open(IMAGE).size[::-1]


@pytest.mark.parametrize("name", ["beit_probe", "cvt_probe"])
def test_a_probe_keeps_the_feature_that_it_was_trained_on_where_the_default_is_another(name):
    probe = cmc_eval.LinearProbe.from_pretrained(STORED / name)
    expected = json.loads((STORED / f"{name}.json").read_text())
    assert probe(probe.encoder.preprocess(IMAGE)).logits[0].tolist() == pytest.approx(expected, rel=1e-3)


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
