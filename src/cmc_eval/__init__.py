"""How good are a frozen vision encoder's features?

The names in `__all__` are the public interface. Submodules are private and may change.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `import cmc_eval` loads neither torch nor evaluate.
_HOMES = {
    "InputError": "errors",
    "contrastive_accuracy": "metrics.contrastive",
    "load_metric": "metrics.loading",
    "trainer_metrics": "metrics.trainer_hooks",
    "register": "registration",
    "load_dataset": "loaders.load",
    "FrozenEncoder": "encoders.frozen",
    "ImageTextEncoder": "encoders.image_text",
    "CMCConfig": "encoders.cmc_config",
    "CMCModel": "encoders.cmc_model",
    "LinearProbe": "probes.linear_probe",
    "LinearProbeConfig": "probes.linear_probe",
    "LinearProbeTrainer": "probes.trainer",
    "fit_linear_probe": "probes.logreg",
    "probe": "tasks.probe",
    "SegmentationProbe": "probes.segmentation_probe",
    "SegmentationProbeConfig": "probes.segmentation_probe",
    "retrieve": "tasks.retrieve",
    "pretrain": "tasks.pretrain",
    "ProbeCallback": "tasks.probe_callback",
    "compare": "results.comparison",
    "model_card_data": "results.model_card",
    "Result": "results.record",
}
__all__ = list(_HOMES)
_MODEL_CLASSES = ("FrozenEncoder", "ImageTextEncoder", "CMC", "LinearProbe", "SegmentationProbe")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cmc_eval' has no attribute {name!r}")
    if name.startswith(_MODEL_CLASSES):
        importlib.import_module("cmc_eval.registration").register_models()
    return getattr(importlib.import_module(f"cmc_eval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
