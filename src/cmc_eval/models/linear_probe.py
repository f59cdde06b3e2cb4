"""LinearProbe: linear heads on a frozen encoder, as a transformers model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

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

# By `problem_type`. Classes, which are not listed, take the cross-entropy.
_ELEMENTWISE_LOSSES: dict[str, Callable[..., torch.Tensor]] = {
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


class EncoderBatch(NamedTuple):
    """The encoder's inputs for a batch of images or videos. An image is one clip of one input."""

    pixel_values: torch.Tensor
    clips: int  # of each item
    inputs_per_clip: int

    def by_clip(self, features: torch.Tensor) -> torch.Tensor:
        """Return the encoder's (inputs, ...) features as (items, clips, inputs_per_clip, ...)."""
        return features.unflatten(0, (-1, self.clips, self.inputs_per_clip))


class VectorProbe(ProbeModel):
    """Heads that give an image or a video one vector: its classes' logits, its tags' or its numbers."""

    head_class: Callable[[int, int, torch.Generator], nn.Module]

    def __init__(self, config: LinearProbeConfig, encoder: FrozenEncoder | None = None) -> None:
        super().__init__(config)
        if not config.heads:
            raise InputError(f"The config lists no heads. Use {type(self).__name__}.from_encoder(encoder, labels).")
        generator = torch.Generator().manual_seed(config.seed)
        new_head = type(self).head_class
        self.heads = nn.ModuleList(new_head(head["width"], config.num_labels, generator) for head in config.heads)
        self.post_init()
        if encoder is not None:
            self.attach(encoder)

    def trainer_defaults(self, dataset: object) -> tuple[ProbeCollator, Any]:
        facts = describe({"train": dataset}) if isinstance(dataset, datasets.Dataset) else DatasetFacts("dataset")
        reader = reader_for(self.encoder, self.with_saved_camera(facts), self.config.frames, self.config.clips)
        metrics = trainer_metrics("topk_accuracy") if self._predicts_one_class else None
        return ProbeCollator(reader, tag_count=self.config.num_labels), metrics

    @property
    def _predicts_one_class(self) -> bool:
        return self.config.problem_type not in _ELEMENTWISE_LOSSES

    def _encoder_batch(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> EncoderBatch:
        batch = pixel_values if stacks is None else stacks
        inputs_per_item = 1
        if batch is not None and batch.ndim == 5:
            inputs_per_item = max(batch.shape[1] // self.encoder.backbone.frames, 1)
        clips = self.config.clips if inputs_per_item % self.config.clips == 0 else 1
        inputs = self.encoder_input(_frames_as_rows(pixel_values), _frames_as_rows(stacks))
        return EncoderBatch(inputs, clips, inputs_per_item // clips)

    def _active_layers(self) -> list[str]:
        return [self.config.heads[index]["layer"] for index in self.active_heads()]

    def _head_logits(self, head: nn.Module, features: torch.Tensor) -> torch.Tensor:
        """Return (B, clips, outputs) from one layer's (B, clips, ...) features."""
        return head(features)

    def _classify(self, features: Mapping[str, torch.Tensor], labels: torch.Tensor | None) -> ImageClassifierOutput:
        """Return the selected head's logits from each layer's (B, clips, ...) features, and the active heads' loss."""
        with torch.autocast(self.device.type, enabled=False):
            logits_by_head = {}
            for index in self.active_heads():
                layer = self.config.heads[index]["layer"]
                logits_by_head[index] = self._head_logits(self.heads[index], features[layer])
            loss = None
            if labels is not None:
                loss = torch.stack([self._loss(logits, labels) for logits in logits_by_head.values()]).sum()

        clip_logits = logits_by_head[self.selected_index]
        if self._predicts_one_class and clip_logits.shape[1] > 1:
            logits = clip_logits.log_softmax(2).logsumexp(1)  # the clips vote with their probabilities
        else:
            logits = clip_logits.mean(1)
        return ImageClassifierOutput(loss=loss, logits=logits)

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return one head's loss. Each clip in its (B, clips, outputs) logits has the label of its item."""
        if self.training and len(self.heads) > 1:
            # A diverged head gets no gradient: Trainer's gradient norm would carry its NaN to all the others.
            logits = torch.where(logits.isfinite().all(), logits, 0.0)
        if self._predicts_one_class:
            return functional.cross_entropy(logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1]))
        targets = labels.view(len(labels), 1, -1).to(logits.dtype).expand_as(logits)
        loss_function = _ELEMENTWISE_LOSSES[self.config.problem_type]
        is_known = ~targets.isnan()
        if is_known.all():
            return loss_function(logits, targets)
        return (loss_function(logits, targets.nan_to_num(), reduction="none") * is_known).mean()


def _frames_as_rows(batch: torch.Tensor | None) -> torch.Tensor | None:
    """Return (B, T, C, H, W) videos as (B x T, C, H, W), and anything else as it is."""
    if batch is not None and batch.ndim == 5:
        return batch.flatten(0, 1)
    return batch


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
        """Return a probe with one head per layer, or per layer and learning rate.

        `labels` is the class names, or their number. `problem_type` is transformers': `multi_label_classification`
        for tags, `regression` for numbers.
        """
        classes = label_maps(labels)
        label_count = len(classes["id2label"])
        fewest_labels = 1 if problem_type in _ELEMENTWISE_LOSSES else 2
        if label_count < fewest_labels:
            raise InputError(f"labels: expected at least two classes, got {label_count}.")
        features = encoder(encoder.example_input(1), layers, pooling=pooling, last_blocks=last_blocks)
        rates: Sequence[float | None] = learning_rates or [None]
        heads = []
        for layer, vectors in features.items():
            for rate in rates:
                heads.append({"layer": layer, "width": vectors.shape[1], "learning_rate": rate})
        config = LinearProbeConfig(
            heads=heads,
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
        batch = self._encoder_batch(pixel_values, stacks)
        features = self.encoder(
            batch.pixel_values, self._active_layers(), pooling=self.config.pooling, last_blocks=self.config.last_blocks
        )
        clip_features = {layer: batch.by_clip(vectors).mean(2) for layer, vectors in features.items()}
        return self._classify(clip_features, labels)
