"""The Leaderboard tab, and how Compare keeps unlike scores apart."""

import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

import cmc_eval
from cmc_eval.cli.main import build_parser
from cmc_eval.cli.publishing.app_export import export_app
from cmc_eval.suites.catalog import load_suite
from tests import other_targets
from tests.space.browser import WIDTHS, Form, choose, needs_chromium, open_tab, settle, visit
from tests.space.server import serving
from tests.space.uploads import zipped_run
from tests.tiny import tiny_encoder


def rows_of(root, title):
    rows = root.locator(f"section:has(> h2:text-is('{title}')) tr:has(td)")
    return [[cell.split(" [")[0] for cell in row.locator("td").all_text_contents()] for row in rows.all()]


@needs_chromium
@pytest.mark.slow
def test_the_owners_runs_are_ranked_and_filtered(page):
    open_tab(page, "Leaderboard")
    root = page.locator("#leaderboard")
    root.locator("table").first.wait_for()
    assert rows_of(root, "Scores") == [["1", "strong", "90.0", "80.0", "85.0"], ["2", "weak", "50.0", "50.0", "50.0"]]
    faults = root.get_by_role("alert").all_text_contents()
    assert len(faults) == 2 and "mistyped holds no run" in faults[0] and "board/broken is damaged" in faults[1]

    choose(root, "Task", "Dogs")
    expect(root.locator("pre")).to_contain_text("--only Dogs ")
    assert rows_of(root, "Scores") == [["1", "strong", "80.0"], ["2", "weak", "50.0"]]
    assert rows_of(root, "Published scores") == [["strong", "Dogs", "top-1", "80.00", "89.50", "-9.50", "a paper"]]

    for benchmark, name in (("zoo version 2", "newer"), ("No benchmark", "homemade")):
        choose(root, "Benchmark", benchmark)
        expect(root.locator("table").first).to_contain_text(name)
        settle(root)
        assert [row[1] for row in rows_of(root, "Scores")] == [name]
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@needs_chromium
@pytest.mark.slow
def test_a_space_with_no_settings_shows_our_measurements(browser, tmp_path):
    with serving(export_app(tmp_path / "app"), tmp_path, {"CMC_SPACE_LEADERBOARD": ""}) as url:
        for width in WIDTHS.values():
            page = visit(browser, url, width)
            open_tab(page, "Leaderboard")
            root = page.locator("#leaderboard")
            root.locator("table").first.wait_for()
            settle(root)
            ours_and_published = {row[1]: row[3:5] for row in rows_of(root, "Published scores")}
            assert ours_and_published == {"MNIST": ["86.58", "86.58"], "MNISTZeroShot": ["83.57", "83.58"]}
            assert root.locator("pre").inner_text().startswith("cmc-eval suite mieb ")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.close()


def test_with_no_folder_named_our_measurements_stand_beside_the_published_ones(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "spaces_app")
    monkeypatch.delenv("CMC_SPACE_LEADERBOARD", raising=False)
    from cmc_space import leaderboard_tab
    from cmc_space.leaderboard_runs import read_board

    board, benchmark = read_board(), load_suite("mieb")
    [(name, runs_by_task)] = board.runs.items()
    assert not board.faults
    assert name == f"mieb version {benchmark.benchmark.version}"  # a new version needs new measurements
    page = leaderboard_tab._page(board, name, "All tasks")
    for task, published, tolerance in (("MNIST", 0.86582, 0.002), ("MNISTZeroShot", 0.8358, 0.003)):
        [run] = [run for run in runs_by_task[task] if run.benchmark["published"]]
        assert run.scores["top1_accuracy"] == pytest.approx(published, abs=tolerance)
        assert f">{100 * published:.2f}<" in page and f">{100 * run.scores['top1_accuracy']:.2f}<" in page
    command = page.split('<pre class="sh">')[1].split("</pre>")[0]
    assert build_parser().parse_args(shlex.split(command)[1:]).run_command


@needs_chromium
@pytest.mark.slow
def test_the_rmse_of_numbers_and_that_of_depth_have_a_column_each(page, tmp_path):
    numbers = cmc_eval.probe(tiny_encoder(), other_targets.number_data(60, 24))
    depth = cmc_eval.probe(tiny_encoder(), other_targets.depth_data(24), depth_scale=0.001)
    form = Form(page, "compare")
    form.upload(0, zipped_run(numbers, tmp_path / "numbers"), zipped_run(depth, tmp_path / "depth"))
    form.press()
    for column, run in (("RMSE", numbers), ("RMSE, m", depth)):
        cells = form.texts(f".answer td[data-column='{column}']")
        assert cells.count("-") == 1
        assert float(max(cells, key=len).split()[0]) == pytest.approx(run.scores["rmse"], rel=0.01)
