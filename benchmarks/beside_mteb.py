"""A classification, a clustering and a zero-shot task of MIEB, by cmc-eval and by `mteb`. Needs CMC_EVAL_TEST_DATA.

    python -m venv /tmp/mteb && /tmp/mteb/bin/pip install "mteb[image]"
    python benchmarks/beside_mteb.py /tmp/mteb/bin/python

Both read the same local copy: STL-10's train split and its first test images. Each task is timed from start to end,
in a new process with empty caches of data and features. The exit code is 1 if the two disagree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DINOV2, SIGLIP = "facebook/dinov2-small", "google/siglip-base-patch16-224"
# The task of MIEB whose protocol is run, the encoder, and the number of test images.
TASKS = [("MNIST", DINOV2, 800), ("ImageNet10Clustering", DINOV2, 800), ("CIFAR10ZeroShot", SIGLIP, 300)]
AGREEMENT = 0.2  # points


def run_mteb(task_name: str, encoder: str, folder: str, out: str) -> None:
    """In the other environment. mteb's own task is given our copy in place of its download."""
    import datasets
    import mteb
    from mteb.abstasks import AbsTaskZeroShotClassification

    data = datasets.load_dataset(folder, cache_dir=f"{out}.cache")
    task = mteb.get_task(task_name)
    if task_name.endswith("ZeroShot"):
        # mteb keeps this task's prompts in its download, so they are stated here as its earlier releases made them.
        class LocalZeroShot(AbsTaskZeroShotClassification):
            metadata = task.metadata

            def get_candidate_labels(self) -> list[str]:
                return [f"a photo of a {name}." for name in data["test"].features["label"].names]

        task = LocalZeroShot()
        task.dataset = data
    else:
        task.dataset, task.data_loaded = data, True
    [result] = mteb.evaluate(mteb.get_model(encoder), task, cache=None, co2_tracker=False).task_results
    Path(out).write_text(json.dumps({"score": result.get_score(), "version": mteb.__version__}))


def write_copy(folder: Path, test_size: int) -> None:
    import pyarrow.parquet as pq

    source = Path(os.environ["CMC_EVAL_TEST_DATA"]) / "stl10_parquet" / "data"
    folder.mkdir()
    for split, size in (("train", None), ("test", test_size)):
        [file] = source.glob(f"{split}-*")
        pq.write_table(pq.read_table(file).slice(0, size), folder / f"{split}.parquet")


def write_benchmark(file: Path, task_name: str, copy: Path) -> None:
    """The built-in task, with all but its data."""
    import yaml

    from cmc_eval.suites.catalog import load_suite

    [task] = [task for task in load_suite("mieb").datasets if task.name == task_name]
    options = {key: value for key, value in task.options.items() if key != "dataset_revision"}
    file.write_text(yaml.safe_dump({"name": "local", "version": 1, "tasks": [{"dataset": str(copy), **options}]}))


def seconds(*command: object) -> float:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="that of an environment with mteb")
    args = parser.parse_args()
    gaps = []
    print("| Protocol of | Encoder | Test images | Ours | mteb | Our seconds | Its | Ratio |\n" + "|---" * 8 + "|")
    for task_name, encoder, test_size in TASKS:
        with tempfile.TemporaryDirectory() as scratch:
            copy, benchmark, out, answer = (Path(scratch, name) for name in ("stl10", "b.yaml", "out", "mteb.json"))
            write_copy(copy, test_size)
            write_benchmark(benchmark, task_name, copy)
            their_seconds = seconds(args.python, __file__, "mteb", task_name, encoder, copy, answer)
            flags = ["--encoder", encoder, "--out", out, "--cache-dir", Path(scratch, "cache"), "--precision", "fp32"]
            our_seconds = seconds(sys.executable, "-m", "cmc_eval", "suite", benchmark, *flags)
            [record] = out.glob("*/*/result.json")
            ours = 100 * next(iter(json.loads(record.read_text())["scores"].values()))
            theirs = json.loads(answer.read_text())
        gaps.append(abs(ours - 100 * theirs["score"]))
        scores = f"{ours:.3f} | {100 * theirs['score']:.3f}"
        times = f"{our_seconds:.0f} | {their_seconds:.0f} | {their_seconds / our_seconds:.1f}x"
        print(f"| {task_name} | {encoder} | {test_size} | {scores} | {times} |", flush=True)
    print(f"mteb {theirs['version']}")
    return int(max(gaps) > AGREEMENT)


if __name__ == "__main__":
    sys.exit(run_mteb(*sys.argv[2:]) if sys.argv[1:2] == ["mteb"] else main())
