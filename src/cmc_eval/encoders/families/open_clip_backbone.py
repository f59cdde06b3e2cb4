"""open_clip models: the image tower's layers for probes, or both towers for retrieval."""

import json
import logging
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_model

from cmc_eval.encoders.backbone import Backbone, LayerOutput, TwoTowers, numbered, optional_library
from cmc_eval.encoders.families.timm_backbone import TimmBackbone
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.request import Request
from cmc_eval.errors import InputError, unknown_name

OPEN_CLIP = "open_clip:"
OPEN_CLIP_CONFIG = "open_clip_config.json"
_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


def load_open_clip(request: Request, config: dict[str, Any] | None) -> Backbone:
    """`config` is a folder's or a repository's. Without one, the name is open_clip:ARCHITECTURE[/TAG]."""
    open_clip = optional_library("open_clip", "open-clip", request.name)
    config, source = (config, request.name) if config else _built_in(open_clip, request)
    config = {**config, "model_cfg": _with_settings(open_clip, config["model_cfg"], request)}
    if re.search(r'trust_remote_code": (?!false|null)', json.dumps(config)):
        raise InputError(f"{request.name} asks to run code from the Hub, which is never done here.")
    logging.getLogger("open_clip").setLevel(logging.ERROR)  # it warns of random weights, which are replaced below
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, OPEN_CLIP_CONFIG).write_text(json.dumps(config), encoding="utf-8")
        network = open_clip.create_model(f"local-dir:{folder}", pretrained_text=False).eval()
    if request.pretrained:
        open_clip.load_checkpoint(network, _weights_file(open_clip, source, request), strict=True, weights_only=True)
    steps = network.visual.preprocess_cfg
    if steps["resize_mode"] == "longest" and request.image_size is None:
        raise InputError(f"{request.name} pads its images, which is not one resize and one crop. Pass --image-size.")
    crop = tuple(steps["size"]) if isinstance(steps["size"], Sequence) else (steps["size"],) * 2
    resize = crop[0] if steps["resize_mode"] == "shortest" and crop[0] == crop[1] else crop
    interpolation = "bilinear" if steps["interpolation"] == "bilinear" else "bicubic"
    preprocessing = Preprocessing(resize, crop, interpolation, steps["mean"], steps["std"])
    kind = OpenClipTowers if request.with_text else OpenClipImageTower
    backbone = kind(network, preprocessing.with_image_size(request.image_size), config)
    backbone.model_args = dict(request.model_args)
    if isinstance(backbone, OpenClipTowers):
        scheme = "local-dir:" if Path(request.name).is_dir() else "hf-hub:"
        name = request.name.removeprefix(OPEN_CLIP).partition("/")[0] if source != request.name else scheme + source
        backbone.tokenizer = open_clip.get_tokenizer(name)
    return backbone


def _built_in(open_clip: Any, request: Request) -> tuple[dict[str, Any], Any]:
    name, _, tag = request.name.removeprefix(OPEN_CLIP).partition("/")
    if (model := open_clip.get_model_config(name)) is None:
        raise unknown_name("open_clip architecture", name, open_clip.list_models())
    if not (weights := open_clip.get_pretrained_cfg(name, tag)) and (tag or request.pretrained):
        raise unknown_name(f"tag after {OPEN_CLIP}{name}/:", tag, open_clip.list_pretrained_tags_by_model(name))
    steps = {key: weights[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in weights}
    # open_clip only warns where the weights' activation is not the architecture's.
    activation = {"quick_gelu": weights.get("quick_gelu", False)} if weights else {}
    return {"model_cfg": model | activation, "preprocess_cfg": steps}, weights


def _with_settings(open_clip: Any, model: dict[str, Any], request: Request) -> dict[str, Any]:
    vision = dict(model["vision_cfg"])
    if request.image_size and request.pretrained:  # the positions are then resized as the weights load
        vision["image_size"] = request.image_size
    model, known = model | {"vision_cfg": vision}, vars(open_clip.CLIPVisionCfg())
    for key, value in request.model_args.items():
        if key not in (*known, "quick_gelu", "embed_dim"):
            raise unknown_name("--model-args setting", key, ["quick_gelu", "embed_dim", *known])
        (vision if key in known else model)[key] = value
    return model


def _weights_file(open_clip: Any, source: Any, request: Request) -> str:
    if isinstance(source, dict):
        return str(open_clip.download_pretrained(source))
    for name in _FILES:
        is_folder = Path(source).is_dir()
        folder = source if is_folder else snapshot_download(source, revision=request.revision, allow_patterns=[name])
        if Path(folder, name).is_file():
            return str(Path(folder, name))
    raise InputError(f"{source} has no {' or '.join(_FILES)}. Give its weights with --weights.")


class _OpenClip(Backbone):
    library = "open_clip"

    def __init__(self, network: Any, preprocessing: Preprocessing, config: dict[str, Any]) -> None:
        super().__init__(network, preprocessing)
        self.config = config
        self.patch_size = getattr(network.visual, "patch_size", [None])[0]

    def architecture(self) -> dict[str, Any]:
        return {"open_clip": self.config["model_cfg"], "modules": repr(self.network)}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OPEN_CLIP_CONFIG).write_text(json.dumps(self.config, indent=2), encoding="utf-8")
        save_model(self.network, str(folder / _FILES[0]))


class OpenClipImageTower(_OpenClip):
    """Read before its projection, as CLIP is in the other libraries."""

    def __init__(self, network: Any, preprocessing: Preprocessing, config: dict[str, Any]) -> None:
        super().__init__(network, preprocessing, config)
        visual = network.visual
        self.trunk = TimmBackbone(visual.trunk, preprocessing) if hasattr(visual, "trunk") else None
        self.is_transformer = hasattr(visual, "transformer")
        self.has_trained_class_token = getattr(visual, "pool_type", "tok") == "tok"
        if self.trunk:
            self.layer_names, self.has_trained_class_token = self.trunk.layer_names, self.trunk.has_trained_class_token
        elif self.is_transformer:
            self.layer_names = numbered("block", len(visual.transformer.resblocks))
        else:
            self.layer_names = ["stem", *numbered("stage", 4)]

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        if self.trunk:
            return self.trunk.run(pixel_values, layers)
        visual, projection = self.network.visual, getattr(self.network.visual, "proj", None)
        options = {"normalize_intermediates": True, "output_extra_tokens": True} if self.is_transformer else {}
        indices = [at for at, name in enumerate(self.layer_names) if name in layers]
        try:
            visual.proj = None
            found = visual.forward_intermediates(pixel_values, indices, **options)
        finally:
            visual.proj = projection
        tokens = [each[:, 0] for each in found.get("image_intermediates_prefix", ())] or [None] * len(indices)
        parts = zip(indices, found["image_intermediates"], tokens, strict=True)
        outputs = {self.layer_names[at]: LayerOutput(grid, token) for at, grid, token in parts}
        if self.layer_names[-1] in outputs:
            outputs[self.layer_names[-1]].own = lambda: found["image_features"]
        return outputs


class OpenClipTowers(_OpenClip, TwoTowers):
    tokenizer: Any

    def embed_pixels(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.network.encode_image(pixel_values)

    def describe_text(self) -> dict[str, Any]:
        return {"padding": "max_length", "max_length": self.tokenizer.context_length}

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        length = self.tokenizer.context_length
        tokens, longer = (self.tokenizer(list(texts), context_length=each) for each in (length, length + 1))
        return tokens.tolist(), int((tokens != longer[:, :length]).any(dim=1).sum())

    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        return self.network.encode_text(torch.tensor(tokens, device=self.pixel_mean.device))

    def save(self, folder: Path) -> None:
        super().save(folder)
        if hasattr(self.tokenizer, "save_pretrained"):
            self.tokenizer.save_pretrained(folder)
