"""attentive, mieb, and the cmc protocol after a kill."""

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from transformers import pipeline

from cmc_eval import AttentiveProbe, FrozenEncoder, Selection, probe
from cmc_eval.engine.folds import plan_fits
from cmc_eval.engine.run import prepare_run
from tests.applied import write_features
from tests.encoders.test_video_models import saved
from tests.planted import planted
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder


def needles(count, seed):
    """One patch of 36 has a bright blue channel, and its red tells the class. The others are any red and green."""
    rng = np.random.default_rng(seed)
    labels, patches = np.arange(count) % 4, rng.integers(0, [256, 256, 100], (count, 36, 3))
    patches[np.arange(count), rng.integers(36, size=count)] = np.stack(
        [255 * (labels % 2), 255 * (labels // 2), 0 * labels + 255], 1
    )
    images = patches.reshape(count, 6, 6, 3).repeat(4, 1).repeat(4, 2).astype(np.uint8)
    return datasets.Dataset.from_dict({"image": [*map(Image.fromarray, images)], "label": labels})


def test_attention_finds_the_one_patch_that_a_mean_drowns():
    torch.manual_seed(0)
    encoder = FrozenEncoder.from_module(torch.nn.Conv2d(3, 16, 4, 4), image_size=24)
    data = {"train": needles(400, 0), "test": needles(200, 1)}
    attentive, mean = probe(encoder, data, protocol="attentive"), probe(encoder, data, pooling="mean")
    assert attentive.scores["top1_accuracy"] > max(mean.scores["top1_accuracy"] + 0.2, 0.9)


def test_the_saved_attentive_probe_is_a_pipeline(tmp_path):
    data = tinted_data(60, 12, 15)
    result = probe(save_tiny_vit(tmp_path / "vit"), data, protocol="attentive", epochs=3, out=tmp_path / "run")
    found = [
        own[0] for own in pipeline("image-classification", model=str(tmp_path / "run/probe"))(data["test"]["image"][:])
    ]
    assert [each["label"] for each in found] == data["test"].features["label"].int2str(result.outcomes["prediction"])
    assert [each["score"] for each in found] == pytest.approx(result.outcomes["confidence"], abs=1e-4)
    assert result.layers[0]["tokens"] == 5 and isinstance(result.probe, AttentiveProbe)


def test_a_video_models_tokens_are_those_of_every_moment(tmp_path):
    model, _ = saved(tmp_path, "vivit")
    encoder = FrozenEncoder.from_pretrained(tmp_path)
    clips = encoder.example_input(2)
    expected = model.eval()(clips.unflatten(0, (2, -1))).last_hidden_state
    torch.testing.assert_close(encoder.tokens(clips)["block2"], expected.detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("classes", [2, 5])
def test_mieb_is_a_plain_script_draw_by_draw(classes):
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(classes - 1, size=440), [classes - 1] * 10)[
        rng.permutation(450)
    ]  # one has under 16
    features = (3 * rng.normal(size=(450, 12)) + 4 * np.eye(12)[labels] + 5).astype(np.float32)
    result = probe(*planted(features, labels, train=range(300), test=range(300, 450)), protocol="mieb")
    order, expected = np.arange(300), []
    for _ in range(5):
        np.random.seed(42)
        np.random.shuffle(order)
        kept = []
        for row in order:
            if sum(labels[kept] == labels[row]) < 16:
                kept.append(row)
        expected.append(
            LogisticRegression(max_iter=100).fit(features[kept], labels[kept]).score(features[300:], labels[300:])
        )
    assert [run["scores"]["top1_accuracy"] for run in result.spread["runs"]] == expected
    assert result.scores["top1_accuracy"] == pytest.approx(np.mean(expected)) and result.protocol["shots"] == 16


def test_mieb_draws_the_benchmarks_rows():
    encoder, data = planted(np.zeros((5001, 1)), np.arange(5001) % 10, train=range(5000), test=[5000])
    first, second, *_ = plan_fits(prepare_run("probe", encoder, data, {"protocol": "mieb"}))[0]
    assert [each[0].train.rows[:3].tolist() for each in (first, second)] == [
        [1501, 2586, 2653],
        [2115, 1940, 641],
    ]


def test_mieb_scores_alike_on_any_number_of_threads(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 10
    features = 3 + rng.normal(size=(400, 384)) + 0.2 * rng.normal(size=(10, 384))[labels]
    halves = {"train": slice(200), "test": slice(200, None)}
    write_features(tmp_path, {name: (features[rows], {"label": labels[rows]}) for name, rows in halves.items()})
    scores = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            scores.append(probe("precomputed", tmp_path, protocol="mieb").scores)
    assert scores[0] == scores[1]


@pytest.mark.parametrize("is_cut", [False, True])
def test_cmc_goes_on_after_a_kill_as_if_there_had_been_none(tmp_path, monkeypatch, is_cut):
    data, offer, epochs = tinted_data(60, 24, 15), Selection.offer, []
    options = {"protocol": "cmc", "epochs": 5, "learning_rates": [0.01, 0.1], "train_batch_size": 16, "layers": "all"}
    whole = probe(tiny_encoder(), data, **options)

    def watched(kill_at):
        def watching(selection, candidate):
            if candidate.params["epoch"] == kill_at:
                raise KeyboardInterrupt
            epochs.append(candidate.params["epoch"])
            return offer(selection, candidate)

        monkeypatch.setattr(Selection, "offer", watching)
        epochs.clear()
        return probe(tiny_encoder(), data, cache_dir=tmp_path, **options)

    with pytest.raises(KeyboardInterrupt):
        watched(4)
    if is_cut:
        max(tmp_path.glob("training/*/checkpoint-*"), key=lambda path: int(path.name[11:])).joinpath(
            "optimizer.pt"
        ).write_bytes(b"")
    resumed = watched(None)
    assert epochs[2:] == [epoch for epoch in range(3 if is_cut else 4, 6) for _ in range(4)]  # after each layer's best
    assert resumed.layers == whole.layers and not list(tmp_path.glob("training/*/checkpoint-*"))
    torch.testing.assert_close(resumed.probe.heads.state_dict(), whole.probe.heads.state_dict(), rtol=0, atol=0)
