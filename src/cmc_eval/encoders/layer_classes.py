"""Settings whose value is a class of layer, such as timm's `mlp_layer`. They are recorded and saved by name."""

import functools
from collections.abc import Mapping
from typing import Any

from torch import nn

SWIGLU_SETTINGS = "--model-args mlp_layer=SwiGLUPacked,act_layer=SiLU"


def name_of_layer(layer: object) -> str | None:
    """Return the name under which timm or torch has that class, if either has."""
    return next((name for name, known in _known_layers().items() if known is layer), None)


def with_layer_classes(model_args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with classes for their names. timm reads its own short names, such as silu, itself."""
    resolved = dict(model_args)
    for key, value in model_args.items():
        if key.endswith("_layer") and isinstance(value, str):
            resolved[key] = _known_layers().get(value.rpartition(".")[2], value)
    return resolved


@functools.cache
def _known_layers() -> dict[str, Any]:
    """Only these can be named, as a config may come from anyone. Where both have a name, it means torch's."""
    import timm.layers

    layers = {}
    for name, value in (vars(timm.layers) | vars(nn)).items():
        layer_class = value.func if isinstance(value, functools.partial) else value
        if isinstance(layer_class, type) and issubclass(layer_class, nn.Module):
            layers[name] = value
    return layers
