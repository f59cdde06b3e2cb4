"""Runs that have no image to encode, beside the imports that they cannot do without. Needs CMC_EVAL_TEST_DATA.

Each is a new process, and writes its report. The contestants take turns, and the best round of each counts.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vector_methods import write_arrays

ROUNDS = 4


def seconds(arguments: list[str], folder: str) -> float:
    # An installed package has its bytecode, so it is not compiled again at each start.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    stl10 = str(Path(os.environ["CMC_EVAL_TEST_DATA"]).resolve() / "stl10_parquet")
    probe = ["-m", "cmc_eval", "probe", "--cache-dir", "cache", "--device", "cpu", "--out", "run"]
    resnet = [*probe, "--encoder", "timm/resnet18.a1_in1k", "--dataset", stl10, "--image-size", "96"]
    all_imports = "import torch, datasets, timm; from transformers import PreTrainedModel"
    cases = {
        "200 precomputed rows": ([*probe, "--encoder", "precomputed", "--dataset", "arrays"], "import torch, datasets"),
        "STL-10, cached features": (resnet, all_imports),
    }
    print("| Run | Seconds | Imports | Their seconds | Ratio |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        write_arrays(Path(folder, "arrays"), rows=200, width=384, classes=5)
        for name, (arguments, imports) in cases.items():
            seconds(arguments, folder)  # fills the cache
            rounds = [(seconds(arguments, folder), seconds(["-c", imports], folder)) for _ in range(ROUNDS)]
            ours, peer = map(min, zip(*rounds, strict=True))
            print(f"| {name} | {ours:.1f} | `{imports}` | {peer:.1f} | {ours / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()
