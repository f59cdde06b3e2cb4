import datasets
import numpy as np
from PIL import Image, ImageDraw

STAGE_COLOURS = {"green": (90, 160, 60), "turning": (150, 160, 60), "ripe": (200, 140, 50), "overripe": (150, 100, 50)}


def fruit() -> datasets.DatasetDict:
    """Return drawings of fruit, with their kind as `label` and their ripeness as `stage`."""
    return datasets.DatasetDict(train=_drawings(count=160, seed=0), test=_drawings(count=120, seed=1))


def _drawings(count: int, seed: int) -> datasets.Dataset:
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        label = str(rng.choice(["apple", "plum"]))
        stage = str(rng.choice(list(STAGE_COLOURS)))
        colour = rng.normal(STAGE_COLOURS[stage], 15).round().astype(int)
        radius = rng.normal(12 if label == "apple" else 8, 1.2)
        image = Image.fromarray(rng.integers(160, 256, (32, 32, 3), np.uint8))
        ImageDraw.Draw(image).circle((16, 16), radius, fill=tuple(colour))
        rows.append({"image": image, "label": label, "stage": stage})
    return datasets.Dataset.from_list(rows)
