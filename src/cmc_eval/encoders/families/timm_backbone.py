"""timm models, through `forward_intermediates` or, where a model lacks it, its `feature_info`."""

import inspect
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from torch import nn

from cmc_eval.encoders.backbone import (
    SIZE_ERRORS,
    WRAP_IT,
    Backbone,
    LayerOutput,
    is_close,
    numbered,
    tapped,
    tokens_to_grid,
)
from cmc_eval.encoders.families.arranging import as_map, from_tokens
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.request import Request
from cmc_eval.errors import InputError
from cmc_eval.findings import info


def load_timm(source: str, request: Request, config: dict[str, Any]) -> "TimmBackbone":
    """`source` is what `timm.create_model` takes, and `config` its config.json."""
    if unset := [key for key, value in request.model_args.items() if value is None]:
        raise InputError(f"--model-args: timm takes {unset[0]}=None for its default. Give 0 or false to turn it off.")
    arguments, findings = {**config.get("model_args", {}), **request.model_args}, []
    if (
        request.preprocessing is None
        and "act_layer" not in arguments
        and _is_natively_quick_gelu(config, request.pretrained)
    ):
        arguments["act_layer"] = "quick_gelu"
        findings.append(
            info(
                "settings_inferred",
                "These weights were trained with QuickGELU, so it is used in place of this architecture's GELU.",
            )
        )
    options = {"pretrained": request.pretrained, "num_classes": 0}
    try:
        network = timm.create_model(source, **{"dynamic_img_size": True} | arguments | options)
    except (TypeError, AssertionError):  # only plain vision transformers take that argument
        network = timm.create_model(source, **arguments | options)
    size, trained_size = request.image_size, request.model_args.get("img_size")
    is_fixed = hasattr(network, "set_input_size") and not getattr(network, "dynamic_img_size", False)
    if is_fixed and size and size != trained_size:
        network.set_input_size(img_size=(size, size))
        arguments["img_size"] = size
    if trained_size:
        network.pretrained_cfg = network.pretrained_cfg | {"input_size": (3, *timm.layers.to_2tuple(trained_size))}
    backbone = TimmBackbone(network, _own_preprocessing(network, size))
    backbone.arguments, backbone.findings = arguments, findings + backbone.findings
    backbone.model_args = {**({"act_layer": "quick_gelu"} if findings else {}), **request.model_args}
    return backbone


def _is_natively_quick_gelu(config: dict[str, Any], pretrained: bool) -> bool:
    """timm notes it of a tag's weights, and builds them with GELU all the same."""
    name, _, tag = config["architecture"].partition(".")
    tag = tag or config.get("pretrained_cfg", {}).get("tag")
    is_default = pretrained and not tag and "pretrained_cfg" not in config
    if "quickgelu" in name or not (is_default or f"{name}.{tag}" in timm.list_pretrained(f"{name}.*")):
        return False
    return "QuickGELU" in str(timm.models.get_pretrained_cfg(name if is_default else f"{name}.{tag}").notes)


def _own_preprocessing(network: nn.Module, image_size: int | None) -> Preprocessing:
    config = timm.data.resolve_model_data_config(network)
    if config["crop_mode"] == "border" and image_size is None:
        raise InputError("This timm model pads its images, which is not one resize and one crop. Pass --image-size.")
    crop = tuple(config["input_size"][1:])
    height, width = (int(side / min(config["crop_pct"], 1.0)) for side in crop)
    resize = height if height == width and config["crop_mode"] == "center" else (height, width)
    return Preprocessing(
        resize, crop, config["interpolation"], tuple(config["mean"]), tuple(config["std"])
    ).with_image_size(image_size)


def _pools_nothing(network: nn.Module) -> bool:
    """Whether it was built with `global_pool=""`, so that its head reads a whole map or every token."""
    for owner in (network, getattr(network, "head", None)):
        pool = getattr(owner, "global_pool", None)
        if getattr(pool, "pool_type", pool) == "":
            return True
    return False


class TimmBackbone(Backbone):
    library = "timm"

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.arguments: dict[str, Any] = {}  # all that its constructor was given
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", None)
        self.patch_size = patch[0] if isinstance(patch, Sequence) else None
        # DINOv3 trains its class token, though timm's head reads the patches.
        is_dinov3 = "dinov3" in getattr(network, "pretrained_cfg", {}).get("architecture", "")
        pool = getattr(network, "global_pool", "token")
        self.has_trained_class_token = is_dinov3 or pool in ("token", "")
        has_class_token = getattr(network, "cls_token", None) is not None
        self.head_reads_own_feature = not (is_dinov3 and has_class_token) and not _pools_nothing(network)
        self.taps: list[dict[str, Any]] = []
        self.heads_the_final_map = False
        self.layer_names = ["final"]
        self._find_layers()

    @torch.no_grad()
    def _find_layers(self) -> None:
        """timm's way to the layers is not its forward pass, so each is tried against that."""
        example = self.to_pixel_values(self.example_stacks(1))
        try:
            expected = self._stock_feature(example)
        except SIZE_ERRORS:
            return  # FrozenEncoder names the size
        try:
            self._name_layers()
            self.heads_the_final_map = True
            last = self.run(example, self.layer_names)[self.layer_names[-1]]
        except (*SIZE_ERRORS, LookupError, AttributeError):
            self.taps, self.layer_names = [], ["final"]
            self.findings.append(
                info("last_layer_only", "timm gives no inner layers of this model, so it has only its last.")
            )
            return
        try:
            self.heads_the_final_map = last.own is not None and is_close(last.own(), expected)
        except (*SIZE_ERRORS, LookupError):
            self.heads_the_final_map = False
        self.pools_by_attention = self.is_flat and self._pools_by_attention(last)

    def _stock_feature(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self._head(self.network.forward_features(pixel_values))

    def _head(self, final: object) -> torch.Tensor:
        return self.network.forward_head(final, pre_logits=True).flatten(1)

    def _name_layers(self) -> None:
        network = self.network
        self.taps = list(getattr(network.feature_info, "info", network.feature_info))
        self.is_flat = len({tap["reduction"] for tap in self.taps}) == 1
        starts_at_stem = self.taps[0]["reduction"] <= 2 or self.taps[0]["module"].startswith("stem")
        if self.is_flat:
            self.tap_names = numbered("block", len(self.taps))
        elif starts_at_stem:
            self.tap_names = ["stem", *numbered("stage", len(self.taps) - 1)]
        else:
            self.tap_names = numbered("stage", len(self.taps))
        self.has_unlisted_stem = isinstance(network, timm.models.ConvNeXt) and not starts_at_stem
        # EfficientNet and its kin widen the last stage once more before pooling.
        self.widens = not self.is_flat and network.num_features != self.taps[-1]["num_chs"]
        self.layer_names = ["stem"] * self.has_unlisted_stem + self.tap_names + ["final"] * self.widens

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        if not self.taps:
            return {"final": self._last_alone(pixel_values)}
        wanted = [index for index, name in enumerate(self.tap_names) if name in layers] or [len(self.taps) - 1]
        with tapped({"stem": self.network.stem} if self.has_unlisted_stem else {}) as calls:
            run = self._intermediates if hasattr(self.network, "forward_intermediates") else self._hooked
            final, found = run(pixel_values, wanted)
        outputs = {self.tap_names[index]: output for index, output in zip(wanted, found, strict=True)}
        outputs.update({name: LayerOutput(maps[0]) for name, maps in calls.items()})
        last = self.layer_names[-1]
        if last in layers:
            outputs[last] = outputs[last] if self.is_flat else LayerOutput(self._final_map(final, found[-1].grid))
            is_ready = self.heads_the_final_map
            outputs[last].own = partial(self._head, final) if is_ready else partial(self._stock_feature, pixel_values)
        return outputs

    def _last_alone(self, pixel_values: torch.Tensor) -> LayerOutput:
        final = self.network.forward_features(pixel_values)
        own = self._head(final)
        output = as_map(own)
        if torch.is_tensor(final) and final.ndim == 4:
            output = LayerOutput(self._channels_first(final))
        elif torch.is_tensor(final) and final.ndim == 3:
            leading = getattr(
                self.network, "num_prefix_tokens", int(getattr(self.network, "cls_token", None) is not None)
            )
            output = (from_tokens(final, pixel_values.shape[2:], [leading]) or [output])[0]
        return LayerOutput(output.grid, own=lambda: own)

    def _final_map(self, final: object, last_stage: torch.Tensor) -> torch.Tensor:
        """What the model would pool: the last stage, after any closing norm or widening."""
        if torch.is_tensor(final) and final.ndim == 4:
            return self._channels_first(final)
        if torch.is_tensor(final) and final.shape[1:] == (last_stage[0, 0].numel(), last_stage.shape[1]):
            return tokens_to_grid(final, *last_stage.shape[2:])
        if self.widens:
            raise InputError(f"{type(self.network).__name__} ends in no single feature map. {WRAP_IT}")
        return last_stage

    def _pools_by_attention(self, last: LayerOutput) -> bool:
        """As SigLIP does; or as CaiT does, whose class token joins only after the blocks."""
        has_late_class_token = last.cls is None and getattr(self.network, "cls_token", None) is not None
        return has_late_class_token or getattr(self.network, "attn_pool", None) is not None

    def _intermediates(self, pixel_values: torch.Tensor, indices: list[int]) -> tuple[torch.Tensor, list[LayerOutput]]:
        accepted = inspect.signature(self.network.forward_intermediates).parameters
        has_class_token = getattr(self.network, "cls_token", None) is not None and "return_prefix_tokens" in accepted
        options = {"return_prefix_tokens": True} if has_class_token else {}
        final, found = self.network.forward_intermediates(pixel_values, indices=indices, norm=self.is_flat, **options)
        if has_class_token:
            return final, [LayerOutput(grid, cls=prefix[:, 0]) for grid, prefix in found]
        return final, [LayerOutput(grid) for grid in found]

    def _hooked(self, pixel_values: torch.Tensor, indices: list[int]) -> tuple[torch.Tensor, list[LayerOutput]]:
        modules = {str(index): self.network.get_submodule(self.taps[index]["module"]) for index in indices}
        with tapped(modules, lambda _inputs, output: output.clone()) as calls:
            final = self.network.forward_features(pixel_values)
        return final, [LayerOutput(self._channels_first(calls[name][-1])) for name in modules]

    def _channels_first(self, grid: torch.Tensor) -> torch.Tensor:
        return grid.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", None) == "NHWC" else grid

    def describe(self) -> dict[str, Any]:
        grid = getattr(getattr(self.network, "patch_embed", None), "grid_size", None)
        if getattr(self.network, "pos_embed", None) is None or not (grid and self.patch_size):
            return {}
        is_resized = tuple(side // self.patch_size for side in self.preprocessing.crop) != tuple(grid)
        return {"position_embedding": "resized by timm: bicubic, antialiased"} if is_resized else {}

    def architecture(self) -> dict[str, Any]:
        name = self.network.pretrained_cfg["architecture"]
        return {"timm": timm.__version__, "name": name, "args": self.arguments, "modules": repr(self.network)}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        described = dict(self.network.pretrained_cfg)
        config = {
            "architecture": described.pop("architecture"),
            "num_classes": 0,
            "model_args": self.arguments,
            "pretrained_cfg": {key: value for key, value in described.items() if key not in ("file", "source")},
        }
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        tensors = {key: value.detach().cpu().contiguous().clone() for key, value in self.network.state_dict().items()}
        save_file(tensors, folder / "model.safetensors")
