"""scikit-learn's 1,797 handwritten digits of 8 x 8 pixels: a dataset that needs no download."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import Row, Source, SourceSplit, labeled_features
from cmc_eval.data.splits import SEEDED, SEEDED_TEST, seeded_split
from cmc_eval.files.images import encode_image

_FULL_INK = 16


def digits_source() -> Source:
    from sklearn.datasets import load_digits  # takes a second to import

    digits = load_digits()
    pixels = np.rint(digits.images * (255 / _FULL_INK)).astype(np.uint8)
    labels = digits.target.tolist()

    def rows(numbers: list[int]) -> Iterator[Row]:
        for number in numbers:
            cell = {"bytes": encode_image(Image.fromarray(pixels[number])), "path": f"{number:04d}.png"}
            yield {"image": cell, "label": labels[number]}

    single_item_groups = [str(number) for number in range(len(labels))]
    splits = {}
    for name, numbers in seeded_split(single_item_groups, keys=np.arange(len(labels)), labels=labels).items():
        splits[name] = SourceSplit(len(numbers), partial(rows, numbers), files=tuple, settings=("digits", numbers))
    facts = DatasetFacts("digits", findings=(SEEDED_TEST,), split_origin=SEEDED, has_settled_groups=True)
    return Source(facts, labeled_features(list("0123456789")), splits)
