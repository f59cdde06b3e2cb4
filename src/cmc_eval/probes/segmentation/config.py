"""The description of a SegmentationProbe."""

from typing import Any

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.probes.probe_model import ProbeConfig
from cmc_eval.probes.segmentation.heads import HEADS


class SegmentationProbeConfig(ProbeConfig):
    """Describes a `SegmentationProbe`.

    Args:
        head: `linear` or `decoder`.
        heads: For each head the `layers` that it reads, shallow to deep, and its own `learning_rate` or None for the
            Trainer's.
        selected_head: The head whose logits the model returns.
        channels: The channels of each layer that a head reads.
        ignore_index: The label of unlabelled pixels, which is never predicted.
        whole_image: How an image is resized and normalised.
        depth_scale, intrinsics: The training set's metres per unit and camera, for encoders with depth views.
        seed: Draws the heads' first weights.
    """

    model_type = "cmc_segmentation_probe"

    head: str = "linear"
    heads: list[dict[str, Any]] | None = None
    selected_head: int = -1
    channels: dict[str, int] | None = None
    ignore_index: int | None = None
    whole_image: dict[str, Any] | None = None
    depth_scale: float | None = None
    intrinsics: list[float] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_head(self.head)
        if self.heads and not -len(self.heads) <= self.selected_head < len(self.heads):
            raise InputError(f"selected_head: expected one of {len(self.heads)} heads, got {self.selected_head}.")
        super().__post_init__(**kwargs)


def check_head(head: Any) -> None:
    if head not in tuple(HEADS):
        raise unknown_name("head", str(head), HEADS)
