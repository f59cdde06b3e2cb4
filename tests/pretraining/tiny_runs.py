"""Data and runs small enough to pre-train in a second."""

import datasets
import numpy as np
from PIL import Image
from transformers import TrainerCallback

from cmc_eval import CMCConfig
from cmc_eval.cmc.pretraining.pretrain import pretrain


def pictures(count, seed):
    """Smooth blobs whose colour follows their brightness, so that the views predict each other. The label is a tint."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    coarse = rng.random((count, 3, 3, 1)) * np.array([[250, 150, 0], [0, 150, 250]])[labels, None, None]
    images = [Image.fromarray(each.astype(np.uint8)).resize((24, 24)) for each in coarse]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["warm", "cold"]))
    return datasets.Dataset.from_dict({"image": images, "label": labels}, features=features)


def tiny_data(train=27):
    return datasets.DatasetDict(train=pictures(train, 0), test=pictures(10, 1))


def tiny_config(**options):
    return CMCConfig(**{"arch": "small_alexnet", "width": 1 / 16, "image_size": 16, "embedding_size": 16} | options)


def tiny_run(out, *, config=None, data=None, **options):
    defaults = {"epochs": 3, "batch_size": 8, "device": "cpu"}
    return pretrain(config or tiny_config(), data or tiny_data(), out=out, **defaults | options)


class Interrupt(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **unused):
        if state.global_step == self.step:
            raise KeyboardInterrupt
