import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from cmc_eval import probe
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.scoring.files import score
from tests.tiny import tinted_data, tiny_encoder

RNG = np.random.default_rng(0)
NAMES = np.array(["cat", "mouse", "person"])  # two of which are also names for a column of groups
LABELS = np.arange(60) % 3
PATIENTS = np.arange(60) // 6
SKILL = np.linspace(-1, 4, 10)[PATIENTS]
LOGITS = RNG.normal(size=(60, 3)) + SKILL[:, None] * np.eye(3)[LABELS]
IS_RIGHT = LOGITS.argmax(axis=1) == LABELS
TABLE = pd.DataFrame(LOGITS, columns=NAMES).assign(label=LABELS)


def clopper_pearson(hits, count):
    return pytest.approx(list(binomtest(int(hits), count).proportion_ci(method="exact")))


def grouped_interval(is_right, groups):
    hits = [[is_right[groups == group].sum()] for group in np.unique(groups)]
    totals = [[(groups == group).sum()] for group in np.unique(groups)]
    return pytest.approx(ScoreStatistics(np.array(hits), np.array(totals)).interval())


def score_table(folder, predictions, references=None, **options):
    predictions.to_csv(folder / "predictions.csv", index=False)
    if references is None:
        return score("topk_accuracy", folder / "predictions.csv", **options)
    references.to_csv(folder / "references.csv", index=False)
    return score("topk_accuracy", folder / "predictions.csv", folder / "references.csv", **options)


def codes(result):
    return [finding.code for finding in result.findings]


def test_independent_items_get_clopper_and_pearsons_interval(tmp_path):
    result = score_table(tmp_path, TABLE, k=(1, 2, 3))
    assert result.intervals == {
        "top1_accuracy": clopper_pearson(IS_RIGHT.sum(), 60),
        "top2_accuracy": clopper_pearson((LOGITS.argmin(axis=1) != LABELS).sum(), 60),
        "top3_accuracy": clopper_pearson(60, 60),
    }
    assert result.findings == []
    in_percent = score_table(tmp_path, TABLE, percent=True).intervals["top1_accuracy"]
    assert list(np.divide(in_percent, 100)) == clopper_pearson(IS_RIGHT.sum(), 60)


def test_the_interval_follows_the_rule_for_ties(tmp_path):
    tied = pd.DataFrame({"p0": [0.5] * 4, "p1": [0.5] * 4, "label": [0, 0, 0, 1]})
    assert score_table(tmp_path, tied).intervals["top1_accuracy"] == clopper_pearson(3, 4)
    assert score_table(tmp_path, tied, ties="worst").intervals["top1_accuracy"] == clopper_pearson(0, 4)


@pytest.mark.parametrize("position", [0, 2, 4])
@pytest.mark.parametrize(
    ("column", "cells"), [("Patient ID", PATIENTS), ("group", PATIENTS), ("slide", [f"s{n}" for n in PATIENTS])]
)
def test_a_group_is_one_observation(tmp_path, column, cells, position):
    table = TABLE.copy()
    table.insert(position, column, cells)
    result = score_table(tmp_path, table)
    assert result.scores["top1_accuracy"] == IS_RIGHT.mean()
    assert result.intervals["top1_accuracy"] == grouped_interval(IS_RIGHT, PATIENTS)
    [finding] = result.findings
    assert (finding.code, finding.level) == ("groups_found", "info") and repr(column) in finding.message


def test_groups_in_the_references_follow_their_ids(tmp_path):
    ids = [f"image{row}" for row in range(60)]
    references = pd.DataFrame({"id": ids, "clip_id": np.arange(60) // 2, "patient": PATIENTS, "label": LABELS})
    result = score_table(tmp_path, TABLE[NAMES].assign(id=ids), references.sample(frac=1, random_state=0))
    assert result.intervals["top1_accuracy"] == grouped_interval(IS_RIGHT, PATIENTS)


def test_a_row_with_a_blank_is_a_group_by_itself(tmp_path):
    result = score_table(tmp_path, TABLE.assign(patient_id=np.where(PATIENTS < 5, PATIENTS, np.nan)))
    groups = np.where(PATIENTS < 5, PATIENTS, 100 + np.arange(60))
    assert result.intervals["top1_accuracy"] == grouped_interval(IS_RIGHT, groups)


@pytest.mark.parametrize(
    "column",
    [{"age_group": PATIENTS}, {"scene": NAMES[PATIENTS % 3]}, {"speaker": LABELS}, {"patient_id": np.arange(60)}],
    ids=lambda column: next(iter(column)),
)
def test_categories_labels_and_ids_are_no_groups(tmp_path, column):
    result = score_table(tmp_path, pd.DataFrame({"prediction": LOGITS.argmax(axis=1), "label": LABELS, **column}))
    assert result.intervals["top1_accuracy"] == clopper_pearson(IS_RIGHT.sum(), 60)
    assert "groups_found" not in codes(result)


def test_whole_scores_of_a_class_named_like_a_group_are_scores(tmp_path):
    votes = pd.DataFrame({"group": [3, 3, 0, 0], "person": [0, 0, 3, 3], "label": [0, 0, 1, 0]})
    result = score_table(tmp_path, votes, k=1)
    assert result.intervals == {"top1_accuracy": clopper_pearson(3, 4)} and result.findings == []


def test_a_runs_predictions_get_the_runs_interval(tmp_path):
    data = tinted_data(30, 60, tint=10)
    data["train"] = data["train"].add_column("group", [f"train{row}" for row in range(30)])
    data["test"] = data["test"].add_column("group", [f"test{patient}" for patient in PATIENTS])
    run = probe(tiny_encoder(), data, protocol="knn")
    table = pd.DataFrame({name: run.outcomes[name] for name in ("label", "prediction")})
    result = score_table(tmp_path, table.assign(group=list(data["test"]["group"])))
    assert 0 < result.scores["top1_accuracy"] == run.scores["top1_accuracy"] < 1
    assert result.intervals["top1_accuracy"] == pytest.approx(run.intervals["top1_accuracy"])


def mask_statistics(predictions, references, classes, *, absent="zero", per_image=False):
    """Return the statistics of each score, counted pixel by pixel. References outside `classes` are ignored."""
    intersection, union, pixels = np.zeros((3, len(references), len(classes)), np.int64)
    for row, (prediction, reference) in enumerate(zip(predictions, references, strict=True)):
        for column, label in enumerate(classes):
            is_predicted = (prediction == label) & np.isin(reference, classes)
            intersection[row, column] = (is_predicted & (reference == label)).sum()
            union[row, column] = (is_predicted | (reference == label)).sum()
            pixels[row, column] = (reference == label).sum()
    accuracy = ScoreStatistics(intersection.sum(axis=1, keepdims=True), pixels.sum(axis=1, keepdims=True))
    statistics = {
        "mean_iou": ScoreStatistics(intersection, union, skip_empty=absent == "skip"),
        "mean_iou_present": ScoreStatistics(intersection, union, skip_empty=True),
        "mean_accuracy": ScoreStatistics(intersection, pixels, skip_empty=True),
        "overall_accuracy": accuracy,
        "pixel_accuracy": accuracy,
    }
    if per_image:
        for key in ("mean_iou", "mean_iou_present"):
            skip_empty = statistics[key].skip_empty
            rows = np.flatnonzero(pixels.any(axis=1))
            means = [ScoreStatistics(intersection[[row]], union[[row]], skip_empty=skip_empty).score for row in rows]
            statistics[key] = ScoreStatistics.of_items(np.array(means))
    return statistics


@pytest.mark.parametrize(
    "averaging", [{}, {"absent": "skip"}, {"per_image": True}, {"per_image": True, "absent": "skip"}]
)
@pytest.mark.parametrize(
    ("options", "classes"),
    [({}, [0, 1, 2, 3, 4]), ({"ignore_index": 0}, [1, 2, 3, 4]), ({"reduce_labels": True}, [0, 1, 2, 3, 4])],
)
def test_a_mask_is_one_observation(tmp_path, options, classes, averaging):
    rng = np.random.default_rng(0)
    stored = rng.integers(0, 4, (12, 3, 4))
    stored[0] = 0  # no valid pixel, where 0 is ignored
    references = stored - 1 if options.get("reduce_labels") else stored
    predictions = np.where(rng.random(stored.shape) < 0.3, rng.integers(0, 3, stored.shape), references.clip(0))
    np.savez(tmp_path / "masks.npz", predictions=predictions, references=stored)
    result = score("mean_iou", tmp_path / "masks.npz", num_labels=5, **options, **averaging)
    expected = mask_statistics(predictions, references, classes, **averaging)
    assert list(result.intervals) == list(expected)
    for key, statistics in expected.items():
        assert result.scores[key] == pytest.approx(statistics.score)
        assert result.intervals[key] == pytest.approx(statistics.interval())
    assert None not in result.intervals.values()


def test_too_many_counts_cost_the_intervals_and_not_the_scores(tmp_path):
    masks = np.zeros((21, 2, 2), np.uint8)
    np.savez(tmp_path / "masks.npz", predictions=masks, references=masks)
    result = score("mean_iou", tmp_path / "masks.npz", num_labels=1_000_000)
    assert result.scores["pixel_accuracy"] == 1
    assert set(result.intervals.values()) == {None} and codes(result) == ["no_interval"]


@pytest.mark.parametrize("form", ["embeddings", "logits"])
def test_an_image_with_its_captions_is_one_observation(tmp_path, form):
    rng = np.random.default_rng(0)
    owners = rng.permutation(np.repeat(np.arange(20), rng.integers(1, 6, 20)))
    images = rng.normal(size=(20, 6))
    texts = images[owners] + rng.normal(size=(20, 6))[owners] + 0.3 * rng.normal(size=(len(owners), 6))
    cosines = images @ texts.T / np.outer(np.linalg.norm(images, axis=1), np.linalg.norm(texts, axis=1))
    arrays = {"logits": cosines} if form == "logits" else {"image_embeddings": images, "text_embeddings": texts}
    np.savez(tmp_path / "pairs.npz", **arrays, image_ids=100 - np.arange(20), text_ids=100 - owners)
    result = score("clip_diagonal_accuracy", tmp_path / "pairs.npz", k=(1, 3))

    expected = {}
    for k in (1, 3):
        image_hits = (owners[np.argsort(-cosines, axis=1)[:, :k]] == np.arange(20)[:, None]).any(axis=1)
        text_hits = (np.argsort(-cosines, axis=0)[:k] == owners).any(axis=0)
        expected[f"image_to_text_recall_at_{k}"] = clopper_pearson(image_hits.sum(), 20)
        expected[f"text_to_image_recall_at_{k}"] = grouped_interval(text_hits, owners)
    expected["clip_diagonal_accuracy"] = expected["image_to_text_recall_at_1"]
    expected["text_to_image_accuracy"] = expected["text_to_image_recall_at_1"]
    assert result.intervals == expected
