"""DepthProbe: a head for metric depth on a frozen encoder's maps, as a transformers model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import datasets
import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from cmc_eval.core.options.groups import DEPTH_CROPS
from cmc_eval.data.facts import describe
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
from cmc_eval.features.masks import logits_at, sample_pixels
from cmc_eval.models.maps.collator import MapCollator
from cmc_eval.models.maps.heads import BinsHead, LinearMapHead
from cmc_eval.models.maps.model import (
    LOSS_PIXELS,
    PADDING,
    Groups,
    MapProbe,
    MapProbeConfig,
    Maps,
    WholeImageProcessor,
    head_layout,
    unflattened,
)

_HEADS = ("bins", "linear")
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


class DepthImageProcessor(WholeImageProcessor):
    def __init__(
        self, whole_image: dict[str, Any] | None = None, max_depth: float = USUAL_MAX_DEPTH, **kwargs: Any
    ) -> None:
        super().__init__(whole_image, **kwargs)
        self.max_depth = max_depth

    def post_process_depth_estimation(self, outputs: Any, target_sizes: Any = None) -> list[dict[str, torch.Tensor]]:
        """Each image's metres, at its (height, width) in `target_sizes` or else at the model's own size."""
        coarse = outputs["predicted_depth"]
        sizes = [coarse.shape[1:]] * len(coarse) if target_sizes is None else target_sizes
        return [
            {"predicted_depth": predicted_depth(each.log()[None], tuple(map(int, size)), self.max_depth)}
            for each, size in zip(coarse, sizes, strict=True)
        ]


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
        """One head per layer, or per layer and learning rate. Each reads `last_blocks` layers, by default 2."""
        for name, value, known in (("head", head, _HEADS), ("depth_crop", depth_crop, DEPTH_CROPS)):
            if value not in known:
                raise unknown_name(name, value, known)
        layout = head_layout(encoder, layers, last_blocks, 2, image_size, learning_rates)
        return cls(
            DepthProbeConfig(head=head, max_depth=max_depth, depth_crop=depth_crop, seed=seed, **layout), encoder
        )

    def _new_head(self, channels: list[int], spec: Mapping[str, Any]) -> nn.Module:
        is_binned = self.config.head == "bins"
        return BinsHead(channels, LEAST_DEPTH, self.config.max_depth) if is_binned else LinearMapHead(channels, 1)

    def image_processor(self) -> DepthImageProcessor:
        return DepthImageProcessor(self.config.whole_image, self.config.max_depth)

    def trainer_defaults(self, dataset: object) -> tuple[MapCollator, "_DepthMetrics"]:
        facts = describe({"train": dataset}) if isinstance(dataset, datasets.Dataset) else self._known_facts()
        if facts.depth_scale is None:
            raise InputError(
                f"{facts.name} does not state its depth's scale. Load it with depth_scale=..., in metres per unit."
            )
        rules = DepthRules(facts.depth_scale, self.config.max_depth, self.config.depth_crop)
        return MapCollator(self.reader(facts), "depth", rules.read), _DepthMetrics()

    @torch.no_grad()
    def predict(self, image: object) -> np.ndarray:
        """The (H, W) depth in metres of a PIL image, an array or a path."""
        return predicted_depth(*self._output_for(image), self.config.max_depth).cpu().numpy()

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        mask_sizes: torch.Tensor | None = None,
        stacks: Sequence[torch.Tensor] | None = None,
        maps: Sequence[Maps] | None = None,
    ) -> DepthProbeOutput:
        """Takes `pixel_values` (B, C, H, W) and `labels` (B, H, W) in metres, 0 in holes; or the collator's batch."""
        outputs, own = self._run_heads(pixel_values, stacks, maps)
        loss = None if labels is None else self._loss(outputs, unflattened(labels, mask_sizes))
        if mask_sizes is None:
            return DepthProbeOutput(loss, torch.cat(own).exp())
        if self.training:
            return DepthProbeOutput(loss)
        sized = zip(own, mask_sizes.tolist(), strict=True)
        flat = [predicted_depth(each, tuple(size), self.config.max_depth).flatten() for each, size in sized]
        return DepthProbeOutput(loss, pad_sequence(flat, batch_first=True, padding_value=PADDING))

    def _loss(self, outputs: Groups, truths: list[torch.Tensor]) -> torch.Tensor:
        """Eigen's scale-invariant loss, at a sample of each image's pixels."""
        generator = None if self.training else torch.Generator().manual_seed(0)
        samples = [sample_pixels(each, LOSS_PIXELS, generator) for each in truths]
        places, metres = (torch.stack(each) for each in zip(*samples, strict=True))
        metres = metres[[row for rows, _ in outputs for row in rows]]
        known, losses = metres > 0, []
        for at in range(len(outputs[0][1])):
            sampled = torch.cat([logits_at(found[at], places[rows]) for rows, found in outputs])[:, 0]
            gaps = (sampled[known].exp() + LEAST_DEPTH).log() - (metres[known] + LEAST_DEPTH).log()
            count = max(len(gaps), 1)
            losses.append((gaps.square().sum() / count - _SCALE_INVARIANCE * (gaps.sum() / count) ** 2 + 1e-12).sqrt())
        return self._summed(losses)


class _DepthMetrics:
    """`compute_metrics`: each image's scores, averaged."""

    def __init__(self) -> None:
        self._scores: list[list[float]] = []

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        predicted, truths = (torch.as_tensor(each).cpu().numpy() for each in (evaluation[0], evaluation[1]))
        self._scores += [depth_scores(*pair) for pair in zip(predicted, truths, strict=True) if (pair[1] > 0).any()]
        if not compute_result:
            return {}
        scores, self._scores = self._scores, []
        return dict(zip(DEPTH_SCORES, np.mean(scores, axis=0).tolist(), strict=True))
