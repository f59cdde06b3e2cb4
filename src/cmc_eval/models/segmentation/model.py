"""SegmentationProbe: a linear head or a decoder on a frozen encoder's maps, as a transformers model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers.utils import ModelOutput

from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.features.masks import check_classes, checked_mask, predicted_mask
from cmc_eval.metrics.confusion import LabelRules
from cmc_eval.metrics.trainer_hooks import MetricHook, trainer_metrics
from cmc_eval.models.image_processors import SegmentationImageProcessor
from cmc_eval.models.maps.collator import PADDING, MapCollator, from_padded_rows, to_padded_rows
from cmc_eval.models.maps.heads import DecoderHead, LinearMapHead, NeighbourHead
from cmc_eval.models.maps.model import MapProbe, Maps, SameShapeOutputs, head_layout
from cmc_eval.models.probe_model import label_maps
from cmc_eval.models.segmentation.config import LAST_BLOCKS, SegmentationProbeConfig, check_head

_IGNORED_LOGIT = -1e4  # finite, because it is interpolated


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
        """Return a probe with one head per layer, or per layer and learning rate.

        `labels` is the class names, or their number. Each head reads its layer and the `last_blocks` - 1 before it: 2
        in all for `linear`, 4 for `decoder`. `image_size` is the short side that images are resized to.
        """
        classes = label_maps(labels)
        check_head(head)
        check_classes(len(classes["id2label"]), ignore_index)
        layout = head_layout(encoder, layers, last_blocks, LAST_BLOCKS[head], image_size, learning_rates)
        if ignore_index is not None:
            ignore_index = int(ignore_index)
        config = SegmentationProbeConfig(head=head, ignore_index=ignore_index, seed=seed, **layout, **classes)
        return cls(config, encoder)

    def _new_head(self, channels: list[int], head_config: Mapping[str, Any]) -> nn.Module:
        if self.config.head == "knn":
            return NeighbourHead(channels, self.config.num_labels, head_config.get("patches", 1))
        if self.config.head == "decoder":
            return DecoderHead(channels, self.config.num_labels)
        return LinearMapHead(channels, self.config.num_labels)

    @property
    def label_rules(self) -> LabelRules:
        return LabelRules(self.config.num_labels, self.config.ignore_index)

    def image_processor(self) -> SegmentationImageProcessor:
        return SegmentationImageProcessor(self.config.whole_image)

    def trainer_defaults(self, dataset: object) -> tuple[MapCollator, MetricHook]:
        """Return the collator and `compute_metrics` that `LinearProbeTrainer` uses unless it is given others."""
        reader = self.reader(self._facts_of(dataset))
        collator = MapCollator(reader, "mask", partial(checked_mask, rules=self.label_rules))
        metrics = trainer_metrics("mean_iou", num_labels=self.config.num_labels, ignore_index=self.config.ignore_index)
        return collator, metrics

    @torch.no_grad()
    def segment(self, image: object, *, depth: object = None) -> np.ndarray:
        """Return the class of each pixel, (H, W), of a PIL image, an array or a path.

        An encoder with depth or normal views also needs `depth`, in the training set's units.
        """
        logits, size = self._predict_coarse(image, depth)
        return predicted_mask(logits, size).cpu().numpy()

    def head_logits(self, maps: Maps, heads: Iterable[int]) -> list[torch.Tensor]:
        """Return (B, classes, h, w) for each of `heads`, from the encoder's (B, C, H, W) maps."""
        logits_by_head = super().head_logits(maps, heads)
        if self.config.ignore_index not in range(self.config.num_labels):
            return logits_by_head
        ignored_class = torch.tensor([self.config.ignore_index], device=self.device)
        return [logits.index_fill(1, ignored_class, _IGNORED_LOGIT) for logits in logits_by_head]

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
        outputs = self._run_heads(pixel_values, stacks, maps)
        loss = None if labels is None else self._loss(outputs, from_padded_rows(labels, mask_sizes))
        if mask_sizes is None:
            return SegmentationProbeOutput(loss=loss, logits=torch.stack(self._selected_outputs(outputs)))
        if self.training:
            return SegmentationProbeOutput(loss=loss)
        masks = []
        for logits, size in zip(self._selected_outputs(outputs), mask_sizes.tolist(), strict=True):
            masks.append(predicted_mask(logits, tuple(size)).int())
        return SegmentationProbeOutput(loss=loss, masks=to_padded_rows(masks))

    def _loss(self, outputs: list[SameShapeOutputs], masks: list[torch.Tensor]) -> torch.Tensor:
        logits_by_head, targets = self._sample_for_loss(outputs, masks)
        targets = targets.long()
        if self.config.ignore_index is not None:
            targets = targets.masked_fill(targets == self.config.ignore_index, PADDING)
        labelled_pixels = (targets != PADDING).sum().clamp(min=1)
        losses = []
        for logits in logits_by_head:
            losses.append(functional.cross_entropy(logits, targets, reduction="sum") / labelled_pixels)
        return self._total_loss(losses)
