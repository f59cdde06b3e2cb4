"""scikit-learn's 1,797 handwritten digits of 8 x 8 pixels: a dataset that needs no download."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.seeded_split import SEEDED_TEST, draw_test_rows
from cmc_eval.data.source import Row, Source, SourceSplit, labeled_features
from cmc_eval.data.splits import SEEDED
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

    numbers = np.arange(len(labels))
    single_item_groups = [str(number) for number in numbers]
    is_test = np.array(draw_test_rows(single_item_groups, numbers, labels))
    splits = {}
    for name, in_split in (("train", ~is_test), ("test", is_test)):
        kept = numbers[in_split].tolist()
        splits[name] = SourceSplit(len(kept), partial(rows, kept), files=tuple, settings=("digits", kept))
    facts = DatasetFacts("digits", findings=(SEEDED_TEST,), split_origin=SEEDED, has_settled_groups=True)
    return Source(facts, labeled_features(list("0123456789")), splits)
