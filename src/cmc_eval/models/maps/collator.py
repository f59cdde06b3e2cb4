"""Batches for a probe on maps, whatever the shapes of their images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from cmc_eval.data.headers import check_headers
from cmc_eval.errors import InputError
from cmc_eval.features.reading import StackReader
from cmc_eval.files.images import read_image
from cmc_eval.models.maps.model import PADDING


@dataclass(frozen=True)
class MapCollator:
    """Rows hold the truth in `column`, and `image` or cached `maps`.

    Each truth is flattened into a padded row of `labels`, which Trainer can gather whatever their shapes.
    """

    reader: StackReader
    column: str
    read_truth: Callable[[object], np.ndarray]

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        wanted = [self.column, *(["maps"] if "maps" in rows[0] else self.reader.columns)]
        if not all(column in rows[0] for column in wanted):
            raise InputError(f"Expected rows with {' and '.join(wanted)}, got the columns {', '.join(rows[0])}.")
        truths = [self.read_truth(row[self.column]) for row in rows]
        flat = [
            torch.from_numpy(each if each.dtype.kind == "f" else each.astype(np.int32)).flatten() for each in truths
        ]
        batch = {
            "labels": pad_sequence(flat, batch_first=True, padding_value=PADDING),
            "mask_sizes": torch.tensor([each.shape for each in truths]),
        }
        if "maps" in rows[0]:
            return batch | {"maps": [row["maps"] for row in rows]}
        decoded = [{**row, "image": read_image(row["image"])} for row in rows]
        for row in decoded:
            check_headers({"image": row["image"], self.column: row[self.column]})
        return batch | {"stacks": [self.reader.read(row)[0] for row in decoded]}
