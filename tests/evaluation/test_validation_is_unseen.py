"""No candidate learns from the items that it is judged on, for every pair of target and method."""

import datasets
import numpy as np
import pytest

from cmc_eval.evaluation import plans
from cmc_eval.methods.base import Ballot
from tests.evaluation.test_battery import TRUTH, VALIDATED, encoders, for_each, pair, with_other_truth  # noqa: F401

pytestmark = pytest.mark.usefixtures("undrawn_charts")

HELD = 12


@for_each([case for case in VALIDATED if case.media == "images"])
def test_the_truth_of_validation_items_changes_no_candidate(pair, monkeypatch):  # noqa: F811
    def last_rows(labels, *_):
        return np.split(np.arange(len(labels)), [len(labels) - HELD])

    def judge(ballot, *candidates):
        prediction = candidates[0].predict(ballot._plan.validation.without_truth())
        predictions.append(np.concatenate([np.ravel(part) for part in prediction]))
        return real_judge(ballot, *candidates)

    real_judge, firsts, data = Ballot.judge, [], pair.data()
    monkeypatch.setattr(plans, "split_for_validation", last_rows)
    monkeypatch.setattr(Ballot, "judge", judge)
    fitting, held = (data["train"].select(rows) for rows in last_rows(data["train"]))
    for validation in (held, with_other_truth(held, TRUTH.get(pair.target, pair.target))):
        predictions = []
        pair.run({"train": datasets.concatenate_datasets([fitting, validation]), "test": data["test"]})
        firsts.append(predictions[0])
    np.testing.assert_allclose(*firsts, atol=1e-6)
