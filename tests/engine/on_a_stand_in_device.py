"""Run by test_placement.py in a process of its own: every method and pre-training, on the CPU and on a stand-in."""

import numpy as np
import pytest
import torch

import cmc_eval
from cmc_eval.features import extraction
from tests import stand_in_device
from tests.applied import write_tiles
from tests.engine.test_battery import PAIRS, encoders, for_each, pair  # noqa: F401
from tests.pretraining.tiny_runs import tiny_data, tiny_run
from tests.rasters import write_banded_classes
from tests.stand_in_device import DEVICE, NAME
from tests.tiny import tinted_data, tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")


@pytest.fixture
def on_both(monkeypatch, tmp_path):
    monkeypatch.setenv("CMC_EVAL_CACHE", str(tmp_path / "cache"))

    def run(work):
        found = []
        for device in ("cpu", NAME):
            monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", device)  # Trainer finds a GPU by itself, but not this
            stand_in_device.calls.clear()
            found.append(work(device))
            assert bool(stand_in_device.calls["convolution"]) == (device == NAME)
        return found

    return run


def test_the_stand_in_refuses_what_cuda_refuses():
    there, here = torch.ones(2, device=DEVICE), torch.ones(2)
    for mistake in (lambda: there + here, lambda: here[there.long()], lambda: torch.cat([here, there]), there.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    assert (there[here.long()] * torch.tensor(3.0)).tolist() == [3, 3]


@for_each(PAIRS)
def test_a_method(pair, on_both, tmp_path):  # noqa: F811
    data = pair.data()
    here, there = on_both(lambda device: pair.run(data, device=device, out=tmp_path / device))
    assert there.device["type"] == NAME
    assert there.scores == pytest.approx(here.scores, rel=0.01, abs=0.01)
    assert there.probe is None or there.probe.device.type == "cpu"


@pytest.mark.parametrize("options", [{"target": "none"}, {"storage": "fp16"}, {"shots": 2}])
def test_a_rewritten_encoder(on_both, monkeypatch, options):
    monkeypatch.setattr(extraction, "_WORTH_REWRITING", 0)
    here, there = on_both(lambda device: cmc_eval.probe(tiny_encoder(), tinted_data(), device=device, **options))
    assert there.scores == pytest.approx(here.scores, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"protocol": "mil", "epochs": 2}])
def test_predict(on_both, tmp_path, options):
    table = write_tiles(tmp_path / "data")
    result = cmc_eval.probe(tiny_encoder(), table, device="cpu", cache_dir=tmp_path / "other", **options)
    here, there = on_both(lambda device: cmc_eval.predict(result, table, device=device))
    np.testing.assert_allclose(there["ill"], here["ill"], atol=1e-3)
    assert result.probe.device.type == "cpu"


def test_bands(on_both, tmp_path):
    data = write_banded_classes(tmp_path / "data")
    here, there = on_both(lambda device: cmc_eval.probe(tiny_encoder(), data, bands=[5, 2, 1], device=device))
    assert there.scores == pytest.approx(here.scores, rel=0.01, abs=0.01)


def test_the_audit(on_both):
    here, there = on_both(lambda device: cmc_eval.audit(tiny_encoder(), tinted_data(tint=10), device=device))
    np.testing.assert_allclose(there.near_duplicates["similarity"], here.near_duplicates["similarity"], atol=1e-3)
    assert there.label_suspects["id"][:3].tolist() == here.label_suspects["id"][:3].tolist()


@pytest.mark.parametrize("negatives", ["batch", "bank"])
def test_pre_training_with_its_probe(on_both, tmp_path, negatives):
    def trained(device):
        options = {"negatives": negatives, "epochs": 1, "probe_every": 2, "learning_rate": 0.001, "device": device}
        tiny_run(tmp_path / device, **options)
        cmc_eval.probe(tmp_path / device, tiny_data(), device=device, l2=0.1)
        return torch.cat([each.flatten() for each in cmc_eval.CMCModel.from_pretrained(tmp_path / device).parameters()])

    np.testing.assert_allclose(*(each.detach() for each in on_both(trained)), atol=1e-3)
