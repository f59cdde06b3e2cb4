"""What a SegmentationProbe is fed: checked masks, batches of any shapes, and `transformers.pipeline`'s images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BaseImageProcessor, BatchFeature

from cmc_eval.errors import InputError
from cmc_eval.features.masks import checked_mask, predicted_mask
from cmc_eval.features.reading import StackReader
from cmc_eval.features.whole_image import WholeImage
from cmc_eval.files.images import read_image
from cmc_eval.loaders.headers import check_headers
from cmc_eval.metrics.confusion import LabelRules

PADDING = -100  # Trainer's own


@dataclass(frozen=True)
class SegmentationCollator:
    """Rows hold `mask`, and `image` or cached `maps`.

    Each mask is flattened into a padded row of `labels`, which Trainer can gather whatever the masks' shapes.
    """

    reader: StackReader
    rules: LabelRules

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        wanted = ["mask", *(["maps"] if "maps" in rows[0] else self.reader.columns)]
        if not all(column in rows[0] for column in wanted):
            raise InputError(f"Expected rows with {' and '.join(wanted)}, got the columns {', '.join(rows[0])}.")
        masks = [checked_mask(row["mask"], self.rules) for row in rows]
        flat = [torch.from_numpy(mask.astype(np.int32)).flatten() for mask in masks]
        batch = {
            "labels": pad_sequence(flat, batch_first=True, padding_value=PADDING),
            "mask_sizes": torch.tensor([mask.shape for mask in masks]),
        }
        if "maps" in rows[0]:
            return batch | {"maps": [row["maps"] for row in rows]}
        decoded = [{**row, "image": read_image(row["image"])} for row in rows]
        for row in decoded:
            check_headers({"image": row["image"], "mask": row["mask"]})
        return batch | {"stacks": [self.reader.read(row)[0] for row in decoded]}


class SegmentationImageProcessor(BaseImageProcessor):
    """Resizes the whole image, as uint8. The encoder normalises it on its own device, exactly as during the run."""

    def __init__(self, whole_image: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.whole_image = whole_image or WholeImage().to_dict()

    def preprocess(self, images: object, return_tensors: str | None = "pt", **kwargs: Any) -> BatchFeature:
        stacks = WholeImage.from_dict(self.whole_image).to_batch(images)
        return BatchFeature({"pixel_values": stacks}, tensor_type=return_tensors)

    def post_process_semantic_segmentation(self, outputs: Any, target_sizes: Any = None) -> list[torch.Tensor]:
        """Each image's class ids, at its (height, width) in `target_sizes` or else at the logits' size."""
        logits = outputs["logits"]
        sizes = [logits.shape[2:]] * len(logits) if target_sizes is None else target_sizes
        return [predicted_mask(each, tuple(map(int, size))) for each, size in zip(logits, sizes, strict=True)]
