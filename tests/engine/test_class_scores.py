"""AUROC, average precision, macro F1, log loss, ECE and the threshold, against scikit-learn and plain loops."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import linear_model, metrics, model_selection, preprocessing

import cmc_eval
from benchmarks.simulation import classes
from benchmarks.simulation.coverage import simulate
from cmc_eval.core.differences import paired_difference
from cmc_eval.targets import prediction_tables
from cmc_eval.targets.decision_scores import best_threshold, macro_f1
from cmc_eval.targets.ranking_scores import mean_auroc
from tests.applied import blobs, write_features

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def dataset(root, shares, sizes=(300, 150, 200), has_ties=False):
    splits = {}
    for seed, (name, count) in enumerate(zip(("train", "validation", "test"), sizes, strict=True)):
        features, labels = blobs(seed, count, shares)
        if has_ties:  # few distinct rows, which are no copies as they have ids of their own
            features = np.sign(features[:, :3])
        splits[name] = (features, {"label": [f"c{label}" for label in labels]})
    return write_features(root, splits), splits


def plain_ece(probabilities, labels):
    confidence, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    total = 0
    for low in range(15):
        inside = (confidence > low / 15) & (confidence <= (low + 1) / 15)
        if inside.any():
            total += inside.mean() * abs(is_right[inside].mean() - confidence[inside].mean())
    return total


def labels_of(table):
    return table["label"].str[1:].astype(int).to_numpy()


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("shares", [(0.15, 0.85), (0.85, 0.15), (0.5, 0.3, 0.2)])
def test_scores_follow_from_the_predictions_as_in_scikit_learn(tmp_path, shares, has_ties):
    folder, _ = dataset(tmp_path / "data", shares, has_ties=has_ties)
    result = cmc_eval.probe("precomputed", folder, out=tmp_path / "run")
    table = pd.read_csv(tmp_path / "run" / "predictions.csv", float_precision="round_trip")
    assert list(table)[:5] == ["id", "group", "label", "prediction", "confidence"]
    assert table["id"].tolist() == [f"test{row}" for row in range(200)]
    labels, probabilities = labels_of(table), table.iloc[:, 5:].to_numpy()
    assert (len(np.unique(probabilities, axis=0)) < 10) == has_ties

    tempered = special.softmax(np.log(probabilities) / result.details["calibration"]["temperature"], axis=1)
    expected = {
        "macro_f1": metrics.f1_score(table["label"], table["prediction"], average="macro"),
        "log_loss": metrics.log_loss(labels, probabilities),
        "ece": plain_ece(probabilities, labels),
        "calibrated_log_loss": metrics.log_loss(labels, tempered),
        "calibrated_ece": plain_ece(tempered, labels),
    }
    if len(shares) == 2:
        rare = int(np.argmin(shares))
        is_called = probabilities[:, rare] > result.details["calibration"]["threshold"]
        expected["auroc"] = metrics.roc_auc_score(labels == rare, probabilities[:, rare])
        expected["average_precision"] = metrics.average_precision_score(labels == rare, probabilities[:, rare])
        expected["sensitivity"] = metrics.recall_score(labels == rare, is_called)
        expected["specificity"] = metrics.recall_score(labels != rare, ~is_called)
        assert result.protocol["positive"] == f"c{rare}" and next(iter(result.scores)) == "auroc"
        assert "top-5" not in str(result) + (tmp_path / "run" / "report.html").read_text()
    else:
        expected["auroc"] = metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
        assert next(iter(result.scores)) == "top1_accuracy"
    assert {key: result.scores[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert all(result.intervals[key][0] <= result.scores[key] <= result.intervals[key][1] for key in expected)
    assert cmc_eval.Result.load(tmp_path / "run").scores == result.scores
    report = (tmp_path / "run" / "report.html").read_text()
    assert "ROC and precision-recall curves" in report and "Reliability" in report


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_temperature_and_the_threshold_are_the_best_on_validation(tmp_path, class_weight):
    folder, splits = dataset(tmp_path, (0.85, 0.15))
    result = cmc_eval.probe("precomputed", folder, l2=0.3, class_weight=class_weight)
    (train, train_columns), (validation, columns), (test, _) = splits.values()
    scaler = preprocessing.StandardScaler().fit(train)
    peer = linear_model.LogisticRegression(C=2 / (0.3 * len(train)), tol=1e-10, class_weight=class_weight)
    peer.fit(scaler.transform(train), train_columns["label"])
    assert result.predictions["c1"].to_numpy() == pytest.approx(
        peer.predict_proba(scaler.transform(test))[:, 1], abs=2e-3
    )

    margins, is_positive = peer.decision_function(scaler.transform(validation)), np.array(columns["label"]) == "c1"
    best = optimize.minimize_scalar(
        lambda temperature: metrics.log_loss(is_positive, special.expit(margins / temperature)), bounds=(0.05, 20)
    )
    calibration = result.details["calibration"]
    assert calibration["temperature"] == pytest.approx(best.x, rel=0.02)
    false_rates, true_rates, _ = metrics.roc_curve(is_positive, margins)
    is_called = special.expit(margins) > calibration["threshold"]
    youden = is_called[is_positive].mean() - is_called[~is_positive].mean()
    assert youden == pytest.approx((true_rates - false_rates).max(), abs=0.01)


@pytest.mark.parametrize("protocol", ["logreg", "ridge"])
def test_the_penalty_leaves_a_probe_that_finds_the_rare_class(tmp_path, protocol):
    """By AUROC alone, these features get a strength under which every answer is the common class."""
    splits = {}
    for seed, name in enumerate(("train", "test"), 10):
        features, labels = blobs(seed, 600, (0.9, 0.1), signal=1.5)
        splits[name] = (features, {"label": labels})
    folder = write_features(tmp_path, splits)
    usual, by_auroc = (
        cmc_eval.probe("precomputed", folder, protocol=protocol, select=key).scores for key in (None, "auroc")
    )
    assert by_auroc["mean_per_class_accuracy"] == 0.5 and usual["mean_per_class_accuracy"] > 0.52
    assert usual["auroc"] == pytest.approx(by_auroc["auroc"], abs=0.01)


def test_ridge_ranks_and_states_no_probabilities(tmp_path):
    folder, splits = dataset(tmp_path, (0.85, 0.15))
    result = cmc_eval.probe("precomputed", folder, protocol="ridge", l2=1.0, class_weight="balanced")
    (train, train_columns), _, (test, columns) = splits.values()
    scaler = preprocessing.StandardScaler().fit(train)
    peer = linear_model.RidgeClassifier(alpha=len(train), class_weight="balanced")
    peer.fit(scaler.transform(train), train_columns["label"])
    assert result.predictions["prediction"].tolist() == peer.predict(scaler.transform(test)).tolist()
    expected = metrics.roc_auc_score(columns["label"], peer.decision_function(scaler.transform(test)))
    assert result.scores["auroc"] == pytest.approx(expected)
    assert "log_loss" not in result.scores and result.predictions["confidence"].isna().all()


def test_each_fold_has_its_own_auroc_and_every_item_a_prediction(tmp_path):
    folder, _ = dataset(tmp_path, (0.9, 0.1), sizes=(80, 20, 20))
    result = cmc_eval.probe("precomputed", folder, folds=3)
    table = result.predictions.assign(fold=result.outcomes["fold"])
    assert len(set(table["id"])) == 120
    by_fold = [metrics.roc_auc_score(labels_of(rows), rows["c1"]) for _, rows in table.groupby("fold")]
    assert result.scores["auroc"] == pytest.approx(np.mean(by_fold))
    assert {"sensitivity", "calibrated_ece"} <= result.scores.keys()


def test_a_test_set_of_one_class_has_no_auroc(tmp_path):
    features, labels = blobs(0, 100, (0.5, 0.5))
    splits = {"train": (features[:80], {"label": labels[:80]}), "test": (features[80:], {"label": [0] * 20})}
    result = cmc_eval.probe("precomputed", write_features(tmp_path / "data", splits), out=tmp_path / "run")
    assert next(iter(result.scores)) == "top1_accuracy" and "auroc" not in result.scores
    assert "score_undefined" in [finding.code for finding in result.caveats]
    assert cmc_eval.compare([tmp_path / "run", result]).pairs[0].score == "top1_accuracy"


def test_an_estimator_with_a_threshold_of_its_own_gets_no_bent_auroc(tmp_path):
    folder, _ = dataset(tmp_path, (0.85, 0.15))
    estimator = model_selection.FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.1)
    result = cmc_eval.probe("precomputed", folder, protocol=estimator)
    assert not {"auroc", "log_loss"} & result.scores.keys() and result.scores["sensitivity"] > 0.6


@pytest.mark.parametrize(
    ("shares", "options", "message"),
    [
        ((0.5, 0.5), {"positive": "c2"}, "class for --positive 'c2'"),
        ((0.4, 0.3, 0.3), {"positive": "c1"}, "has 3 classes and not two"),
        ((0.5, 0.5), {"select": "sensitivity"}, "itself fitted on validation"),
        ((0.5, 0.5), {"select": "log_loss", "protocol": "ridge"}, "needs probabilities"),
        ((0.5, 0.5), {"class_weight": "balanced", "protocol": "knn"}, "--class-weight does not apply"),
    ],
)
def test_bad_options(tmp_path, shares, options, message):
    with pytest.raises(cmc_eval.InputError, match=message):
        cmc_eval.probe("precomputed", dataset(tmp_path, shares)[0], **options)


def test_the_positive_class_can_be_named(tmp_path):
    folder, _ = dataset(tmp_path, (0.85, 0.15))
    rare, common = (cmc_eval.probe("precomputed", folder, positive=name).scores for name in (None, "C0"))
    assert (common["sensitivity"], common["specificity"]) == pytest.approx((rare["specificity"], rare["sensitivity"]))


@pytest.mark.parametrize("seed", range(5))
def test_shifts_are_those_of_leaving_each_item_out(seed):
    rng = np.random.default_rng(seed)
    labels, predicted = rng.integers(0, 3, (2, 40))
    values = rng.integers(0, 5, 40) + (labels == 0)
    for statistics, score in (
        (macro_f1(labels, predicted), lambda rows: metrics.f1_score(labels[rows], predicted[rows], average="macro")),
        (mean_auroc([(values, labels == 0)], 40), lambda rows: metrics.roc_auc_score(labels[rows] == 0, values[rows])),
    ):
        shifts = np.array([score(np.arange(40)) - score(np.arange(40) != row) for row in range(40)])
        assert statistics.score == pytest.approx(score(np.arange(40)))
        assert statistics.shifts == pytest.approx(shifts, abs=0.03 * np.abs(shifts).max())


def test_no_threshold_without_a_choice():
    assert best_threshold(np.array([0.1, 0.2, 0.6, 0.8]), np.array([False, False, True, True])) == pytest.approx(0.4)
    assert best_threshold(np.full(4, 0.5), np.array([False, False, True, True])) is None
    assert best_threshold(np.array([0.1, 0.2]), np.array([True, True])) is None


def delong_z(is_positive, first, second):
    def wins(values):
        return (np.sign(values[is_positive, None] - values[~is_positive]) + 1) / 2

    gaps = wins(first) - wins(second)
    variance = gaps.mean(axis=1).var(ddof=1) / gaps.shape[0] + gaps.mean(axis=0).var(ddof=1) / gaps.shape[1]
    return gaps.mean() / np.sqrt(variance)


@pytest.mark.parametrize(("count", "share"), [(200, 0.5), (500, 0.3), (3000, 0.05)])
@pytest.mark.parametrize("seed", range(4))
def test_the_paired_test_agrees_with_delongs(count, share, seed):
    rng = np.random.default_rng(seed)
    is_positive, shared = rng.random(count) < share, rng.normal(size=count)
    first, second = (np.round(signal * is_positive + shared + rng.normal(0, 0.7, count), 1) for signal in (1.4, 1.15))
    ours = paired_difference(*(mean_auroc([(values, is_positive)], count) for values in (first, second)))
    assert stats.norm.isf(ours.p_value() / 2) == pytest.approx(
        abs(delong_z(is_positive, first, second)), rel=0.05, abs=0.05
    )


@pytest.mark.parametrize("name", [name for name in classes.SCORES if "groups" in name])
def test_intervals_hold_with_groups_and_few_positives(name):
    """On so few runs, 95% can come out as 92%. benchmarks/intervals.py has every setting."""
    assert simulate(classes.SCORES[name], 200).held >= 0.92


def test_with_too_many_probabilities_only_their_columns_are_left_out(tmp_path, monkeypatch):
    folder, _ = dataset(tmp_path / "data", (0.5, 0.3, 0.2))
    cmc_eval.probe("precomputed", folder, l2=0.1, out=tmp_path / "whole")
    monkeypatch.setattr(prediction_tables, "_MOST_PROBABILITIES", 599)
    result = cmc_eval.probe("precomputed", folder, l2=0.1, out=tmp_path / "short")
    whole, short = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("whole", "short"))
    pd.testing.assert_frame_equal(short, whole.drop(columns=["c0", "c1", "c2"]))
    assert "probabilities_left_out" in [finding.code for finding in result.findings]
