"""A CMC encoder in transformers style: one network for each view."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.networks import ARCHITECTURES, NetworkShape, ViewNetwork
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
        build = ARCHITECTURES[config.arch].build
        self.networks = nn.ModuleDict(
            {
                name: build(NetworkShape(channels, config.width, config.embedding_size, config.stem_channels))
                for name, channels in zip(config.views, config.view_set().channels, strict=True)
            }
        )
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
        """The input of `forward` for colour views, from (N, 3, H, W) RGB images with values from 0 to 255."""
        return self.config.view_set(views).to_pixel_values(images)

    def feature_maps(self, pixel_values: Tensor, depth: int, views: Sequence[str] | None = None) -> list[list[Tensor]]:
        """For each view, the maps of its first `depth` layers."""
        view_set = self.config.view_set(views)
        if pixel_values.ndim != 4 or pixel_values.shape[1] != sum(view_set.channels):
            raise InputError(
                f"pixel_values must hold the views {', '.join(view_set.names)} joined along channels: expected shape "
                f"(N, {sum(view_set.channels)}, H, W), got {tuple(pixel_values.shape)}."
            )
        self.config.check_image_size(min(pixel_values.shape[-2:]))
        inputs = pixel_values.to(self.dtype).split(view_set.channels, dim=1)
        per_view = []
        for name, view in zip(view_set.names, inputs, strict=True):
            network = cast(ViewNetwork, self.networks[name])
            # A copy, because `contiguous` leaves the layout of a one-channel view ambiguous.
            laid_out = torch.empty_like(view, memory_format=network.memory_format).copy_(view)
            per_view.append(list(itertools.islice(network.maps(laid_out), depth)))
        return per_view

    def forward(
        self, pixel_values: Tensor, *, output_hidden_states: bool | None = None, return_dict: bool | None = None
    ) -> CMCOutput | tuple:
        per_view = self.feature_maps(pixel_values, len(ARCHITECTURES[self.config.arch].layers))
        embeddings = None
        if self.config.embedding_size:
            networks = zip(self.networks.values(), per_view, strict=True)
            projected = torch.stack([network.project(maps[-1]) for network, maps in networks], dim=1)  # type: ignore
            embeddings = functional.normalize(projected.float(), dim=-1)
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        layers = list(zip(*per_view, strict=True))
        joined = tuple(torch.cat(maps, dim=1) for maps in (layers if output_hidden_states else layers[-1:]))
        output = CMCOutput(joined[-1], embeddings, joined if output_hidden_states else None)
        return output.to_tuple() if return_dict is False else output


AutoConfig.register(CMCConfig.model_type, CMCConfig, exist_ok=True)
AutoModel.register(CMCConfig, CMCModel, exist_ok=True)
