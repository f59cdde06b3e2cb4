"""Batches for a probe on maps, whatever the shapes of their images.

Each map is flattened into a padded row, which Trainer can gather, and `mask_sizes` keeps its height and width.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from cmc_eval.data.headers import check_headers
from cmc_eval.encoders.readers import StackReader
from cmc_eval.errors import InputError
from cmc_eval.files.stored_images import read_stored

PADDING = -100  # Trainer's own


@dataclass(frozen=True)
class MapCollator:
    """Takes rows that hold the truth in `column`, and `image` or cached `maps`."""

    reader: StackReader
    column: str
    read_truth: Callable[[object], np.ndarray]

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        has_maps = "maps" in rows[0]
        input_columns = ["maps"] if has_maps else self.reader.columns
        wanted = [self.column, *input_columns]
        if not all(column in rows[0] for column in wanted):
            raise InputError(f"Expected rows with {' and '.join(wanted)}, got the columns {', '.join(rows[0])}.")
        truths = [self._truth_tensor(row) for row in rows]
        batch: dict[str, Any] = {
            "labels": to_padded_rows(truths),
            "mask_sizes": torch.tensor([truth.shape for truth in truths]),
        }
        if has_maps:
            batch["maps"] = [row["maps"] for row in rows]
        else:
            batch["stacks"] = [self._read_stack(row) for row in rows]
        return batch

    def _truth_tensor(self, row: Mapping[str, Any]) -> torch.Tensor:
        truth = self.read_truth(row[self.column])
        if truth.dtype.kind != "f":
            truth = truth.astype(np.int32)
        return torch.from_numpy(truth)

    def _read_stack(self, row: Mapping[str, Any]) -> torch.Tensor:
        image = read_stored(row["image"])
        check_headers({"image": image, self.column: row[self.column]})
        return self.reader.read({**row, "image": image})[0]


def to_padded_rows(maps: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return (H, W) maps of any sizes as the rows of one tensor."""
    return pad_sequence([grid.flatten() for grid in maps], batch_first=True, padding_value=PADDING)


def from_padded_rows(labels: torch.Tensor, sizes: torch.Tensor | None) -> list[torch.Tensor]:
    """Return each image's (H, W) truth, from the collator's padded rows or, with no `sizes`, from a plain batch."""
    if sizes is None:
        return list(labels)
    truths = []
    for row, (height, width) in zip(labels, sizes.tolist(), strict=True):
        truths.append(row[: height * width].view(height, width))
    return truths
