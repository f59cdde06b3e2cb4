"""What orders the items for each class, a part at a time. All of it in float64 would take 400 MB for ImageNet."""

from collections.abc import Iterator

import numpy as np

_VALUES_AT_ONCE = 1 << 17


def item_blocks(item_count: int, values_per_item: int) -> list[slice]:
    """Return runs of items, each with few enough values to stay in the processor's cache."""
    step = max(_VALUES_AT_ONCE // values_per_item, 1)
    return [slice(start, start + step) for start in range(0, item_count, step)]


class ClassValues:
    """A float64 table of items by classes: the softmax of the outputs or they themselves, averaged over clips."""

    def __init__(self, outputs: np.ndarray, item_count: int, *, softmax: bool) -> None:
        self._outputs = outputs.reshape(item_count, -1, outputs.shape[1])  # items, clips, classes
        self._blocks = item_blocks(item_count, self._outputs[0].size)
        self._softmax = softmax
        self.size = item_count * outputs.shape[1]
        if softmax:
            self._peaks = self._outputs.max(axis=2, keepdims=True).astype(np.float64)
            self._totals = np.empty_like(self._peaks)
            for items in self._blocks:
                self._totals[items] = np.exp(self._outputs[items] - self._peaks[items]).sum(axis=2, keepdims=True)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield runs of items: each one's slice, and its rows."""
        for items in self._blocks:
            yield items, self._values(self._outputs[items], items)

    def of_class(self, label: int) -> np.ndarray:
        return self._values(self._outputs[:, :, label, None])[:, 0]

    def of_own_class(self, labels: np.ndarray) -> np.ndarray:
        return self._values(np.take_along_axis(self._outputs, labels[:, None, None], axis=2))[:, 0]

    def highest(self) -> np.ndarray:
        return np.concatenate([block.max(axis=1) for _, block in self.blocks()])

    def best_class(self) -> np.ndarray:
        return np.concatenate([block.argmax(axis=1) for _, block in self.blocks()])

    def whole(self) -> np.ndarray:
        table = np.empty((len(self._outputs), self._outputs.shape[2]))
        for items, block in self.blocks():
            table[items] = block
        return table

    def _values(self, outputs: np.ndarray, items: slice = slice(None)) -> np.ndarray:
        values = outputs.astype(np.float64)
        if self._softmax:
            values = np.exp(values - self._peaks[items]) / self._totals[items]
        return values[:, 0] if values.shape[1] == 1 else values.mean(axis=1)
