"""Whether STL-10 scores the same when it is stored with more bits or bands. Needs CMC_EVAL_TEST_DATA."""

import os
import tempfile
from pathlib import Path

import datasets
import numpy as np

import cmc_eval
from cmc_eval.files.tiffs import encode_tiff

ENCODER = "timm/resnet18.a1_in1k"
# How each form is made from 8-bit RGB, and the options that it needs.
FORMS = {
    "12 bits in 16": (lambda rgb: np.rint(rgb / 255 * 4095).astype(np.uint16), {}),
    "Floats from 0 to 1": (lambda rgb: (rgb / 255).astype(np.float32), {}),
    "Blue, green, red and a fourth band": (
        lambda rgb: np.dstack([rgb[..., ::-1], 255 - rgb[..., 1]]),
        {"bands": [2, 1, 0]},
    ),
}


def write_folders(data: datasets.DatasetDict, convert, root: Path) -> None:
    for name in ("train", "test"):
        for number, row in enumerate(data[name]):
            file = root / name / str(row["label"]) / f"{name}{number}.tif"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(encode_tiff(convert(np.asarray(row["image"]))))


def top1(dataset: Path, cache: str, **options) -> float:
    # A fixed strength and all of train, so that only the pixels differ.
    result = cmc_eval.probe(ENCODER, dataset, image_size=96, l2=0.01, overlap="keep", cache_dir=cache, **options)
    return 100 * result.scores["top1_accuracy"]


def main() -> None:
    original = Path(os.environ["CMC_EVAL_TEST_DATA"]) / "stl10_parquet"
    with tempfile.TemporaryDirectory() as cache:
        print(f"| 8-bit RGB | {top1(original, cache):.2f} |", flush=True)
        data = cmc_eval.load_dataset(original, cache_dir=cache)
        for name, (convert, options) in FORMS.items():
            with tempfile.TemporaryDirectory() as folder:
                write_folders(data, convert, Path(folder))
                print(f"| {name} | {top1(Path(folder), cache, **options):.2f} |", flush=True)


if __name__ == "__main__":
    main()
