import json

import pytest

from cmc_eval import Result, retrieve
from tests.engine.two_process_tasks import pairs
from tests.image_text_models import save_model
from tests.torchrun import run_on_two_processes


@pytest.mark.slow
def test_two_processes_share_segmentation_and_retrieval_and_write_each_once(tmp_path):
    model = save_model(tmp_path / "clip", "clip")
    run_on_two_processes("tests.engine.two_process_tasks", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    segmented, retrieved = Result.load(tmp_path / "masks"), Result.load(tmp_path / "captions")
    assert [segmented.scores, retrieved.scores] == first[:2]
    assert segmented.device["processes"] == 2 and segmented.scores["mean_iou"] > 0.85
    assert retrieved.scores == retrieve(model, pairs(), device="cpu").scores
    assert not list(tmp_path.glob("*/previous"))
