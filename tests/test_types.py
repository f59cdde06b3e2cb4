"""What an editor and a type checker see of the public functions."""

import re
from pathlib import Path

from mypy import api

PROGRAM = """\
import cmc_eval

result = cmc_eval.probe("resnet18", "digits", layers="all", l2=0.1, shots=4, data_dir="here", epochs=None)
score: float = result.scores["top1_accuracy"]
cmc_eval.retrieve("siglip", "flickr", templates=["a {}"], image_size=96)
cmc_eval.pretrain(cmc_eval.CMCConfig(), "stl10", out="run", epochs=2, data_dir="here", dataset_config=3)
cmc_eval.probe("resnet18", "digits", layer="all")  # wrong
cmc_eval.probe("resnet18", "digits", shots="4")  # wrong
cmc_eval.probe("resnet18", "digits", templates="a {}")  # wrong
cmc_eval.retrieve("siglip", "flickr", l2=0.1)  # wrong
cmc_eval.pretrain(cmc_eval.CMCConfig(), "stl10", out="run", epoch=2)  # wrong
cmc_eval.prob  # wrong
"""


def test_mypy_rejects_exactly_the_wrong_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(Path(__file__).parents[1] / "src"))
    # Without the installed libraries, whose annotations take minutes to read.
    options = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    report, *_ = api.run([*options, f"--cache-dir={tmp_path}", "-c", PROGRAM])
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(number) for number in re.findall(r"<string>:(\d+): error", report)] == wrong, report
    assert 'did you mean "layers"' in report
