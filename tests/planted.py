"""Datasets whose features are whatever a test plants: each image spells a row of a table that the encoder holds."""

import datasets
import numpy as np
import torch
from PIL import Image

from cmc_eval import FrozenEncoder


class Lookup(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", torch.as_tensor(np.asarray(table), dtype=torch.float32))

    def forward(self, images):
        red, green = (255 * images[:, :2, 0, 0]).round().long().T
        return self.table[(256 * red + green) % len(self.table)]


def planted(features, labels, **rows):
    """The encoder, and the splits that have the given rows. A row that is given twice is an exact copy."""
    encoder = FrozenEncoder.from_module(Lookup(features), image_size=2, mean=(0, 0, 0), std=(1, 1, 1))
    kinds = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(int(max(labels)) + 1))

    def split(numbers):
        images = [Image.new("RGB", (2, 2), (*divmod(int(number), 256), 0)) for number in numbers]
        return datasets.Dataset.from_dict({"image": images, "label": np.asarray(labels)[list(numbers)]}, kinds)

    return encoder, {name: split(numbers) for name, numbers in rows.items()}
