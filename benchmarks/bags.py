"""Gated attention beside the mean feature on bags of STL-10, and its memory with ten times as many bags.

Run it as `python -m benchmarks.bags`. The first table needs CMC_EVAL_TEST_DATA. Linux only.
"""

import os
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np

import cmc_eval
from benchmarks.scale import in_new_process

BAG_SIZE = 20
BAG_COUNTS = {"train": 220, "test": 176}
GENERATED_BAG_SIZE, WIDTH = 200, 1024


def ship_bags(data: datasets.DatasetDict, seed: int = 0) -> dict[str, datasets.Dataset]:
    """Every other bag has two ships, and the rest have none. No image is in two bags."""
    rng = np.random.default_rng(seed)
    bagged = {}
    for name, count in BAG_COUNTS.items():
        is_ship = np.array(data[name]["label"]) == data[name].features["label"].str2int("ship")
        ships, others = (iter(rng.permutation(np.flatnonzero(kind))) for kind in (is_ship, ~is_ship))
        rows = [next(ships if bag % 2 and place < 2 else others) for bag in range(count) for place in range(BAG_SIZE)]
        bags = np.repeat(np.arange(count), BAG_SIZE)
        images = data[name].select(rows).select_columns("image")
        images = images.add_column("label", ["ships" if bag % 2 else "none" for bag in bags])
        bagged[name] = images.add_column("group", [f"{name} {bag}" for bag in bags])
    return bagged


def write_generated_bags(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for name, bag_count in (("train", count), ("test", count // 5)):
        (folder / name).mkdir()
        np.save(folder / name / "tiles.npy", rng.standard_normal((bag_count * GENERATED_BAG_SIZE, WIDTH), np.float32))
        lines = [f"{name}{bag},{bag % 2}\n" * GENERATED_BAG_SIZE for bag in range(bag_count)]
        (folder / name / "items.csv").write_text("slide_id,label\n" + "".join(lines))


def train_for_two_epochs(folder: Path) -> float:
    start = time.perf_counter()
    cmc_eval.probe("precomputed", folder, protocol="mil", epochs=2, device="cpu")
    return time.perf_counter() - start


def main() -> None:
    if "CMC_EVAL_TEST_DATA" in os.environ:
        data = cmc_eval.load_dataset(Path(os.environ["CMC_EVAL_TEST_DATA"]) / "stl10_parquet")
        print("| Draw of the bags | Mean feature | `mil` |\n|---|---|---|")
        for seed in range(3):
            options = {"dataset": ship_bags(data, seed), "image_size": 96, "bags": True}
            results = [cmc_eval.probe("timm/resnet18.a1_in1k", protocol=name, **options) for name in ("logreg", "mil")]
            print(f"| {seed} |", *(f"{100 * result.scores['auroc']:.1f} |" for result in results), flush=True)

    print("\n| Training bags | Features, MB | Peak memory, MB | Seconds |\n|---|---|---|---|")
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            write_generated_bags(Path(folder), count)
            size = sum(path.stat().st_size for path in Path(folder).rglob("*.npy")) / 1e6
            seconds, peak = in_new_process(train_for_two_epochs, Path(folder))
        print(f"| {count:,} | {size:,.0f} | {peak:,.0f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
