"""Cells that are unknown neither train nor count."""

import numpy as np
import pytest
from sklearn import linear_model, metrics, preprocessing

import cmc_eval
from tests.applied import read_rows, write_features, write_rows, write_tiles
from tests.tiny import tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")
NAMES = ["a", "b", "c"]


def tagged(seed, count, mark):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 5))
    has_tag = features[:, :3] + rng.normal(size=(count, 3)) > 0.5
    is_known = rng.random((count, 3)) > [0, 0.3, 0.6]
    cells = np.where(is_known, has_tag.astype(int).astype(str), mark)
    return features, has_tag, is_known, dict(zip(NAMES, cells.T, strict=True))


def peer_for(protocol, known_count, class_weight):
    if protocol == "ridge":
        return linear_model.RidgeClassifier(alpha=0.1 * known_count, class_weight=class_weight)
    return linear_model.LogisticRegression(C=1 / (0.1 * 200), tol=1e-10, class_weight=class_weight)


@pytest.mark.parametrize(
    ("protocol", "mark", "class_weight"),
    [("logreg", "", None), ("logreg", "?", "balanced"), ("ridge", "NA", None), ("ridge", "unknown", "balanced")],
)
def test_each_tag_is_fitted_and_scored_on_its_known_cells(tmp_path, protocol, mark, class_weight):
    train, train_tags, train_known, train_columns = tagged(0, 200, mark)
    test, test_tags, test_known, test_columns = tagged(1, 150, mark)
    folder = write_features(tmp_path / "data", {"train": (train, train_columns), "test": (test, test_columns)})
    result = cmc_eval.probe(
        "precomputed", folder, protocol=protocol, l2=0.1, class_weight=class_weight, out=tmp_path / "run"
    )

    scaler = preprocessing.StandardScaler().fit(train)
    areas, precisions = [], []
    for tag in range(3):
        fitted, scored = train_known[:, tag], test_known[:, tag]
        peer = peer_for(protocol, fitted.sum(), class_weight).fit(
            scaler.transform(train)[fitted], train_tags[fitted, tag]
        )
        outputs = peer.decision_function(scaler.transform(test))
        expected = (outputs + 1) / 2 if protocol == "ridge" else outputs
        assert result.outcomes["logits"][:, tag] == pytest.approx(expected, abs=5e-3)
        predicted = [NAMES[tag] in cell.split(";") for cell in result.predictions["prediction"]]
        assert np.mean(predicted == (outputs > 0)) > 0.99
        areas.append(metrics.roc_auc_score(test_tags[scored, tag], result.outcomes["logits"][scored, tag]))
        precisions.append(
            metrics.average_precision_score(test_tags[scored, tag], result.outcomes["logits"][scored, tag])
        )
    assert result.scores == pytest.approx({"mean_average_precision": np.mean(precisions), "auroc": np.mean(areas)})


def table_with_unknown_cells(root):
    table = write_tiles(root)
    rows = []
    for number, row in enumerate(read_rows(table)):
        red = "" if number % 4 == 1 else int(row["label"] == "ill")
        rows.append({"file": row["file"], "split": row["split"], "red": red, "odd": number % 2})
    return write_rows(table, rows)


def test_they_survive_loading_and_extraction(tmp_path):
    table = table_with_unknown_cells(tmp_path / "data")
    direct = cmc_eval.probe(tiny_encoder(), table)
    assert np.isnan(direct.outcomes["tags"]).sum() == 7
    assert cmc_eval.probe(tiny_encoder(), cmc_eval.load_dataset(table)).scores == direct.scores
    arrays = cmc_eval.extract(tiny_encoder(), table, out=tmp_path / "arrays")
    assert cmc_eval.probe("precomputed", arrays).scores == direct.scores
    further = cmc_eval.probe(tiny_encoder(), table, test_sets={"again": table}).details["test_sets"]["again"]
    assert further["scores"] == direct.scores


@pytest.mark.parametrize(
    "options", [{"protocol": "attentive", "epochs": 6}, {"protocol": linear_model.LogisticRegression()}]
)
def test_other_protocols_leave_them_out(tmp_path, options):
    result = cmc_eval.probe(tiny_encoder(), table_with_unknown_cells(tmp_path), **options)
    assert np.isfinite(result.outcomes["logits"]).all() and result.outcomes["logits"].std() > 0


def test_a_blank_that_could_mean_absent_is_refused(tmp_path):
    features, has_tag, _, columns = tagged(0, 50, "0")
    columns["b"] = np.where(has_tag[:, 1], "1", "")
    with pytest.raises(cmc_eval.InputError, match="'b' has blank cells and no 0"):
        cmc_eval.probe("precomputed", write_features(tmp_path, {"train": (features, columns)}), folds=2)
