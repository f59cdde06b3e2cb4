"""What holds for every built-in pair of target and method. A new pair needs only its data here."""

from dataclasses import dataclass

import datasets
import numpy as np
import pytest
import torch
from transformers import AutoModel

import cmc_eval
from cmc_eval.engine.built_in import METHODS, MethodEntry
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.testing import check_method, check_target
from cmc_eval.testing.samples import as_bags_of_one
from tests import mask_scenes, other_targets
from tests.image_text_models import save_model
from tests.released.pinned_cases import caption_data, video_data
from tests.tiny import save_tiny_vit, tinted_data

pytestmark = pytest.mark.usefixtures("undrawn_charts")

DATA = {
    "class": {"images": lambda: tinted_data(60, 24, tint=15), "videos": video_data},
    "mask": {"images": lambda: mask_scenes.scene_data(24)},
    "captions": {"images": caption_data},
    "tags": {"images": lambda: other_targets.tag_data(60, 24)},
    "number": {"images": lambda: other_targets.number_data(60, 24)},
    "depth": {"images": lambda: other_targets.depth_data(24)},
    "normals": {"images": lambda: other_targets.normals_data(24)},
    "none": {"images": lambda: tinted_data(60, 24)},
}
QUICK = {
    "AugmentedSgd": {"epochs": 2, "learning_rates": [0.01, 0.1], "train_batch_size": 32, "image_size": 16},
    "SegmentationHeads": mask_scenes.QUICK | {"epochs": 2},
    "Attentive": {"epochs": 2, "learning_rates": [0.01, 0.1]},
    "MultipleInstance": {"epochs": 2},
    "DenseNeighbours": {"num_labels": 4, "ignore_index": 0},
    "DepthBins": {"epochs": 2, "learning_rates": [0.01, 0.1]},
}


@dataclass
class Pair:
    method: MethodEntry
    target: str
    media: str
    encoder = None

    @property
    def name(self):
        return self.method.source.partition(":")[2]

    @property
    def options(self):
        options = dict(QUICK.get(self.name, {}))
        if self.method.command == "probe":
            options["target"] = self.target
        if self.target == "depth":
            options["depth_scale"] = 0.001
        if self.media == "videos":
            options["frames"] = 2
        return options

    @property
    def protocol(self):
        return self.method.protocol if self.method.command == "probe" else "zero-shot"

    def data(self):
        data = DATA[self.target][self.media]()
        return datasets.DatasetDict(as_bags_of_one(data) if self.protocol == "mil" else data)

    def run(self, data, **options):
        if self.method.command == "retrieve":
            return cmc_eval.retrieve(self.encoder, data, **self.options | options)
        return cmc_eval.probe(self.encoder, data, layers="all", protocol=self.protocol, **self.options | options)


PAIRS = [Pair(method, target, media) for method in METHODS for target in method.kinds for media in DATA[target]]
TRAINED = [
    pair for pair in PAIRS if pair.method.command == "probe" and pair.target != "none" and not pair.method.scored_as
]
FIRST_OF_EACH_TARGET = list({pair.target: pair for pair in reversed(PAIRS)}.values())


def for_each(pairs):
    names = [f"{pair.name}-{pair.target}-{pair.media}" for pair in pairs]
    return pytest.mark.parametrize("pair", pairs, ids=names, indirect=True)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return {"probe": save_tiny_vit(folder / "vit"), "retrieve": save_model(folder / "clip", "clip")}


@pytest.fixture
def pair(request, encoders):
    request.param.encoder = encoders[request.param.method.command]
    return request.param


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
