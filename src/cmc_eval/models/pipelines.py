"""transformers' pipelines, made to read a file as the run of a saved probe did. Other models see no change.

The stock ones turn every file into 8-bit RGB before the model's own image processor sees it.
"""

import os
from typing import Any

from transformers import DepthEstimationPipeline, ImageClassificationPipeline, ImageSegmentationPipeline
from transformers.image_utils import load_image
from transformers.pipelines import PIPELINE_REGISTRY

from cmc_eval.files.stored_images import StoredImage, read_stored
from cmc_eval.models.probe_model import ProbeModel


class ProbeClassificationPipeline(ImageClassificationPipeline):
    def preprocess(self, image: object, timeout: float | None = None) -> Any:
        if not isinstance(self.model, ProbeModel):
            return super().preprocess(image, timeout=timeout)
        return self.image_processor(images=_read(image, timeout), return_tensors="pt")

    def postprocess(self, model_outputs: Any, **options: Any) -> Any:
        if isinstance(self.model, ProbeModel):  # the stock five would leave out some of its tags or numbers
            options.setdefault("top_k", self.model.config.num_labels)
        return super().postprocess(model_outputs, **options)


class ProbeSegmentationPipeline(ImageSegmentationPipeline):
    def preprocess(self, image: object, subtask: str | None = None, timeout: float | None = None) -> Any:
        if not isinstance(self.model, ProbeModel):
            return super().preprocess(image, subtask=subtask, timeout=timeout)
        stored = _read(image, timeout)
        inputs = self.image_processor(images=stored, return_tensors="pt")
        inputs["target_size"] = [stored.size[::-1]]
        return inputs


class ProbeDepthPipeline(DepthEstimationPipeline):
    def preprocess(self, image: object, timeout: float | None = None) -> Any:
        if not isinstance(self.model, ProbeModel):
            return super().preprocess(image, timeout=timeout)
        stored = _read(image, timeout)
        inputs = self.image_processor(images=stored, return_tensors="pt")
        inputs["target_size"] = stored.size[::-1]
        return inputs


def register_pipelines() -> None:
    pipeline_classes = {
        "image-classification": ProbeClassificationPipeline,
        "image-segmentation": ProbeSegmentationPipeline,
        "depth-estimation": ProbeDepthPipeline,
    }
    for task, pipeline_class in pipeline_classes.items():
        PIPELINE_REGISTRY.supported_tasks[task]["impl"] = pipeline_class


def _read(image: object, timeout: float | None) -> StoredImage:
    is_address_or_base64 = isinstance(image, str) and not os.path.isfile(image)  # noqa: PTH113 - Path fails on long text
    return read_stored(load_image(image, timeout=timeout) if is_address_or_base64 else image)
