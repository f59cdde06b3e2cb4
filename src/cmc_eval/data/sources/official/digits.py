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

    is_test = np.array(draw_test_rows([str(row) for row in range(len(labels))], np.arange(len(labels)), labels))
    parts = {"train": np.flatnonzero(~is_test).tolist(), "test": np.flatnonzero(is_test).tolist()}
    splits = {name: SourceSplit(len(own), partial(rows, own), tuple, ("digits", own)) for name, own in parts.items()}
    return Source(
        DatasetFacts("digits", findings=(SEEDED_TEST,), split_origin=SEEDED, has_settled_groups=True),
        labeled_features(list("0123456789")),
        splits,
    )
