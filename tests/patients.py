"""Patients: random pictures with noisy copies, and a random label for each patient, so an honest score is about 50%."""

import csv

import numpy as np
import torch
from PIL import Image

import cmc_eval

SIDE = 8


def patients(count=40, items=10, seed=0):
    """Rows with an image, a label, a patient and the item's number. The noise is too strong for a copy."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % 2
    rows = []
    for patient in range(count):
        picture = rng.integers(30, 226, (SIDE, SIDE, 3))
        for item in range(items):
            pixels = (picture + rng.normal(0, 25, picture.shape)).clip(0, 255).astype(np.uint8)
            rows.append(
                {"image": Image.fromarray(pixels), "label": "ab"[labels[patient]], "patient": patient, "item": item}
            )
    return rows


def pixel_encoder():
    """Its features are the pixels, so it knows a patient again."""
    return cmc_eval.FrozenEncoder.from_module(torch.nn.Flatten(), image_size=SIDE)


def write_images(root, rows, name):
    paths = [name.format(row=number, **row) for number, row in enumerate(rows)]
    for path, row in zip(paths, rows, strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        row["image"].save(root / path)
    return paths


def write_csv(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def write_table(root, rows, **columns):
    """Each column is a function of a row."""
    files = {"file": write_images(root, rows, "images/{row}.png"), "label": [row["label"] for row in rows]}
    write_csv(root / "labels.csv", files | {name: [*map(cell, rows)] for name, cell in columns.items()})
    return root


def codes(result):
    return [finding.code for finding in result.findings]
