"""Once cmc_eval is imported, `evaluate.load("cmc/<name>")` never asks the Hub."""

import os
import subprocess
import sys

START = "import sys; sys.modules['transformers'] = None"  # evaluate would spend seconds importing it
LIGHT = "import cmc_eval; assert not {'torch', 'evaluate', 'numpy'} & sys.modules.keys()"

CHECK = """
metric = load("cmc/mean_iou", num_labels=2)
assert type(metric).__module__ == "cmc_eval.metrics.mean_iou"
assert metric.compute(predictions=[[[0, 1]]], references=[[[0, 1]]])["mean_iou"] == 1
for other in ("mean_iou", "cmc/other"):
    try:
        load(other)
    except FileNotFoundError:
        continue
    raise AssertionError(other)
"""


def run_offline(program, folder):
    offline = {"HF_HUB_OFFLINE": "1", "HF_EVALUATE_OFFLINE": "1"}
    environment = os.environ | offline | {"HF_HOME": str(folder)}
    command = [sys.executable, "-c", f"{START}\n{program}\n{CHECK}"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_cmc_eval_first(tmp_path):
    run_offline(f"{LIGHT}\nfrom evaluate import load", tmp_path)


def test_evaluate_first(tmp_path):
    run_offline("from evaluate import load\nimport cmc_eval", tmp_path)
