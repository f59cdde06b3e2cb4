import json
import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch

from cmc_eval import Result, probe
from tests.engine.probe_on_two_processes import SIZES
from tests.tiny import tinted_data, tiny_encoder, write_class_folders
from tests.torchrun import run_on_two_processes


@pytest.fixture(autouse=True)
def one_thread():
    """As in the other processes: a bare module's cache key holds its exact output."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_same_shards(first, second):
    names = sorted(path.relative_to(first) for path in first.glob("features/*/*.npy"))
    assert names and names == sorted(path.relative_to(second) for path in second.glob("features/*/*.npy"))
    for name in names:
        np.testing.assert_allclose(np.load(first / name), np.load(second / name), atol=1e-6)


@pytest.mark.slow
def test_two_processes_share_the_work_and_give_the_scores_of_one(tmp_path):
    write_class_folders(tmp_path / "files", tinted_data(12, 6))
    run_on_two_processes("tests.engine.probe_on_two_processes", tmp_path)
    alone = probe(tiny_encoder(), tinted_data(**SIZES), layers="all", device="cpu", cache_dir=tmp_path / "alone")
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    together = Result.load(tmp_path / "logreg")
    assert_same_shards(tmp_path / "cache", tmp_path / "alone")
    assert (len(first["logreg_shards"]), len(second["logreg_shards"])) == (8, 6)
    assert not set(first["shards"]) & set(second["shards"])
    assert together.layers == alone.layers and first["scores"] == second["scores"] == alone.scores
    assert (first["saves"], second["saves"], together.device["processes"]) == (1, 0, 2)
    assert len(first["hashed"]) == len(set(first["hashed"])) == 18 and not second["hashed"]
    assert first["head"] == second["head"] and first["cmc"]["top1_accuracy"] > 0.9


def test_extraction_killed_while_writing_resumes(tmp_path):
    def run(cache):
        return probe(tiny_encoder(), tinted_data(**SIZES), l2=0.1, device="cpu", cache_dir=tmp_path / cache)

    def dies_in_the_third_shard():
        calls = iter(range(100))
        os.fsync = lambda descriptor: next(calls) == 2 and os.kill(os.getpid(), signal.SIGKILL)
        run("killed")

    child = multiprocessing.get_context("fork").Process(target=dies_in_the_third_shard)
    child.start()
    child.join(120)
    assert child.exitcode == -signal.SIGKILL
    finished = {path: path.stat().st_ino for path in (tmp_path / "killed").glob("features/*/*.npy")}
    assert len(finished) == 2
    assert run("killed").layers == run("unbroken").layers
    assert {path: path.stat().st_ino for path in finished} == finished
    assert_same_shards(tmp_path / "killed", tmp_path / "unbroken")
