"""open_clip models: the image tower's layers for probes, or both towers for retrieval."""

import json
import logging
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_model

from cmc_eval.encoders.backbone import Backbone, LayerOutput, TwoTowers
from cmc_eval.encoders.families.extras import optional_library
from cmc_eval.encoders.families.timm_backbone import TimmBackbone
from cmc_eval.encoders.layers import numbered_layers
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.spec import OPEN_CLIP, OPEN_CLIP_CONFIG, EncoderSpec
from cmc_eval.errors import InputError, unknown_name

_SAFETENSORS_FILE = "open_clip_model.safetensors"
_WEIGHT_FILES = (_SAFETENSORS_FILE, "open_clip_pytorch_model.bin")


def load_open_clip(spec: EncoderSpec, config: dict[str, Any]) -> Backbone:
    """Load the folder or Hub repository whose open_clip_config.json is `config`."""
    scheme = "local-dir:" if Path(spec.name).is_dir() else "hf-hub:"
    return _load(spec, config, find_weights=lambda: _weights_file(spec), tokenizer_name=scheme + spec.name)


def load_open_clip_by_name(spec: EncoderSpec) -> Backbone:
    """Load open_clip:ARCHITECTURE[/TAG], which open_clip knows itself."""
    open_clip = _library(spec)
    architecture, _, tag = spec.name.removeprefix(OPEN_CLIP).partition("/")
    model_config = open_clip.get_model_config(architecture)
    if model_config is None:
        raise unknown_name("open_clip architecture", architecture, open_clip.list_models())
    tag_config = open_clip.get_pretrained_cfg(architecture, tag)
    if tag_config:
        # open_clip only warns where the weights' activation is not the architecture's.
        model_config = model_config | {"quick_gelu": tag_config.get("quick_gelu", False)}
    elif tag or spec.pretrained:
        known_tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise unknown_name(f"tag after {OPEN_CLIP}{architecture}/:", tag, known_tags)

    preprocess_keys = ("mean", "std", "interpolation", "resize_mode")
    preprocess_config = {key: tag_config[key] for key in preprocess_keys if key in tag_config}
    return _load(
        spec,
        {"model_cfg": model_config, "preprocess_cfg": preprocess_config},
        find_weights=lambda: str(open_clip.download_pretrained(tag_config)),
        tokenizer_name=architecture,
    )


def _library(spec: EncoderSpec) -> Any:
    return optional_library("open_clip", extra="open-clip", needed_by=spec.name)


def _load(
    spec: EncoderSpec, config: dict[str, Any], *, find_weights: Callable[[], str], tokenizer_name: str
) -> Backbone:
    open_clip = _library(spec)
    config = config | {"model_cfg": _with_settings(open_clip, config["model_cfg"], spec)}
    if re.search(r'trust_remote_code": (?!false|null)', json.dumps(config)):
        raise InputError(f"{spec.name} asks to run code from the Hub, which is never done here.")
    logging.getLogger("open_clip").setLevel(logging.ERROR)  # it warns of random weights, which are replaced below
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, OPEN_CLIP_CONFIG).write_text(json.dumps(config), encoding="utf-8")
        network = open_clip.create_model(f"local-dir:{folder}", pretrained_text=False).eval()
    vision_config = config["model_cfg"]["vision_cfg"]
    has_timm_tower = hasattr(network.visual, "trunk")
    if has_timm_tower:
        _resize_timm_tower(network.visual, vision_config.get("image_size", 224))  # as its weights were saved
    if spec.pretrained:
        open_clip.load_checkpoint(network, find_weights(), strict=True, weights_only=True)
    if has_timm_tower and spec.image_size and "image_size" not in spec.model_args:
        _resize_timm_tower(network.visual, spec.image_size)
        vision_config["image_size"] = spec.image_size

    preprocessing = _read_preprocessing(network.visual.preprocess_cfg, spec)
    backbone: Backbone
    if spec.with_text:
        backbone = OpenClipTowers(network, preprocessing, config, open_clip.get_tokenizer(tokenizer_name))
    else:
        backbone = OpenClipImageTower(network, preprocessing, config)
    backbone.model_args = dict(spec.model_args)
    return backbone


def _with_settings(open_clip: Any, model_config: dict[str, Any], spec: EncoderSpec) -> dict[str, Any]:
    """Return the model's config with the image size and the `--model-args` that were asked for."""
    vision_config = dict(model_config["vision_cfg"])
    model_config = model_config | {"vision_cfg": vision_config}
    # The positions are then resized as the weights load. Those of a tower from timm are resized afterwards.
    if spec.image_size and not vision_config.get("timm_model_name"):
        vision_config["image_size"] = spec.image_size
    model_keys = ["quick_gelu", "embed_dim"]
    vision_keys = list(vars(open_clip.CLIPVisionCfg()))
    for key, value in spec.model_args.items():
        if key in vision_keys:
            vision_config[key] = value
        elif key in model_keys:
            model_config[key] = value
        else:
            raise unknown_name("--model-args setting", key, model_keys + vision_keys)
    return model_config


def _resize_timm_tower(visual: Any, image_size: int | Sequence[int]) -> None:
    size = timm.layers.to_2tuple(image_size)
    built_for = getattr(getattr(visual.trunk, "patch_embed", None), "img_size", None)
    if built_for is not None and tuple(built_for) != size and hasattr(visual.trunk, "set_input_size"):
        visual.trunk.set_input_size(size)


def _weights_file(spec: EncoderSpec) -> str:
    for file_name in _WEIGHT_FILES:
        folder = Path(spec.name)
        if not folder.is_dir():
            folder = Path(snapshot_download(spec.name, revision=spec.revision, allow_patterns=[file_name]))
        if (folder / file_name).is_file():
            return str(folder / file_name)
    raise InputError(f"{spec.name} has no {' or '.join(_WEIGHT_FILES)}. Give its weights with --weights.")


def _read_preprocessing(config: dict[str, Any], spec: EncoderSpec) -> Preprocessing:
    if config["resize_mode"] == "longest" and spec.image_size is None:
        raise InputError(f"{spec.name} pads its images, which is not one resize and one crop. Pass --image-size.")
    size = config["size"]
    height, width = size if isinstance(size, Sequence) else (size, size)
    resizes_short_side = config["resize_mode"] == "shortest" and height == width
    preprocessing = Preprocessing(
        resize=height if resizes_short_side else (height, width),
        crop=(height, width),
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        mean=config["mean"],
        std=config["std"],
    )
    return preprocessing.with_image_size(spec.image_size)


class _OpenClipBackbone(Backbone):
    library = "open_clip"

    def __init__(self, network: Any, preprocessing: Preprocessing, config: dict[str, Any]) -> None:
        super().__init__(network, preprocessing)
        self.config = config
        if hasattr(network.visual, "patch_size"):
            self.patch_size = network.visual.patch_size[0]

    def architecture(self) -> dict[str, Any]:
        return {"open_clip": self.config["model_cfg"], "modules": repr(self.network)}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OPEN_CLIP_CONFIG).write_text(json.dumps(self.config, indent=2), encoding="utf-8")
        save_model(self.network, str(folder / _SAFETENSORS_FILE))


class OpenClipImageTower(_OpenClipBackbone):
    """The image tower, read before its projection, as CLIP is in the other libraries."""

    has_projection = True

    def __init__(self, network: Any, preprocessing: Preprocessing, config: dict[str, Any]) -> None:
        super().__init__(network, preprocessing, config)
        visual = network.visual
        self.timm_trunk = TimmBackbone(visual.trunk, preprocessing) if hasattr(visual, "trunk") else None
        self.is_transformer = hasattr(visual, "transformer")
        self.has_trained_class_token = getattr(visual, "pool_type", "tok") == "tok"
        if self.timm_trunk is not None:
            self.layer_names = self.timm_trunk.layer_names
            self.has_trained_class_token = self.timm_trunk.has_trained_class_token
        elif self.is_transformer:
            self.layer_names = numbered_layers("block", len(visual.transformer.resblocks))
        else:
            self.layer_names = ["stem", *numbered_layers("stage", 4)]

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        if self.timm_trunk is not None:
            return self.timm_trunk.run(pixel_values, layers)
        indices = [index for index, name in enumerate(self.layer_names) if name in layers]
        result = self._forward_without_projection(pixel_values, indices)
        prefix_tokens = result.get("image_intermediates_prefix")
        outputs = {}
        for position, (index, grid) in enumerate(zip(indices, result["image_intermediates"], strict=True)):
            class_token = prefix_tokens[position][:, 0] if prefix_tokens else None
            outputs[self.layer_names[index]] = LayerOutput(grid, class_token)
        last_layer = self.layer_names[-1]
        if last_layer in outputs:
            outputs[last_layer].own_feature = lambda: result["image_features"]
        return outputs

    def project(self, pixel_values: torch.Tensor, own_feature: torch.Tensor) -> torch.Tensor:
        projection = getattr(self.network.visual, "proj", None)
        if torch.is_tensor(projection):
            return own_feature @ projection
        return self.network.encode_image(pixel_values)  # other towers project in ways of their own

    def _forward_without_projection(self, pixel_values: torch.Tensor, indices: list[int]) -> dict[str, Any]:
        visual = self.network.visual
        options = {"normalize_intermediates": True, "output_extra_tokens": True} if self.is_transformer else {}
        projection = getattr(visual, "proj", None)
        try:
            visual.proj = None
            return visual.forward_intermediates(pixel_values, indices, **options)
        finally:
            visual.proj = projection


class OpenClipTowers(_OpenClipBackbone, TwoTowers):
    def __init__(self, network: Any, preprocessing: Preprocessing, config: dict[str, Any], tokenizer: Any) -> None:
        super().__init__(network, preprocessing, config)
        self.tokenizer = tokenizer

    def embed_pixels(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.network.encode_image(pixel_values)

    def describe_text(self) -> dict[str, Any]:
        return {"padding": "max_length", "max_length": self.tokenizer.context_length}

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        length = self.tokenizer.context_length
        tokens = self.tokenizer(list(texts), context_length=length)
        # A text that was cut ends otherwise when it is given room for one more token.
        with_more_room = self.tokenizer(list(texts), context_length=length + 1)
        was_cut = (tokens != with_more_room[:, :length]).any(dim=1)
        return tokens.tolist(), int(was_cut.sum())

    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        return self.network.encode_text(torch.tensor(tokens, device=self.pixel_mean.device))

    def save(self, folder: Path) -> None:
        super().save(folder)
        if hasattr(self.tokenizer, "save_pretrained"):
            self.tokenizer.save_pretrained(folder)
