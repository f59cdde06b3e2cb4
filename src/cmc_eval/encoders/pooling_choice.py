"""Which pooling `default` and `own` stand for at each layer of a network, found from one pass through it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from cmc_eval.encoders.backbone import Backbone, LayerOutput, are_same_features


class LayerPoolings(NamedTuple):
    class_token_layers: list[str]
    default: dict[str, str]
    own: dict[str, str]  # empty for a network with no head


def choose_poolings(backbone: Backbone, outputs: Mapping[str, LayerOutput]) -> LayerPoolings:
    class_token_layers = [name for name, output in outputs.items() if output.class_token is not None]
    plain = dict.fromkeys(outputs, "mean")
    if backbone.has_trained_class_token:
        plain |= dict.fromkeys(class_token_layers, "cls")

    last_layer = backbone.layer_names[-1]
    last_output = outputs[last_layer]
    if last_output.own_feature is None:
        return LayerPoolings(class_token_layers, plain, {})
    own = plain | {last_layer: _name_own_feature(backbone, last_output.own_feature().float(), last_output)}
    return LayerPoolings(class_token_layers, own if backbone.head_reads_own_feature else plain, own)


def _name_own_feature(backbone: Backbone, feature: torch.Tensor, output: LayerOutput) -> str:
    """Return the name of the pooling that gives the model's own feature, or "own" if no plainer one does."""
    if backbone.pools_by_attention:
        return "attention"
    if output.class_token is not None and are_same_features(output.class_token.float(), feature):
        return "cls"
    if are_same_features(output.patch_mean(), feature):
        return "mean"
    return "own"
