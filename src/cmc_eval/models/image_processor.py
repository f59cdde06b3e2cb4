"""The image processor that is saved with a probe, for `transformers.pipeline`."""

from typing import Any

from transformers import BaseImageProcessor, BatchFeature

from cmc_eval.encoders.preprocessing import Preprocessing


class ProbeImageProcessor(BaseImageProcessor):
    """Takes the test crop, as uint8. The encoder normalises it on its own device, exactly as during the run."""

    def __init__(self, preprocessing: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preprocessing = preprocessing or Preprocessing().to_dict()

    def preprocess(self, images: object, return_tensors: str | None = "pt", **kwargs: Any) -> BatchFeature:
        stacks = Preprocessing.from_dict(self.preprocessing).to_batch(images)
        return BatchFeature({"pixel_values": stacks}, tensor_type=return_tensors)
