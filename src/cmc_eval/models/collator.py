"""Batches for a LinearProbe, from rows that hold pictures or ready tensors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch

from cmc_eval.data.roles import UNKNOWN_TAGS
from cmc_eval.encoders.readers import StackReader
from cmc_eval.errors import InputError

CROP_SEED = "cmc_eval_crop_seed"  # the key under which a row may bring the seed of its crop


@dataclass(frozen=True)
class ProbeCollator:
    """With `min_area`, takes a random resized crop and flip in place of the test crop."""

    reader: StackReader
    min_area: float | None = None
    tag_count: int = 0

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
        labels = self._labels(rows)
        if labels is not None:
            batch["labels"] = labels
        return batch

    def _labels(self, rows: Sequence[Mapping[str, object]]) -> torch.Tensor | None:
        """Return the rows' class ids, numbers or tags (as 0, 1 or NaN); None if they hold no truth."""
        columns = rows[0].keys()
        for name in ("labels", "label"):
            if name in columns:
                return torch.stack([_as_label(row[name]) for row in rows])
        if "numbers" in columns:
            return torch.tensor([row["numbers"] for row in rows])
        if "tags" in columns and self.tag_count:
            tag_ids = torch.arange(self.tag_count)
            has_tag = torch.stack([torch.isin(tag_ids, torch.tensor(row["tags"])) for row in rows]).float()
            is_unknown = torch.stack([torch.isin(tag_ids, torch.tensor(row.get(UNKNOWN_TAGS, []))) for row in rows])
            return has_tag.masked_fill(is_unknown, torch.nan)
        return None

    def _read(self, rows: Sequence[Mapping[str, object]]) -> torch.Tensor:
        read = partial(self.reader.read, min_area=self.min_area or 1.0)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            stacks = list(pool.map(read, rows, self._crop_generators(rows)))
        return torch.stack(stacks)

    def _crop_generators(self, rows: Sequence[Mapping[str, object]]) -> Sequence[np.random.Generator | None]:
        """Return the generator of each row's random crop, or None for the test crop."""
        if self.min_area is None:
            return [None] * len(rows)
        if CROP_SEED in rows[0]:
            return [np.random.default_rng(cast(Sequence[int], row[CROP_SEED])) for row in rows]
        # A stream's rows have no numbers. Trainer seeds torch's generator, and forks it for its workers.
        seed = int(torch.randint(1 << 62, ()))
        return np.random.default_rng(seed).spawn(len(rows))


def _as_label(value: object) -> torch.Tensor:
    """Return one whole number as a class's id, and anything else as it is, such as a vector of numbers."""
    label = torch.as_tensor(value)
    if label.numel() == 1 and label == label.long():
        return label.reshape(()).long()
    return label
