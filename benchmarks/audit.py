"""How many known duplicates and flipped labels the audit ranks first, and its time and memory on many items.

Run it as `python -m benchmarks.audit`. The first two figures need CMC_EVAL_TEST_DATA. Linux only.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cmc_eval
from benchmarks.scale import in_new_process
from cmc_eval.data.item_ids import ids_of
from cmc_eval.data.labels import with_column

ENCODER = {"encoder": "timm/resnet18.a1_in1k", "image_size": 96}
FLIPS = 150
WIDTH, CLASSES = 512, 10


def share_of_twins_found(real_data: Path) -> float:
    """Of ciFAIR's pairs, among as many first pairs across splits."""
    listed = set(pd.read_csv(real_data / "cifar10_twins.csv").itertuples(index=False, name=None))
    pairs = cmc_eval.audit(dataset=real_data / "cifar10_twins", **ENCODER).near_duplicates
    first_pairs = pairs[pairs["split"] != pairs["other_split"]].head(len(listed))
    return len(listed & set(zip(first_pairs["id"], first_pairs["other_id"], strict=True))) / len(listed)


def share_of_flips_found(real_data: Path) -> float:
    """Of the labels flipped in STL-10's train split, among as many first suspects."""
    train = cmc_eval.load_dataset(real_data / "stl10_parquet")["train"]
    rng = np.random.default_rng(0)
    labels = np.array(train["label"])
    flipped = rng.choice(len(labels), FLIPS, replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, 10, FLIPS)) % 10
    train = with_column(train, "label", labels.tolist(), train.features["label"])
    suspects = cmc_eval.audit(dataset={"train": train}, **ENCODER).label_suspects
    return suspects["id"].head(FLIPS).isin(np.array(ids_of(train))[flipped]).mean()


def write_generated(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.15, (CLASSES, WIDTH)).astype(np.float32)
    for name, size in (("train", count * 4 // 5), ("test", count // 5)):
        labels = rng.integers(CLASSES, size=size)
        (folder / name).mkdir(parents=True)
        np.save(folder / name / "layer.npy", centres[labels] + rng.standard_normal((size, WIDTH), np.float32))
        pd.DataFrame({"label": labels}).to_csv(folder / name / "items.csv", index=False)


def seconds_of_audit(folder: Path) -> float:
    audit = cmc_eval.audit  # its imports are not timed
    start = time.perf_counter()
    audit("precomputed", folder / "data", out=folder / "audit", device="cpu")
    return time.perf_counter() - start


def main() -> None:
    if "CMC_EVAL_TEST_DATA" in os.environ:
        real_data = Path(os.environ["CMC_EVAL_TEST_DATA"])
        print(f"ciFAIR's pairs found: {100 * share_of_twins_found(real_data):.1f}%")
        print(f"Flipped labels found: {100 * share_of_flips_found(real_data):.1f}%\n")

    print("| Items | Features, MB | Peak memory, MB | Seconds |\n|---|---|---|---|")
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            write_generated(Path(folder, "data"), count)
            seconds, peak = in_new_process(seconds_of_audit, Path(folder))
        print(f"| {count:,} | {4 * count * WIDTH / 1e6:,.0f} | {peak:,.0f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
