"""The adapter that lets FrozenEncoder probe a CMC encoder, on all its views or on some."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.networks import ARCHITECTURES
from cmc_eval.cmc.encoder.view_reader import ViewReader
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.backbone import Backbone, LayerOutput
from cmc_eval.encoders.pooling import grid_pooled
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.errors import InputError

_AUTHORS_CROP = (224, 224)
# The authors score their deep ResNets once more, on the last stage's global average.
_GLOBAL = "global"


def cmc_preprocessing(config: CMCConfig) -> Preprocessing:
    """Return the authors' resize to 256 and crop to 224 pixels, or else the size that the networks were trained on."""
    preprocessing = Preprocessing(interpolation="bilinear")
    if config.image_size == _AUTHORS_CROP[0]:
        return preprocessing
    return preprocessing.with_image_size(config.image_size)


class CMCBackbone(Backbone):
    """Adapts a `CMCModel`. Features are its views' maps joined along channels, in the order of its configuration."""

    default_pooling = "grid"
    reorders_kernels = False

    def __init__(self, model: PreTrainedModel, views: Sequence[str] | None = None) -> None:
        config: CMCConfig = model.config
        super().__init__(model, cmc_preprocessing(config))
        self.view_set = config.view_set(views)
        self.views = self.view_set.names
        self.intrinsics = config.intrinsics
        self._architecture = ARCHITECTURES[config.arch]
        self.min_crop_area = self._architecture.min_crop_area
        self._map_index = {name: index for index, name in enumerate(self._architecture.layers)}
        if config.arch in ("resnet50", "resnet101"):
            self._map_index[_GLOBAL] = len(self._architecture.layers) - 1
        self.layer_names = list(self._map_index)
        if config.num_seen_items:
            self.seen_items = model.seen_items.cpu().numpy()  # shares memory, so it follows `load_weights`

    def reader(self, facts: DatasetFacts, sampling: FrameSampling | None, cache_dir: CacheDir) -> StackReader:
        if self.view_set.color_only:
            return super().reader(facts, sampling, cache_dir)
        return ViewReader(self.network.config, self.view_set, self.preprocessing, facts, sampling, cache_dir)

    def example_stacks(self, count: int) -> torch.Tensor:
        noise = super().example_stacks(count)
        if self.view_set.color_only:
            return noise
        return noise[:, torch.arange(self.view_set.stack_channels) % 3].float()

    def to_pixel_values(self, stacks: torch.Tensor) -> torch.Tensor:
        if not self.view_set.color_only and (
            stacks.dtype == torch.uint8 or stacks.shape[1] != self.view_set.stack_channels
        ):
            raise InputError(
                f"The views {', '.join(self.views)} need more than an RGB image. "
                "Probe a dataset that has their columns, or load the encoder with colour views alone."
            )
        return self.view_set.to_pixel_values(stacks)

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        depth = 1 + max(self._map_index[layer] for layer in layers)
        maps_by_view = self.network.feature_maps(pixel_values, depth, self.views)
        outputs = {}
        for layer in layers:
            maps = [view_maps[self._map_index[layer]] for view_maps in maps_by_view]
            outputs[layer] = LayerOutput(torch.cat(maps, dim=1))
        return outputs

    def pool_grid(self, layer: str, grid: torch.Tensor) -> torch.Tensor:
        authors_sides = self._architecture.authors_grid_sides
        if layer == _GLOBAL:
            side = 1
        elif authors_sides and self.preprocessing.crop == _AUTHORS_CROP:
            side = authors_sides[self._map_index[layer]]
        else:
            side = None
        return grid_pooled(grid, side, by_max=self._architecture.pools_by_max)

    def architecture(self) -> dict[str, Any]:
        return self.network.config.network_settings()

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
