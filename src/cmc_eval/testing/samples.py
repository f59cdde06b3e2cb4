"""A tiny encoder, and generated images whose tint gives their class, their tags or their numbers."""

from collections.abc import Mapping

import datasets
import numpy as np
import torch
from PIL import Image
from torch import nn

from cmc_eval.data.labels import with_column
from cmc_eval.encoders.frozen import FrozenEncoder

SAMPLE_KINDS = ("class", "tags", "number")
_COLOURS = ["red", "green", "blue"]
_SIDE = 16


def sample_encoder() -> FrozenEncoder:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1))
    return FrozenEncoder.from_module(network, ["0", "2"], image_size=_SIDE)


def sample_dataset(kind: str) -> dict[str, datasets.Dataset]:
    return {"train": _split(kind, count=90, seed=0), "test": _split(kind, count=60, seed=1)}


def as_bags_of_one(splits: Mapping[str, datasets.Dataset]) -> dict[str, datasets.Dataset]:
    """Give each row a group of its own, so that the checks can shuffle the truth row by row."""
    bagged = {}
    for name, split in splits.items():
        groups = [f"{name} {row:06}" for row in range(len(split))]
        bagged[name] = with_column(split, "group", groups, datasets.Value("string"))
    return bagged


def _split(kind: str, count: int, seed: int) -> datasets.Dataset:
    rng = np.random.default_rng(seed)
    tints = rng.uniform(0, 100, (count, 3))
    pixels = rng.integers(0, 150, (count, _SIDE, _SIDE, 3)) + tints[:, None, None]
    columns: dict[str, list[object]] = {"image": [Image.fromarray(image.astype(np.uint8)) for image in pixels]}
    seen_tints = tints + rng.normal(0, 10, tints.shape)  # so that no probe is always right
    if kind == "class":
        columns["label"] = [_COLOURS[tint.argmax()] for tint in seen_tints]
    elif kind == "tags":
        columns["tags"] = [np.array(_COLOURS)[tint > 50].tolist() for tint in seen_tints]
    else:
        columns["numbers"] = seen_tints[:, :2].tolist()
    return datasets.Dataset.from_dict(columns)
