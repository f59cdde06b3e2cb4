import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation.sampling import masks
from cmc_eval import Finding, InputError, compare
from cmc_eval.cli.main import main
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.report.compare.formats import FORMATS
from tests.report.made_up_runs import made_up_run, outcomes, two_runs

NOISE = "within the test set's noise"


def test_pairing_finds_a_difference_that_overlapping_intervals_hide():
    a, b = two_runs(800, 20, 2, 178)
    assert a.intervals["top1_accuracy"][0] < b.scores["top1_accuracy"]
    [pair], [reverse] = compare([a, b]).pairs, compare([b, a]).pairs
    assert (pair.difference, pair.better, pair.verdict) == (pytest.approx(0.018), "A", "A is better")
    expected = stats.ttest_rel(*outcomes(800, 20, 2, 178)).confidence_interval()
    assert pair.interval == pytest.approx(tuple(expected), abs=0.0015) and pair.interval[0] < expected.low
    assert (reverse.better, reverse.interval) == ("A", pytest.approx((-pair.interval[1], -pair.interval[0])))


@pytest.mark.parametrize(("first", "second"), [(1, 0), (4, 0), (5, 0), (7, 0), (9, 3), (15, 3), (30, 22), (60, 30)])
def test_the_verdict_is_that_of_mcnemars_exact_test(first, second):
    [pair] = compare(two_runs(300, first, second, 50)).pairs
    assert pair.verdict == ("A is better" if stats.binomtest(first, first + second).pvalue < 0.05 else NOISE)


def test_a_run_with_itself_shows_nothing_but_two_perfect_runs_leave_doubt():
    a, b = two_runs(20, 0, 0, 0)
    [same], [equal] = compare([a, a]).pairs, compare([a, b]).pairs
    assert (same.first, same.second) == ("A (run 1)", "A (run 2)")
    assert (same.difference, same.interval, same.better, same.verdict) == (0, (0, 0), None, "no difference")
    assert equal.interval[1] > 0.1


def test_clips_of_one_video_count_once():
    first, second = (np.repeat(each, 10) for each in outcomes(30, 8, 4, 8))
    assert compare([made_up_run("A", first), made_up_run("B", second)]).pairs[0].better == "A"
    groups = np.repeat(np.arange(50), 10)
    [pair] = compare([made_up_run("A", first, groups=groups), made_up_run("B", second, groups=groups)]).pairs
    expected = stats.bootstrap([(first - second)[::10]], np.mean, method="percentile", rng=0).confidence_interval
    assert (pair.verdict, pair.interval) == (NOISE, pytest.approx(tuple(expected), abs=0.025))


def test_runs_that_joined_other_items_are_paired_on_groups_that_suit_both():
    first, second = outcomes(30, 20, 4, 6)
    items = np.arange(60)
    groupings = [items // 2, items // 3]  # a chain of their groups links every six items
    runs = [
        made_up_run(name, hits, groups=groups, outcomes={"unit": groups})
        for name, hits, groups in zip("AB", (first, second), groupings, strict=True)
    ]
    [expected] = compare(two_runs(30, 20, 4, 6, groups=items // 6)).pairs
    assert compare(runs).pairs[0].interval == expected.interval


def test_a_suffix_names_its_format_and_rendering_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CMC_EVAL_CACHE", str(tmp_path))
    comparison = compare(two_runs(5, 2, 1, 2))
    for shown in (comparison, comparison.paper_table()):
        assert shown.render(".tex") == shown.render("latex") and shown.render(".md") == shown.render("markdown")
        with pytest.raises(InputError, match="Unknown format"):
            shown.render(".doc")
    assert not any(tmp_path.iterdir())


def test_a_few_groups_prove_nothing():
    comparison = compare(two_runs(0, 30, 0, 0, groups=np.arange(30) // 10))
    assert comparison.pairs[0].verdict == NOISE
    assert comparison.pairs[0].interval[0] < 0 < comparison.pairs[0].difference == 1


def test_masks_are_resampled_by_image():
    rng = np.random.default_rng(0)
    unions = rng.integers(50, 500, (60, 4))
    overlaps = [rng.binomial(unions, rng.uniform(low, 0.9, (60, 1))) for low in (0.5, 0.3)]
    runs = [
        made_up_run(name, ScoreStatistics(each, unions), key="mean_iou")
        for name, each in zip("AB", overlaps, strict=True)
    ]

    def difference(rows):
        return ((overlaps[0][rows] - overlaps[1][rows]).sum(0) / unions[rows].sum(0)).mean()

    expected = stats.bootstrap([np.arange(60)], difference, method="percentile", n_resamples=3000, rng=1)
    (low, high), (narrow_low, narrow_high) = compare(runs).pairs[0].interval, expected.confidence_interval
    assert 0 < low < narrow_low < narrow_high < high < low + 1.6 * (narrow_high - narrow_low)


def test_a_doubled_miou_on_30_masks_is_a_real_difference():
    statistics = masks(13, 0.3, 0.2, 0.07, size=30)(np.random.default_rng(0))
    [pair] = compare(
        [made_up_run(name, hits, key="mean_iou") for name, hits in zip("AB", statistics, strict=True)]
    ).pairs
    assert pair.better == "A" and pair.interval[0] > pair.difference / 2


@pytest.mark.parametrize(
    ("over", "verdict"), [("seeds", "within the spread over seeds"), ("draws", "A is better")], ids=str
)
def test_the_spread_is_shown_and_weighed(over, verdict):
    spread = {"over": over, "runs": [{}] * 9, "mean": {"top1_accuracy": 0.81}, "std": {"top1_accuracy": 0.012}}
    comparison = compare(two_runs(800, 20, 2, 178, spread=spread))
    assert comparison.pairs[0].verdict == verdict
    assert f"81.00 ± 1.20 over 9 {over}" in str(comparison)


@pytest.mark.parametrize(("seeds", "better"), [(2, None), (3, None), (30, "A")])
def test_few_seeds_need_students_t(seeds, better):
    """The difference of 1.8 points is 2.5 standard errors."""
    spread = {"over": "seeds", "runs": [{}] * seeds, "mean": {"top1_accuracy": 0.81}, "std": {"top1_accuracy": 0.0051}}
    assert (stats.t.ppf(0.975, 2 * seeds - 2) < 2.5) == (better is not None)
    assert compare(two_runs(800, 20, 2, 178, spread=spread)).pairs[0].better == better


def test_the_verdict_agrees_with_the_digits_shown():
    """Among so many items, some intervals end within a rounding of 0."""
    pairs = [compare(two_runs(100_000, 40 + lead, 40, 0)).pairs[0] for lead in range(16, 34, 2)]
    assert any(0 < pair.interval[0] < 0.00005 for pair in pairs)
    assert [pair.better for pair in pairs] == ["A" if pair.interval[0] > 0.00005 else None for pair in pairs]


def test_other_test_data_is_not_paired_and_other_protocols_are_flagged():
    hits = [1, 0, 1]
    runs = [
        made_up_run("A", hits),
        made_up_run("B", hits, protocol={"l2": 5, "seed": 3}),
        made_up_run("C", hits, protocol={"name": "knn", "temperature": 0.07}, size=224),
        made_up_run("D", hits, test="b"),
    ]
    comparison = compare(runs)
    flags = {pair.first + pair.second: pair.differing_settings for pair in comparison.pairs}
    assert flags == {"AB": (), "AC": ("protocol", "image size"), "BC": ("protocol", "image size")}
    assert "image size: 96 x 96 for A, B; 224 x 224 for C." in str(comparison)
    assert "the test items or their labels differ: A, B, C against D" in str(comparison)


def test_runs_are_named_apart(tmp_path):
    run = made_up_run("A", [1, 0])
    for folder in ("old", "new"):
        replace(run).save(tmp_path / folder)
    runs = [tmp_path / "old", tmp_path / "new", made_up_run("A", [1, 1], protocol={"name": "knn"})]
    assert [each["name"] for each in compare(runs).to_dict()["runs"]] == ["A (old)", "A (new)", "A (knn)"]
    assert compare({"mine": run, "theirs": run}).pairs[0].second == "theirs"


@pytest.mark.parametrize("start", ["=", "+", "-", "@", " =", "x;="])
def test_names_are_inert_in_csv(start):
    first, second = outcomes(50, 0, 10, 40)
    text = compare([made_up_run("A", first), made_up_run(f"{start}SUM(1,2)", second)]).render("csv")
    _, run, pair = csv.DictReader(io.StringIO(text))
    assert "'" in run["run"][:3] and run["run"] == pair["against"] and pair["verdict"].startswith(run["run"])
    assert (float(run["percent"]), float(pair["percent"])) == (60, -10)


def test_names_are_text_in_the_other_formats():
    name = "[x] <b>\\input{a}|$^$_%&\x1b\n"
    comparison = compare(
        [made_up_run(name, [1, 0], findings=[Finding("name", "caveat", name)]), made_up_run("B", [1, 1])]
    )
    latex = r"{[}x{]} \textless{}b\textgreater{}\textbackslash{}input\{a\}\textbar{}\$\textasciicircum{}\$\_\%\&"
    assert latex in comparison.render("latex") and "\\input" not in comparison.render("latex")
    assert r"| \[x\] \<b\>\\input{a}\|\$^\$\_%\&\\x1b\\n | pets " in comparison.render("markdown")
    assert "<b>" not in comparison.render("html") and 'class="chart"' in comparison.render("html")
    assert "\x1b" not in str(comparison)


def test_the_name_of_a_split_is_text_too():
    runs = two_runs(5, 2, 1, 2, protocol={"split": "a\n\\input{b} <i>\x1b"})
    comparison = compare(runs)
    assert "\n\\input" not in comparison.render("latex") and "<i>" not in comparison.render("markdown")
    assert "\x1b" not in str(comparison) + str(runs[0])


def test_the_command(tmp_path, capsys):
    for run in two_runs(800, 20, 2, 178):
        run.save(tmp_path / run.encoder["id"])
    command = ["compare", str(tmp_path / "A"), str(tmp_path / "B")]
    for name in FORMATS:
        assert main([*command, "--format", name]) == 0
        assert "A is better" in capsys.readouterr().out
    assert main([*command, "--out", str(tmp_path / "table.TEX")]) == 0
    assert r"A & B & +1.80 {[}+0.76, +2.83{]} & A is better \\" in (tmp_path / "table.TEX").read_text()
    assert main([*command, "--out", str(tmp_path / "table.doc")]) == main([*command, "--scores", "top1"]) == 2
    assert "Unknown score 'top1'" in capsys.readouterr().err
    (tmp_path / "B" / "outcomes.npz").unlink()
    assert main(command) == 0
    assert "B has no per-item outcomes" in capsys.readouterr().out


def test_any_damage_to_a_record_gives_the_same_figures_or_an_error_that_names_it(tmp_path):
    a, b = two_runs(5, 2, 1, 2)
    a.save(tmp_path)

    def damaged(value):
        yield from (None, "x", [], {}, [[1]], float("nan"), 1e300)
        for key, part in value.items() if isinstance(value, dict) else ():
            yield {name: kept for name, kept in value.items() if name != key}
            yield from ({**value, key: other} for other in damaged(part))
        if isinstance(value, list) and value:
            yield from ([other, *value[1:]] for other in damaged(value[0]))

    refused = 0
    for record in damaged(a.to_dict()):
        (tmp_path / "result.json").write_text(json.dumps(record))
        try:
            comparison = compare([tmp_path, b])
        except InputError as error:
            refused += 1
            assert str(tmp_path) in str(error)
        else:
            assert comparison.to_dict()["runs"][0]["scores"]["top1_accuracy"]["value"] == 0.7
            assert [pair.difference for pair in comparison.pairs] in ([], [pytest.approx(0.1)])
            assert all(comparison.render(name) for name in FORMATS if name != "html")
    assert refused > 100


def test_pooling_differs_only_where_it_was_chosen():
    def notes(is_default):
        runs = [
            made_up_run(pooling, [0, 1] * 20, protocol={"pooling": pooling}, details={"default_pooling": is_default})
            for pooling in ("cls", "mean")
        ]
        return compare(runs).render("markdown")

    assert "protocols differ" in notes(False) and "protocols differ" not in notes(True)
