"""The random crops that pre-training reads."""

from typing import Any

import datasets
import numpy as np
from torch.utils.data import Dataset, default_collate

from cmc_eval.cmc.encoder.view_reader import ViewReader
from cmc_eval.data.content import undecoded
from cmc_eval.errors import InputError


class RandomCrops(Dataset):
    """The rows of several splits as one run of items. Position `epoch * len(self) + item` is that epoch's crop."""

    def __init__(
        self,
        splits: dict[str, datasets.Dataset],
        reader: ViewReader,
        min_area: float | None,
        seed: int,
        frame_scale: float = 1.0,
    ) -> None:
        self.splits = {name: undecoded(split.select_columns(list(reader.columns))) for name, split in splits.items()}
        self.reader = reader
        self.min_area = min_area
        self.seed = seed
        self.frame_scale = frame_scale

    def __len__(self) -> int:
        return sum(map(len, self.splits.values()))

    def __getitem__(self, position: int) -> dict[str, Any]:
        epoch, item = divmod(position, len(self))
        name, row = self._locate(item)
        rng = np.random.default_rng([self.seed, epoch, item, 1])
        try:
            stack = self.reader.draw(self.splits[name][row], rng, self.min_area, self.frame_scale)
            return {"stacks": stack, "items": item}
        except InputError as error:  # returned as text, because a DataLoader's worker would bury it in a traceback
            return {"complaint": f"Row {row} of {name}: {error}"}

    def _locate(self, item: int) -> tuple[str, int]:
        """Return the name of an item's split, and its row there."""
        for name, split in self.splits.items():
            if item < len(split):
                return name, item
            item -= len(split)
        raise IndexError(item)


def collate_crops(crops: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the crops as one batch, or the first complaint among them."""
    for crop in crops:
        if "complaint" in crop:
            return crop
    return default_collate(crops)
