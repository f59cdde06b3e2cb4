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
from transformers import AutoModel

import cmc_eval
from cmc_eval.files.maps import read_depth
from cmc_eval.files.normals import read_normals
from tests import other_targets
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
    "depth_run": (cmc_eval.probe, VIT, "depths", {"depth_scale": 0.001}),
    "normals_run": (cmc_eval.probe, VIT, "normals", {"target": "normals"}),
    "tags_run": (cmc_eval.probe, VIT, "tags", {}),
    "numbers_run": (cmc_eval.probe, VIT, "numbers", {}),
    "attentive_run": (
        cmc_eval.probe,
        VIT,
        "tints",
        {"protocol": "attentive", "epochs": 3, "learning_rates": [0.01, 0.1]},
    ),
    "folds_run": (cmc_eval.probe, VIT, "copies", {"folds": 3}),
    "test_sets_run": (
        cmc_eval.probe,
        VIT,
        "tints",
        {"test_sets": {"other": STORED / "data" / "copies"}, "fractions": [0.5]},
    ),
    "sweep/epoch2": (cmc_eval.probe, VIT, "tints", {"weights": STORED / "checkpoints" / "epoch2.safetensors"}),
}


@pytest.fixture(autouse=True)
def registered_models():
    cmc_eval.register()


def files_of(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def is_kept(stored, opened):
    """Opening a record may add keys to it, and changes nothing else."""
    if isinstance(stored, dict):
        return all(key in opened and is_kept(value, opened[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(opened) and all(map(is_kept, stored, opened))
    return stored == opened


def scored_rows(name):
    return cmc_eval.load_dataset(STORED / "data" / name)["test"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_folder_opens_prints_and_copies_whole(name, tmp_path):
    result, record = cmc_eval.Result.load(STORED / name), json.loads((STORED / name / "result.json").read_text())
    opened = result.to_dict()
    assert opened["format_version"] == 2 and result.notes[: len(record["notes"])] == record["notes"]
    assert all(is_kept(record[key], opened[key]) for key in record.keys() - {"format_version", "notes"})
    assert {key: result.statistics[key].score for key in result.scores} == pytest.approx(result.scores)
    assert all(f"{100 * score:.2f}" in str(result) or f"{score:.4g}" in str(result) for score in result.scores.values())
    assert len(cmc_eval.model_card_data(result).eval_results) == len(result.scores)
    result.save(tmp_path)
    assert files_of(tmp_path) == files_of(STORED / name) - {Path("suite_stamp.json")}
    assert cmc_eval.Result.load(tmp_path) == result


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


@pytest.mark.parametrize(("name", "data"), [("depth", "depths"), ("normals", "normals")])
def test_a_geometry_runs_probe_gives_its_recorded_scores(name, data):
    probe, recorded = (
        AutoModel.from_pretrained(STORED / f"{name}_run" / "probe"),
        cmc_eval.Result.load(STORED / f"{name}_run"),
    )
    main, score_image = next(iter(recorded.scores)), getattr(other_targets, f"plain_{name}_scores")
    rows = datasets.Dataset.from_parquet(str(STORED / "data" / data / "test.parquet"))
    scores = [score_image(probe.predict(row["image"]), row)[main] for row in rows]
    assert scores == pytest.approx(recorded.outcomes[main], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "data", "outcome"),
    [("tags", "tags", "logits"), ("numbers", "numbers", "prediction"), ("attentive", "tints", "confidence")],
)
def test_a_vector_runs_probe_gives_its_recorded_outputs(name, data, outcome):
    probe = AutoModel.from_pretrained(STORED / f"{name}_run" / "probe")
    outputs = probe(probe.encoder.preprocess(scored_rows(data)["image"][:])).logits.detach()
    if outcome == "confidence":
        outputs = outputs.softmax(1).amax(1)
    np.testing.assert_allclose(outputs, cmc_eval.Result.load(STORED / f"{name}_run").outcomes[outcome], atol=1e-3)


@pytest.mark.parametrize(("name", "data"), [("video", "clips"), ("attentive", "tints"), ("convnext", "tints")])
def test_predict_gives_a_runs_recorded_confidences(name, data):
    table = cmc_eval.predict(STORED / f"{name}_run", scored_rows(data))
    recorded = cmc_eval.Result.load(STORED / f"{name}_run").outcomes
    np.testing.assert_allclose(table["confidence"], recorded["confidence"], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "data", "read"), [("depth", "depths", read_depth), ("normals", "normals", read_normals)]
)
def test_predict_writes_a_runs_maps(name, data, read, tmp_path):
    rows = scored_rows(data)
    table = cmc_eval.predict(STORED / f"{name}_run", rows, out=tmp_path / "maps")
    expected = AutoModel.from_pretrained(STORED / f"{name}_run" / "probe").predict(rows[1]["image"])
    np.testing.assert_allclose(read(tmp_path / "maps" / table["file"][1]), expected, atol=1e-5)


def test_extracted_features_give_the_run_that_they_gave():
    new = cmc_eval.probe("precomputed", STORED / "features", layers="all")
    [pair] = cmc_eval.compare([STORED / "precomputed_run", new]).pairs
    assert (pair.verdict, pair.differing_settings) == ("no difference", ())


def test_notes_become_findings_and_intervals_that_left_out_the_draws_get_a_caveat():
    def levels(name):
        return [(finding.code, finding.level) for finding in cmc_eval.Result.load(STORED / name).findings]

    assert levels("run") == [("stored_note", "info")]
    assert levels("depth_run") == [("stored_note", "info"), ("stored_caveat", "caveat")]
    assert levels("few_shot_run") == [("narrow_interval", "caveat")]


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


def test_a_run_made_under_an_earlier_default_pooling_is_said_to_differ():
    old = cmc_eval.Result.load(STORED / "convnext_run")
    new = cmc_eval.probe(STORED / "convnext_run" / "probe" / "encoder", STORED / "data" / "tints")
    assert old.details["default_pooling"] and "pooling" in cmc_eval.compare([old, new]).pairs[0].differing_settings
