"""A whole default probe at ImageNet's size, on generated features that stay on disk. Linux only.

It reads the folder, chooses the L2 strength on validation, fits again on all of train, scores test and writes the run.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from many_classes import BLOCK, draw
from scale import in_new_process


def write_split(folder: Path, rows: int, width: int, first_seed: int) -> None:
    folder.mkdir(parents=True)
    features = np.lib.format.open_memmap(folder / "last.npy", "w+", np.float32, (rows, width))
    labels = np.empty(rows, np.int64)
    for seed, start in enumerate(range(0, rows, BLOCK), first_seed):
        block = slice(start, start + BLOCK)
        features[block], labels[block] = draw(len(labels[block]), width, seed)
    features.flush()
    np.save(folder / "labels.npy", labels)


def probe(folder: Path) -> str:
    import cmc_eval

    result = cmc_eval.probe("precomputed", folder / "features", out=folder / "run")
    return f"top-1 {100 * result.scores['top1_accuracy']:.2f} at L2 {result.protocol['l2']:g}; {result.timings}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_281_167)
    parser.add_argument("--width", type=int, default=384)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_split(Path(scratch, "features", "train"), args.rows, args.width, first_seed=100)
        write_split(Path(scratch, "features", "test"), 50_000, args.width, first_seed=0)
        outcome, peak = in_new_process(probe, Path(scratch))
    print(f"{args.rows:,} x {args.width}, 1,000 classes: {outcome}; peak memory {peak:,.0f} MB")


if __name__ == "__main__":
    main()
