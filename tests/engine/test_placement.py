"""Devices, and the settings of others that could change a run's arithmetic."""

import inspect
import multiprocessing
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainingArguments

import cmc_eval
from cmc_eval.cmc.pretraining.trainer import ContrastiveTrainer
from cmc_eval.core.runtime import machine, workers
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.engine.run import start_runtime
from cmc_eval.methods.resuming import ResumingTrainer
from tests.engine.test_battery import PAIRS, encoders, for_each, pair  # noqa: F401
from tests.pretraining.tiny_runs import tiny_run
from tests.rasters import write_banded_classes
from tests.tiny import tinted_data, tiny_encoder


@pytest.mark.slow
def test_every_method_and_pre_training_on_a_stand_in_device():
    script = Path(__file__).with_name("on_a_stand_in_device.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.gpu
@for_each(PAIRS)
def test_a_method_on_cuda_agrees_with_the_cpu(pair):  # noqa: F811
    here, there = (pair.run(pair.data(), device=device, precision="fp32") for device in ("cpu", "cuda"))
    assert there.scores == pytest.approx(here.scores, rel=0.05, abs=0.05)


@pytest.mark.gpu
def test_bands_their_predictions_and_their_audit_on_cuda_agree_with_the_cpu(tmp_path):
    data = write_banded_classes(tmp_path / "data")
    found = []
    for device in ("cpu", "cuda"):
        machine_options = {"device": device, "precision": "fp32"}
        result = cmc_eval.probe(tiny_encoder(), data, bands=[5, 2, 1], l2=0.01, **machine_options)
        audit = cmc_eval.audit(tiny_encoder(), data, bands=[5, 2, 1], **machine_options)
        probabilities = cmc_eval.predict(result, data / "test", **machine_options)["b"]
        found.append([*result.scores.values(), *probabilities, *audit.near_duplicates["similarity"][:5]])
    np.testing.assert_allclose(*found, atol=0.01)


def test_the_callers_autocast_and_matmul_precision_change_nothing_and_are_kept(encoders, tmp_path):  # noqa: F811
    def run(cache):
        return cmc_eval.probe(encoders["probe"], tinted_data(tint=15), cache_dir=tmp_path / cache).outcomes

    plain = run("plain")
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            np.testing.assert_equal(run("lowered"), plain)
            assert torch.is_autocast_enabled("cpu") and torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_tf32_is_off_during_a_run_by_either_of_torchs_switches(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    before = torch.backends.cudnn.conv.fp32_precision
    with full_float32():
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert (torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision) == ("tf32", before)
    assert torch.backends.cudnn.allow_tf32


def test_the_mixed_precision_of_accelerate_launch_is_not_taken_up(tmp_path, monkeypatch):
    plain = tiny_run(tmp_path / "plain", epochs=1).state_dict()
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    torch.testing.assert_close(tiny_run(tmp_path / "launched", epochs=1).state_dict(), plain, rtol=0, atol=0)


@pytest.fixture
def cuda_card(monkeypatch):
    """Runtime takes it for a CUDA card, and is told whether that has bf16."""

    def install(has_bf16):
        monkeypatch.setattr(machine, "_choose_device", lambda *_: torch.device("cuda", 0))
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)

    return install


@pytest.mark.parametrize(
    ("has_bf16", "options", "expected"),
    [
        (True, {}, "bf16"),
        (False, {}, "fp32"),
        (False, {"precision": "fp16"}, "fp16"),
        (True, {"target": "none"}, "fp32"),
        (True, {"target": "none", "precision": "bf16"}, "bf16"),
    ],
)
def test_the_default_precision_on_cuda(cuda_card, has_bf16, options, expected):
    cuda_card(has_bf16)
    assert start_runtime({"workers": 0, **options}).precision == expected


def test_the_monitor_measures_rankme_in_float32(cuda_card):
    monitors = [cmc_eval.ProbeMonitor(tinted_data(30, 3), scores=scores) for scores in (None, "top1_accuracy")]
    cuda_card(True)
    assert [monitor._runtime(torch.nn.Identity()).precision for monitor in monitors] == ["fp32", "bf16"]


@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}, {"storage": "fp16"}], ids=str)
def test_rankme_in_16_bits_has_a_caveat(options, undrawn_charts):
    result = cmc_eval.probe(tiny_encoder(), tinted_data(30, 3), target="none", **options)
    assert any(finding.code == "rankme_in_16_bits" for finding in result.findings) == bool(options)


def test_free_memory_counts_what_torch_has_cached(monkeypatch):
    for name, value in {"mem_get_info": (1, 80), "memory_reserved": 70, "memory_allocated": 10}.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    assert machine.free_memory(torch.device("cuda")) == 61


@pytest.mark.parametrize(
    ("method", "megabytes", "program", "expected", "advice"),
    [
        ("fork", 8192, "mine.py", 15, None),
        ("fork", 64, "mine.py", 0, "--shm-size"),
        ("fork", 512, "mine.py", 4, "--shm-size"),
        ("spawn", 8192, "mine.py", 0, "__main__"),
        ("spawn", 8192, "bin/cmc-eval", 15, None),
        ("forkserver", 8192, "site-packages/cmc_eval/__main__.py", 15, None),
        ("forkserver", 8192, "mine/__main__.py", 0, "__main__"),
    ],
)
def test_no_more_workers_than_can_start(monkeypatch, caplog, tmp_path, method, megabytes, program, expected, advice):
    usage = shutil.disk_usage(tmp_path)._replace(free=megabytes << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(workers, "_SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    monkeypatch.setattr(sys, "argv", [program])
    assert workers.default_workers(1) == expected
    assert advice in caplog.text if advice else not caplog.text


@pytest.mark.parametrize("ours", [ContrastiveTrainer, ResumingTrainer])
def test_trainer_still_has_and_calls_the_private_methods_that_we_override(ours):
    overridden = {"_get_train_sampler", "_load_from_checkpoint", "save_model"} & vars(ours).keys()
    for name in overridden:
        assert inspect.getsource(Trainer).count(f"self.{name}") > 0
        theirs, own = (list(inspect.signature(getattr(each, name)).parameters) for each in (Trainer, ours))
        assert own == theirs
    assert len(overridden) >= 2


def test_trainer_still_takes_its_number_of_gpus_from_the_field_that_we_set(tmp_path):
    arguments = TrainingArguments(tmp_path, per_device_train_batch_size=4, use_cpu=True)
    arguments._n_gpu = 3
    assert (arguments.n_gpu, arguments.train_batch_size) == (3, 12)
