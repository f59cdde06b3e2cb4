"""The adapter that lets FrozenEncoder probe a CMC encoder, on all its views or on some."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.cmc.encoder.networks import ARCHITECTURES
from cmc_eval.encoders.backbone import Backbone, LayerOutput
from cmc_eval.encoders.pooling import grid_pooled
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError

_AUTHORS_CROP = (224, 224)
# The authors score their deep ResNets once more, on the last stage's global average.
_GLOBAL = "global"


def cmc_preprocessing(config: CMCConfig) -> Preprocessing:
    """The authors' 256 then 224 pixels, or else the size that the networks were trained on."""
    standard = Preprocessing(interpolation="bilinear")
    return standard if config.image_size == _AUTHORS_CROP[0] else standard.with_image_size(config.image_size)


class CMCBackbone(Backbone):
    """Features are the chosen views' maps joined along channels, in the order of the model's configuration."""

    default_pooling = "grid"
    reorders_kernels = False

    def __init__(self, model: CMCModel, views: Sequence[str] | None = None) -> None:
        super().__init__(model, cmc_preprocessing(model.config))
        self.view_set = model.config.view_set(views)
        self.views = self.view_set.names
        self._family = ARCHITECTURES[model.config.arch]
        self.min_crop_area = self._family.min_crop_area
        self._depths = {name: depth for depth, name in enumerate(self._family.layers)}
        if model.config.arch in ("resnet50", "resnet101"):
            self._depths[_GLOBAL] = len(self._family.layers) - 1
        self.layer_names = list(self._depths)
        if model.config.num_seen_items:
            self.seen_items = model.seen_items.cpu().numpy()  # shares memory, so it follows `load_weights`

    def example_stacks(self, count: int) -> torch.Tensor:
        noise = super().example_stacks(count)
        if self.view_set.color_only:
            return noise
        return noise[:, torch.arange(self.view_set.stack_channels) % 3].float()

    def to_pixel_values(self, stacks: torch.Tensor) -> torch.Tensor:
        if not self.view_set.color_only and stacks.dtype == torch.uint8:
            raise InputError(
                f"The views {', '.join(self.views)} need more than an RGB image. "
                "Probe a dataset that has their columns, or load the encoder with colour views alone."
            )
        return self.view_set.to_pixel_values(stacks)

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        depth = 1 + max(self._depths[layer] for layer in layers)
        per_view = self.network.feature_maps(pixel_values, depth, self.views)
        return {layer: LayerOutput(torch.cat([maps[self._depths[layer]] for maps in per_view], 1)) for layer in layers}

    def pool_grid(self, layer: str, grid: torch.Tensor) -> torch.Tensor:
        as_authors = self._family.authors_grids if self.preprocessing.crop == _AUTHORS_CROP else None
        side = 1 if layer == _GLOBAL else as_authors[self._depths[layer]] if as_authors else None
        return grid_pooled(grid, side, by_max=self._family.pools_by_max)

    def architecture(self) -> dict[str, Any]:
        return self.network.config.choices()

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
