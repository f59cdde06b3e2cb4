"""The image processors that are saved with probes, for `transformers.pipeline`.

They give uint8, or uint16 beyond photos. The encoder normalises it on its own device, exactly as during the run.
"""

from typing import Any

import torch
from transformers import BaseImageProcessor, BatchFeature

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.features.geometry import USUAL_MAX_DEPTH, predicted_depth
from cmc_eval.features.masks import predicted_mask
from cmc_eval.features.whole_image import WholeImage


class ProbeImageProcessor(BaseImageProcessor):
    """Takes the test crop."""

    def __init__(self, preprocessing: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preprocessing = preprocessing or Preprocessing().to_dict()

    def preprocess(self, images: object, return_tensors: str | None = "pt", **kwargs: Any) -> BatchFeature:
        stacks = Preprocessing.from_dict(self.preprocessing).to_batch(images)
        return BatchFeature({"pixel_values": stacks}, tensor_type=return_tensors)


class WholeImageProcessor(BaseImageProcessor):
    """Resizes the whole image."""

    def __init__(self, whole_image: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.whole_image = whole_image or WholeImage().to_dict()

    def preprocess(self, images: object, return_tensors: str | None = "pt", **kwargs: Any) -> BatchFeature:
        stacks = WholeImage.from_dict(self.whole_image).to_batch(images)
        return BatchFeature({"pixel_values": stacks}, tensor_type=return_tensors)


class SegmentationImageProcessor(WholeImageProcessor):
    def post_process_semantic_segmentation(self, outputs: Any, target_sizes: Any = None) -> list[torch.Tensor]:
        """Return each image's class ids, at its (height, width) in `target_sizes` or else at the logits' size."""
        batch = outputs["logits"]
        sizes = _output_sizes(batch, target_sizes)
        return [predicted_mask(logits, size) for logits, size in zip(batch, sizes, strict=True)]


class DepthImageProcessor(WholeImageProcessor):
    def __init__(
        self, whole_image: dict[str, Any] | None = None, max_depth: float = USUAL_MAX_DEPTH, **kwargs: Any
    ) -> None:
        super().__init__(whole_image, **kwargs)
        self.max_depth = max_depth

    def post_process_depth_estimation(self, outputs: Any, target_sizes: Any = None) -> list[dict[str, torch.Tensor]]:
        """Return each image's metres, at its (height, width) in `target_sizes` or else at the model's own size."""
        batch = outputs["predicted_depth"]
        results = []
        for metres, size in zip(batch, _output_sizes(batch, target_sizes), strict=True):
            results.append({"predicted_depth": predicted_depth(metres.log()[None], size, self.max_depth)})
        return results


def _output_sizes(batch: torch.Tensor, target_sizes: Any) -> list[tuple[int, int]]:
    if target_sizes is None:
        target_sizes = [batch.shape[-2:]] * len(batch)
    return [(int(height), int(width)) for height, width in target_sizes]
