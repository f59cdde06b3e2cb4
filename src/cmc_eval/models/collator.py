"""Batches for a LinearProbe, from rows that hold pictures or ready tensors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from cmc_eval.errors import InputError
from cmc_eval.features.reading import StackReader
from cmc_eval.models.crop_seeds import CROP_SEED


@dataclass(frozen=True)
class ProbeCollator:
    """With `min_area`, takes a random resized crop and flip in place of the test crop."""

    reader: StackReader
    min_area: float | None = None
    tags: int = 0  # how many there are

    def __call__(self, rows: Sequence[Mapping[str, object]]) -> dict[str, torch.Tensor]:
        first = rows[0]
        if "pixel_values" in first:
            batch = {"pixel_values": torch.stack([torch.as_tensor(row["pixel_values"]) for row in rows])}
        elif all(column in first for column in self.reader.columns):
            batch = {"stacks": self._read(rows)}
        else:
            wanted = " and ".join(self.reader.columns)
            columns = ", ".join(name for name in first if name != CROP_SEED)
            raise InputError(f"Expected rows with {wanted} or pixel_values, got the columns {columns}.")
        for name in ("label", "labels"):
            if name in first:
                batch["labels"] = torch.stack([_as_label(row[name]) for row in rows])
        if "labels" not in batch and "numbers" in first:
            batch["labels"] = torch.tensor([row["numbers"] for row in rows])
        if "labels" not in batch and "tags" in first and self.tags:
            batch["labels"] = torch.stack(
                [torch.isin(torch.arange(self.tags), torch.tensor(row["tags"])) for row in rows]
            ).float()
        return batch

    def _read(self, rows: Sequence[Mapping[str, object]]) -> torch.Tensor:
        rngs: Sequence[np.random.Generator | None] = [None] * len(rows)
        if self.min_area is not None and CROP_SEED in rows[0]:
            rngs = [np.random.default_rng(cast(Sequence[int], row[CROP_SEED])) for row in rows]
        elif self.min_area is not None:
            # A stream's rows have no numbers. Trainer seeds torch's generator, and forks it for its workers.
            rngs = np.random.default_rng(int(torch.randint(1 << 62, ()))).spawn(len(rows))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.stack(list(pool.map(self.reader.read, rows, rngs, [self.min_area or 1.0] * len(rows))))


def _as_label(value: object) -> torch.Tensor:
    """A class's id, or a vector of numbers."""
    label = torch.as_tensor(value)
    return label.reshape(()).long() if label.numel() == 1 and label == label.long() else label
