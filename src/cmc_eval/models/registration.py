"""Makes our metrics known to evaluate, and our models to transformers' Auto classes."""

import functools
import pkgutil
from typing import NamedTuple

from cmc_eval.metrics.evaluate_ids import register_metrics


class AutoRegistration(NamedTuple):
    """A model that `AutoModel` opens. All are given by name, so that nothing is imported until it is registered."""

    model: str  # "module:class"
    task_class: str | None = None  # a further Auto class of transformers, which a pipeline asks
    image_processor: str | None = None  # a class in `image_processors`


MODELS = (
    AutoRegistration("cmc_eval.cmc.encoder.model:CMCModel"),
    AutoRegistration(
        "cmc_eval.models.linear_probe:LinearProbe", "AutoModelForImageClassification", "ProbeImageProcessor"
    ),
    AutoRegistration(
        "cmc_eval.models.attentive_probe:AttentiveProbe", "AutoModelForImageClassification", "ProbeImageProcessor"
    ),
    AutoRegistration("cmc_eval.models.bag_probe:BagProbe", "AutoModelForImageClassification", "ProbeImageProcessor"),
    AutoRegistration(
        "cmc_eval.models.segmentation.model:SegmentationProbe",
        "AutoModelForSemanticSegmentation",
        "SegmentationImageProcessor",
    ),
    AutoRegistration("cmc_eval.models.geometry.depth:DepthProbe", "AutoModelForDepthEstimation", "DepthImageProcessor"),
    AutoRegistration("cmc_eval.models.geometry.normals:NormalsProbe", image_processor="WholeImageProcessor"),
)


def register() -> None:
    """From here on `pipeline` and the Auto classes open saved probes and CMC encoders.

    `evaluate.load("cmc/<name>")` gives the installed modules, as it does once `cmc_eval` is imported.
    """
    register_metrics()
    register_models()


@functools.cache
def register_models() -> None:
    import transformers

    from cmc_eval.models import image_processors, pipelines

    pipelines.register_pipelines()
    for registration in MODELS:
        model_class = pkgutil.resolve_name(registration.model)
        config_class = model_class.config_class
        transformers.AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
        transformers.AutoModel.register(config_class, model_class, exist_ok=True)
        if registration.task_class:
            getattr(transformers, registration.task_class).register(config_class, model_class, exist_ok=True)
        if registration.image_processor:
            processor_class = getattr(image_processors, registration.image_processor)
            backends = {"pil": processor_class, "torchvision": processor_class}
            transformers.AutoImageProcessor.register(config_class, image_processor_classes=backends, exist_ok=True)
