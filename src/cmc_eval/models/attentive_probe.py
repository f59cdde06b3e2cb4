"""AttentiveProbe: learned queries that pool a frozen encoder's tokens, and a linear layer, as a transformers model."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import torch
from torch import nn
from transformers.modeling_outputs import ImageClassifierOutput

from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.models.linear_probe import LinearProbeConfig, VectorProbe
from cmc_eval.models.maps.heads import Standardiser
from cmc_eval.models.probe_model import label_maps

QUERIES = 32


class AttentiveProbeConfig(LinearProbeConfig):
    """Each of its `heads` has a `layer`, a `width`, and perhaps its own `weight_decay`."""

    model_type = "cmc_attentive_probe"


class AttentiveHead(nn.Module):
    """Efficient probing: each query attends to the tokens themselves, and gives its own slice of the value layer.

    It starts as a linear probe on the tokens' mean, and weight decay draws it back to that.
    """

    def __init__(self, width: int, classes: int, generator: torch.Generator) -> None:
        super().__init__()
        self.slice_width = math.ceil(width / min(QUERIES, width))
        query_count = math.ceil(width / self.slice_width)
        self.standardiser = Standardiser(width)
        self.queries = nn.Parameter(torch.randn(query_count, width, generator=generator) * 0.02)
        self.values = nn.Parameter(torch.zeros(query_count, width, self.slice_width))  # less the identity
        self.classifier = nn.Linear(query_count * self.slice_width, classes)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return (B, classes) logits for (B, N, D) tokens."""
        query_count, width = self.queries.shape
        tokens = (tokens - self.standardiser.mean.view(-1)) * self.standardiser.scale.view(-1)
        attention = (self.queries @ tokens.mT * (4 / math.sqrt(width))).softmax(2)
        pooled = attention @ tokens  # (B, queries, D)

        # The identity's part of the value layer: query i passes on the i-th slice of what it pooled.
        padded = nn.functional.pad(pooled, (0, query_count * self.slice_width - width))
        slices = padded.unflatten(2, (query_count, self.slice_width))
        identity_part = slices.diagonal(dim1=1, dim2=2).mT
        learned_part = torch.einsum("bqd,qds->bqs", pooled, self.values) / math.sqrt(width)
        return self.classifier((identity_part + learned_part).flatten(1))


class AttentiveProbe(VectorProbe):
    """A frozen encoder and attentive heads, all trained from one pass of it. Build one with `from_encoder`."""

    config_class = AttentiveProbeConfig
    head_class = AttentiveHead

    @classmethod
    def from_encoder(
        cls,
        encoder: FrozenEncoder,
        labels: int | Sequence[str],
        *,
        layers: Layers = "last",
        learning_rates: Sequence[float] | None = None,
        weight_decays: Sequence[float] | None = None,
        seed: int = 0,
        problem_type: str | None = None,
    ) -> Self:
        """Return a probe with one head per layer, or per layer, learning rate and weight decay.

        Call `calibrate` before training it.
        """
        rates: Sequence[float | None] = learning_rates or [None]
        decays: Sequence[float | None] = weight_decays or [None]
        heads = []
        for layer, tokens in encoder.tokens(encoder.example_input(1), layers).items():
            for rate, decay in itertools.product(rates, decays):
                heads.append({"layer": layer, "width": tokens.shape[2], "learning_rate": rate, "weight_decay": decay})
        config = AttentiveProbeConfig(heads=heads, seed=seed, problem_type=problem_type, **label_maps(labels))
        return cls(config, encoder)

    def calibrate(self, items: Iterable[Mapping[str, torch.Tensor]]) -> None:
        """Fix each channel's mean and scale from some items' (N, D) tokens, by layer."""
        moments = defaultdict(list)
        for item in items:
            for layer, tokens in item.items():
                moments[layer].append(Standardiser.moments_of(tokens.T[..., None]))  # as a map of (D, N, 1)
        for head, head_config in zip(self.heads, self.config.heads, strict=True):
            head.standardiser.calibrate(moments[head_config["layer"]])

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        stacks: torch.Tensor | None = None,
        tokens: Mapping[str, torch.Tensor] | None = None,
    ) -> ImageClassifierOutput:
        """Takes images (B, C, H, W), videos (B, T, C, H, W), or each layer's (B, N, D) `tokens`."""
        if tokens is not None:
            clip_tokens = {layer: layer_tokens[:, None] for layer, layer_tokens in tokens.items()}
        else:
            batch = self._encoder_batch(pixel_values, stacks)
            clip_tokens = {}
            for layer, layer_tokens in self.encoder.tokens(batch.pixel_values, self._active_layers()).items():
                clip_tokens[layer] = batch.by_clip(layer_tokens).flatten(2, 3)  # a clip has all its frames' tokens
        return self._classify(clip_tokens, labels)

    def _head_logits(self, head: nn.Module, features: torch.Tensor) -> torch.Tensor:
        return head(features.flatten(0, 1)).unflatten(0, features.shape[:2])
