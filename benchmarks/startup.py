"""How long the command takes to start, beside `import torch`. Each is a fresh process.

python benchmarks/startup.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROUNDS = 5
SCORE = ["-m", "cmc_eval", "score"]
COMMANDS = {
    "import torch": ["-c", "import torch"],
    "cmc-eval --help": ["-m", "cmc_eval", "--help"],
    "score, .npy": [*SCORE, "topk_accuracy", "--predictions", "scores.npy", "--references", "labels.npy"],
    "score, .csv": [*SCORE, "topk_accuracy", "--predictions", "scores.csv", "--references", "labels.npy"],
    "score, Parquet": [*SCORE, "topk_accuracy", "--predictions", "both.parquet"],
    "score, PNG": [*SCORE, "mean_iou", "--predictions", "mask.png", "--references", "mask.png", "--num-labels", "10"],
}


def write_files(folder):
    random = np.random.default_rng(0)
    scores, labels = random.random((100, 10)), random.integers(0, 10, 100)
    np.save(folder / "scores.npy", scores)
    np.save(folder / "labels.npy", labels)
    np.savetxt(folder / "scores.csv", scores, delimiter=",")
    pq.write_table(pa.table({"logits": scores.tolist(), "label": labels}), folder / "both.parquet")
    Image.fromarray(labels.reshape(10, 10).astype(np.uint8)).save(folder / "mask.png")


def main():
    best = dict.fromkeys(COMMANDS, float("inf"))
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        for _ in range(ROUNDS):
            for name, arguments in COMMANDS.items():
                start = time.perf_counter()
                subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
                best[name] = min(best[name], time.perf_counter() - start)
    print(f"| Command | Best of {ROUNDS} | Share of `import torch` (target: under 0.5) |\n|---|---|---|")
    for name, seconds in best.items():
        print(f"| {name} | {seconds:.2f} s | {seconds / best['import torch']:.2f} |")


if __name__ == "__main__":
    main()
