"""What holds for every built-in pair of target and method."""

import datasets
import numpy as np
import pytest
import torch
from transformers import AutoModel

import cmc_eval
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.testing import check_method, check_target
from tests import other_targets
from tests.engine.pairs import PAIRS
from tests.image_text_models import save_model
from tests.tiny import save_tiny_vit

pytestmark = pytest.mark.usefixtures("undrawn_charts")

TRAINED = [
    pair for pair in PAIRS if pair.method.command == "probe" and pair.target != "none" and not pair.method.scored_as
]
FIRST_OF_EACH_TARGET = list({pair.target: pair for pair in reversed(PAIRS)}.values())


def for_each(pairs):
    return pytest.mark.parametrize("pair", pairs, ids=str, indirect=True)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return {"probe": save_tiny_vit(folder / "vit"), "retrieve": save_model(folder / "clip", "clip")}


@pytest.fixture
def pair(request, encoders):
    request.param.encoder = encoders[request.param.method.command]
    return request.param


@pytest.mark.slow
@for_each(PAIRS)
def test_every_method_passes(pair):
    check_method(pair.protocol, pair.data(), encoder=pair.encoder, **pair.options)


@for_each(FIRST_OF_EACH_TARGET)
def test_every_target_passes(pair):
    options = pair.options | {"protocol": pair.protocol}
    check_target(options.pop("target", None), pair.data(), encoder=pair.encoder, **options)


@for_each(TRAINED)
def test_the_saved_probe_gives_the_recorded_predictions(pair, tmp_path):
    data = pair.data()
    result = pair.run(data, out=tmp_path)
    on_validation = {"calibrated_log_loss", "calibrated_ece", "sensitivity", "specificity"}
    assert result.details["baseline"].keys() == result.scores.keys() - on_validation
    if (pair.method.protocol, pair.target) == ("knn", "class"):
        assert not (tmp_path / "probe").exists()
    elif pair.target == "mask":
        model = cmc_eval.SegmentationProbe.from_pretrained(tmp_path / "probe")
        labelled = (model.segment(row["image"])[np.asarray(row["mask"]) > 0] for row in data["test"])
        np.testing.assert_equal([np.bincount(each, minlength=4) for each in labelled], result.outcomes["predicted"])
    elif pair.target in ("depth", "normals"):
        model, main = AutoModel.from_pretrained(tmp_path / "probe"), next(iter(result.scores))
        scores = [
            getattr(other_targets, f"plain_{pair.target}_scores")(model.predict(row["image"]), row)
            for row in data["test"]
        ]
        np.testing.assert_allclose([each[main] for each in scores], result.outcomes[main], rtol=1e-3)
        assert {key: np.mean([each[key] for each in scores]) for key in result.scores} == pytest.approx(
            result.scores, rel=1e-3, abs=1e-3
        )
    elif pair.target != "class":
        model = AutoModel.from_pretrained(tmp_path / "probe")
        outputs = model(model.encoder.preprocess(data["test"]["image"][:])).logits.detach()
        np.testing.assert_allclose(outputs, result.outcomes.get("logits", result.outcomes.get("prediction")), atol=1e-3)
    else:
        model = AutoModel.from_pretrained(tmp_path / "probe")
        items = [[*evenly_spaced_frames(row["video"], 2)] if "video" in row else row["image"] for row in data["test"]]
        logits = model(torch.stack([model.encoder.preprocess(item) for item in items])).logits.detach()
        np.testing.assert_equal(logits.argmax(1).numpy(), result.outcomes["prediction"])
        np.testing.assert_allclose(logits.softmax(1).amax(1), result.outcomes["confidence"], atol=1e-4)


@pytest.mark.slow
@for_each([pair for pair in TRAINED if pair.media == "images"])
def test_shots_and_official_splits(pair, tmp_path):
    data = pair.data()
    one_rate = {"learning_rates": [0.1]} if pair.method.protocol in (None, "cmc", "bins", "attentive") else {}
    few = pair.run(data, shots=2, seeds=2, **one_rate)
    assert few.protocol["validation"] is None and few.spread["over"] == "draws"
    assert few.scores == pytest.approx(few.spread["mean"])
    rows = datasets.concatenate_datasets(list(data.values()))
    for number in (1, 2):
        rows.train_test_split(6, seed=number).save_to_disk(tmp_path / f"split{number}")
    alone = [pair.run(tmp_path / f"split{number}").scores for number in (1, 2)]
    both = pair.run(tmp_path, all_splits=True)
    assert both.scores == pytest.approx({key: (alone[0][key] + alone[1][key]) / 2 for key in both.scores})
