"""LinearProbe: linear heads on a frozen encoder, as a transformers model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import datasets
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers.modeling_outputs import ImageClassifierOutput

from cmc_eval.data.facts import DatasetFacts, describe
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.errors import InputError
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.metrics.trainer_hooks import trainer_metrics
from cmc_eval.models.collator import ProbeCollator
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.models.probe_model import ProbeConfig, ProbeModel, label_maps

_OTHER_LOSSES: dict[str, Callable[..., torch.Tensor]] = {
    "multi_label_classification": functional.binary_cross_entropy_with_logits,
    "regression": functional.mse_loss,
}


class LinearProbeConfig(ProbeConfig):
    """Describes a `LinearProbe`. Each of its `heads` has a `layer` and an input `width`.

    Args:
        pooling, last_blocks: As `FrozenEncoder` takes them.
        frames, clips: For video, how many frames are averaged into a clip, and how many clips vote.
    """

    model_type = "cmc_linear_probe"

    pooling: str = "default"
    last_blocks: int = 1
    frames: int | None = None
    clips: int = 1


class LinearHead(nn.Module):
    """A linear layer on standardised features. SGD leaves `mean` at 0 and `scale` at 1."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, width: int, classes: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, width, generator=generator) * 0.01)
        self.bias = nn.Parameter(torch.zeros(classes))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.linear((features.to(self.weight.dtype) - self.mean) * self.scale, self.weight, self.bias)

    def as_fit(self) -> LinearFit:
        return LinearFit(classes=np.arange(len(self.bias)), **self.state_dict())

    def restore(self, fit: LinearFit) -> None:
        self.load_state_dict({name: getattr(fit, name) for name in self.state_dict()})


class VectorProbe(ProbeModel):
    """Heads that give an image or a video one vector: its classes' logits, its tags' or its numbers."""

    head_class: Callable[[int, int, torch.Generator], nn.Module]

    def __init__(self, config: LinearProbeConfig, encoder: FrozenEncoder | None = None) -> None:
        super().__init__(config)
        if not config.heads:
            raise InputError(f"The config lists no heads. Use {type(self).__name__}.from_encoder(encoder, labels).")
        generator, new_head = torch.Generator().manual_seed(config.seed), type(self).head_class
        self.heads = nn.ModuleList(new_head(head["width"], config.num_labels, generator) for head in config.heads)
        self.post_init()
        if encoder is not None:
            self.attach(encoder)

    def trainer_defaults(self, dataset: object) -> tuple[ProbeCollator, Any]:
        facts = describe({"train": dataset}) if isinstance(dataset, datasets.Dataset) else DatasetFacts("dataset")
        reader = reader_for(self.encoder, facts, self.config.frames, self.config.clips)
        hook = None if self.config.problem_type in _OTHER_LOSSES else trainer_metrics("topk_accuracy")
        return ProbeCollator(reader, tags=self.config.num_labels), hook

    def _by_clip(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> tuple[torch.Tensor, int, int]:
        """The encoder's input; each item's number of clips; and the encoder's inputs in each clip."""
        given = pixel_values if stacks is None else stacks
        count = 1 if given is None or given.ndim < 5 else max(given.shape[1] // self.encoder.backbone.frames, 1)
        flat = [each.flatten(0, 1) if each is not None and each.ndim == 5 else each for each in (pixel_values, stacks)]
        clips = self.config.clips if count % self.config.clips == 0 else 1
        return self.encoder_input(*flat), clips, count // clips

    def _active_layers(self) -> list[str]:
        return [self.config.heads[index]["layer"] for index in self.active_heads()[0]]

    def _head_logits(self, head: nn.Module, features: torch.Tensor) -> torch.Tensor:
        return head(features)

    def _classified(self, features: Mapping[str, torch.Tensor], labels: torch.Tensor | None) -> ImageClassifierOutput:
        """From each layer's (B, clips, ...) features. In training, `loss` is the sum over the heads."""
        active, selected = self.active_heads()
        with torch.autocast(self.device.type, enabled=False):
            logits = {at: self._head_logits(self.heads[at], features[self.config.heads[at]["layer"]]) for at in active}
            loss = None if labels is None else torch.stack([self._loss(each, labels) for each in logits.values()]).sum()
        own = logits[selected]
        is_averaged = own.shape[1] == 1 or self.config.problem_type in _OTHER_LOSSES
        return ImageClassifierOutput(loss=loss, logits=own.mean(1) if is_averaged else own.log_softmax(2).logsumexp(1))

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.training and len(self.heads) > 1:
            # A diverged head gets no gradient: Trainer's gradient norm would carry its NaN to all the others.
            logits = torch.where(logits.isfinite().all(), logits, 0.0)
        if other := _OTHER_LOSSES.get(self.config.problem_type):
            return other(logits, labels.view(len(labels), 1, -1).to(logits.dtype).expand_as(logits))
        return functional.cross_entropy(logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1]))


class LinearProbe(VectorProbe):
    """A frozen encoder and linear heads, all trained from one pass of it. Build one with `from_encoder`."""

    config_class = LinearProbeConfig
    head_class = LinearHead

    @classmethod
    def from_encoder(
        cls,
        encoder: FrozenEncoder,
        labels: int | Sequence[str],
        *,
        layers: Layers = "last",
        learning_rates: Sequence[float] | None = None,
        pooling: str = "default",
        last_blocks: int = 1,
        seed: int = 0,
        problem_type: str | None = None,
    ) -> Self:
        """One head per layer, or per layer and learning rate. `labels` is the class names, or their number.

        `problem_type` is transformers': `multi_label_classification` for tags, `regression` for numbers.
        """
        classes = label_maps(labels)
        if (count := len(classes["id2label"])) < (1 if problem_type in _OTHER_LOSSES else 2):
            raise InputError(f"labels: expected at least two classes, got {count}.")
        features = encoder(encoder.example_input(1), layers, pooling=pooling, last_blocks=last_blocks)
        rates: Sequence[float | None] = learning_rates or [None]
        config = LinearProbeConfig(
            heads=[
                {"layer": layer, "width": vector.shape[1], "learning_rate": rate}
                for layer, vector in features.items()
                for rate in rates
            ],
            pooling=pooling,
            last_blocks=last_blocks,
            seed=seed,
            problem_type=problem_type,
            **classes,
        )
        return cls(config, encoder)

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        stacks: torch.Tensor | None = None,
    ) -> ImageClassifierOutput:
        """Takes images (B, C, H, W) or videos (B, T, C, H, W). In training, `loss` is the sum over the heads."""
        inputs, clips, count = self._by_clip(pixel_values, stacks)
        found = self.encoder(
            inputs, self._active_layers(), pooling=self.config.pooling, last_blocks=self.config.last_blocks
        )
        return self._classified(
            {layer: own.unflatten(0, (-1, clips, count)).mean(2) for layer, own in found.items()}, labels
        )
