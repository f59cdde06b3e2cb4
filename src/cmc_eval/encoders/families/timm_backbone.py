"""timm models, read through `forward_intermediates` or, where a model lacks it, its `feature_info`."""

import inspect
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub.constants import CONFIG_NAME, SAFETENSORS_SINGLE_FILE
from safetensors.torch import save_file
from torch import nn

from cmc_eval.encoders.backbone import FROM_MODULE_HINT, SIZE_ERRORS, Backbone, LayerOutput, are_same_features
from cmc_eval.encoders.families.arranging import find_patch_grid, tokens_to_grid, vectors_to_grid
from cmc_eval.encoders.hooks import recorded_outputs
from cmc_eval.encoders.layers import numbered_layers
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError
from cmc_eval.findings import info


class TimmBackbone(Backbone):
    """Its layers are those that timm lists in `feature_info`, and perhaps a stem before and a `final` one after.

    In its methods, `final_features` is what timm's `forward_features` returns, and its `forward_head` takes.
    """

    library = "timm"

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.constructor_args: dict[str, Any] = {}  # all that timm was given, by the config or by the user
        patch_shape = getattr(getattr(network, "patch_embed", None), "patch_size", None)
        self.patch_size = patch_shape[0] if isinstance(patch_shape, Sequence) else None

        self.has_class_token = getattr(network, "cls_token", None) is not None
        # DINOv3 trains its class token, though timm's head reads the patches.
        is_dinov3 = "dinov3" in getattr(network, "pretrained_cfg", {}).get("architecture", "")
        self.has_trained_class_token = is_dinov3 or getattr(network, "global_pool", "token") in ("token", "")
        self.head_reads_own_feature = not (is_dinov3 and self.has_class_token) and not _pools_nothing(network)

        self.layer_names = ["final"]
        self.feature_info: list[dict[str, Any]] = []  # empty where timm gives no inner layers
        self.listed_layers: list[str] = []  # our name for each entry of `feature_info`
        self.is_flat = False  # whether all layers have one resolution, as a plain transformer's do
        self.has_unlisted_stem = False
        self.widens_last_stage = False
        # Whether the pass that gives the layers also gives what the head takes. If not, that needs a second pass.
        self.head_takes_same_pass = False
        self._find_layers()

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        if not self.feature_info:
            return {"final": self._run_last_layer_only(pixel_values)}
        indices = [index for index, name in enumerate(self.listed_layers) if name in layers]
        if not indices:
            indices = [len(self.listed_layers) - 1]
        unlisted_modules = {"stem": self.network.stem} if self.has_unlisted_stem else {}
        with recorded_outputs(unlisted_modules) as unlisted_calls:
            if hasattr(self.network, "forward_intermediates"):
                final_features, listed_outputs = self._run_intermediates(pixel_values, indices)
            else:
                final_features, listed_outputs = self._run_with_hooks(pixel_values, indices)

        outputs = {self.listed_layers[index]: output for index, output in zip(indices, listed_outputs, strict=True)}
        for name, maps in unlisted_calls.items():
            outputs[name] = LayerOutput(maps[0])
        last_layer = self.layer_names[-1]
        if last_layer in layers:
            if not self.is_flat:
                outputs[last_layer] = LayerOutput(self._final_map(final_features, listed_outputs[-1].grid))
            if self.head_takes_same_pass:
                outputs[last_layer].own_feature = partial(self._pre_logits, final_features)
            else:
                outputs[last_layer].own_feature = partial(self._stock_feature, pixel_values)
        return outputs

    def blocks(self) -> dict[str, nn.Module]:
        modules = dict(self.network.named_modules())
        paths = zip(self.listed_layers, (entry["module"] for entry in self.feature_info), strict=False)
        return {layer: modules[path] for layer, path in paths if path in modules}

    def describe(self) -> dict[str, Any]:
        trained_grid = getattr(getattr(self.network, "patch_embed", None), "grid_size", None)
        has_position_table = getattr(self.network, "pos_embed", None) is not None
        if not has_position_table or not trained_grid or not self.patch_size:
            return {}
        grid = tuple(side // self.patch_size for side in self.preprocessing.crop)
        if grid == tuple(trained_grid):
            return {}
        return {"position_embedding": "resized by timm: bicubic, antialiased"}

    def architecture(self) -> dict[str, Any]:
        return {
            "timm": timm.__version__,
            "name": self.network.pretrained_cfg["architecture"],
            "args": self.constructor_args,
            "modules": repr(self.network),
        }

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pretrained_config = dict(self.network.pretrained_cfg)
        architecture = pretrained_config.pop("architecture")
        for key in ("file", "source"):
            pretrained_config.pop(key, None)
        config = {
            "architecture": architecture,
            "num_classes": 0,
            "model_args": self.constructor_args,
            "pretrained_cfg": pretrained_config,
        }
        (folder / CONFIG_NAME).write_text(json.dumps(config, indent=2), encoding="utf-8")
        tensors = {key: value.detach().cpu().contiguous().clone() for key, value in self.network.state_dict().items()}
        save_file(tensors, folder / SAFETENSORS_SINGLE_FILE)

    @torch.no_grad()
    def _find_layers(self) -> None:
        """Name the layers, and try them against the model's forward pass, which is not timm's way to them."""
        example = self.to_pixel_values(self.example_stacks(1))
        try:
            stock_feature = self._stock_feature(example)
        except SIZE_ERRORS:
            return  # FrozenEncoder names the size
        try:
            self._name_layers()
            self.head_takes_same_pass = True
            last_output = self.run(example, self.layer_names)[self.layer_names[-1]]
        except (*SIZE_ERRORS, LookupError, AttributeError):
            self.feature_info = []
            self.layer_names = ["final"]
            message = "timm gives no inner layers of this model, so it has only its last."
            self.findings.append(info("last_layer_only", message))
            return
        assert last_output.own_feature is not None
        try:
            self.head_takes_same_pass = are_same_features(last_output.own_feature(), stock_feature)
        except (*SIZE_ERRORS, LookupError):
            self.head_takes_same_pass = False

        # SigLIP has an attention head. CaiT's class token joins only after the blocks, and so is one too.
        has_attention_head = getattr(self.network, "attn_pool", None) is not None
        has_late_class_token = self.has_class_token and last_output.class_token is None
        self.pools_by_attention = self.is_flat and (has_attention_head or has_late_class_token)

    def _name_layers(self) -> None:
        network = self.network
        self.feature_info = list(getattr(network.feature_info, "info", network.feature_info))
        first = self.feature_info[0]
        last = self.feature_info[-1]
        count = len(self.feature_info)
        self.is_flat = all(entry["reduction"] == first["reduction"] for entry in self.feature_info)
        starts_at_stem = first["reduction"] <= 2 or first["module"].startswith("stem")
        if self.is_flat:
            self.listed_layers = numbered_layers("block", count)
        elif starts_at_stem:
            self.listed_layers = ["stem", *numbered_layers("stage", count - 1)]
        else:
            self.listed_layers = numbered_layers("stage", count)

        self.has_unlisted_stem = isinstance(network, timm.models.ConvNeXt) and not starts_at_stem
        # EfficientNet and its kin widen the last stage once more before pooling.
        self.widens_last_stage = not self.is_flat and network.num_features != last["num_chs"]
        self.layer_names = list(self.listed_layers)
        if self.has_unlisted_stem:
            self.layer_names.insert(0, "stem")
        if self.widens_last_stage:
            self.layer_names.append("final")

    def _stock_feature(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return what the classifier reads in the model's own forward pass."""
        return self._pre_logits(self.network.forward_features(pixel_values))

    def _pre_logits(self, final_features: object) -> torch.Tensor:
        return self.network.forward_head(final_features, pre_logits=True).flatten(1)

    def _run_intermediates(self, pixel_values: torch.Tensor, indices: list[int]) -> tuple[object, list[LayerOutput]]:
        """Return the final features, and the outputs of the listed layers at `indices`."""
        forward = partial(self.network.forward_intermediates, pixel_values, indices=indices, norm=self.is_flat)
        parameters = inspect.signature(self.network.forward_intermediates).parameters
        if self.has_class_token and "return_prefix_tokens" in parameters:
            final_features, intermediates = forward(return_prefix_tokens=True)
            return final_features, [LayerOutput(grid, class_token=prefix[:, 0]) for grid, prefix in intermediates]
        final_features, intermediates = forward()
        return final_features, [LayerOutput(grid) for grid in intermediates]

    def _run_with_hooks(self, pixel_values: torch.Tensor, indices: list[int]) -> tuple[object, list[LayerOutput]]:
        """Return the same as `_run_intermediates`, for a model that lacks `forward_intermediates`."""
        modules = {}
        for index in indices:
            modules[self.listed_layers[index]] = self.network.get_submodule(self.feature_info[index]["module"])
        with recorded_outputs(modules, keep=lambda _inputs, output: output.clone()) as calls:
            final_features = self.network.forward_features(pixel_values)
        return final_features, [LayerOutput(self._channels_first(calls[name][-1])) for name in modules]

    def _run_last_layer_only(self, pixel_values: torch.Tensor) -> LayerOutput:
        final_features = self.network.forward_features(pixel_values)
        feature = self._pre_logits(final_features)
        grid = vectors_to_grid(feature)
        if torch.is_tensor(final_features) and final_features.ndim == 4:
            grid = self._channels_first(final_features)
        elif torch.is_tensor(final_features) and final_features.ndim == 3:
            prefix_tokens = getattr(self.network, "num_prefix_tokens", int(self.has_class_token))
            patch_grid = find_patch_grid(final_features, pixel_values.shape[2:], [prefix_tokens])
            if patch_grid is not None:
                grid = patch_grid.grid
        return LayerOutput(grid, own_feature=lambda: feature)

    def _final_map(self, final_features: object, last_stage: torch.Tensor) -> torch.Tensor:
        """Return the map that the model would pool: the last stage, after any closing norm or widening."""
        _, channels, rows, columns = last_stage.shape
        if torch.is_tensor(final_features):
            if final_features.ndim == 4:
                return self._channels_first(final_features)
            if final_features.shape[1:] == (rows * columns, channels):
                return tokens_to_grid(final_features, rows, columns)
        if self.widens_last_stage:
            raise InputError(f"{type(self.network).__name__} ends in no single feature map. {FROM_MODULE_HINT}")
        return last_stage

    def _channels_first(self, grid: torch.Tensor) -> torch.Tensor:
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return grid.permute(0, 3, 1, 2)
        return grid


def _pools_nothing(network: nn.Module) -> bool:
    """Return whether it was built with `global_pool=""`, so that its head reads a whole map or every token."""
    for owner in (network, getattr(network, "head", None)):
        pool = getattr(owner, "global_pool", None)
        if getattr(pool, "pool_type", pool) == "":
            return True
    return False
