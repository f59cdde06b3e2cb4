"""Makes our metrics known to evaluate, and our models to transformers' Auto classes."""

import functools


def register() -> None:
    """From here on `evaluate.load("cmc/<name>")` gives the installed modules, and `pipeline` opens saved probes."""
    from cmc_eval.metrics.loading import register_metrics

    register_metrics()
    register_models()


@functools.cache
def register_models() -> None:
    from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForImageClassification

    from cmc_eval.encoders.cmc_config import CMCConfig
    from cmc_eval.encoders.cmc_model import CMCModel
    from cmc_eval.probes.image_processor import ProbeImageProcessor
    from cmc_eval.probes.linear_probe import LinearProbe, LinearProbeConfig

    for config, model in ((CMCConfig, CMCModel), (LinearProbeConfig, LinearProbe)):
        AutoConfig.register(config.model_type, config, exist_ok=True)
        AutoModel.register(config, model, exist_ok=True)
    AutoModelForImageClassification.register(LinearProbeConfig, LinearProbe, exist_ok=True)
    backends = dict.fromkeys(("pil", "torchvision"), ProbeImageProcessor)
    AutoImageProcessor.register(LinearProbeConfig, image_processor_classes=backends, exist_ok=True)
