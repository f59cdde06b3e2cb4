"""The configuration of a CMC encoder: its networks, and the views that belong to their weights."""

import math
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig

from cmc_eval.cmc.encoder.networks import ARCHITECTURES
from cmc_eval.cmc.views.flow import FLOW_METHODS
from cmc_eval.cmc.views.view_set import VIEW_NAMES, ViewSet
from cmc_eval.core.model_migrations import migrate_pretraining_settings
from cmc_eval.encoders.layers import listed_names
from cmc_eval.errors import InputError, unknown_name


class CMCConfig(PreTrainedConfig):
    """Describes a `CMCModel`, and is checked when built.

    Args:
        views: One network is built for each, in this order.
        arch: `alexnet`, `small_alexnet`, `resnet18`, `resnet50`, `resnet101` or `unet`.
        width: Multiplies every layer's channels, except a ResNet's stem.
        stem_channels: The channels of a ResNet's stem.
        embedding_size: The size of the contrasted embeddings; 0 builds no projection.
        image_size: The side of the crops that the networks are trained on. The default depends on `arch`.
        flow_frames: How many flow fields the `flow` view stacks.
        flow_method: `dis` or `tvl1`.
        frame_gap: How many frames after the others the `later_frame` view is taken.
        mask_classes: The channels of the `labels` view, one for each class.
        intrinsics: The camera behind `normals` for datasets that state none: fx, fy, cx, cy as fractions of the
            image's width and height.
        num_seen_items: How many digests of pre-training items the weights carry.
        pretraining: The settings that `pretrain` used, or None.
    """

    model_type = "cmc"

    views: Sequence[str] = ("L", "ab")
    arch: str = "alexnet"
    width: float = 1.0
    stem_channels: int = 64
    embedding_size: int = 128
    image_size: int | None = None
    flow_frames: int = 10
    flow_method: str = "dis"
    frame_gap: int = 10
    mask_classes: int = 0
    intrinsics: Sequence[float] | None = None
    num_seen_items: int = 0
    pretraining: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        self.views = parse_views(self.views)
        if self.arch not in ARCHITECTURES:
            raise unknown_name("architecture", self.arch, ARCHITECTURES)
        if self.image_size is None:
            self.image_size = ARCHITECTURES[self.arch].image_size
        self.check_image_size(self.image_size)
        self._check_values()
        if self.pretraining is not None:
            self.pretraining = migrate_pretraining_settings(self.pretraining)
        super().__post_init__(**kwargs)

    def _check_values(self) -> None:
        if {"Y", "CbCr", "DbDr"} <= set(self.views):
            raise InputError("Y is scaled differently beside CbCr and beside DbDr. Choose one of the two.")
        if self.flow_method not in FLOW_METHODS:
            raise unknown_name("flow method", self.flow_method, FLOW_METHODS)
        for name in ("width", "stem_channels", "flow_frames", "frame_gap"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be above 0, got {getattr(self, name)}.")
        if self.embedding_size < 0:
            raise InputError(f"embedding_size must be 0 or more, got {self.embedding_size}.")
        if "labels" in self.views and self.mask_classes < 1:
            raise InputError(
                "The labels view has one channel for each class. Give their number: --num-labels, or mask_classes."
            )
        if self.intrinsics and not (len(self.intrinsics) == 4 and all(0 < part < 10 for part in self.intrinsics)):
            raise InputError(
                "intrinsics must be fx, fy, cx, cy as fractions of the image's width and height (fx / width, "
                f"fy / height, cx / width, cy / height), got {self.intrinsics}."
            )

    def network_settings(self) -> dict[str, Any]:
        """Return the fields that shape the networks and their input, without those of transformers."""
        return {name: getattr(self, name) for name in CMCConfig.__annotations__ if name != "pretraining"}

    def check_image_size(self, side: int) -> None:
        smallest = ARCHITECTURES[self.arch].smallest_image
        if side < smallest:
            raise InputError(f"{self.arch} needs an image size of at least {smallest} pixels, got {side}.")

    def view_set(self, views: str | Sequence[str] | None = None) -> ViewSet:
        """Return all the views, or some of them in this configuration's order. Others are refused."""
        wanted = self.views if views is None else parse_views(views)
        untrained = [name for name in wanted if name not in self.views]
        if untrained:
            raise InputError(
                f"These weights were trained on the views {', '.join(self.views)}, not on {', '.join(untrained)}. "
                f"Choose among those, or pre-train an encoder for the views you need: `cmc-eval pretrain --views ...`."
            )
        names = tuple(name for name in self.views if name in wanted)
        luma_space = "YDbDr" if "DbDr" in self.views else "YCbCr"
        return ViewSet(names, luma_space, self.flow_frames, self.mask_classes)


def parse_views(views: str | Sequence[str]) -> list[str]:
    """Return known, distinct view names from a list or from comma-separated text."""
    names = listed_names(views)
    if not names:
        raise InputError(f"No view was named. Choose from: {', '.join(VIEW_NAMES)}.")
    for name in names:
        if name not in VIEW_NAMES:
            raise unknown_name("view", name, VIEW_NAMES)
        if names.count(name) > 1:
            raise InputError(f"The view {name} is named twice. Name each view once.")
    return names
