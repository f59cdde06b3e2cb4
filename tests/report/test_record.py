import json
from dataclasses import replace
from pathlib import Path

import datasets
import pytest

from cmc_eval import Finding, InputError, Result, probe
from tests.tiny import tinted_data, tiny_encoder


@pytest.fixture(scope="module")
def finished():
    return probe(tiny_encoder(), tinted_data(tint=10), layers="all")


@pytest.fixture
def result(finished):
    return replace(finished)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_reads_back_whole_and_copies_whole(result, tmp_path):
    result.save(tmp_path / "run")
    loaded = Result.load(tmp_path / "run")
    assert loaded.to_dict() == result.to_dict() == json.loads((tmp_path / "run" / "result.json").read_text())
    assert (loaded.outcomes["prediction"] == loaded.outcomes["label"]).mean() == result.scores["top1_accuracy"]
    loaded.save(tmp_path / "copy")
    assert contents(tmp_path / "copy").keys() == contents(tmp_path / "run").keys()
    assert "Confusion matrix" in (tmp_path / "copy" / "report.html").read_text()


def test_another_run_and_the_users_files_survive_a_save(result, tmp_path):
    result.save(tmp_path)
    replace(result, timings={"total_seconds": 1}, folder=None).save(tmp_path)
    first = contents(tmp_path)
    assert not (tmp_path / "previous").exists()
    (tmp_path / "notes.txt").write_text("mine")
    replace(result, selected_layer="another", probe=None).save(tmp_path)
    assert contents(tmp_path / "previous" / "1") == first
    assert {path.name for path in tmp_path.iterdir()} == {
        "predictions.csv",
        "notes.txt",
        "previous",
        "result.json",
        "report.html",
        "outcomes.npz",
        "suite.yaml",
    }


@pytest.mark.parametrize("moment", range(12))
def test_ctrl_c_at_any_step_leaves_the_finished_run(result, tmp_path, monkeypatch, moment):
    result = replace(result, sections=[], layers=result.layers[:1])
    result.save(tmp_path)
    before, rename, calls = contents(tmp_path), Path.rename, iter(range(100))

    def interrupted(source, target):
        moved = rename(source, target)
        if next(calls) == moment:
            raise KeyboardInterrupt
        return moved

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace(result, selected_layer="another").save(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade cmc-eval"),
        ({"scores": None}, "'scores' is missing"),
        ({"scores": {"top1_accuracy": 0.123, "top5_accuracy": 1}}, "of another run"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(result, tmp_path, change, message):
    replace(result, probe=None).save(tmp_path)
    (tmp_path / "result.json").write_text(json.dumps(result.to_dict() | change))
    with pytest.raises(InputError, match=message):
        Result.load(tmp_path)


def test_class_names_stay_text_and_the_report_fetches_nothing(tmp_path):
    names = ["<script>alert(1)</script>", r"$\frac{$", "猫\x1b[2J"]
    result = probe(
        tiny_encoder(), tinted_data(tint=5).cast_column("label", datasets.ClassLabel(names=names)), out=tmp_path
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page
    assert page.count('src="') == page.count('src="data:') > 5
    result.findings.append(Finding("name", "caveat", names[2]))
    assert "猫\\x1b[2J" in str(result)
