"""How many copies are found, how many other pictures are joined by mistake, and what that costs.

It needs the folder of real data that the tests use, in CMC_EVAL_TEST_DATA.
"""

import argparse
import io
import os
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
from PIL import Image

import cmc_eval
from cmc_eval.data.content import as_keys, item_digests, undecoded
from cmc_eval.data.copies import copy_keys_of_splits
from cmc_eval.data.likeness import THUMBNAIL_BYTES
from cmc_eval.data.near_pairs import near_pairs
from cmc_eval.files.images import read_image

WAYS = {
    "JPEG, quality 95": ("JPEG", 95, 1),
    "JPEG, quality 90": ("JPEG", 90, 1),
    "JPEG, quality 75": ("JPEG", 75, 1),
    "JPEG, quality 50": ("JPEG", 50, 1),
    "WebP, quality 80": ("WEBP", 80, 1),
    "two thirds the size, JPEG 90": ("JPEG", 90, 2 / 3),
}


def saved_again(rows: datasets.Dataset, format: str, quality: int, scale: float = 1) -> datasets.Dataset:
    cells = []
    for row in undecoded(rows):
        image, buffer = read_image(row["image"]), io.BytesIO()
        size = (round(image.width * scale), round(image.height * scale))
        image.resize(size, Image.Resampling.BICUBIC).save(buffer, format, quality=quality)
        cells.append({"bytes": buffer.getvalue(), "path": None})
    return datasets.Dataset.from_dict({"image": cells}, datasets.Features(image=datasets.Image()))


def keys_of(*splits: datasets.Dataset, cache_dir: str | Path) -> list[np.ndarray]:
    digests = [item_digests(split, "image", cache_dir=cache_dir) for split in splits]
    return [as_keys(keys) for keys in copy_keys_of_splits(splits, digests, cache_dir)]


def count_joined(keys: np.ndarray) -> int:
    _, picture, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return int((counts[picture] > 1).sum())


def print_accuracy(data: Path, cache_dir: str) -> None:
    sets = {name: cmc_eval.load_dataset(data / name) for name in ("stl10_parquet", "mnist", "imagenet/val")}
    originals = {
        "STL-10": sets["stl10_parquet"]["train"],
        "MNIST": sets["mnist"]["test"].select(range(2000)),
        "ImageNet": datasets.concatenate_datasets(list(sets["imagenet/val"].values())),
    }
    for way, how in WAYS.items():
        shares = []
        for name, rows in originals.items():
            first, second = keys_of(rows, saved_again(rows, *how), cache_dir=cache_dir)
            shares.append(f"{name} {(first == second).mean():.1%}")
        print(f"found, {way}: {', '.join(shares)}", flush=True)
    [test] = keys_of(sets["mnist"]["test"], cache_dir=cache_dir)
    print(f"MNIST's test digits joined to another: {count_joined(test)} of {len(test):,}")
    train, test = keys_of(sets["mnist"]["train"], sets["mnist"]["test"], cache_dir=cache_dir)
    print(f"MNIST's test digits joined to a training digit: {np.isin(test, train).sum()}")


def print_cost(data: Path) -> None:
    with tempfile.TemporaryDirectory() as cache_dir:
        splits = cmc_eval.load_dataset(data / "stl10_parquet", cache_dir=cache_dir).values()
        for state in ("cold", "cached"):
            started = time.perf_counter()
            keys_of(*splits, cache_dir=cache_dir)
            search = time.perf_counter() - started
            cmc_eval.probe("timm/resnet18.a1_in1k", data / "stl10_parquet", image_size=96, cache_dir=cache_dir)
            rest = time.perf_counter() - started - search
            print(f"STL-10, {state}: copies {search:.2f} s, the rest of the run {rest:.1f} s: {search / rest:.1%}")


def print_growth() -> None:
    """Thumbnails of faint noise are the search's worst case: all are about equally near each other."""
    for count in (10_000, 100_000, 1_000_000):
        thumbnails = np.random.default_rng(0).integers(120, 136, (count, THUMBNAIL_BYTES), np.uint8)
        started = time.perf_counter()
        near_pairs(thumbnails)
        print(f"search among {count:,} thumbnails: {time.perf_counter() - started:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cost", "accuracy", "growth"], metavar="cost|accuracy|growth")
    parts = parser.parse_args().parts
    data = Path(os.environ["CMC_EVAL_TEST_DATA"])
    if "cost" in parts:
        print_cost(data)
    if "accuracy" in parts:
        with tempfile.TemporaryDirectory() as cache_dir:
            print_accuracy(data, cache_dir)
    if "growth" in parts:
        print_growth()


if __name__ == "__main__":
    main()
