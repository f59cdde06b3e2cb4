"""An older run has, once it is opened, all that the readers expect of today's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cmc_eval import Result, compare
from cmc_eval.core.statistics import ScoreStatistics
from tests.report.made_up_runs import made_up_run

STORED = Path(__file__).parents[1] / "released" / "v1"
ALWAYS_PRESENT = {"baseline", "score_kinds", "default_pooling", "default_preprocessing", "interval_covers"}


@pytest.mark.parametrize("record", sorted(STORED.glob("*/result.json")), ids=lambda path: path.parent.name)
def test_a_sample_gains_what_it_lacked(record):
    result = Result.load(record)
    assert result.details.keys() >= ALWAYS_PRESENT and "storage" in result.device
    for key in result.scores:
        statistics = result.statistics[key]
        assert result.outcomes["unit"].max() + 1 == len(statistics.hits)
        assert statistics.cross_validated == ("folds" in result.details)


def test_a_format_1_record_that_was_saved_again_as_format_2_is_completed_too(tmp_path):
    record = json.loads((STORED / "run" / "result.json").read_text())
    (tmp_path / "result.json").write_text(json.dumps(record | {"format_version": 2, "findings": []}))
    shutil.copy(STORED / "run" / "outcomes.npz", tmp_path)
    assert Result.load(tmp_path).details == Result.load(STORED / "run").details
    assert compare([tmp_path, STORED / "run"]).pairs[0].verdict == "no difference"


@pytest.mark.usefixtures("undrawn_charts")
def test_statistics_learn_of_the_draws_that_only_the_record_stated(tmp_path):
    draws = [ScoreStatistics.of_items(np.arange(40) < right) for right in (20, 25, 30)]
    made_up_run("A", ScoreStatistics.mean_of(draws), protocol={"shots": 2, "seeds": 3}).save(tmp_path)
    assert Result.load(tmp_path).statistics["top1_accuracy"].draws == 3
