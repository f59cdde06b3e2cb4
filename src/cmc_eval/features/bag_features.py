"""The features of bags, from those of their items."""

from collections.abc import Sequence

import numpy as np

from cmc_eval.features.rows import Rows


class WholeBags:
    """Slicing gives an array of objects: each bag's (items, D) features. Nothing is held in between."""

    def __init__(self, bags: Sequence[Rows]) -> None:
        self.bags = bags
        self.shape = (len(bags), bags[0].shape[1])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        numbers = np.arange(len(self.bags))[rows]
        return np.fromiter((self.bags[number][:] for number in numbers), object, len(numbers))


def mean_features(bags: Sequence[Rows]) -> np.ndarray:
    """Return each bag's mean feature. One bag is in memory at a time."""
    return np.stack([bag[:].mean(axis=0, dtype=np.float64).astype(np.float32) for bag in bags])
