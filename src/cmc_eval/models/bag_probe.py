"""BagProbe: gated attention over a bag of images on a frozen encoder, as a transformers model."""

import torch
from torch import nn
from transformers.modeling_outputs import ImageClassifierOutput

from cmc_eval.models.linear_probe import LinearProbeConfig, VectorProbe

_WIDTH = 128
_LAST_WIDTH = 64


class BagProbeConfig(LinearProbeConfig):
    model_type = "cmc_bag_probe"


class GatedAttentionHead(nn.Module):
    """Attention-based multiple instance learning (Ilse et al., 2018) on standardised features, in eva's sizes."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, width: int, classes: int, generator: torch.Generator) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        with torch.random.fork_rng(devices=[]):  # torch's layers draw from its own generator
            torch.default_generator.manual_seed(generator.initial_seed())
            self.projection = nn.Linear(width, _WIDTH)
            self.content = nn.Linear(_WIDTH, _WIDTH)
            self.gate = nn.Linear(_WIDTH, _WIDTH)
            self.attention = nn.Linear(_WIDTH, 1)
            self.classifier = nn.Sequential(
                nn.Linear(_WIDTH, _WIDTH),
                nn.ReLU(),
                nn.Linear(_WIDTH, _LAST_WIDTH),
                nn.ReLU(),
                nn.Linear(_LAST_WIDTH, classes),
            )

    def forward(self, items: torch.Tensor, is_item: torch.Tensor | None = None) -> torch.Tensor:
        """Return (B, classes) logits for (B, N, D) bags. `is_item` is False where a short bag is padded."""
        projected, weights = self.attend(items, is_item)
        return self.classifier((weights[:, None] @ projected)[:, 0])

    def attend(self, items: torch.Tensor, is_item: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the projected items, and their (B, N) weights."""
        projected = self.projection((items - self.mean) * self.scale)
        scores = self.attention(self.content(projected).tanh() * self.gate(projected).sigmoid())[..., 0]
        if is_item is not None:
            scores = scores.masked_fill(~is_item, -torch.inf)
        return projected, scores.softmax(1)


class BagProbe(VectorProbe):
    """What `--protocol mil` saves. `cmc_eval.predict` reads whole bags with it, however large."""

    config_class = BagProbeConfig
    head_class = GatedAttentionHead

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor | None = None) -> ImageClassifierOutput:
        """Takes bags (B, N, C, H, W), or images (B, C, H, W) that are each a bag of one.

        For a probe of videos, each item has its T frames: (B, N, T, C, H, W) or (B, T, C, H, W).
        """
        images = pixel_values.flatten(0, -4)
        config = self.config
        features = self.encoder(images, self._active_layers(), pooling=config.pooling, last_blocks=config.last_blocks)
        shape = (len(pixel_values), -1, (config.frames or 1) // self.encoder.backbone.frames)
        bags = {layer: vectors.unflatten(0, shape).mean(2) for layer, vectors in features.items()}
        return self._classify(bags, labels)

    def _head_logits(self, head: nn.Module, features: torch.Tensor) -> torch.Tensor:
        return head(features)[:, None]
