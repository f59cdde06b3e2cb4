"""Tags, numbers and RankMe, beside scikit-learn and plain loops."""

import datasets
import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from transformers import TrainingArguments, pipeline

import cmc_eval
from cmc_eval import InputError, Result, compare, probe
from tests.data.builders import write
from tests.other_targets import TAGS, number_data, tag_data
from tests.planted import planted
from tests.tiny import save_tiny_vit, tiny_encoder

RNG = np.random.default_rng(0)


def with_truth(features, column, values, train):
    encoder, data = planted(features, [0] * len(features), train=range(train), test=range(train, len(features)))
    parts = {"train": values[:train], "test": values[train:]}
    return encoder, {name: rows.remove_columns("label").add_column(column, parts[name]) for name, rows in data.items()}


def standardised(features, train):
    return np.split(StandardScaler().fit(features[:train]).transform(features), [train])


def assert_shifts_are_the_jackknifes(tally, score, *arrays):
    exact = np.array(
        [score(*arrays) - score(*(np.delete(each, row, 0) for each in arrays)) for row in range(len(arrays[0]))]
    )
    np.testing.assert_allclose(tally.shifts, exact, atol=0.05 * np.abs(exact).max())


def test_tags_are_a_logistic_regression_each():
    features = RNG.integers(0, 3, (260, 4)).astype(float)  # equal rows tie
    truth = features @ RNG.normal(size=(4, 3)) + RNG.normal(size=(260, 3))
    truth = truth > np.quantile(truth, 0.65, axis=0)
    result = probe(
        *with_truth(features, "tags", [[TAGS[tag] for tag in np.flatnonzero(row)] for row in truth], 200), l2=0.01
    )
    (train, test), logits, tested = standardised(features, 200), result.outcomes["logits"], truth[200:]
    theirs = [LogisticRegression(C=1 / 2, tol=1e-8).fit(train, tag[:200]).decision_function(test) for tag in truth.T]
    np.testing.assert_allclose(logits, np.transpose(theirs), atol=0.02)
    assert result.scores["mean_average_precision"] == pytest.approx(metrics.average_precision_score(tested, logits))
    assert [tag["average_precision"] for tag in result.details["tags"]] == pytest.approx(
        metrics.average_precision_score(tested, logits, average=None)
    )
    assert result.details["baseline"]["mean_average_precision"] == pytest.approx(tested.mean())
    assert_shifts_are_the_jackknifes(
        result.statistics["mean_average_precision"], metrics.average_precision_score, tested, logits
    )


@pytest.mark.parametrize(("width", "columns"), [(6, 1), (6, 3), (150, 2)])
def test_numbers_are_ridge(width, columns):
    features = RNG.normal(50, 3, (160, width))
    truth = (features @ RNG.normal(size=(width, columns)) + RNG.normal(0, 3, (160, columns))) * 10.0 ** np.arange(
        columns
    )
    result = probe(*with_truth(features, "numbers", truth.tolist(), 100))
    (train, test), predicted, tested = standardised(features, 100), result.outcomes["prediction"], truth[100:]
    theirs = Ridge(100 * result.protocol["l2"]).fit(train, truth[:100]).predict(test).reshape(-1, columns)
    np.testing.assert_allclose(predicted / truth.std(0), theirs / truth.std(0), atol=1e-3)
    scores = {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    assert result.scores == pytest.approx({key: score(tested, predicted) for key, score in scores.items()})
    constant = np.tile(truth[:100].mean(0), (60, 1))
    assert result.details["baseline"] == pytest.approx({key: score(tested, constant) for key, score in scores.items()})
    assert_shifts_are_the_jackknifes(result.statistics["r2"], metrics.r2_score, tested, predicted)


@pytest.mark.parametrize("data", [tag_data, number_data])
def test_runs_are_saved_paired_and_predict_as_pipelines(tmp_path, data):
    data = data(90, 150)
    result = probe(save_tiny_vit(tmp_path / "vit"), data, pooling="mean", out=tmp_path / "run")
    assert Result.load(tmp_path / "run") == result and "<figure>" in (tmp_path / "run/report.html").read_text()
    found = pipeline("image-classification", model=str(tmp_path / "run/probe"))(data["test"][0]["image"])
    is_tags = "logits" in result.outcomes
    expected = torch.tensor(result.outcomes["logits"][0]).sigmoid() if is_tags else result.outcomes["prediction"][0]
    assert [each["score"] for each in sorted(found, key=lambda each: each["label"])] == pytest.approx(
        expected.tolist(), rel=1e-3
    )
    blind = probe(planted(RNG.normal(size=(997, 4)), [0])[0], data)
    [pair] = compare({"sighted": tmp_path / "run", "blind": blind}).pairs
    assert pair.better == "sighted" and 0 < pair.interval[0] < pair.difference < pair.interval[1]


@pytest.mark.parametrize(
    ("data", "count", "kind"), [(tag_data, 3, "multi_label_classification"), (number_data, 2, "regression")]
)
def test_a_trainer_of_ones_own(tmp_path, data, count, kind):
    rows, model = (
        cmc_eval.load_dataset(data())["train"],
        cmc_eval.LinearProbe.from_encoder(tiny_encoder(), count, problem_type=kind),
    )
    trainer = cmc_eval.LinearProbeTrainer(
        model,
        TrainingArguments(tmp_path, learning_rate=0.1, max_steps=10, report_to="none"),
        train_dataset=rows,
        eval_dataset=rows,
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before


def test_class_folders_named_by_numbers_can_be_regressed(tmp_path):
    write(tmp_path, [f"{age}/{at}.png" for age in (8, 21, 100) for at in range(10)])
    assert set(probe(tiny_encoder(), tmp_path, target="number").outcomes["truth"][:, 0]) == {8, 21, 100}


@pytest.mark.parametrize(
    ("column", "train", "test", "options", "message"),
    [
        ("tags", "a;b", "a;owl", {}, "No training item has the tag 'owl'"),
        (
            "label",
            "1.5",
            "tall",
            {"target": "number"},
            "Row 0 of the test split: expected a number as label, got 'tall'",
        ),
        ("label", 1.5, 2.5, {}, "'label' is 1.5 throughout train"),
        ("label", "a;b", "a", {"target": "class"}, "--target class needs labels, .* it has tags"),
        ("label", 1.5, 2.5, {"protocol": "knn"}, "--protocol does not apply to numbers as knn"),
    ],
)
def test_bad_input_is_named_before_the_encoder_is_loaded(column, train, test, options, message):
    data = {name: rows.remove_columns("tags") for name, rows in tag_data(6, 6).items()}
    data = {name: data[name].add_column(column, [value] * 6) for name, value in (("train", train), ("test", test))}
    with pytest.raises(InputError, match=message):
        probe("no/such/encoder", data, **options)


def plain_rankme(features):
    values = np.linalg.svd(features, compute_uv=False)
    shares = values / values.sum() + 1e-7
    return np.exp(-(shares * np.log(shares)).sum())


@pytest.mark.parametrize(("count", "width", "rank"), [(200, 16, 16), (200, 16, 3), (20, 64, 64)])
def test_rankme_is_that_of_the_training_features(tmp_path, count, width, rank):
    features = (RNG.normal(size=(count + 5, rank)) @ RNG.normal(size=(rank, width))).astype(np.float32)
    encoder, data = planted(features, [0] * len(features), train=range(count), test=range(count, count + 5))
    data = datasets.DatasetDict(data).remove_columns("label")
    result = probe(encoder, data, target="none", out=tmp_path)
    assert result.scores == pytest.approx({"rankme": plain_rankme(features[:count].astype(float))}, rel=1e-4)
    assert result.details["baseline"]["rankme"] == pytest.approx(1, abs=1e-5) and Result.load(tmp_path) == result


def test_rankme_of_loose_images_for_each_layer(tmp_path):
    result = probe(tiny_encoder(), write(tmp_path, [f"{at}.png" for at in range(9)]), target="none", layers="all")
    assert [1 < layer["test"]["rankme"] < 9 for layer in result.layers] == [True, True] and "9 train items" in str(
        result
    )


@pytest.mark.slow
def test_reference_scores(real_data):
    tags, numbers = (
        probe("timm/resnet18.a1_in1k", real_data / "nyu_targets" / name, image_size=112)
        for name in ("tags.csv", "median_depth.csv")
    )
    assert tags.scores["mean_average_precision"] >= 0.57 and numbers.scores["r2"] >= 0.25
