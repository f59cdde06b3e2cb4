import json

import pytest
import torch

from cmc_eval import Result
from cmc_eval.core.runtime import processes
from tests.engine.pairs import PAIRS
from tests.engine.two_process_tasks import run_pair, save_convnext
from tests.image_text_models import save_model
from tests.torchrun import run_on_two_processes

TRAINED_TOGETHER = ("AugmentedSgd", "Attentive", "SegmentationHeads", "DepthBins")  # in other batches than alone


@pytest.mark.slow
def test_every_pair_gives_both_processes_the_result_of_one_and_writes_it_once(tmp_path):
    save_model(tmp_path / "clip", "clip")
    save_convnext(tmp_path / "convnext")
    run_on_two_processes("tests.engine.two_process_tasks", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second and len(first["predict"]) == 24
    assert not list(tmp_path.glob("runs/*/previous"))
    for pair in PAIRS:
        saved = Result.load(tmp_path / "runs" / str(pair))
        assert saved.device["processes"] == 2 and saved.scores == first[str(pair)]["scores"]
        if pair.name not in TRAINED_TOGETHER:
            assert saved.scores == pytest.approx(run_pair(pair, tmp_path).scores, abs=1e-3), pair


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_connect_by_a_backend_that_is_there(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(processes.distributed, "is_backend_available", lambda name: has_nccl or name != "nccl")
    assert processes._backend_for(torch.device("cuda", 1)) == backend
