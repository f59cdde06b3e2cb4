"""AttentiveProbe: learned queries that pool a frozen encoder's tokens, and a linear layer, as a transformers model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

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
        self.slice = -(-width // min(QUERIES, width))
        count = -(-width // self.slice)
        self.standardiser = Standardiser(width)
        self.queries = nn.Parameter(torch.randn(count, width, generator=generator) * 0.02)
        self.values = nn.Parameter(torch.zeros(count, width, self.slice))  # less the identity
        self.classifier = nn.Linear(count * self.slice, classes)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """From (B, N, D) to (B, classes)."""
        count, width = self.queries.shape
        tokens = (tokens - self.standardiser.mean.view(-1)) * self.standardiser.scale.view(-1)
        pooled = (self.queries @ tokens.mT * (4 / math.sqrt(width))).softmax(2) @ tokens
        padded = nn.functional.pad(pooled, (0, count * self.slice - width)).unflatten(2, (count, self.slice))
        own = padded.diagonal(dim1=1, dim2=2).mT
        return self.classifier((own + torch.einsum("bqd,qds->bqs", pooled, self.values) / math.sqrt(width)).flatten(1))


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
        """One head per layer, or per layer, learning rate and weight decay. Call `calibrate` before training."""
        rates: Sequence[float | None] = learning_rates or [None]
        decays: Sequence[float | None] = weight_decays or [None]
        heads: list[dict[str, Any]] = [
            {"layer": layer, "width": tokens.shape[2], "learning_rate": rate, "weight_decay": decay}
            for layer, tokens in encoder.tokens(encoder.example_input(1), layers).items()
            for rate in rates
            for decay in decays
        ]
        return cls(
            AttentiveProbeConfig(heads=heads, seed=seed, problem_type=problem_type, **label_maps(labels)), encoder
        )

    def calibrate(self, items: Iterable[Mapping[str, torch.Tensor]]) -> None:
        """Fix each channel's mean and scale from some items' (N, D) tokens, by layer."""
        moments = [{layer: Standardiser.moments_of(own.T[..., None]) for layer, own in each.items()} for each in items]
        for head, spec in zip(self.heads, self.config.heads, strict=True):
            head.standardiser.calibrate(each[spec["layer"]] for each in moments)

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        stacks: torch.Tensor | None = None,
        tokens: Mapping[str, torch.Tensor] | None = None,
    ) -> ImageClassifierOutput:
        """Takes images (B, C, H, W), videos (B, T, C, H, W), or each layer's (B, N, D) `tokens`."""
        if tokens is not None:
            return self._classified({layer: own[:, None] for layer, own in tokens.items()}, labels)
        inputs, clips, count = self._by_clip(pixel_values, stacks)
        found = self.encoder.tokens(inputs, self._active_layers())
        return self._classified(
            {layer: own.unflatten(0, (-1, clips, count)).flatten(2, 3) for layer, own in found.items()}, labels
        )

    def _head_logits(self, head: nn.Module, features: torch.Tensor) -> torch.Tensor:
        return head(features.flatten(0, 1)).unflatten(0, features.shape[:2])
