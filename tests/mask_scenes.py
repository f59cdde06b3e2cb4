"""Scenes of coloured rectangles, whose masks follow their colours, and a tiny encoder for them."""

import datasets
import numpy as np
import torch
from PIL import Image
from torch import nn

from cmc_eval import FrozenEncoder

COLOURS = np.array([[128, 128, 128], [220, 30, 30], [30, 200, 60], [40, 60, 220]])
SHAPES = ((24, 32), (24, 32), (37, 25), (30, 30))
QUICK = {"num_labels": 4, "ignore_index": 0, "epochs": 4, "learning_rates": [0.03, 0.3], "train_batch_size": 4}


def scene(rng, shape):
    """An image and its mask, in which 0 is unlabelled."""
    blocks = rng.choice(4, (2, 3), p=[0.1, 0.3, 0.3, 0.3]).astype(np.uint8)
    mask = np.asarray(Image.fromarray(blocks).resize(shape[::-1], Image.Resampling.NEAREST))
    return (COLOURS[mask] + rng.integers(-25, 25, (*shape, 3))).astype(np.uint8), mask


def scenes(count, seed):
    rng = np.random.default_rng(seed)
    images, masks = zip(*(scene(rng, SHAPES[row % len(SHAPES)]) for row in range(count)), strict=True)
    return {"image": list(map(Image.fromarray, images)), "mask": list(map(Image.fromarray, masks))}


def scene_data(train=20, **splits):
    splits = {"train": scenes(train, 0), "test": scenes(6, 1)} | splits
    features = datasets.Features({column: datasets.Image() for column in splits["train"]})
    return datasets.DatasetDict({name: datasets.Dataset.from_dict(rows, features) for name, rows in splits.items()})


def tiny_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()),
        nn.Sequential(nn.Conv2d(8, 12, 3, 2, 1), nn.ReLU(), nn.Dropout()),
        nn.Sequential(nn.Conv2d(12, 16, 3, 2, 1), nn.ReLU()),
        nn.AdaptiveAvgPool2d(1),
    )


def tiny_encoder(network=None):
    return FrozenEncoder.from_module(network or tiny_network(), ["0", "1", "2", "3"], image_size=16)
