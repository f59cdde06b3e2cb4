import random

import datasets
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from transformers import Trainer, TrainerCallback, TrainingArguments

from cmc_eval import FrozenEncoder, InputError, load_dataset
from cmc_eval.data.draws import split_for_validation
from cmc_eval.engine.probe_callback import ProbeCallback
from tests.pretraining.tiny_runs import pictures, tiny_data, tiny_run


class SomeonesModel(nn.Module):
    """Draws on every global generator, and keeps one BatchNorm in eval mode."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.BatchNorm2d(8))

    def train(self, mode=True):
        super().train(mode).backbone[4].eval()
        return self

    def forward(self, x):
        return {"loss": (self.backbone(x) - random.random() - np.random.rand()).square().mean()}


def freeze(model):
    random.random(), np.random.rand(), torch.rand(1)
    return FrozenEncoder.from_module(model.backbone, image_size=8)


def someones_trainer(folder):
    torch.manual_seed(0)
    args = TrainingArguments(folder, max_steps=4, logging_steps=1, save_strategy="no", use_cpu=True)
    return Trainer(SomeonesModel(), args, train_dataset=[{"x": torch.randn(3, 8, 8)} for _ in range(16)])


def test_the_run_is_the_same_as_without_it_and_every_listener_hears_it(tmp_path):
    heard, modes = [], []

    class Listener(TrainerCallback):
        def on_log(self, args, state, control, logs, model, **unused):
            heard.extend((state.global_step, key) for key in logs if key == "loss" or key.startswith("probe"))
            modes.append((model.training, model.backbone[1].training, model.backbone[4].training))

    plain = someones_trainer(tmp_path)
    plain.train()
    probed = someones_trainer(tmp_path)
    probed.add_callback(Listener())
    probed.add_callback(ProbeCallback(probed, tiny_data(), every=2, encoder=freeze))
    probed.train()
    torch.testing.assert_close(probed.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    probe = "probe/output/top1_accuracy"
    assert heard == [(1, "loss"), (2, probe), (2, "loss"), (3, "loss"), (4, probe), (4, "loss")]
    assert set(modes) == {(True, True, False)}


@pytest.mark.parametrize(
    ("protocol", "peer"),
    [
        ("knn", KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))),
        ("logreg", make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.01 * 240), tol=1e-6, max_iter=1000))),
    ],
)
def test_the_score_is_scikit_learns_on_a_held_out_part_of_train(tmp_path, protocol, peer):
    train = load_dataset("digits")["train"].select(range(300))
    trainer = someones_trainer(tmp_path)
    trainer.add_callback(ProbeCallback(trainer, {"train": train}, every=4, encoder=freeze, protocol=protocol))
    trainer.train()

    encoder, labels = freeze(trainer.model), np.array(train["label"])
    features = encoder(encoder.preprocess(list(train["image"])))["output"].numpy()
    kept, held = split_for_validation(labels, None, 0)
    expected = peer.fit(features[kept], labels[kept]).score(features[held], labels[held])
    (score,) = (value for line in trainer.state.log_history for key, value in line.items() if key.startswith("probe"))
    assert score == pytest.approx(expected, abs=1.5 / len(held))


def test_pretrain_probes_a_cmc_model_without_changing_it(tmp_path):
    plain, probed = tiny_run(tmp_path / "plain"), tiny_run(tmp_path / "probed", probe_every=4)
    torch.testing.assert_close(probed.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert (tmp_path / "probed/training_log.json").read_text().count("probe/conv5/top1_accuracy") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": None}, "encoder=lambda model"),
        ({"encoder": lambda model: model}, "must return a FrozenEncoder"),
        ({"layers": "conv9"}, "Unknown layer"),
        ({"protocol": "svm"}, "knn, logreg"),
        ({"dataset": datasets.DatasetDict(test=pictures(8, 0))}, "train split with class labels"),
    ],
)
def test_bad_input_is_found_before_the_first_step(tmp_path, options, message):
    trainer = someones_trainer(tmp_path)
    with pytest.raises(InputError, match=message):
        trainer.add_callback(ProbeCallback(trainer, **{"dataset": tiny_data(), "encoder": freeze} | options))
        trainer.train()
    assert trainer.state.global_step == 0
