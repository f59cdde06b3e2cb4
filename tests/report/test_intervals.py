from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation import bold, functions, sampling, training
from benchmarks.simulation.coverage import simulate
from cmc_eval.core.differences import holm, paired_difference, swap_test
from cmc_eval.core.statistics import ScoreStatistics


@pytest.mark.parametrize(("right", "count"), [(0, 1), (0, 20), (1, 20), (13, 20), (20, 20), (3601, 4000)])
def test_for_independent_items_it_is_clopper_and_pearsons(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="exact")
    assert ScoreStatistics.of_items(np.arange(count) < right).interval() == pytest.approx(list(expected), abs=1e-6)


COVERED = [
    sampling.SCORES["5 groups, 95% right"],
    sampling.SCORES["8 unequal groups, 80% right"],
    sampling.SCORES["per-class accuracy, 2 items beside 500"],
    sampling.SCORES["mIoU, 30 masks, 13 classes and 7 unused"],
    sampling.SCORES["MAE, 10 items, skewed errors"],
    sampling.DIFFERENCES["50 items, 1% and 0.2% differ"],
    sampling.DIFFERENCES["25 groups, 99% and 93% right"],
    sampling.DIFFERENCES["per-class accuracy, 20 classes of 1 to 100 items"],
    sampling.DIFFERENCES["mIoU, 40 masks, 30 classes, most rare"],
    sampling.DIFFERENCES["RMSE, 10 items, one run far better"],
    sampling.DIFFERENCES["mAP near 1, 50 items, 5 tags"],
    functions.SCORES["AUROC, 400 items, 5% positive"],
    training.SCORES["5 folds, 200 items of noise"],
    training.Draws(training.World(10, (3.5, 3.5), own_noise=0), shots=1, draws=2, test_size=1000),
]


@pytest.mark.parametrize("setting", COVERED)
def test_what_is_printed_holds_the_truth(setting):
    """A few of the settings, on so few runs that 95% can come out as 92%. benchmarks/intervals.py has them all."""
    assert simulate(setting, 200).held >= 0.92


@pytest.mark.parametrize("name", ["mIoU, 30 masks, 13 classes", "mIoU, 30 masks, 5 classes in most"])
def test_a_paired_interval_is_not_much_wider_than_a_bootstraps(name):
    found = simulate(sampling.DIFFERENCES[name], 50, with_bootstrap=True)
    assert found.withheld == 0 and 1 < found.width_ratio < 1.5


@pytest.mark.parametrize(
    "setting", [sampling.Sampled(sampling.masks(30, 2.0, 0.9), 30), sampling.SCORES["RMSE, 5 items, skewed errors"]]
)
def test_an_interval_is_withheld_where_it_would_not_hold(setting):
    found = simulate(setting, 100)
    assert found.withheld > 0.95 and found.held_regardless < 0.93


def test_where_draws_vary_most_the_interval_is_students_over_them():
    rng, accuracies = np.random.default_rng(0), [0.875, 0.826, 0.872, 0.880, 0.876]
    luck = rng.random(50_000)
    tally = replace(
        ScoreStatistics.mean_of([ScoreStatistics.of_items(luck < accuracy) for accuracy in accuracies]), draws=5
    )
    expected = stats.ttest_1samp([draw.score for draw in tally.by_draw()], 0).confidence_interval()
    low, high = tally.interval()
    assert high == pytest.approx(expected.high, abs=0.001) and 0.8 < low < min(accuracies) < expected.low


def test_the_swap_test_is_scipys_permutation_test():
    first, second = sampling.masks(6, 1.0, 0.55, 0.45, size=9)(np.random.default_rng(3))

    def difference(*rows):
        hits, totals = np.vstack([first.hits, second.hits]), np.vstack([first.totals, second.totals])
        return (
            ScoreStatistics(hits[rows[0]], totals[rows[0]]).score
            - ScoreStatistics(hits[rows[1]], totals[rows[1]]).score
        )

    exact = stats.permutation_test([np.arange(9), np.arange(9, 18)], difference, permutation_type="samples").pvalue
    assert swap_test(first, second) == pytest.approx(exact, rel=0.25)


def test_a_p_value_is_under_five_percent_where_the_interval_excludes_zero():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(60):
        difference = paired_difference(*sampling.DIFFERENCES["100 items, 20% and 10% differ"].sample(rng))
        low, high = difference.interval()
        verdicts.add((difference.p_value() < 0.05, low > 0 or high < 0))
    assert verdicts == {(True, True), (False, False)}


def test_holm_steps_down_and_stops_at_the_first_that_fails():
    assert holm([0.03, 0.012, 0.04, 0.016]) == [False, True, False, True]


def test_equal_encoders_keep_their_bold():
    """Testing each against the best at 5% takes it in about a third of these tables."""
    assert max(bold.share_with_wrong_bold(bold.items(8, 500), datasets=2, tables=20)) <= 0.1
