"""Builds a timm model as it was trained, and reads its own preprocessing."""

from typing import Any

import timm
from torch import nn

from cmc_eval.encoders.families.timm_backbone import TimmBackbone
from cmc_eval.encoders.layer_classes import SWIGLU_SETTINGS, with_layer_classes
from cmc_eval.encoders.normalisation import assumed_normalisation, while_loading
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.spec import EncoderSpec
from cmc_eval.errors import InputError
from cmc_eval.findings import info


def load_timm(spec: EncoderSpec, config: dict[str, Any]) -> TimmBackbone:
    """Load the folder or Hub repository whose config.json is `config`."""
    source = f"hf-hub:{spec.name}@{spec.revision}" if spec.revision else f"local-dir:{spec.name}"
    return _load(source, spec, config)


def load_timm_by_name(spec: EncoderSpec) -> TimmBackbone:
    """Load ARCHITECTURE[.TAG], which timm knows itself."""
    name = spec.name.removeprefix("timm/")
    return _load(name, spec, {"architecture": name})


def _load(source: str, spec: EncoderSpec, config: dict[str, Any]) -> TimmBackbone:
    """Load `source`, which is what `timm.create_model` takes."""
    for key, value in spec.model_args.items():
        if value is None:
            raise InputError(f"--model-args: timm takes {key}=None for its default. Give 0 or false to turn it off.")
    constructor_args = {**config.get("model_args", {}), **spec.model_args}
    # A folder that we saved has its preprocessing beside it, and states all its settings.
    is_activation_stated = spec.preprocessing is not None or "act_layer" in constructor_args
    needs_quick_gelu = not is_activation_stated and _was_trained_with_quick_gelu(config, spec.pretrained)
    if needs_quick_gelu:
        constructor_args["act_layer"] = "quick_gelu"
    network = _create_model(source, constructor_args, spec.pretrained)

    trained_size = spec.model_args.get("img_size")
    has_fixed_size = hasattr(network, "set_input_size") and not getattr(network, "dynamic_img_size", False)
    if has_fixed_size and spec.image_size and spec.image_size != trained_size:
        network.set_input_size(img_size=(spec.image_size, spec.image_size))
        constructor_args["img_size"] = spec.image_size

    usual_channels, *usual_size = timm.data.resolve_model_data_config(network)["input_size"]
    channels = constructor_args.get("in_chans", usual_channels)
    size = timm.layers.to_2tuple(trained_size) if trained_size else usual_size
    network.pretrained_cfg = network.pretrained_cfg | {"input_size": (channels, *size)}

    own = spec.preprocessing or _read_preprocessing(network, spec.image_size)
    backbone = TimmBackbone(network, while_loading(own.with_image_size(spec.image_size), channels, spec.normalisation))
    backbone.findings += assumed_normalisation(own, channels, spec.normalisation)
    backbone.constructor_args = constructor_args
    backbone.model_args = dict(spec.model_args)
    if needs_quick_gelu:
        backbone.model_args = {"act_layer": "quick_gelu"} | backbone.model_args
        message = "These weights were trained with QuickGELU, so it is used in place of this architecture's GELU."
        backbone.findings.insert(0, info("settings_inferred", message))
    return backbone


def _create_model(source: str, constructor_args: dict[str, Any], pretrained: bool) -> Any:
    if "GLU" in str(constructor_args.get("mlp_layer")) and "act_layer" not in constructor_args:
        raise InputError(f"--model-args gives a gated mlp_layer and not its activation. Give {SWIGLU_SETTINGS}.")

    arguments = with_layer_classes(constructor_args) | {"pretrained": pretrained, "num_classes": 0}
    try:
        try:
            return timm.create_model(source, **({"dynamic_img_size": True} | arguments))
        except (TypeError, AssertionError):  # only plain vision transformers take that argument
            return timm.create_model(source, **arguments)
    except RuntimeError as error:
        if "size mismatch" in str(error) and "mlp.fc2.weight" in str(error):
            raise InputError(
                f"The weights of {source} have other MLPs. If they are gated, give {SWIGLU_SETTINGS}."
            ) from error
        raise


def _was_trained_with_quick_gelu(config: dict[str, Any], pretrained: bool) -> bool:
    """Return whether timm notes QuickGELU for these weights, while it builds their architecture with GELU."""
    architecture, _, tag = config["architecture"].partition(".")
    if "quickgelu" in architecture:
        return False
    tag = tag or config.get("pretrained_cfg", {}).get("tag")
    if pretrained and not tag and "pretrained_cfg" not in config:
        weights_name = architecture  # which stands for its default weights
    elif f"{architecture}.{tag}" in timm.list_pretrained(f"{architecture}.*"):
        weights_name = f"{architecture}.{tag}"
    else:
        return False
    return "QuickGELU" in str(timm.models.get_pretrained_cfg(weights_name).notes)


def _read_preprocessing(network: nn.Module, image_size: int | None) -> Preprocessing:
    config = timm.data.resolve_model_data_config(network)
    if config["crop_mode"] == "border" and image_size is None:
        raise InputError("This timm model pads its images, which is not one resize and one crop. Pass --image-size.")
    _, crop_height, crop_width = config["input_size"]
    crop_fraction = min(config["crop_pct"], 1.0)
    height = int(crop_height / crop_fraction)
    width = int(crop_width / crop_fraction)
    resizes_short_side = height == width and config["crop_mode"] == "center"
    preprocessing = Preprocessing(
        resize=height if resizes_short_side else (height, width),
        crop=(crop_height, crop_width),
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
    return preprocessing.with_image_size(image_size)
