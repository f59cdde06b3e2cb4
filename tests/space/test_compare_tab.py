from pathlib import Path

from cmc_eval import Finding
from tests.report.made_up_runs import made_up_run


def test_compare_shows_caveats_as_such_and_each_differing_setting_once(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "spaces_app")
    from cmc_space.answer import render
    from cmc_space.compare_tab import compare_uploads

    findings = [Finding("overlap_kept", "caveat", "Twelve are copies."), Finding("split", "info", "A seeded split.")]
    made_up_run("A", [1, 0, 1], findings=findings).save(tmp_path / "a")
    made_up_run("B", [1, 1, 1], size=224).save(tmp_path / "b")
    answer = compare_uploads(tmp_path, [str(tmp_path / name / "result.json") for name in "ab"])
    page = render("answer", answer, 0, []) + render("details", answer)
    assert page.count("<strong>Caveat:</strong> [a] A on pets: Twelve are copies.") == 2  # also under the paper's table
    assert "A seeded split." not in page and page.count('"note info">On pets, the runs differ in') == 1
