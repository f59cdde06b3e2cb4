"""DepthProbe: a head for metric depth on a frozen encoder's maps, as a transformers model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from transformers.utils import ModelOutput

from cmc_eval.core.options.groups import DEPTH_CROPS
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.geometry import (
    DEPTH_SCORES,
    LEAST_DEPTH,
    USUAL_MAX_DEPTH,
    DepthRules,
    depth_scores,
    predicted_depth,
)
from cmc_eval.models.image_processors import DepthImageProcessor
from cmc_eval.models.maps.collator import MapCollator, from_padded_rows, to_padded_rows
from cmc_eval.models.maps.heads import BinsHead, LinearMapHead
from cmc_eval.models.maps.model import MapProbe, MapProbeConfig, Maps, SameShapeOutputs, head_layout

_HEADS = ("bins", "linear")
_USUAL_BLOCKS = 2
_SCALE_INVARIANCE = 0.85


class DepthProbeConfig(MapProbeConfig):
    """Describes a `DepthProbe`.

    Args:
        head: `bins`, the weighted mean of 256 depths; or `linear`, which gives log depth.
        max_depth, depth_crop: Pixels beyond them are neither trained on nor scored.
    """

    model_type = "cmc_depth_probe"

    max_depth: float = USUAL_MAX_DEPTH
    depth_crop: str = "none"


@dataclass
class DepthProbeOutput(ModelOutput):
    """`predicted_depth` is (B, h, w) metres, coarser than the image; with `mask_sizes`, laid out as `labels` is."""

    loss: torch.Tensor | None = None
    predicted_depth: torch.Tensor | None = None


class DepthProbe(MapProbe):
    """A frozen encoder and depth heads, all trained from one pass of it. Build one with `from_encoder`."""

    config_class = DepthProbeConfig

    @classmethod
    def from_encoder(
        cls,
        encoder: FrozenEncoder,
        *,
        head: str = "bins",
        layers: Layers = "last",
        last_blocks: int | None = None,
        max_depth: float = USUAL_MAX_DEPTH,
        depth_crop: str = "none",
        image_size: int | None = None,
        learning_rates: Sequence[float] | None = None,
        seed: int = 0,
    ) -> Self:
        """Return a probe with one head per layer, or per layer and learning rate.

        Each head reads `last_blocks` layers, by default 2.
        """
        if head not in _HEADS:
            raise unknown_name("head", head, _HEADS)
        if depth_crop not in DEPTH_CROPS:
            raise unknown_name("depth_crop", depth_crop, DEPTH_CROPS)
        layout = head_layout(encoder, layers, last_blocks, _USUAL_BLOCKS, image_size, learning_rates)
        config = DepthProbeConfig(head=head, max_depth=max_depth, depth_crop=depth_crop, seed=seed, **layout)
        return cls(config, encoder)

    def _new_head(self, channels: list[int], head_config: Mapping[str, Any]) -> nn.Module:
        if self.config.head == "bins":
            return BinsHead(channels, LEAST_DEPTH, self.config.max_depth)
        return LinearMapHead(channels, 1)

    def image_processor(self) -> DepthImageProcessor:
        return DepthImageProcessor(self.config.whole_image, self.config.max_depth)

    def trainer_defaults(self, dataset: object) -> tuple[MapCollator, "_DepthMetrics"]:
        facts = self._facts_of(dataset)
        if facts.depth_scale is None:
            raise InputError(
                f"{facts.name} does not state its depth's scale. Load it with depth_scale=..., in metres per unit."
            )
        rules = DepthRules(facts.depth_scale, self.config.max_depth, self.config.depth_crop, facts.depth_holes)
        return MapCollator(self.reader(facts), "depth", rules.read), _DepthMetrics()

    @torch.no_grad()
    def predict(self, image: object) -> np.ndarray:
        """Return the (H, W) depth in metres of a PIL image, an array or a path."""
        log_depth, size = self._predict_coarse(image)
        return predicted_depth(log_depth, size, self.config.max_depth).cpu().numpy()

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        mask_sizes: torch.Tensor | None = None,
        stacks: Sequence[torch.Tensor] | None = None,
        maps: Sequence[Maps] | None = None,
    ) -> DepthProbeOutput:
        """Takes `pixel_values` (B, C, H, W) and `labels` (B, H, W) in metres, 0 in holes; or the collator's batch."""
        outputs = self._run_heads(pixel_values, stacks, maps)
        loss = None if labels is None else self._loss(outputs, from_padded_rows(labels, mask_sizes))
        if mask_sizes is None:
            return DepthProbeOutput(loss, torch.cat(self._selected_outputs(outputs)).exp())
        if self.training:
            return DepthProbeOutput(loss)
        depths = []
        for log_depth, size in zip(self._selected_outputs(outputs), mask_sizes.tolist(), strict=True):
            depths.append(predicted_depth(log_depth, tuple(size), self.config.max_depth))
        return DepthProbeOutput(loss, to_padded_rows(depths))

    def _loss(self, outputs: list[SameShapeOutputs], truths: list[torch.Tensor]) -> torch.Tensor:
        """Return Eigen's scale-invariant loss at a sample of each image's pixels, summed over the heads."""
        log_depths_by_head, metres = self._sample_for_loss(outputs, truths)
        is_known = metres > 0
        true_logs = (metres[is_known] + LEAST_DEPTH).log()
        count = max(len(true_logs), 1)
        losses = []
        for log_depths in log_depths_by_head:
            predicted_metres = log_depths[:, 0][is_known].exp()
            errors = (predicted_metres + LEAST_DEPTH).log() - true_logs
            mean_square = errors.square().sum() / count
            mean = errors.sum() / count
            losses.append((mean_square - _SCALE_INVARIANCE * mean**2 + 1e-12).sqrt())
        return self._total_loss(losses)


class _DepthMetrics:
    """`compute_metrics`: each image's scores, averaged."""

    def __init__(self) -> None:
        self._scores: list[list[float]] = []

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        predictions = torch.as_tensor(evaluation[0]).cpu().numpy()
        truths = torch.as_tensor(evaluation[1]).cpu().numpy()
        for predicted, truth in zip(predictions, truths, strict=True):
            if (truth > 0).any():
                self._scores.append(depth_scores(predicted, truth))
        if not compute_result:
            return {}
        means = np.mean(self._scores, axis=0)
        self._scores = []
        return dict(zip(DEPTH_SCORES, means.tolist(), strict=True))
