"""The description of a SegmentationProbe."""

from typing import Any

from cmc_eval.errors import unknown_name
from cmc_eval.probes.probe_model import ProbeConfig
from cmc_eval.probes.segmentation.heads import HEADS


class SegmentationProbeConfig(ProbeConfig):
    """Describes a `SegmentationProbe`. Each of its `heads` has the `layers` that it reads, shallow to deep.

    Args:
        head: `linear` or `decoder`.
        channels: The channels of each layer that a head reads.
        ignore_index: The label of unlabelled pixels, which is never predicted.
        whole_image: How an image is resized and normalised.
        depth_scale, intrinsics: The training set's metres per unit and camera, for encoders with depth views.
    """

    model_type = "cmc_segmentation_probe"

    head: str = "linear"
    channels: dict[str, int] | None = None
    ignore_index: int | None = None
    whole_image: dict[str, Any] | None = None
    depth_scale: float | None = None
    intrinsics: list[float] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_head(self.head)
        super().__post_init__(**kwargs)


def check_head(head: object) -> None:
    if head not in tuple(HEADS):
        raise unknown_name("head", str(head), HEADS)
