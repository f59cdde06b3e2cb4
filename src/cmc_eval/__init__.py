"""How good are a frozen vision encoder's features?

The names in `__all__` are the public interface. Of the submodules, only `display`, `testing` and `uploads` are.
"""

import importlib

import lazy_loader

from cmc_eval.metrics.evaluate_ids import register_metrics as _register_metrics
from cmc_eval.version import __version__ as __version__

_register_metrics()

# Imported on first use, so that `import cmc_eval` loads neither torch nor evaluate.
_imported, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
_MODEL_CLASSES = (
    "FrozenEncoder",
    "ImageTextEncoder",
    "CMC",
    "LinearProbe",
    "SegmentationProbe",
    "AttentiveProbe",
    "DepthProbe",
    "NormalsProbe",
)


def __getattr__(name: str) -> object:
    if name.startswith(_MODEL_CLASSES):
        importlib.import_module("cmc_eval.models.registration").register_models()
    return _imported(name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
