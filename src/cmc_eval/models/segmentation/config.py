"""The description of a SegmentationProbe."""

from typing import Any

from cmc_eval.errors import unknown_name
from cmc_eval.models.maps.model import MapProbeConfig

LAST_BLOCKS = {"linear": 2, "decoder": 4, "knn": 1}  # how many layers each kind of head reads by default


class SegmentationProbeConfig(MapProbeConfig):
    """Describes a `SegmentationProbe`.

    Args:
        head: `linear`, `decoder`, or `knn`, whose heads each state how many `patches` they remember.
        ignore_index: The label of unlabelled pixels, which is never predicted.
    """

    model_type = "cmc_segmentation_probe"

    ignore_index: int | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_head(self.head)
        super().__post_init__(**kwargs)


def check_head(head: object) -> None:
    if head not in tuple(LAST_BLOCKS):
        raise unknown_name("head", str(head), LAST_BLOCKS)
