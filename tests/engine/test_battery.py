"""What holds for every pair of target and method in the tables. A new pair needs only its data here."""

from dataclasses import dataclass

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel

import cmc_eval
from cmc_eval.engine import engine
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.methods.base import Ballot
from cmc_eval.methods.table import METHODS, MethodRow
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
}
TRUTH = {"class": "label", "mask": "mask", "captions": "captions", "number": "numbers"}
QUICK = {
    "AugmentedSgd": {"epochs": 2, "learning_rates": [0.01, 0.1], "train_batch_size": 32, "image_size": 16},
    "DenseHeads": mask_scenes.QUICK | {"epochs": 2},
    "Attentive": {"epochs": 2, "learning_rates": [0.01, 0.1]},
    "DenseNeighbours": {"num_labels": 4, "ignore_index": 0},
    "DepthBins": {"epochs": 2, "learning_rates": [0.01, 0.1]},
}


@dataclass
class Pair:
    method: MethodRow
    target: str
    media: str
    encoder = None

    @property
    def trains(self):
        return self.method.command == "probe"

    def data(self):
        return datasets.DatasetDict(DATA[self.target][self.media]())

    def run(self, data, **options):
        options = QUICK.get(self.method.home.partition(":")[2], {}) | options
        options |= {"layers": "all", "protocol": self.method.protocol, "target": self.target} if self.trains else {}
        options |= {"depth_scale": 0.001} if self.target == "depth" else {}
        options |= {"frames": 2} if self.media == "videos" else {}
        return getattr(cmc_eval, self.method.command)(self.encoder, data, **options)


PAIRS = [
    Pair(method, target, media)
    for method in METHODS
    for target in method.targets
    for media in (DATA[target] if target != "none" else ())  # which has no truth, and trains nothing
]
TRAINED = [pair for pair in PAIRS if pair.trains]
VALIDATED = [pair for pair in TRAINED if pair.method.protocol != "mieb"]


def for_each(pairs):
    names = [f"{pair.method.home.partition(':')[2]}-{pair.target}-{pair.media}" for pair in pairs]
    return pytest.mark.parametrize("pair", pairs, ids=names, indirect=True)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return {"probe": save_tiny_vit(folder / "vit"), "retrieve": save_model(folder / "clip", "clip")}


@pytest.fixture
def pair(request, encoders):
    request.param.encoder = encoders[request.param.method.command]
    return request.param


def with_other_truth(split, column):
    if column == "mask":  # masks differ in shape, so their classes are rotated
        return split.map(lambda row: {"mask": Image.fromarray((np.asarray(row["mask"]) + 1) % 4)})
    if column in ("depth", "normals"):
        return split.map(lambda row: {column: row[column].rotate(180)})
    order = np.random.default_rng(0).permutation(len(split))
    return datasets.concatenate_datasets(
        [split.remove_columns(column), split.select_columns(column).select(order)], axis=1
    )


def choices(result):
    return result.selected_layer, result.protocol, [(layer["chosen"], layer["validation"]) for layer in result.layers]


@for_each(PAIRS)
def test_the_seed_decides_the_result_and_the_test_truth_decides_no_choice(pair, tmp_path):
    data = pair.data()
    first, again = (pair.run(data, seed=3, cache_dir=tmp_path / name) for name in "ab")
    assert first.to_dict() | {"timings": None} == again.to_dict() | {"timings": None}
    np.testing.assert_equal(first.outcomes, again.outcomes)
    given = {key: interval for key, interval in first.intervals.items() if interval is not None}
    assert all(low <= first.scores[key] <= high for key, (low, high) in given.items())
    assert (given != first.intervals) == any(finding.code == "no_interval" for finding in first.caveats)
    assert first.details["baseline"].keys() == first.scores.keys()
    shuffled = pair.run({**data, "test": with_other_truth(data["test"], TRUTH.get(pair.target, pair.target))}, seed=3)
    assert choices(shuffled) == choices(first)
    assert shuffled.dataset["test_fingerprint"] != first.dataset["test_fingerprint"]
    np.testing.assert_equal(shuffled.outcomes.get("prediction"), first.outcomes.get("prediction"))


@for_each(VALIDATED)
def test_no_unit_crosses_a_split_that_we_make_or_one_that_we_were_given(pair, monkeypatch):
    data, plans, plans_for = pair.data(), [], engine.plans_for
    train = data["train"].remove_columns([name for name in ["group"] if name in data["train"].features])
    count = len(train)
    # Rows 0 to 5 recur as the last six, in other groups. Test has a copy of row 0, in a group of train's.
    train = train.select([*range(count), *range(6)]).add_column("group", [f"g{row // 2}" for row in range(count + 6)])
    test = data["test"] if pair.media == "videos" else data["test"].add_column("group", ["t"] * len(data["test"]))
    monkeypatch.setattr(engine, "plans_for", lambda *given: plans.extend(plans_for(*given)) or plans)
    result = pair.run({"train": train, "test": datasets.concatenate_datasets([test, train.select([0])])}, seeds=3)
    assert len({tuple(plan.validation.rows) for plan in plans}) == len(result.spread["runs"]) == 3
    for plan in plans:
        sides = [{row % count // 2 for row in part.rows} for part in (plan.fitting, plan.validation)]
        assert not sides[0] & sides[1] and len(plan.fitting) + len(plan.validation) == count + 3
        assert not {0, 1, count} & {*plan.fitting.rows, *plan.validation.rows}
    assert result.dataset["test_size"] == len(test) + 1
    assert result.dataset["overlap"] == {"rule": "drop", "train_items_left_out": 3, "test_items_overlapping": 0}


@for_each([case for case in VALIDATED if case.media == "images"])
def test_the_truth_of_validation_items_changes_no_candidate(pair, monkeypatch):
    def last_rows(labels, *_):
        return np.split(np.arange(len(labels)), [len(labels) - 12])

    def judge(ballot, *candidates):
        for candidate in candidates:
            prediction = candidate.predict(ballot._plan.validation.without_truth())
            key = (candidate.layer, repr(candidate.chosen))
            runs[-1].setdefault(key, np.concatenate([np.ravel(part) for part in prediction]))
        return real_judge(ballot, *candidates)

    real_judge, runs, data = Ballot.judge, [], pair.data()
    monkeypatch.setattr("cmc_eval.engine.plans.split_for_validation", last_rows)
    monkeypatch.setattr(Ballot, "judge", judge)
    fitting, held = (data["train"].select(rows) for rows in last_rows(data["train"]))
    for validation in (held, with_other_truth(held, TRUTH.get(pair.target, pair.target))):
        runs.append({})
        pair.run({"train": datasets.concatenate_datasets([fitting, validation]), "test": data["test"]})
    # A search may stop at another place, so only the candidates of both runs are compared.
    first, second = runs
    shared = first.keys() & second.keys()
    assert len(shared) > 1
    for key in shared:
        np.testing.assert_allclose(first[key], second[key], atol=1e-5, err_msg=str(key))


@for_each(TRAINED)
def test_the_saved_probe_gives_the_recorded_predictions(pair, tmp_path):
    data = pair.data()
    result = pair.run(data, out=tmp_path)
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
    data, one_rate = (
        pair.data(),
        {"learning_rates": [0.1]} if pair.method.protocol in (None, "cmc", "bins", "attentive") else {},
    )
    few = pair.run(data, shots=2, seeds=2, **one_rate)
    assert few.protocol["validation"] is None and few.spread["over"] == "draws"
    assert few.scores == pytest.approx(few.spread["mean"])
    rows = datasets.concatenate_datasets(list(data.values()))
    for number in (1, 2):
        rows.train_test_split(6, seed=number).save_to_disk(tmp_path / f"split{number}")
    alone = [pair.run(tmp_path / f"split{number}").scores for number in (1, 2)]
    both = pair.run(tmp_path, all_splits=True)
    assert both.scores == pytest.approx({key: (alone[0][key] + alone[1][key]) / 2 for key in both.scores})
