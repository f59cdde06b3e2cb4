import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cmc_eval.cli.main import main

TOPK = ["score", "topk_accuracy", "--predictions", "scores.csv", "--references", "labels.csv"]
MASKS = ["score", "mean_iou", "--predictions", "p.png", "--references", "r.png"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.csv").write_text("0.6,0.3,0.1\n0.2,0.3,0.5\n")
    (tmp_path / "labels.csv").write_text("0\n1\n")
    Image.fromarray(np.array([[0, 0, 1, 1]], np.uint8)).save("p.png")
    Image.fromarray(np.array([[0, 1, 2, 255]], np.uint8)).save("r.png")


def test_the_table_is_in_percent(capsys):
    assert main([*TOPK, "--k", "1,2"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "top1_accuracy   50.00%  95% interval [1.3, 98.7]",
        "top2_accuracy  100.00%  95% interval [15.8, 100.0]",
        "n                    2",
        "tied                 0",
    ]
    assert main([*MASKS, "--num-labels", "4", "--ignore-index", "255"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["3", "-", "-"]


def test_json_is_strict_and_in_fractions(capsys):
    options = [
        "--num-labels",
        "3",
        "--ignore-index",
        "255",
        "--reduce-labels",
        "--label-map",
        "1=2",
        "--absent",
        "skip",
    ]
    assert main([*MASKS, *options, "--per-image", "--json"]) == 0
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (result["mean_iou"], result["per_category_iou"]) == (0.25, [0, 0.5, None])


def test_class_names_come_from_a_file(tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("cat\nfox\n")
    (tmp_path / "names.txt").write_text("cat\r\ndog\r\nfox\r\n")
    assert main([*TOPK, "--class-names", "names.txt", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result.pop("intervals") == dict.fromkeys(["top1_accuracy", "top5_accuracy"], pytest.approx([0.025**0.5, 1]))
    assert result == {"top1_accuracy": 1.0, "top5_accuracy": 1.0, "n": 2, "tied": 0}


def test_an_interval_that_would_not_hold_is_withheld(capsys):
    many_absent_classes = [*MASKS, "--num-labels", "10", "--ignore-index", "255"]
    assert main(many_absent_classes) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["mean_iou", "5.00%"] and lines[-1].startswith("Caveat: No reliable interval")
    assert main([*many_absent_classes, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["intervals"]["mean_iou"] is None and len(result["intervals"]["pixel_accuracy"]) == 2
    assert [(finding["code"], finding["level"]) for finding in result["findings"]] == [("no_interval", "caveat")]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["score", "topk", *TOPK[2:]], "Choose from: clip_diagonal_accuracy"),
        (TOPK[:2], "needs a file of predictions"),
        ([*TOPK[:5], "absent.csv"], "absent.csv does not exist"),
        ([*TOPK, "--k", "0"], "--k: expected"),
        ([*TOPK, "--per-image"], "--per-image does not apply to topk_accuracy"),
        (MASKS, "--num-labels is missing"),
        ([*MASKS, "--num-labels", "3"], "got label 255. Check --num-labels (3) and --ignore-index"),
    ],
)
def test_bad_input_exits_2(arguments, message, capsys):
    assert main(arguments) == 2
    captured = capsys.readouterr()
    assert message in captured.err and not captured.out


def test_scoring_imports_neither_torch_nor_evaluate():
    script = f"""
import sys
from cmc_eval.cli.main import main
assert main({TOPK}) == main({MASKS} + ["--num-labels", "256"]) == 0
import cmc_eval.files.arrays_binary, cmc_eval.files.arrays_json, cmc_eval.files.arrays_parquet
print("loaded:", *sorted({{"torch", "evaluate", "datasets", "transformers"}} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines()[-1] == "loaded:"
