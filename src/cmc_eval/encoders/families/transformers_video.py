"""VideoMAE, TimeSformer, ViViT and V-JEPA 2, which take a whole clip. A layer's map is its mean over time."""

from typing import Any

import torch

from cmc_eval.encoders.families.transformers_backbones import TokenBackbone
from cmc_eval.encoders.preprocessing import Preprocessing


def clip_frames(config: object) -> int:
    return getattr(config, "num_frames", None) or getattr(config, "frames_per_clip", 1)


class ClipBackbone(TokenBackbone):
    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        config = self.bare.config
        tubelet = getattr(config, "tubelet_size", 1)
        self.frames = clip_frames(config)
        self._moments = self.frames // (tubelet if isinstance(tubelet, int) else tubelet[0])
        if isinstance(tubelet, list | tuple):
            self.patch_shape = (tubelet[1], tubelet[2])
        self.is_vjepa = hasattr(self.bare, "predictor")
        if self.is_vjepa:
            self.final_norm_name = "encoder.layernorm"

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        if self.is_vjepa and self.bare is self.network:
            options["skip_predictor"] = True
        return super()._forward(pixel_values.contiguous().unflatten(0, (-1, self.frames)), **options)

    def _over_time(self, patches: torch.Tensor) -> torch.Tensor:
        if self.bare.config.model_type == "timesformer":  # a place's moments are neighbours
            return patches.unflatten(1, (-1, self._moments)).mean(2)
        return patches.unflatten(1, (self._moments, -1)).mean(1)
