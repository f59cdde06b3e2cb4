"""Intervals and comparisons of real runs whose training items vary, and what their records say was fitted."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from cmc_eval import Result, compare, probe
from tests import mask_scenes, other_targets
from tests.planted import planted
from tests.report.made_up_runs import made_up_run, outcomes
from tests.tiny import tinted_data, tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")

RNG = np.random.default_rng(0)
LABELS = np.arange(1400) % 4
FEATURES = RNG.normal(size=(1400, 8)) + 2 * np.eye(8)[LABELS]
TOP1 = "top1_accuracy"


@pytest.fixture(scope="module")
def planted_data():
    encoder, data = planted(FEATURES, LABELS, train=range(200), test=range(200, 800), other=range(800, 1400))
    return encoder, data, {"other": data.pop("other")}


def students_interval(spread):
    return stats.ttest_1samp([run["scores"][TOP1] for run in spread["runs"]], 0).confidence_interval()


def test_few_shot_intervals_cover_the_draws_on_every_test_set(planted_data, tmp_path):
    encoder, data, sets = planted_data
    probe(encoder, data, shots=1, test_sets=sets, out=tmp_path)
    result = Result.load(tmp_path)
    other = result.details["test_sets"]["other"]
    for intervals, spread in ((result.intervals, result.spread), (other["intervals"], other["spread"])):
        expected = students_interval(spread)
        assert intervals[TOP1][0] < expected.low and intervals[TOP1][1] == pytest.approx(expected.high, abs=0.01)
    assert result.layers[0]["intervals"] == result.intervals and "and the draws of training items" in str(result)
    again = probe(encoder, data, shots=1, seed=10, test_sets=sets)
    table = json.loads(compare({"a": result, "b": again}).paper_table().render("json"))
    assert [[cell["is_best"] for cell in column["cells"].values()] for column in table["columns"]] == [[True, True]] * 2


def test_one_draw_gets_no_interval_and_no_verdict(planted_data):
    runs = [probe(*planted_data[:2], shots=1, seeds=1, seed=seed) for seed in (0, 1)]
    assert runs[0].intervals[TOP1] is None and "no_interval" in [finding.code for finding in runs[0].caveats]
    [pair] = compare(runs).pairs
    assert (pair.interval, pair.better, pair.verdict) == (None, None, "one draw cannot tell")


def test_a_fractions_interval_covers_its_draws_or_says_that_it_does_not(planted_data):
    one, three = (probe(*planted_data[:2], fractions=[0.04], seeds=seeds, l2=0.1) for seeds in (1, 3))
    point = three.details["fractions"][0]
    margin = stats.t.ppf(0.975, 2) * point["std"][TOP1] / np.sqrt(3)
    assert point["intervals"][TOP1][0] < point["scores"][TOP1] - margin
    assert "mean of 3 draws" in str(three) and "Other labels would give another score" in str(one)


def test_folds_widen_the_interval_and_rank_within_each_fold(planted_data):
    result = probe(planted_data[0], {"train": planted_data[1]["train"]}, folds=3, l2=0.1)
    plain = stats.binomtest(round(200 * result.scores[TOP1]), 200).proportion_ci()
    assert 1.25 < np.ptp(result.intervals[TOP1]) / np.ptp(plain) < 1.4
    tagged = probe(tiny_encoder(), other_targets.tag_data(60), folds=3)
    truth, logits, folds = (tagged.outcomes[name] for name in ("tags", "logits", "fold"))
    within = np.mean([average_precision_score(truth[folds == fold], logits[folds == fold]) for fold in range(3)])
    assert tagged.scores["mean_average_precision"] == pytest.approx(within)
    assert within != pytest.approx(average_precision_score(truth, logits), abs=1e-6)


def test_runs_that_joined_different_items_are_paired_on_common_units():
    hits, items = outcomes(20, 12, 2, 6), np.arange(40)
    first = items // 2
    second = np.where(items % 4 == 2, items - 1, items)  # joins what `first` keeps apart
    second = np.unique(second, return_inverse=True)[1]

    def paired(*units):
        runs = [
            made_up_run(name, own, groups=unit, outcomes={"unit": unit})
            for name, own, unit in zip("AB", hits, units, strict=True)
        ]
        return compare(runs).pairs[0].interval

    assert paired(first, second) == pytest.approx(paired(items // 4, items // 4))
    assert paired(first, second) != pytest.approx(paired(first, first))


def test_a_head_says_what_it_was_fitted_on():
    result = probe(mask_scenes.tiny_encoder(), mask_scenes.scene_data(), **mask_scenes.QUICK)
    available = result.dataset["available_train_size"]
    assert result.dataset["train_size"] == available - result.protocol["validation"]["size"]
    paragraph = compare([result]).paper_table().methods
    assert f"{result.dataset['train_size']} of the {available} training items, for up to" in paragraph
    assert all(layer in paragraph for layer in result.protocol["reads"]) and "short side of" in paragraph


def test_a_resize_is_a_differing_setting_unless_it_is_each_encoders_own():
    def run(name, resize, is_default):
        made = made_up_run(name, [1, 0, 1], size=224, details={"default_preprocessing": is_default})
        made.encoder["preprocessing"]["resize"] = resize
        return made

    assert compare([run("A", 256, True), run("B", 235, True)]).pairs[0].differing_settings == ()
    for other in ("A", "B"):
        comparison = compare([run("A", 256, True), run(other, 224, False)])
        assert comparison.pairs[0].differing_settings == ("resize",)
    assert "224 x 224 crop of the image resized to a short side of 256 pixels (A)" in comparison.paper_table().methods
    assert not probe(tiny_encoder(), tinted_data(12, 6), l2=1, image_size=16).details["default_preprocessing"]
