"""Makes our metrics known to evaluate, and our models to transformers' Auto classes."""

import functools

from cmc_eval.metrics.evaluate_ids import register_metrics


def register() -> None:
    """From here on `pipeline` and the Auto classes open saved probes and CMC encoders.

    `evaluate.load("cmc/<name>")` gives the installed modules, as it does once `cmc_eval` is imported.
    """
    register_metrics()
    register_models()


@functools.cache
def register_models() -> None:
    from transformers import (
        AutoConfig,
        AutoImageProcessor,
        AutoModel,
        AutoModelForDepthEstimation,
        AutoModelForImageClassification,
        AutoModelForSemanticSegmentation,
    )

    from cmc_eval.cmc.encoder.config import CMCConfig
    from cmc_eval.cmc.encoder.model import CMCModel
    from cmc_eval.models.attentive_probe import AttentiveProbe, AttentiveProbeConfig
    from cmc_eval.models.geometry.depth import DepthImageProcessor, DepthProbe, DepthProbeConfig
    from cmc_eval.models.geometry.normals import NormalsProbe, NormalsProbeConfig
    from cmc_eval.models.image_processor import ProbeImageProcessor
    from cmc_eval.models.linear_probe import LinearProbe, LinearProbeConfig
    from cmc_eval.models.maps.model import WholeImageProcessor
    from cmc_eval.models.segmentation.config import SegmentationProbeConfig
    from cmc_eval.models.segmentation.inputs import SegmentationImageProcessor
    from cmc_eval.models.segmentation.model import SegmentationProbe

    probes = (
        (LinearProbeConfig, LinearProbe, AutoModelForImageClassification, ProbeImageProcessor),
        (AttentiveProbeConfig, AttentiveProbe, AutoModelForImageClassification, ProbeImageProcessor),
        (SegmentationProbeConfig, SegmentationProbe, AutoModelForSemanticSegmentation, SegmentationImageProcessor),
        (DepthProbeConfig, DepthProbe, AutoModelForDepthEstimation, DepthImageProcessor),
        (NormalsProbeConfig, NormalsProbe, AutoModel, WholeImageProcessor),
    )
    for config, model, *_ in ((CMCConfig, CMCModel), *probes):
        AutoConfig.register(config.model_type, config, exist_ok=True)
        AutoModel.register(config, model, exist_ok=True)
    for config, model, for_task, processor in probes:
        for_task.register(config, model, exist_ok=True)
        backends = dict.fromkeys(("pil", "torchvision"), processor)
        AutoImageProcessor.register(config, image_processor_classes=backends, exist_ok=True)
