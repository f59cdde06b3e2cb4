import json
import os
import subprocess
import sys
from pathlib import Path

from cmc_eval import Result, retrieve
from tests.tasks.image_text_models import save_model
from tests.tasks.two_process_tasks import pairs


def test_two_processes_share_segmentation_and_retrieval_and_write_each_once(tmp_path):
    model = save_model(tmp_path / "clip", "clip")
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = subprocess.run(
        [sys.executable, *launch, "-m", "tests.tasks.two_process_tasks", str(tmp_path)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    segmented, retrieved = Result.load(tmp_path / "masks"), Result.load(tmp_path / "captions")
    assert [segmented.scores, retrieved.scores] == first[:2]
    assert segmented.device["processes"] == 2 and segmented.scores["mean_iou"] > 0.85
    assert retrieved.scores == retrieve(model, pairs(), device="cpu").scores
    assert not list(tmp_path.glob("*/previous"))
