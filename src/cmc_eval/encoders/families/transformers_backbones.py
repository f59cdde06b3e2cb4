"""transformers vision models: plain transformers, Swin, and networks that return feature maps."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.core_model_loading import revert_weight_conversion

from cmc_eval.encoders.backbone import WRAP_IT, Backbone, LayerOutput, numbered, tapped, tokens_to_grid
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError

# Weights that no feature depends on; checkpoints often lack them.
UNREAD_WEIGHTS = re.compile(r"(^|\.)pooler\.|mask_token$|num_batches_tracked$")
_CLASS_TOKENS = ("cls_token", "class_embedding")
_PREFIX_TOKENS = (*_CLASS_TOKENS, "distillation_token", "register_tokens")


def adapt(model: Any, preprocessing: Preprocessing) -> Backbone:
    """The adapter for a model, or for its image tower."""
    network = getattr(model, "vision_model", model)
    stages = getattr(getattr(network, "encoder", None), "layers", None)
    if hasattr(network.config, "window_size") and stages is not None and hasattr(stages[0], "blocks"):
        return SwinBackbone(network, preprocessing)
    if hasattr(network.config, "patch_size") and not hasattr(network.config, "hidden_sizes") and _blocks(network):
        return TokenBackbone(network, preprocessing)
    return MapBackbone(network, preprocessing)


def _blocks(network: Any) -> list[nn.Module]:
    depth = getattr(network.config, "num_hidden_layers", None)
    return next((list(m) for m in network.modules() if isinstance(m, nn.ModuleList) and len(m) == depth), [])


class TransformersBackbone(Backbone):
    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> Any:
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        return self.network(pixel_values=pixel_values, return_dict=True, **options)

    def architecture(self) -> dict[str, Any]:
        config = self.network.config.to_dict()
        return {"transformers": transformers.__version__, **{k: v for k, v in config.items() if k != "_name_or_path"}}

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)

    def key_layouts(self) -> list[Mapping[str, torch.Tensor]]:
        # transformers renames weights as it loads them, so files use other names than the modules do.
        in_memory = {key: value for key, value in self.network.state_dict().items() if not UNREAD_WEIGHTS.search(key)}
        return [in_memory, revert_weight_conversion(self.network, dict(in_memory))]

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        names = self.key_layouts()[0]
        if not weights.keys() <= names.keys():
            renamed, report = type(self.network).from_pretrained(
                None, config=self.network.config, state_dict=dict(weights), output_loading_info=True
            )
            if lost := sorted(names.keys() & set(report["missing_keys"])):
                raise InputError(f"transformers could not place the checkpoint's weights for {lost[0]}.")
            weights = {key: value for key, value in renamed.state_dict().items() if key in names}
        super().load_weights(weights)


class TokenBackbone(TransformersBackbone):
    """ViT and its kin: every block's tokens, through the final LayerNorm."""

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.layer_names = numbered("block", len(_blocks(network)))
        tokens = {name.rpartition(".")[2]: value for name, value in network.named_parameters()}
        self.prefix_count = sum(tokens[n].numel() // tokens[n].shape[-1] for n in _PREFIX_TOKENS if n in tokens)
        self.has_class_token = any(name in tokens for name in _CLASS_TOKENS)
        norms = [n for n, child in network.named_children() if type(child).__name__.endswith("Norm")]
        self.final_norm_name = next((name for name in reversed(norms) if not name.startswith("pre")), None)
        self.is_masked_autoencoder = hasattr(network.config, "mask_ratio")
        if self.is_masked_autoencoder:
            network.config.mask_ratio = 0.0

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        patch = self.network.config.patch_size
        patch_height, patch_width = (patch, patch) if isinstance(patch, int) else patch
        rows, columns = pixel_values.shape[2] // patch_height, pixel_values.shape[3] // patch_width
        options = {}
        if self.is_masked_autoencoder:  # it sorts patches by this noise, even in eval mode
            in_order = torch.arange(rows * columns, device=pixel_values.device, dtype=torch.float32)
            options["noise"] = in_order.expand(len(pixel_values), -1)
        # Hooks, because `hidden_states[-1]` is normalised in some models and not in others.
        blocks = dict(zip(self.layer_names, _blocks(self.network), strict=True))
        with tapped({name: blocks[name] for name in layers}) as calls:
            result = self._forward(pixel_values, **options)
        outputs = {name: self._split(calls.pop(name)[0], rows, columns) for name in layers}
        if self.layer_names[-1] in outputs and hasattr(self.network, "head"):
            outputs[self.layer_names[-1]].pooled = result.pooler_output
        return outputs

    def _split(self, tokens: torch.Tensor, rows: int, columns: int) -> LayerOutput:
        if tokens.ndim != 3 or tokens.shape[1] != self.prefix_count + rows * columns:
            raise InputError(
                f"{type(self.network).__name__} gives tokens of shape {tuple(tokens.shape[1:])}, not "
                f"{self.prefix_count} leading tokens and {rows} x {columns} patches. {WRAP_IT}"
            )
        if self.final_norm_name:
            tokens = getattr(self.network, self.final_norm_name)(tokens)
        grid = tokens_to_grid(tokens[:, self.prefix_count :], rows, columns)
        return LayerOutput(grid, cls=tokens[:, 0] if self.has_class_token else None)


class SwinBackbone(TransformersBackbone):
    """Each stage before its patches are merged; the last one through the final LayerNorm."""

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.layer_names = numbered("stage", len(network.encoder.layers))

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        stages = zip(self.layer_names, self.network.encoder.layers, strict=True)
        last_blocks = {name: stage.blocks[-1] for name, stage in stages if name in layers}
        with tapped(last_blocks, lambda inputs, output: (output, inputs[1])) as calls:
            final = self._forward(pixel_values).last_hidden_state
        return {
            name: LayerOutput(tokens_to_grid(final if name == self.layer_names[-1] else tokens, *size))
            for name, [(tokens, size)] in calls.items()
        }


class MapBackbone(TransformersBackbone):
    """ResNet, ConvNeXt and any other model whose hidden states are (B, C, H, W) maps."""

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        side = min(preprocessing.crop)
        with torch.no_grad():
            maps, widens = self._maps(torch.zeros(1, 3, side, side))
        if not maps or any(grid.ndim != 4 or grid.shape[2] != grid.shape[3] for grid in maps):
            raise InputError(f"{type(network).__name__} returns no (batch, channels, height, width) maps. {WRAP_IT}")
        count = len(maps) - widens
        has_stem = count == len(getattr(network.config, "depths", None) or []) + 1
        self.layer_names = ["stem"] * has_stem + numbered("stage", count - has_stem) + ["final"] * widens

    def _maps(self, pixel_values: torch.Tensor) -> tuple[list[torch.Tensor], bool]:
        """The maps, and whether the last of them is a widening that follows the last stage."""
        result = self._forward(pixel_values, output_hidden_states=True)
        maps = list(result.get("reshaped_hidden_states") or result.get("hidden_states") or [])
        final = result.get("last_hidden_state")
        if not maps or final is None or final.ndim != 4:
            return maps, False
        widens = final.shape != maps[-1].shape
        return [*(maps if widens else maps[:-1]), final], widens

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        maps, _ = self._maps(pixel_values)
        return {name: LayerOutput(grid) for name, grid in zip(self.layer_names, maps, strict=True)}
