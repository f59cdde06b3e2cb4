import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.intervals import SETTINGS, simulate
from cmc_eval.results.tally import Tally


@pytest.mark.parametrize(("right", "count"), [(0, 1), (0, 20), (1, 20), (13, 20), (20, 20), (3601, 4000)])
def test_for_independent_items_it_is_clopper_and_pearsons(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="exact")
    assert Tally.of_items(np.arange(count) < right).interval() == pytest.approx(list(expected), abs=1e-6)


@pytest.mark.parametrize("name", [name for name, setting in SETTINGS.items() if setting.units <= 200])
def test_it_holds_the_truth_or_the_run_says_that_it_may_not(name):
    found = simulate(SETTINGS[name], 300, with_bootstrap=False)
    assert found.held_undoubted >= 0.93 or (math.isnan(found.held_undoubted) and found.doubted > 0.8)


@pytest.mark.parametrize(
    "name", ["1000 items, 50% right", "100 unequal groups, 80% right", "mIoU, 100 masks, 13 classes"]
)
def test_with_enough_units_it_is_not_doubted_and_not_much_wider_than_a_bootstrap(name):
    found = simulate(SETTINGS[name], 30)
    assert found.doubted == 0 and 1 < found.width < 1.4


def test_many_classes_in_one_or_two_masks_each():
    rng = np.random.default_rng(0)
    unions = np.zeros((40, 30), int)
    unions[:, :2] = 1000
    unions[rng.integers(40, size=(2, 28)), np.arange(2, 30)] = 100
    tally = Tally(rng.binomial(unions, 0.91), unions)
    low, high = tally.interval()
    assert low < tally.score < high and tally.doubt() == "many classes occur in only a few test items"
