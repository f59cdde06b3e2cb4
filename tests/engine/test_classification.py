import datasets
import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

from cmc_eval import FrozenEncoder, InputError, LinearProbe, probe
from cmc_eval.features.extraction import Extractor
from tests.tiny import TinyNet, tinted_data, tinted_split, tiny_encoder

DATA = tinted_data(120, 60, tint=15)
PROTOCOLS = [{}, {"protocol": "knn"}, {"protocol": "cmc", "epochs": 3, "train_batch_size": 32}]
each_protocol = pytest.mark.parametrize("options", PROTOCOLS, ids=["logreg", "knn", "cmc"])


def relabelled(split, labels):
    return split.remove_columns("label").add_column("label", labels, feature=split.features["label"])


def choices(result):
    return result.selected_layer, result.protocol, [(layer["chosen"], layer["validation"]) for layer in result.layers]


@each_protocol
def test_test_labels_choose_nothing(options):
    honest = probe(tiny_encoder(), DATA, layers="all", **options)
    state = torch.get_rng_state()
    shuffled = relabelled(DATA["test"], np.random.default_rng(0).permutation(DATA["test"]["label"]))
    misled = probe(tiny_encoder(), {**DATA, "test": shuffled}, layers="all", **options)
    assert choices(misled) == choices(honest)
    np.testing.assert_array_equal(misled.outcomes["confidence"], honest.outcomes["confidence"])
    assert honest.scores["top1_accuracy"] > misled.scores["top1_accuracy"] + 0.1
    assert torch.equal(torch.get_rng_state(), state)


def test_the_layer_is_the_best_on_validation_even_where_test_disagrees():
    class OneChannel(torch.nn.Module):
        def __init__(self, channel):
            super().__init__()
            self.channel = channel

        def forward(self, images):
            return images[:, self.channel].mean(dim=(1, 2))[:, None]

    class RedAndGreen(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.red, self.green = OneChannel(0), OneChannel(1)

        def forward(self, images):
            return self.red(images) + self.green(images)

    def without(label, seed):
        return tinted_split(60, seed).filter(lambda each: each not in label, input_columns="label")

    data = {"train": tinted_split(90, 0), "validation": without([1, 2], 1), "test": without([0, 2], 2)}
    result = probe(FrozenEncoder.from_module(RedAndGreen(), ["red", "green"], image_size=16), data, layers="all")
    red, green = (layer["test"]["top1_accuracy"] for layer in result.layers)
    assert result.selected_layer == "red" and result.scores["top1_accuracy"] == red < green
    assert result.protocol["validation"] == {"source": "validation split", "size": 20}


@pytest.mark.parametrize("options", PROTOCOLS[::2], ids=["logreg", "cmc"])
def test_the_score_is_that_of_the_saved_probe_on_one_centre_crop(tmp_path, options):
    result = probe(tiny_encoder(), DATA, layers="all", out=tmp_path, **options)
    model = LinearProbe.from_pretrained(tmp_path / "probe", encoder=TinyNet())
    crops = np.stack([row["image"].resize((19, 16)).crop((2, 0, 18, 16)) for row in DATA["test"]])
    confidence, predicted = model(torch.from_numpy(crops).permute(0, 3, 1, 2)).logits.detach().softmax(1).max(1)
    np.testing.assert_allclose(result.outcomes["confidence"], confidence, atol=0.01)
    assert result.scores["top1_accuracy"] == (predicted.numpy() == np.array(DATA["test"]["label"])).mean()


@each_protocol
def test_an_encoder_that_changes_during_the_run_gives_no_score(tmp_path, options):
    class Drifts(TinyNet):
        def forward(self, images):
            self.late[2].running_mean += 0.01 * (len(images) > 2)
            return super().forward(images)

    encoder = FrozenEncoder.from_module(Drifts(), "late", image_size=16)
    with pytest.raises(InputError, match="not frozen"):
        probe(encoder, DATA, out=tmp_path / "run", cache_dir=tmp_path, **options)
    assert not (tmp_path / "run").exists()
    assert not list(tmp_path.glob("features/*/*.npy"))


def test_few_shot_sees_only_its_shots(tmp_path, monkeypatch):
    encoded, extract = {}, Extractor.extract

    def counting(self, dataset, name, rows, digests):
        encoded[name] = len(rows)
        return extract(self, dataset, name, rows, digests)

    monkeypatch.setattr(Extractor, "extract", counting)
    result = probe(tiny_encoder(), DATA, shots=2, layers="all")
    draws = [run["scores"]["top1_accuracy"] for run in result.spread["runs"]]
    assert len(draws) == 5 and len(set(draws)) > 1
    assert result.scores["top1_accuracy"] == pytest.approx(np.mean(draws))
    assert result.spread["std"]["top1_accuracy"] == pytest.approx(np.std(draws, ddof=1))
    assert (result.selected_layer, result.protocol["validation"], result.protocol["l2"]) == ("late", None, 0.01)
    assert encoded.keys() == {"train", "test"} and 6 < encoded["train"] <= 30


def test_more_seeds_add_a_spread_and_change_nothing_else():
    options = PROTOCOLS[2] | {"epochs": 1, "learning_rates": [0.01]}
    once, twice, second = (probe(tiny_encoder(), DATA, **options, **more) for more in ({}, {"seeds": 2}, {"seed": 1}))
    assert once.spread is None and twice.scores == once.scores != second.scores
    assert [run["scores"] for run in twice.spread["runs"]] == [once.scores, second.scores]


def test_a_head_that_diverges_drops_out():
    options = PROTOCOLS[2] | {"epochs": 6}
    result = probe(tiny_encoder(), DATA, **options, learning_rates=[0.1, 3e38])
    assert result.protocol["learning_rate"] == 0.1 and any("diverged" in note for note in result.notes)


def test_validation_is_scored_when_the_test_labels_are_withheld():
    data = {"train": DATA["train"], "val": tinted_split(21, 5), "test": relabelled(DATA["test"], [-1] * 60)}
    result = probe(tiny_encoder(), data)
    assert (result.dataset["test_size"], result.protocol["validation"]) == (21, {"source": "part of train", "size": 24})


@each_protocol
def test_a_class_missing_from_train_counts_as_wrong_and_is_named(options):
    data = tinted_data(60, 30)
    result = probe(tiny_encoder(), {**data, "train": data["train"].filter(lambda row: row["label"] != 0)}, **options)
    assert 0.5 < result.scores["top1_accuracy"] <= result.scores["top5_accuracy"] == pytest.approx(2 / 3)
    assert any("'red'" in note for note in result.notes)


def test_training_items_that_are_copied_into_test_leave_train():
    test = datasets.concatenate_datasets([DATA["test"], DATA["train"].select([3, 4])])
    facts = probe(tiny_encoder(), {**DATA, "test": test}).dataset
    assert (facts["train_size"], facts["test_size"]) == (len(DATA["train"]) - 2, 62)


def test_a_fixed_strength_needs_no_validation():
    data = tinted_data(3, 6)
    with pytest.raises(InputError, match=r"too small to validate on.*--l2"):
        probe(tiny_encoder(), data)
    result = probe(tiny_encoder(), data, l2=0.1, layers="all")
    assert result.selected_layer == "late" and "no validation" in result.protocol["layer_choice"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"train": DATA["train"]}, {}, "no labelled test split"),
        ({"test": DATA["test"]}, {}, "no labelled train split"),
        ({**DATA, "train": DATA["train"].select([0, 3, 6])}, {}, "one class only, 'red'"),
        ({**DATA, "test": relabelled(DATA["test"], [0, -1] * 30)}, {}, "Row 1 of the test split has no label"),
        (DATA, {"layers": "erly"}, "Did you mean 'early'"),
        (DATA, {"layer": "all"}, "Did you mean 'layers'"),
        (DATA, {"pooling": "cls"}, "no class token"),
        (DATA, {"shots": 41}, "40 training items"),
        (DATA, {"shots": 0}, "at least 1"),
        (DATA, {"l2": float("nan")}, "above 0"),
        (DATA, {"epochs": 3}, "--epochs does not apply"),
        (DATA, {"protocol": "knn", "l2": 1}, "--l2 does not apply"),
        (DATA, {"frames": 4}, "holds no video"),
        (DATA, {"device": "tpu"}, "Unknown device"),
        (DATA, {"out": __file__}, "is a file"),
    ],
)
def test_bad_input_is_refused_before_any_extraction(tmp_path, data, options, message):
    with pytest.raises(InputError, match=message):
        probe(tiny_encoder(), data, cache_dir=tmp_path, **options)
    assert not (tmp_path / "features").exists()


def test_resnet18_on_real_stl10(real_data):
    data = datasets.load_dataset(str(real_data / "stl10_parquet"))
    data = {"train": data["train"].select(range(500)), "test": data["test"].select(range(300))}
    result = probe("timm/resnet18.a1_in1k", data, image_size=96, layers="stem,last")
    stem, last = (layer["test"]["top1_accuracy"] for layer in result.layers)
    assert stem < 0.55 and last > 0.8 and result.selected_layer == "stage4"
    logits = result.probe(result.probe.encoder.preprocess(list(data["test"]["image"]))).logits.detach()
    assert result.scores["top5_accuracy"] == top_k_accuracy_score(data["test"]["label"], logits, k=5)


@pytest.mark.gpu
@each_protocol
def test_cuda_scores_as_the_cpu_does(options):
    on_cpu, on_gpu = (probe(tiny_encoder(), tinted_data(), device=device, **options) for device in ("cpu", "cuda"))
    assert on_gpu.device["type"] == "cuda"
    assert on_gpu.scores == pytest.approx(on_cpu.scores, abs=0.05)
