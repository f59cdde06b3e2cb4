"""The manual's walk from checkpoints to a paper's table, run as it is written."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from cmc_eval import Result
from cmc_eval.cli.main import main
from tests.suites.test_sweep import write_checkpoints
from tests.test_docs import ROOT, commands
from tests.tiny import tinted_data, tinted_split, write_class_folders


def test_the_commands_lead_to_a_table_that_compiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_checkpoints(tmp_path)[0].rename("my-vit")
    write_class_folders(tmp_path / "photos", tinted_data(90, 30))
    write_class_folders(tmp_path / "sketches", {"": tinted_split(21, 5, 20)})
    for arguments in commands(ROOT / "docs/papers.md"):
        assert main(arguments) == 0
    assert Path(json.loads(Path("runs/sweep/sweep.json").read_text())["selected"]).name == "epoch2.pth"
    assert Result.load("runs/arrays").scores == Result.load("runs/ours").scores
    table = Path("table.tex").read_text()
    assert all(word in table for word in ("photos", "sketches", r"\textbf"))
    assert "Average" not in table  # a further test set is not a second dataset
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
    assert Path("paper.pdf").stat().st_size
