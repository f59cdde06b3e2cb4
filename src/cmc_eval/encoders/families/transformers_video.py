"""VideoMAE, TimeSformer, ViViT and V-JEPA 2, which take a whole clip. A layer's map is its mean over time."""

from typing import Any

import torch

from cmc_eval.encoders.families.transformers_backbones import TokenBackbone
from cmc_eval.encoders.preprocessing import Preprocessing


def frames_per_clip(config: object) -> int:
    """Return the number of frames that a model takes at once: 1 for a model of images."""
    return getattr(config, "num_frames", None) or getattr(config, "frames_per_clip", 1)


class VideoBackbone(TokenBackbone):
    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        config = self.bare.config
        self.frames = frames_per_clip(config)
        tubelet = getattr(config, "tubelet_size", 1)  # the frames of one token, or its frames, height and width
        if isinstance(tubelet, int):
            frames_per_token = tubelet
        else:
            frames_per_token = tubelet[0]
            self.patch_shape = (tubelet[1], tubelet[2])
        self.tokens_per_place = self.frames // frames_per_token
        self.is_vjepa = hasattr(self.bare, "predictor")
        if self.is_vjepa:
            self.final_norm_name = "encoder.layernorm"

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        if self.is_vjepa:
            self._set_rotary_grid(*pixel_values.shape[2:])
            if self.bare is self.network:
                options["skip_predictor"] = True
        clips = pixel_values.contiguous().unflatten(0, (-1, self.frames))
        return super()._forward(clips, **options)

    def _set_rotary_grid(self, height: int, width: int) -> None:
        """V-JEPA 2 counts a token's row and frame from the config's `crop_size`, whatever the size of the clip."""
        if height != width:
            raise ValueError("its rotary positions need square frames")
        for module in self.bare.modules():
            if hasattr(module, "grid_size"):
                module.grid_size = width // self.patch_shape[1]

    def _mean_over_time(self, patches: torch.Tensor) -> torch.Tensor:
        if self.bare.config.model_type == "timesformer":  # a place's moments are neighbours
            return patches.unflatten(1, (-1, self.tokens_per_place)).mean(2)
        return patches.unflatten(1, (self.tokens_per_place, -1)).mean(1)
