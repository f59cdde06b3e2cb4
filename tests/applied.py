"""Folders of precomputed features, and a lab's table of tiles."""

import csv

import numpy as np
from PIL import Image


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_features(root, splits):
    """`splits` has, by name, the features and the table's columns."""
    for name, (features, columns) in splits.items():
        columns = {"id": [f"{name}{row}" for row in range(len(features))]} | columns
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        write_rows(root / name / "items.csv", rows)
        np.save(root / name / "layer.npy", np.asarray(features, np.float32))
    return root


def blobs(seed, count, shares, signal=1.2):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), count, p=shares)
    return rng.normal(size=(count, 6)) + signal * np.eye(6)[labels], labels


def write_tiles(root, slides=24, seed=0):
    """Every third slide has a red tile or two. Returns the table."""
    rng = np.random.default_rng(seed)
    (root / "tiles").mkdir(parents=True)
    rows = []
    for slide in range(slides):
        is_ill = slide % 3 == 0
        for tile in range(1 + slide % 5):
            pixels = rng.integers(0, 120, (20, 20, 3))
            pixels[..., 0] += 120 * (is_ill and tile < 2)
            file = f"tiles/{len(rows)}.png"
            Image.fromarray(pixels.astype(np.uint8)).save(root / file)
            split = "test" if slide >= 0.6 * slides else "train"
            label = "ill" if is_ill else "well"
            rows.append(
                {"id": f"={len(rows)}+1", "file": file, "slide_id": f"s{slide}", "label": label, "split": split}
            )
    return write_rows(root / "tiles.csv", rows)
