"""What the manual says that each protocol does, checked from outside on generated data."""

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from torch.optim.optimizer import register_optimizer_step_post_hook

from cmc_eval import FrozenEncoder, probe
from tests import mask_scenes
from tests.planted import planted
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder


def overlapping_classes(count, spread):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    return 10 + rng.normal(size=(count, 6)) + spread * rng.normal(size=(3, 6))[labels], labels


def test_knn_keeps_the_k_that_is_best_on_validation_and_searches_all_of_train():
    features, labels = overlapping_classes(700, 1.0)
    encoder, data = planted(features, labels, train=range(300), validation=range(300, 500), test=range(500, 700))

    def predicted(k, rows, bank=slice(300)):
        voter = KNeighborsClassifier(k, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
        return voter.fit(features[bank], labels[bank]).predict(features[rows])

    accuracies = {k: (predicted(k, slice(300, 500)) == labels[300:500]).mean() for k in (10, 20, 100, 200)}
    result = probe(encoder, data, protocol="knn")
    assert accuracies[result.protocol["k"]] == max(accuracies.values()) > min(accuracies.values()) + 0.1
    result = probe(encoder, {"train": data["train"], "test": data["test"]}, protocol="knn")
    np.testing.assert_array_equal(result.outcomes["prediction"], predicted(result.protocol["k"], slice(500, 700)))


def test_logreg_is_refitted_on_all_of_train():
    features, labels = overlapping_classes(200, 0.7)
    result = probe(*planted(features, labels, train=range(100), test=range(100, 200)))
    scaled = StandardScaler().fit(features[:100]).transform(features)
    reference = LogisticRegression(C=1 / (100 * result.protocol["l2"]), tol=1e-9, max_iter=5000)
    expected = reference.fit(scaled[:100], labels[:100]).predict_proba(scaled[100:]).max(axis=1)
    np.testing.assert_allclose(result.outcomes["confidence"], expected, atol=5e-3)


SEEN = []


class Watching(torch.nn.Module):
    def forward(self, images):
        SEEN.append(images.clone())
        return images


def test_cmc_trains_on_new_crops_and_flips_and_scores_on_the_centre():
    def ramps(count, first):
        """Red rises from left to right, and blue tells the images apart."""
        pixels = np.zeros((count, 32, 32, 3), np.uint8)
        pixels[..., 0], pixels[..., 2] = 8 * np.arange(32), first + np.arange(count)[:, None, None]
        return datasets.Dataset.from_dict({"image": list(map(Image.fromarray, pixels)), "label": np.arange(count) % 2})

    encoder = FrozenEncoder.from_module(Watching(), image_size=8, mean=(0, 0, 0), std=(1, 1, 1))
    SEEN.clear()
    probe(encoder, {"train": ramps(20, 0), "test": ramps(6, 100)}, protocol="cmc", epochs=3, train_batch_size=16)
    trained = torch.cat([batch for batch in SEEN if len(batch) == 16])
    [scored] = [batch for batch in SEEN if len(batch) == 6]
    rises = [batch[:, 0, 0, -1] - batch[:, 0, 0, 0] for batch in (trained, scored)]
    assert len(trained) == 48 and 12 < (rises[0] < 0).sum() < 36
    assert len(rises[0].abs().unique()) > 24 and rises[0].abs().min() < 0.5
    assert rises[1].tolist() == pytest.approx([28 * 8 / 255] * 6, abs=0.02)


def test_cmcs_rate_falls_to_a_fifth_three_times():
    rates = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])):
        probe(tiny_encoder(), tinted_data(30, 6), protocol="cmc", epochs=12, learning_rates=[1.0])
    assert rates == pytest.approx([1] * 6 + [0.2] * 2 + [0.04] * 2 + [0.008] * 2)


def test_cmcs_test_crop_is_224_of_256_whatever_the_encoders_own(tmp_path):
    data = tinted_data(18, 3)
    options = {"protocol": "cmc", "epochs": 1, "learning_rates": [0.001], "layers": "block1"}
    result = probe(save_tiny_vit(tmp_path), {**data, "train": tinted_data(24, 3)["train"]}, **options)
    assert (result.encoder["preprocessing"]["resize"], result.encoder["preprocessing"]["crop"]) == (256, [224, 224])
    crops = [row["image"].resize((307, 256), Image.BILINEAR).crop((41, 16, 265, 240)) for row in data["test"]]
    logits = result.probe(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)).logits.detach()
    np.testing.assert_allclose(result.outcomes["confidence"], logits.softmax(1).amax(1), atol=2e-3)


def test_segmentation_keeps_its_best_epoch():
    steps = iter(range(1, 100))

    def ruins_the_last_epoch(optimizer, *_):
        if next(steps) == 16:
            for parameter in (each for group in optimizer.param_groups for each in group["params"]):
                parameter.data.neg_()

    with register_optimizer_step_post_hook(ruins_the_last_epoch):
        result = probe(mask_scenes.tiny_encoder(), mask_scenes.scene_data(), layers="0", **mask_scenes.QUICK)
    assert next(steps) == 17 and result.protocol["epoch"] < 4 and result.scores["mean_iou"] > 0.8
    image, mask = (mask_scenes.scenes(1, 1)[column][0] for column in ("image", "mask"))
    assert (result.probe.segment(image) == np.asarray(mask)).sum() == result.outcomes["intersection"][0].sum()
