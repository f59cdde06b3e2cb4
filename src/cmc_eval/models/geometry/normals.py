"""NormalsProbe: a linear head for surface normals on a frozen encoder's maps, as a transformers model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers.utils import ModelOutput

from cmc_eval.features.geometry import predicted_normals
from cmc_eval.models.maps.heads import LinearMapHead
from cmc_eval.models.maps.model import MapProbe, MapProbeConfig


class NormalsProbeConfig(MapProbeConfig):
    model_type = "cmc_normals_probe"


@dataclass
class NormalsProbeOutput(ModelOutput):
    """`normals` are (B, 3, h, w) unit vectors, coarser than the image."""

    normals: torch.Tensor | None = None


class NormalsProbe(MapProbe):
    """What `probe` saves for `target="normals"`. Its axes are those of the normals that it was fitted to."""

    config_class = NormalsProbeConfig

    def _new_head(self, channels: list[int], head_config: Mapping[str, Any]) -> nn.Module:
        return LinearMapHead(channels, 3)

    @torch.no_grad()
    def predict(self, image: object) -> np.ndarray:
        """Return the (H, W, 3) unit normals of a PIL image, an array or a path."""
        vectors, size = self._predict_coarse(image)
        return predicted_normals(vectors, size).permute(1, 2, 0).cpu().numpy()

    def forward(self, pixel_values: torch.Tensor) -> NormalsProbeOutput:
        vectors = torch.stack(self._selected_outputs(self._run_heads(pixel_values)))
        return NormalsProbeOutput(functional.normalize(vectors))
