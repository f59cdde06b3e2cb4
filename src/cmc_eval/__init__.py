"""How good are a frozen vision encoder's features?

The names in `__all__` are the public interface. Submodules are private and may change.
"""

import importlib
from typing import TYPE_CHECKING

from cmc_eval.version import __version__ as __version__

# Imported on first use, so that `import cmc_eval` loads neither torch nor evaluate.
_HOMES = {
    "InputError": "errors",
    "contrastive_accuracy": "metrics.contrastive",
    "load_metric": "metrics.loading",
    "trainer_metrics": "metrics.trainer_hooks",
    "register": "probes.registration",
    "load_dataset": "loaders.load",
    "FrozenEncoder": "encoders.frozen",
    "ImageTextEncoder": "encoders.image_text",
    "CMCConfig": "encoders.cmc.config",
    "CMCModel": "encoders.cmc.model",
    "LinearProbe": "probes.linear_probe",
    "LinearProbeConfig": "probes.linear_probe",
    "LinearProbeTrainer": "probes.trainer",
    "fit_linear_probe": "methods.logistic",
    "probe": "evaluation.entry",
    "SegmentationProbe": "probes.segmentation.model",
    "SegmentationProbeConfig": "probes.segmentation.config",
    "retrieve": "evaluation.entry",
    "pretrain": "pretraining.pretrain",
    "ProbeCallback": "pretraining.probe_callback",
    "compare": "results.compare.comparison",
    "model_card_data": "results.model_card",
    "Result": "results.result",
}
_MODEL_CLASSES = ("FrozenEncoder", "ImageTextEncoder", "CMC", "LinearProbe", "SegmentationProbe")

if TYPE_CHECKING:  # what editors and type checkers see
    from cmc_eval.encoders.cmc.config import CMCConfig as CMCConfig
    from cmc_eval.encoders.cmc.model import CMCModel as CMCModel
    from cmc_eval.encoders.frozen import FrozenEncoder as FrozenEncoder
    from cmc_eval.encoders.image_text import ImageTextEncoder as ImageTextEncoder
    from cmc_eval.errors import InputError as InputError
    from cmc_eval.evaluation.entry import probe as probe
    from cmc_eval.evaluation.entry import retrieve as retrieve
    from cmc_eval.loaders.load import load_dataset as load_dataset
    from cmc_eval.methods.logistic import fit_linear_probe as fit_linear_probe
    from cmc_eval.metrics.contrastive import contrastive_accuracy as contrastive_accuracy
    from cmc_eval.metrics.loading import load_metric as load_metric
    from cmc_eval.metrics.trainer_hooks import trainer_metrics as trainer_metrics
    from cmc_eval.pretraining.pretrain import pretrain as pretrain
    from cmc_eval.pretraining.probe_callback import ProbeCallback as ProbeCallback
    from cmc_eval.probes.linear_probe import LinearProbe as LinearProbe
    from cmc_eval.probes.linear_probe import LinearProbeConfig as LinearProbeConfig
    from cmc_eval.probes.registration import register as register
    from cmc_eval.probes.segmentation.config import SegmentationProbeConfig as SegmentationProbeConfig
    from cmc_eval.probes.segmentation.model import SegmentationProbe as SegmentationProbe
    from cmc_eval.probes.trainer import LinearProbeTrainer as LinearProbeTrainer
    from cmc_eval.results.compare.comparison import compare as compare
    from cmc_eval.results.model_card import model_card_data as model_card_data
    from cmc_eval.results.result import Result as Result
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'cmc_eval' has no attribute {name!r}")
        if name.startswith(_MODEL_CLASSES):
            importlib.import_module("cmc_eval.probes.registration").register_models()
        return getattr(importlib.import_module(f"cmc_eval.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted([*__all__, "__version__"])
