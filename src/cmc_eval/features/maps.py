"""Whole feature maps through the cache, for images of any shape."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch

from cmc_eval.encoders.sources import first_line
from cmc_eval.errors import InputError
from cmc_eval.features.cache import FeatureArray, Shard
from cmc_eval.features.extraction import Extractor
from cmc_eval.features.whole_image import SIZE_ERRORS

_IMAGES_PER_SHARD = 8


@dataclass(frozen=True)
class StoredMaps:
    """Each image's (C, H, W) map by layer, read from disk when it is asked for."""

    shards: Mapping[str, Sequence[Path]]
    starts: np.ndarray  # each shard's first row

    def __getitem__(self, row: int) -> dict[str, torch.Tensor]:
        shard = int(np.searchsorted(self.starts, row, side="right")) - 1
        at = row - int(self.starts[shard])
        return {
            layer: torch.from_numpy(FeatureArray([paths[shard]])[at : at + 1][0])
            for layer, paths in self.shards.items()
        }


class MapExtractor(Extractor):
    """A shard holds a few neighbouring images that reach the encoder at one size."""

    def recipe(self) -> dict[str, Any]:
        # The reader alone decides the geometry here.
        return super().recipe() | {"pooling": None, "preprocessing": None}

    def encode(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, torch.Tensor]:
        try:
            return self.encoder.feature_maps(pixel_values, layers)
        except (torch.OutOfMemoryError, InputError):
            raise
        except SIZE_ERRORS as error:
            height, width = pixel_values.shape[2:]
            raise InputError(
                f"{self.encoder.origin['id']} cannot take {height} x {width} images ({first_line(error)}). "
                "Choose another --image-size, or give all images one shape."
            ) from error

    def extract_maps(
        self, dataset: datasets.Dataset, name: str, digests: np.ndarray, sizes: Sequence[tuple[int, int]]
    ) -> StoredMaps:
        """`dataset` is undecoded, and `sizes` are its images' (height, width). Every process calls this."""
        inputs = [self.reader.preprocessing.test_window(*size).size for size in sizes]
        shards = []
        for _, run in itertools.groupby(range(len(dataset)), inputs.__getitem__):
            rows = list(run)
            for start in rows[::_IMAGES_PER_SHARD]:
                stop = min(start + _IMAGES_PER_SHARD, rows[-1] + 1)
                shards.append(Shard.of(range(start, stop), digests))
        self.store(dataset, name, shards)
        paths = {layer: [entry.path(shard) for shard in shards] for layer, entry in self._entries.items()}
        return StoredMaps(paths, np.array([shard.items.start for shard in shards]))

    def _label(self, layer: str) -> dict[str, Any]:
        return super()._label(layer) | {"pooling": "none"}
