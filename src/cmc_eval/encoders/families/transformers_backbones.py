"""transformers vision models: plain transformers, Swin, and networks that return feature maps."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from transformers.core_model_loading import revert_weight_conversion

from cmc_eval.encoders.backbone import FROM_MODULE_HINT, Backbone, LayerOutput
from cmc_eval.encoders.families.arranging import find_patch_grid, has_channels_last, tokens_to_grid, vectors_to_grid
from cmc_eval.encoders.hooks import recorded_outputs
from cmc_eval.encoders.layers import numbered_layers
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError
from cmc_eval.findings import info

# Weights that no feature depends on; checkpoints often lack them.
UNREAD_WEIGHTS = re.compile(r"(^|\.)pooler\.dense\.|^classifier\.|mask_token$|num_batches_tracked$")
PROJECTION_KEY = "visual_projection.weight"
PROJECTION_FILE = "projection.safetensors"
_CLASS_TOKENS = ("cls_token", "class_embedding")
_PREFIX_TOKENS = (*_CLASS_TOKENS, "distillation_token", "register_tokens")


def bare_model(network: Any) -> Any:
    """Return the model inside a classifier, or any other network itself."""
    if _is_classifier(network):
        for child in network.children():
            if isinstance(child, transformers.PreTrainedModel):
                return child
    return network


def blocks_of(network: Any) -> list[nn.Module]:
    """Return a transformer's blocks, or nothing if they are not one list as long as its config says."""
    depth = getattr(network.config, "num_hidden_layers", None)
    for module in network.modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return list(module)
    return []


def _is_classifier(network: object) -> bool:
    return "Classification" in type(network).__name__


def _is_one_vector_per_image(pooled: torch.Tensor) -> bool:
    """Return False for models that give all their tokens as their pooled output. Sides of length 1 do not count."""
    return pooled.flatten(1).shape[1] in pooled.shape[1:]


class TransformersBackbone(Backbone):
    """Its network is a bare model, or a classifier around one."""

    library = "transformers"
    projection: torch.Tensor | None

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        vision_config = getattr(network.config, "vision_config", network.config)
        patch_size = getattr(vision_config, "patch_size", None)
        self.patch_size = patch_size if isinstance(patch_size, int) else None
        self.register_buffer("projection", None, persistent=False)

    def use_projection(self, weight: torch.Tensor) -> None:
        """Keep CLIP's projection, which lies outside its image tower."""
        self.projection = weight.detach().float()
        self.has_projection = True

    def project(self, pixel_values: torch.Tensor, own_feature: torch.Tensor) -> torch.Tensor:
        if self.projection is None:
            raise InputError(f"The checkpoint has no {PROJECTION_KEY}. To read before it, give --pooling own.")
        return own_feature @ self.projection.T

    def load_projection(self, file_tensors: Mapping[str, torch.Tensor]) -> list[str]:
        keys = [key for key in file_tensors if key.endswith(PROJECTION_KEY)]
        if self.has_projection and len(keys) == 1:
            self.use_projection(file_tensors[keys[0]])
            return keys
        self.projection = None
        return []

    @property
    def bare(self) -> Any:
        return bare_model(self.network)

    def describe(self) -> dict[str, Any]:
        config = self.network.config
        if not config.model_type.startswith("dinov2"):
            return {}
        if self.preprocessing.crop == (config.image_size, config.image_size):
            return {}
        antialiased = "antialiased" if "registers" in config.model_type else "not antialiased"
        return {"position_embedding": f"resized by transformers: bicubic, {antialiased}"}

    def architecture(self) -> dict[str, Any]:
        config = self.network.config.to_dict()
        config.pop("_name_or_path", None)
        return {"transformers": transformers.__version__, **config}

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
        if self.projection is not None:
            save_file({PROJECTION_KEY: self.projection.cpu().contiguous()}, folder / PROJECTION_FILE)

    def key_layouts(self) -> list[Mapping[str, torch.Tensor]]:
        # transformers renames weights as it loads them, so files use other names than the modules do.
        in_memory = {key: value for key, value in self.network.state_dict().items() if not UNREAD_WEIGHTS.search(key)}
        in_files = revert_weight_conversion(self.network, dict(in_memory))
        return [in_memory, in_files]

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        in_memory = self.key_layouts()[0]
        if any(name not in in_memory for name in weights):
            # They are named as in files, so transformers loads them into a second model, and renames them on the way.
            loaded, load_report = type(self.network).from_pretrained(
                None, config=self.network.config, state_dict=dict(weights), output_loading_info=True
            )
            missing = sorted(in_memory.keys() & set(load_report["missing_keys"]))
            if missing:
                raise InputError(f"transformers could not place the checkpoint's weights for {missing[0]}.")
            weights = {name: tensor for name, tensor in loaded.state_dict().items() if name in in_memory}
        super().load_weights(weights)

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        """Return the bare model's output, and what its trained pooler gives or its classifier reads, if it has one."""
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        if _is_classifier(self.network):
            return self._forward_classifier(pixel_values, options)
        result = self.network(pixel_values, return_dict=True, **options)
        # BERT's dense pooler, which ViT and its kin inherit, is never trained.
        if hasattr(getattr(self.network, "pooler", None), "dense"):
            return result, None
        return result, result.get("pooler_output")

    def _forward_classifier(self, pixel_values: torch.Tensor, options: dict[str, Any]) -> tuple[Any, torch.Tensor]:
        linear_layers = [module for module in self.network.modules() if isinstance(module, nn.Linear)]
        with (
            recorded_outputs({"bare": self.bare}) as outputs,
            recorded_outputs({"classifier": linear_layers[-1]}, keep=lambda inputs, _output: inputs[0]) as inputs,
        ):
            self.network(pixel_values, return_dict=True, **options)
        return outputs["bare"][0], inputs["classifier"][0]

    def _add_own_feature(self, outputs: dict[str, LayerOutput], pooled: torch.Tensor | None) -> None:
        """Give the last layer, if it was asked for, the model's own feature: `pooled`, or what stands in for it."""
        last_output = outputs.get(self.layer_names[-1])
        if last_output is None:
            return
        if pooled is not None and _is_one_vector_per_image(pooled):
            feature = pooled
        elif last_output.class_token is not None and self.has_trained_class_token:
            feature = last_output.class_token
        else:
            feature = last_output.grid.mean(dim=(2, 3))
        last_output.own_feature = lambda: feature.flatten(1)


class TokenBackbone(TransformersBackbone):
    """ViT and its kin: every block's tokens, through the final LayerNorm."""

    tokens_per_place = 1  # more in a video model, which has one for each moment

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        bare = self.bare
        self.layer_names = numbered_layers("block", len(blocks_of(bare)))
        self.has_trained_class_token = not getattr(bare.config, "use_mean_pooling", False)
        self.pools_by_attention = hasattr(bare, "head")
        patch_size = getattr(bare.config, "patch_size", 1)
        self.patch_shape = (patch_size, patch_size) if isinstance(patch_size, int) else patch_size
        self.final_norm_name = _final_norm_name(bare)

        parameters = {name.rpartition(".")[2]: parameter for name, parameter in bare.named_parameters()}
        self.has_class_token = any(name in parameters for name in _CLASS_TOKENS)
        self.prefix_tokens = 0
        for name in _PREFIX_TOKENS:
            if name in parameters:
                self.prefix_tokens += parameters[name].numel() // parameters[name].shape[-1]

        self.is_masked_autoencoder = hasattr(bare.config, "mask_ratio")
        if self.is_masked_autoencoder:
            bare.config.mask_ratio = 0.0

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        patch_height, patch_width = self.patch_shape
        rows = pixel_values.shape[2] // patch_height
        columns = pixel_values.shape[3] // patch_width
        options = {}
        if self.is_masked_autoencoder:  # it sorts patches by this noise, even in eval mode
            in_order = torch.arange(rows * columns, device=pixel_values.device, dtype=torch.float32)
            options["noise"] = in_order.expand(len(pixel_values), -1)

        # Hooks, because `hidden_states[-1]` is normalised in some models and not in others.
        blocks = self.blocks()
        with recorded_outputs({name: blocks[name] for name in layers}) as calls:
            result, pooled = self._forward(pixel_values, **options)
        if pooled is None and result.last_hidden_state.ndim == 4:  # it goes on after its blocks
            pooled = result.last_hidden_state.mean(dim=(2, 3))
        outputs = {}
        for name in layers:
            tokens = calls.pop(name)[0]
            outputs[name] = self._arrange(tokens, rows, columns)
        self._add_own_feature(outputs, pooled)
        return outputs

    def blocks(self) -> dict[str, nn.Module]:
        return dict(zip(self.layer_names, blocks_of(self.bare), strict=True))

    def _mean_over_time(self, patches: torch.Tensor) -> torch.Tensor:
        return patches

    def _arrange(self, tokens: torch.Tensor, rows: int, columns: int) -> LayerOutput:
        if tokens.ndim != 3 or tokens.shape[1] != self.prefix_tokens + self.tokens_per_place * rows * columns:
            raise InputError(
                f"{type(self.network).__name__} gives tokens of shape {tuple(tokens.shape[1:])}, not "
                f"{self.prefix_tokens} leading tokens and {rows} x {columns} patches. {FROM_MODULE_HINT}"
            )
        if self.final_norm_name:
            tokens = self.bare.get_submodule(self.final_norm_name)(tokens)
        patches = tokens[:, self.prefix_tokens :]
        return LayerOutput(
            grid=tokens_to_grid(self._mean_over_time(patches), rows, columns),
            class_token=tokens[:, 0] if self.has_class_token else None,
            patches=patches if self.tokens_per_place > 1 else None,
        )


def _final_norm_name(network: nn.Module) -> str | None:
    """Return the name of the norm that follows the blocks, if there is one."""
    for name, child in reversed(list(network.named_children())):
        if type(child).__name__.endswith("Norm") and not name.startswith("pre"):
            return name
    return None


class NaFlexBackbone(TokenBackbone):
    """SigLIP 2 for any shape, which takes its images already cut into patches."""

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        side = self.patch_shape[0]
        patches = pixel_values.unfold(2, side, side).unfold(3, side, side)  # (B, 3, rows, columns, side, side)
        flat_patches = patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
        options["spatial_shapes"] = torch.tensor([patches.shape[2:4]] * len(patches))
        options["pixel_attention_mask"] = torch.ones_like(flat_patches[..., 0], dtype=torch.int32)
        return super()._forward(flat_patches, **options)


class RadioBackbone(TokenBackbone):
    """RADIO, which has a class token for each of its teachers. Its own feature is its summary of those."""

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.has_class_token = True
        self.prefix_tokens = self.bare.config.num_summary_tokens

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        result, _ = super()._forward(pixel_values, **options)
        return result, result.summary


class SwinBackbone(TransformersBackbone):
    """Each stage before its patches are merged; the last one through the final LayerNorm."""

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.layer_names = numbered_layers("stage", len(self.bare.encoder.layers))

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        stages = zip(self.layer_names, self.bare.encoder.layers, strict=True)
        last_blocks = {name: stage.blocks[-1] for name, stage in stages if name in layers}
        # A block's second argument is the rows and columns of its tokens.
        with recorded_outputs(last_blocks, keep=lambda inputs, output: (output, inputs[1])) as calls:
            result, pooled = self._forward(pixel_values)
        outputs = {}
        for name, [(tokens, (rows, columns))] in calls.items():
            if name == self.layer_names[-1]:
                tokens = result.last_hidden_state
            outputs[name] = LayerOutput(tokens_to_grid(tokens, rows, columns))
        self._add_own_feature(outputs, pooled)
        return outputs


class _StageOutputs(NamedTuple):
    layers: list[LayerOutput]
    ends_in_widening: bool  # whether the last of them is a widening that follows the last stage
    pooled: torch.Tensor | None


class StageBackbone(TransformersBackbone):
    """ResNet, PVT, Hiera and any other model whose hidden states are maps, or tokens that make one."""

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.channels_last: bool | None = None  # until the square image below shows it
        side = min(preprocessing.crop)
        with torch.no_grad():
            example = self._run_stages(torch.zeros(1, preprocessing.channels, side, side))

        state_count = len(example.layers)
        if example.ends_in_widening:
            state_count -= 1
        stage_count = len(getattr(self.bare.config, "depths", None) or [])
        if state_count == stage_count + 1:
            self.layer_names = ["stem", *numbered_layers("stage", stage_count)]
        else:
            self.layer_names = numbered_layers("stage", state_count)
        if example.ends_in_widening:
            self.layer_names.append("final")

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        stages = self._run_stages(pixel_values)
        outputs = dict(zip(self.layer_names, stages.layers, strict=True))
        self._add_own_feature(outputs, stages.pooled)
        return outputs

    def _run_stages(self, pixel_values: torch.Tensor) -> _StageOutputs:
        result, pooled = self._forward(pixel_values, output_hidden_states=True)
        states = list(result.get("reshaped_hidden_states") or result.get("hidden_states") or [])
        if not states:
            raise InputError(f"{type(self.network).__name__} returns no hidden states. {FROM_MODULE_HINT}")
        final_state = result.get("last_hidden_state")
        ends_in_widening = False
        if final_state is not None and final_state.ndim >= states[-1].ndim:
            ends_in_widening = final_state.shape != states[-1].shape
            if ends_in_widening:
                states.append(final_state)
            else:
                states[-1] = final_state

        if self.channels_last is None:
            self.channels_last = any(state.ndim == 4 and has_channels_last(state) for state in states)
        outputs = [self._arrange(state, pixel_values) for state in states]
        class_tokens = result.get("cls_token_value")
        if class_tokens is not None:
            outputs[-1].class_token = class_tokens[:, 0]
        return _StageOutputs(outputs, ends_in_widening, pooled)

    def _arrange(self, state: torch.Tensor, pixel_values: torch.Tensor) -> LayerOutput:
        if state.ndim == 4:
            return LayerOutput(state.permute(0, 3, 1, 2) if self.channels_last else state)
        patch_grid = find_patch_grid(state, pixel_values.shape[2:], [0, 1]) if state.ndim == 3 else None
        if patch_grid is None:
            raise InputError(
                f"{type(self.network).__name__} returns states of shape {tuple(state.shape)}. {FROM_MODULE_HINT}"
            )
        return LayerOutput(patch_grid.grid, class_token=state[:, 0] if patch_grid.prefix_tokens else None)


class PooledBackbone(TransformersBackbone):
    """A model whose layers cannot be laid out, but which has a feature of its own."""

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.layer_names = ["final"]
        message = "The inner layers of this model make no maps, so it has only its own pooled feature."
        self.findings.append(info("last_layer_only", message))

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        _, pooled = self._forward(pixel_values)
        if pooled is None or not _is_one_vector_per_image(pooled):
            raise InputError(f"{type(self.network).__name__} gives neither maps nor one vector. {FROM_MODULE_HINT}")
        outputs = {"final": LayerOutput(vectors_to_grid(pooled))}
        self._add_own_feature(outputs, pooled)
        return outputs
