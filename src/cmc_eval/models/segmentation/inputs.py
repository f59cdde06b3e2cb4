"""The image processor that is saved with a SegmentationProbe, for `transformers.pipeline`."""

from typing import Any

import torch

from cmc_eval.features.masks import predicted_mask
from cmc_eval.models.maps.model import WholeImageProcessor


class SegmentationImageProcessor(WholeImageProcessor):
    def post_process_semantic_segmentation(self, outputs: Any, target_sizes: Any = None) -> list[torch.Tensor]:
        """Each image's class ids, at its (height, width) in `target_sizes` or else at the logits' size."""
        logits = outputs["logits"]
        sizes = [logits.shape[2:]] * len(logits) if target_sizes is None else target_sizes
        return [predicted_mask(each, tuple(map(int, size))) for each, size in zip(logits, sizes, strict=True)]
