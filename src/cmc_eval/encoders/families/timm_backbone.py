"""timm models, through `forward_intermediates` or, where a model lacks it, its `feature_info`."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from torch import nn

from cmc_eval.encoders.backbone import WRAP_IT, Backbone, LayerOutput, numbered, tapped, tokens_to_grid
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError


def load_timm(
    source: str, *, pretrained: bool, image_size: int | None, model_args: dict[str, Any] | None = None
) -> "TimmBackbone":
    """`source` is what `timm.create_model` takes; `model_args` are those of its config.json, kept for saving."""
    options = {"pretrained": pretrained, "num_classes": 0}
    try:
        network = timm.create_model(source, dynamic_img_size=True, **options)
    except TypeError:  # only plain vision transformers take that argument
        network = timm.create_model(source, **options)
    if image_size and hasattr(network, "set_input_size") and not getattr(network, "dynamic_img_size", False):
        network.set_input_size(img_size=(image_size, image_size))
        model_args = {**(model_args or {}), "img_size": image_size}
    return TimmBackbone(network, _own_preprocessing(network, image_size), model_args or {})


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


class TimmBackbone(Backbone):
    def __init__(self, network: Any, preprocessing: Preprocessing, model_args: dict[str, Any]) -> None:
        super().__init__(network, preprocessing)
        self.model_args = model_args
        info = getattr(network, "feature_info", None)
        self.taps = list(getattr(info, "info", info) or [])
        if not self.taps:
            raise InputError(f"timm lists no layers for {type(network).__name__}. {WRAP_IT}")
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
        wanted = [index for index, name in enumerate(self.tap_names) if name in layers] or [len(self.taps) - 1]
        with tapped({"stem": self.network.stem} if self.has_unlisted_stem else {}) as calls:
            run = self._intermediates if hasattr(self.network, "forward_intermediates") else self._hooked
            final, found = run(pixel_values, wanted)
        outputs = {self.tap_names[index]: output for index, output in zip(wanted, found, strict=True)}
        outputs.update({name: LayerOutput(maps[0]) for name, maps in calls.items()})
        last = self.layer_names[-1]
        if last in layers and self.is_flat and self._pools_by_attention(outputs[last]):
            outputs[last].pooled = self.network.forward_head(final, pre_logits=True)
        elif last in layers and not self.is_flat:
            outputs[last] = LayerOutput(self._final_map(final, found[-1].grid))
        return outputs

    def _final_map(self, final: Any, last_stage: torch.Tensor) -> torch.Tensor:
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

    def architecture(self) -> dict[str, Any]:
        name = self.network.pretrained_cfg["architecture"]
        return {"timm": timm.__version__, "name": name, "args": self.model_args, "modules": repr(self.network)}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        described = dict(self.network.pretrained_cfg)
        config = {
            "architecture": described.pop("architecture"),
            "num_classes": 0,
            "model_args": self.model_args,
            "pretrained_cfg": {key: value for key, value in described.items() if key not in ("file", "source")},
        }
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        tensors = {key: value.detach().cpu().contiguous().clone() for key, value in self.network.state_dict().items()}
        save_file(tensors, folder / "model.safetensors")
