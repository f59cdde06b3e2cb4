"""A CMC encoder in transformers style: one network for each view."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from cmc_eval.cmc.encoder.backbone import CMCBackbone
from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.networks import ARCHITECTURES, NetworkShape, ViewNetwork
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError


@dataclass
class CMCOutput(ModelOutput):
    """
    Args:
        last_hidden_state: The deepest maps of the views, joined along channels.
        embeddings: Unit vectors of shape (batch, views, embedding_size); None for a model with no projection.
        hidden_states: Every layer's joined maps, when `output_hidden_states` is set.
    """

    last_hidden_state: Tensor | None = None
    embeddings: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class CMCModel(PreTrainedModel):
    """Contrastive Multiview Coding (Tian, Krishnan and Isola, 2019)."""

    config_class = CMCConfig
    base_model_prefix = "cmc"
    main_input_name = "pixel_values"
    input_modalities = ("image",)

    def __init__(self, config: CMCConfig) -> None:
        super().__init__(config)
        self.networks = nn.ModuleDict()
        for view, channels in zip(config.views, config.view_set().channels, strict=True):
            shape = NetworkShape(channels, config.width, config.embedding_size, config.stem_channels)
            self.networks[view] = ARCHITECTURES[config.arch].build(shape)
        if config.num_seen_items:
            # Among the weights, so that no copy of the model can lose its record of what it saw.
            self.register_buffer("seen_items", torch.zeros(config.num_seen_items, 16, dtype=torch.uint8))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Conv2d) and self.config.arch.startswith("resnet"):
            init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(module, nn.Conv2d | nn.Linear):
            init.kaiming_uniform_(module.weight, a=math.sqrt(5))  # PyTorch's default, which the authors kept
            if module.bias is not None:
                init.zeros_(module.bias)
        else:
            super()._init_weights(module)

    def to_pixel_values(self, images: Tensor, views: Sequence[str] | None = None) -> Tensor:
        """Return the input of `forward` for colour views, from (N, 3, H, W) RGB images with values from 0 to 255."""
        return self.config.view_set(views).to_pixel_values(images)

    def feature_maps(self, pixel_values: Tensor, depth: int, views: Sequence[str] | None = None) -> list[list[Tensor]]:
        """Return, for each view, the maps of its first `depth` layers."""
        view_set = self.config.view_set(views)
        if pixel_values.ndim != 4 or pixel_values.shape[1] != sum(view_set.channels):
            raise InputError(
                f"pixel_values must hold the views {', '.join(view_set.names)} joined along channels: expected shape "
                f"(N, {sum(view_set.channels)}, H, W), got {tuple(pixel_values.shape)}."
            )
        self.config.check_image_size(min(pixel_values.shape[-2:]))
        inputs = pixel_values.to(self.dtype).split(view_set.channels, dim=1)
        maps_by_view = []
        for name, view in zip(view_set.names, inputs, strict=True):
            network = self._network_of(name)
            # A copy, because `contiguous` leaves the layout of a one-channel view ambiguous.
            laid_out = torch.empty_like(view, memory_format=network.memory_format).copy_(view)
            maps_by_view.append(list(itertools.islice(network.maps(laid_out), depth)))
        return maps_by_view

    def forward(
        self, pixel_values: Tensor, *, output_hidden_states: bool | None = None, return_dict: bool | None = None
    ) -> CMCOutput | tuple:
        depth = len(ARCHITECTURES[self.config.arch].layers)
        maps_by_view = self.feature_maps(pixel_values, depth)
        embeddings = None
        if self.config.embedding_size:
            projections = []
            for name, maps in zip(self.config.views, maps_by_view, strict=True):
                projections.append(self._network_of(name).project(maps[-1]))
            embeddings = functional.normalize(torch.stack(projections, dim=1).float(), dim=-1)

        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        maps_by_layer = list(zip(*maps_by_view, strict=True))
        if output_hidden_states:
            hidden_states = tuple(torch.cat(maps, dim=1) for maps in maps_by_layer)
            output = CMCOutput(hidden_states[-1], embeddings, hidden_states)
        else:
            output = CMCOutput(torch.cat(maps_by_layer[-1], dim=1), embeddings)
        return output.to_tuple() if return_dict is False else output

    def frozen_copy(self) -> FrozenEncoder:
        """Return a `FrozenEncoder` with a copy of the weights as they are now. This model is left as it is."""
        # Rebuilt, because a deep copy would bring along the gradients and Accelerate's wrapper around `forward`.
        twin = CMCModel(self.config)
        twin.load_state_dict(self.state_dict())
        return FrozenEncoder(CMCBackbone(twin), {"id": "the model in training", "revision": None})

    def _network_of(self, view: str) -> ViewNetwork:
        return cast(ViewNetwork, self.networks[view])
