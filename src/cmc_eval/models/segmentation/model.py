"""SegmentationProbe: a linear head or a decoder on a frozen encoder's maps, as a transformers model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import datasets
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from cmc_eval.data.facts import describe
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.features.masks import check_classes, checked_mask, logits_at, predicted_mask, sample_pixels
from cmc_eval.metrics.confusion import LabelRules
from cmc_eval.metrics.trainer_hooks import MetricHook, trainer_metrics
from cmc_eval.models.maps.collator import MapCollator
from cmc_eval.models.maps.heads import DecoderHead, LinearMapHead, NeighbourHead
from cmc_eval.models.maps.model import LOSS_PIXELS, PADDING, Groups, MapProbe, Maps, head_layout, unflattened
from cmc_eval.models.probe_model import label_maps
from cmc_eval.models.segmentation.config import LAST_BLOCKS, SegmentationProbeConfig, check_head
from cmc_eval.models.segmentation.inputs import SegmentationImageProcessor

_NEVER = -1e4  # the ignored label's logit; finite, because it is interpolated


@dataclass
class SegmentationProbeOutput(ModelOutput):
    """`logits` are (B, classes, h, w), coarser than the image. With `mask_sizes`, `masks` takes their place."""

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    masks: torch.Tensor | None = None


class SegmentationProbe(MapProbe):
    """A frozen encoder and segmentation heads, all trained from one pass of it. Build one with `from_encoder`."""

    config_class = SegmentationProbeConfig

    @classmethod
    def from_encoder(
        cls,
        encoder: FrozenEncoder,
        labels: int | Sequence[str],
        *,
        head: str = "linear",
        layers: Layers = "last",
        last_blocks: int | None = None,
        ignore_index: int | None = None,
        image_size: int | None = None,
        learning_rates: Sequence[float] | None = None,
        seed: int = 0,
    ) -> Self:
        """One head per layer, or per layer and learning rate. `labels` is the class names, or their number.

        Each head reads its layer and the `last_blocks` - 1 before it: 2 in all for `linear`, 4 for `decoder`.
        `image_size` is the short side that images are resized to.
        """
        classes = label_maps(labels)
        check_head(head)
        check_classes(len(classes["id2label"]), ignore_index)
        layout = head_layout(encoder, layers, last_blocks, LAST_BLOCKS[head], image_size, learning_rates)
        ignored = None if ignore_index is None else int(ignore_index)
        return cls(SegmentationProbeConfig(head=head, ignore_index=ignored, seed=seed, **layout, **classes), encoder)

    def _new_head(self, channels: list[int], spec: Mapping[str, Any]) -> nn.Module:
        if self.config.head == "knn":
            return NeighbourHead(channels, self.config.num_labels, spec.get("patches", 1))
        return (DecoderHead if self.config.head == "decoder" else LinearMapHead)(channels, self.config.num_labels)

    @property
    def label_rules(self) -> LabelRules:
        return LabelRules(self.config.num_labels, self.config.ignore_index)

    def image_processor(self) -> Any:
        return SegmentationImageProcessor(self.config.whole_image)

    def trainer_defaults(self, dataset: object) -> tuple[MapCollator, MetricHook]:
        """The collator and `compute_metrics` that `LinearProbeTrainer` uses unless it is given others."""
        facts = describe({"train": dataset}) if isinstance(dataset, datasets.Dataset) else self._known_facts()
        hook = trainer_metrics("mean_iou", num_labels=self.config.num_labels, ignore_index=self.config.ignore_index)
        return MapCollator(self.reader(facts), "mask", partial(checked_mask, rules=self.label_rules)), hook

    @torch.no_grad()
    def segment(self, image: object, *, depth: object = None) -> np.ndarray:
        """The class of each pixel, (H, W), of a PIL image, an array or a path.

        An encoder with depth or normal views also needs `depth`, in the training set's units.
        """
        return predicted_mask(*self._output_for(image, depth)).cpu().numpy()

    def head_logits(self, maps: Maps, heads: Iterable[int]) -> list[torch.Tensor]:
        """For each of `heads`, (B, classes, h, w) from the encoder's (B, C, H, W) maps."""
        found = super().head_logits(maps, heads)
        if self.config.ignore_index in range(self.config.num_labels):
            ignored = torch.tensor([self.config.ignore_index], device=self.device)
            found = [logits.index_fill(1, ignored, _NEVER) for logits in found]
        return found

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        mask_sizes: torch.Tensor | None = None,
        stacks: Sequence[torch.Tensor] | None = None,
        maps: Sequence[Maps] | None = None,
    ) -> SegmentationProbeOutput:
        """Takes `pixel_values` (B, C, H, W) and `labels` (B, H, W) of any size, or what the collator makes.

        The loss is the cross-entropy of upsampled logits at a sample of each mask's pixels, summed over the heads.
        """
        logits, own = self._run_heads(pixel_values, stacks, maps)
        loss = None if labels is None else self._loss(logits, unflattened(labels, mask_sizes))
        if mask_sizes is None:
            return SegmentationProbeOutput(loss=loss, logits=torch.stack(own))
        if self.training:
            return SegmentationProbeOutput(loss=loss)
        sized = zip(own, mask_sizes.tolist(), strict=True)
        flat = [predicted_mask(each, tuple(size)).flatten().int() for each, size in sized]
        return SegmentationProbeOutput(loss=loss, masks=pad_sequence(flat, batch_first=True, padding_value=PADDING))

    def _loss(self, logits: Groups, masks: list[torch.Tensor]) -> torch.Tensor:
        generator = None if self.training else torch.Generator().manual_seed(0)
        samples = [sample_pixels(mask, LOSS_PIXELS, generator) for mask in masks]
        places, targets = (torch.stack(each) for each in zip(*samples, strict=True))
        targets = targets.long()
        if self.config.ignore_index is not None:
            targets = targets.masked_fill(targets == self.config.ignore_index, PADDING)
        targets, labelled = targets[[row for rows, _ in logits for row in rows]], (targets != PADDING).sum()
        losses = []
        for at in range(len(logits[0][1])):
            sampled = torch.cat([logits_at(found[at], places[rows]) for rows, found in logits])
            losses.append(functional.cross_entropy(sampled, targets, reduction="sum") / labelled.clamp(min=1))
        return self._summed(losses)
