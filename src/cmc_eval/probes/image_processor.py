"""The image processor that is saved with a probe, for `transformers.pipeline`."""

from typing import Any

import torch
from transformers import BaseImageProcessor, BatchFeature

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.files.images import read_image


class ProbeImageProcessor(BaseImageProcessor):
    """Takes the test crop, as uint8. The encoder normalises it on its own device, exactly as during the run."""

    def __init__(self, preprocessing: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preprocessing = preprocessing or Preprocessing().to_dict()

    def preprocess(self, images: Any, return_tensors: str | None = "pt", **kwargs: Any) -> BatchFeature:
        steps = Preprocessing.from_dict(self.preprocessing)
        images = images if isinstance(images, list | tuple) else [images]
        crops = torch.stack([steps.to_stack(read_image(image)) for image in images])
        return BatchFeature({"pixel_values": crops}, tensor_type=return_tensors)
