"""A target and a method are a file and a table row each, as docs/architecture.md shows."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error

from cmc_eval import InputError, Result, compare, model_card_data, probe
from cmc_eval.cli.main import main
from cmc_eval.methods.table import METHODS, MethodRow
from cmc_eval.targets.table import TARGETS, TargetRow
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder, write_class_folders

TOYS = Path(__file__).with_name("toys")


@pytest.fixture(autouse=True)
def rows():
    TARGETS.append(TargetRow("grade", "tests.engine.toys.grades:Grades", "label", "grades"))
    METHODS.append(MethodRow("line", "tests.engine.toys.line:Line", ("grade",), "--protocol line"))
    yield
    del TARGETS[-1], METHODS[-1]


def test_they_get_validation_intervals_seeds_a_comparison_and_a_report(tmp_path):
    data = tinted_data(150, 90)
    result = probe(tiny_encoder(), data, target="grade", layers="all", seeds=2, out=tmp_path / "a")
    errors = {layer["name"]: layer["validation"]["mae"] for layer in result.layers}
    assert result.protocol["alpha"] == 1.0 and result.selected_layer == min(errors, key=errors.get)
    score, (low, high) = result.scores["mae"], result.intervals["mae"]
    assert score == pytest.approx(mean_absolute_error(data["test"]["label"][:], result.outcomes["prediction"]))
    assert 0 < low < score < high < result.details["baseline"]["mae"] == pytest.approx(2 / 3)
    assert result.spread["std"]["mae"] > 0 and Result.load(tmp_path / "a") == result
    assert f"{score:.4g} grades" in (tmp_path / "a/report.html").read_text() and "MAE, grades" in str(result)

    blurred = probe(tiny_encoder(mean=(0, 0, 0), std=(1e3, 1e3, 1e3)), data, target="grade")
    comparison = compare({"blurred": blurred, "sharp": tmp_path / "a"})
    [pair] = comparison.pairs
    assert pair.better == "sharp" and 0 < pair.interval[0] < pair.difference == blurred.scores["mae"] - score
    assert all("sharp is better" in comparison.render(name) for name in ("table", "csv", "latex", "html"))
    assert np.isclose(model_card_data(result).eval_results[0].metric_value, score, atol=1e-6)


def test_they_get_flags_suites_and_the_refusal_of_other_options(tmp_path, capsys):
    save_tiny_vit(tmp_path / "vit")
    write_class_folders(tmp_path / "tints", tinted_data(30, 9))
    (tmp_path / "suite.yaml").write_text("encoders: vit, random:vit\ndatasets: tints\noptions: {target: grade}")
    assert main(["suite", str(tmp_path / "suite.yaml"), "--out", str(tmp_path / "out")]) == 0
    assert "MAE, grades" in capsys.readouterr().out
    flags = ["--encoder", tmp_path / "vit", "--dataset", tmp_path / "tints", "--out", tmp_path / "run"]
    assert main(["probe", *map(str, flags), "--target", "grade", "--protocol", "line"]) == 0
    assert Result.load(tmp_path / "run").scores == Result.load(tmp_path / "out/tints/vit").scores
    with pytest.raises(InputError, match="--l2 does not apply to --protocol line"):
        probe(tiny_encoder(), tinted_data(), target="grade", l2=1)


def test_the_manual_shows_these_files():
    page = (TOYS.parents[2] / "docs/architecture.md").read_text()
    assert all((TOYS / name).read_text() in page for name in ("grades.py", "line.py"))
