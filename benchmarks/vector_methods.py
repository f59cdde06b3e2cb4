"""Whole runs of every method that reads vectors, at ten times the rows and at ten times the classes. Linux only.

The features are generated and precomputed, with a fifth as test. Each run is a new process, PyTorch and all.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from scale import in_new_process

ROWS, WIDTH, CLASSES = 5000, 384, 20
METHODS = {
    **{name: {"protocol": name} for name in ("logreg", "ridge", "knn", "mieb", "neighbors", "cluster", "mieb-cluster")},
    "RankMe": {"target": "none"},
}


def write_arrays(folder: Path, rows: int, width: int, classes: int) -> Path:
    """Classes that overlap, in features with a decaying spectrum."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((classes, 64), np.float32) * 0.5
    mixing = rng.standard_normal((64, width), np.float32) / np.arange(1, 65, dtype=np.float32)[:, None] ** 0.5
    for split, count in (("train", rows - rows // 5), ("test", rows // 5)):
        labels = rng.permutation(count) % classes
        latent = centres[labels] + rng.standard_normal((count, 64), np.float32)
        (folder / split).mkdir(parents=True)
        np.save(folder / split / "last.npy", latent @ mixing + rng.random((count, width), np.float32))
        np.save(folder / split / "labels.npy", labels)
    return folder


def probe(folder: Path, options: dict[str, object]) -> float:
    """Return the seconds of the run, without those of the first imports."""
    from cmc_eval import probe

    start = time.perf_counter()
    probe("precomputed", folder, device="cpu", **options)
    return time.perf_counter() - start


def main() -> None:
    shapes = [(ROWS, CLASSES), (10 * ROWS, CLASSES), (ROWS, 10 * CLASSES)]
    print("| Method |", " | ".join(f"{rows:,} rows, {classes} classes" for rows, classes in shapes), "|")
    print("|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_arrays(Path(scratch, f"{rows}-{classes}"), rows, WIDTH, classes) for rows, classes in shapes]
        for name, options in METHODS.items():
            measured = [in_new_process(probe, folder, options) for folder in folders]
            print(
                f"| `{name}` |", " | ".join(f"{time:.1f} s, {peak:,.0f} MB" for time, peak in measured), "|", flush=True
            )

        print("\n| Method | 25,000 x 32, 5,000 classes |\n|---|---|")
        folder = write_arrays(Path(scratch, "many"), 25_000, 32, 5000)
        for name in ("logreg", "ridge"):
            seconds, peak = in_new_process(probe, folder, {"protocol": name, "l2": 0.01})
            print(f"| `{name}` with `--l2` | {seconds:.1f} s, {peak:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
