"""Image-to-image retrieval and clustering, against plain loops and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from sklearn import cluster, metrics, preprocessing

import cmc_eval
from cmc_eval.targets.neighbours import retrieval_statistics
from tests.applied import blobs, write_features
from tests.tiny import save_tiny_vit, tinted_data

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def plain_scores(features, labels, groups):
    similarities = metrics.pairwise.cosine_similarity(features)
    by_query = []
    for query, label in enumerate(labels):
        others = groups != groups[query]
        is_match, values = labels[others] == label, similarities[query, others]
        if is_match.any():
            hits = [is_match[np.argsort(-values)[:k]].any() for k in (1, 5, 10)]
            by_query.append([*hits, metrics.average_precision_score(is_match, values)])
    return np.mean(by_query, axis=0)


@pytest.mark.parametrize("group_size", [1, 3])
def test_an_item_queries_those_outside_its_group(tmp_path, group_size):
    features, labels = blobs(0, 90, [0.2] * 5)
    labels[0] = 5  # it has nothing to find
    groups = np.arange(90) // group_size
    folder = write_features(tmp_path / "data", {"test": (features, {"label": labels, "group": groups})})
    result = cmc_eval.probe("precomputed", folder, protocol="neighbors", out=tmp_path / "run")
    assert list(result.scores) == ["recall_at_1", "recall_at_5", "recall_at_10", "mean_average_precision"]
    assert list(result.scores.values()) == pytest.approx(plain_scores(features, labels, groups))
    assert "queries_without_match" in [finding.code for finding in result.caveats]
    assert "each test item queries" in cmc_eval.compare([tmp_path / "run"]).paper_table().render("markdown")


def test_shifts_follow_those_of_leaving_each_item_out():
    features, labels = blobs(1, 40, [0.25] * 4)
    statistics, _ = retrieval_statistics(torch.from_numpy(preprocessing.normalize(features)), labels, np.arange(40))
    kept_rows = [np.delete(np.arange(40), row) for row in range(40)]
    without_each = np.array([plain_scores(features[rows], labels[rows], rows) for rows in kept_rows])
    for found, plain in zip(statistics.values(), without_each.T, strict=True):
        expected = plain.mean() - plain
        assert found.shifts == pytest.approx(expected, abs=0.1 * np.abs(expected).max() + 1e-9)


def test_equal_features_in_class_order_score_as_chance(tmp_path):
    folder = write_features(tmp_path, {"test": (np.ones((200, 4)), {"label": np.arange(200) // 50})})
    assert cmc_eval.probe("precomputed", folder, protocol="neighbors").scores["mean_average_precision"] < 0.3
    assert cmc_eval.probe("precomputed", folder, protocol="cluster").scores["nmi"] == 0


def test_clusters_and_their_scores_are_scikit_learns(tmp_path):
    features, labels = blobs(0, 200, (0.4, 0.3, 0.2, 0.1), signal=2.5)
    folder = write_features(tmp_path / "data", {"test": (features, {"label": labels})})
    result = cmc_eval.probe("precomputed", folder, protocol="cluster", seed=3, seeds=2, out=tmp_path / "run")
    clusters = cluster.KMeans(4, n_init=10, random_state=3).fit_predict(preprocessing.normalize(features))
    counts = metrics.confusion_matrix(labels, clusters)
    expected = {
        "nmi": metrics.normalized_mutual_info_score(labels, clusters),
        "ari": metrics.adjusted_rand_score(labels, clusters),
        "cluster_accuracy": counts[linear_sum_assignment(-counts)].sum() / 200,
    }
    assert result.scores == pytest.approx(expected) and len(result.spread["runs"]) == 2
    assert cmc_eval.Result.load(tmp_path / "run").intervals == result.intervals


@pytest.mark.parametrize("protocol", ["neighbors", "cluster"])
def test_nothing_is_chosen_by_their_scores(tmp_path, protocol):
    encoder, data = save_tiny_vit(tmp_path / "vit"), tinted_data(12, 12)
    for option in ({"folds": 2}, {"shots": 1}, {"bags": True}, {"positive": "red"}):
        with pytest.raises(cmc_eval.InputError, match="does not apply"):
            cmc_eval.probe(encoder, data, protocol=protocol, **option)
    with pytest.raises(cmc_eval.InputError, match="scores only test"):
        cmc_eval.sweep(encoder, [encoder / "model.safetensors"], data, protocol=protocol, out=tmp_path / "out")


@pytest.mark.slow
def test_reference_scores_on_stl10(real_data):
    def scores(protocol):
        return cmc_eval.probe(
            "timm/resnet18.a1_in1k", real_data / "stl10_parquet", image_size=96, protocol=protocol
        ).scores

    found = scores("neighbors")
    assert [found[key] for key in ("recall_at_1", "recall_at_5", "mean_average_precision")] == pytest.approx(
        [0.865, 0.968, 0.559], abs=0.002
    )
    assert scores("cluster")["nmi"] == pytest.approx(0.73, abs=0.02)
