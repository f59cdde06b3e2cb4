"""Picks the adapter for a transformers model, by trying those that its config suggests."""

from typing import Any

import torch

from cmc_eval.encoders.backbone import FROM_MODULE_HINT, SIZE_ERRORS
from cmc_eval.encoders.families.transformers_backbones import (
    NaFlexBackbone,
    PooledBackbone,
    RadioBackbone,
    StageBackbone,
    SwinBackbone,
    TokenBackbone,
    TransformersBackbone,
    bare_model,
    blocks_of,
)
from cmc_eval.encoders.families.transformers_video import VideoBackbone, frames_per_clip
from cmc_eval.encoders.patches import ImageSizeError
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, first_line


def choose_backbone(model: object, preprocessing: Preprocessing) -> TransformersBackbone:
    """Return the adapter for the model, or for its image tower."""
    network = _image_tower(model)
    bare = bare_model(network)
    if frames_per_clip(bare.config) > 1:
        if not blocks_of(bare):
            raise InputError(
                f"{type(bare).__name__} is a video model whose blocks are not one stack, so it is not read."
            )
        return VideoBackbone(network, preprocessing)
    if bare.config.model_type == "siglip2_vision_model":
        return NaFlexBackbone(network, preprocessing)

    errors = []
    for backbone_class in _classes_to_try(bare):
        try:
            backbone = backbone_class(network, preprocessing)
            with torch.no_grad():
                backbone.run(backbone.to_pixel_values(backbone.example_stacks(1)), backbone.layer_names)
            return backbone
        except (*SIZE_ERRORS, AttributeError, LookupError) as error:
            errors.append(error)

    likeliest_cause = errors[0]
    if isinstance(likeliest_cause, InputError):
        raise likeliest_cause
    raise _cannot_run(network, preprocessing, likeliest_cause) from likeliest_cause


def _image_tower(model: object) -> Any:
    for name in ("vision_model", "vision_tower"):
        if hasattr(model, name):
            return getattr(model, name)
    return model


def _classes_to_try(bare: Any) -> list[type[TransformersBackbone]]:
    """Return the adapters that may fit, the most specific first."""
    config = bare.config
    if config.model_type == "radio":
        return [RadioBackbone]
    classes: list[type[TransformersBackbone]] = []
    stages = getattr(getattr(bare, "encoder", None), "layers", None)
    if hasattr(config, "window_size") and stages is not None and hasattr(stages[0], "blocks"):
        classes.append(SwinBackbone)
    if hasattr(config, "patch_size") and not hasattr(config, "hidden_sizes") and blocks_of(bare):
        classes.append(TokenBackbone)
    return [*classes, StageBackbone, PooledBackbone]


def _cannot_run(network: Any, preprocessing: Preprocessing, cause: Exception) -> InputError:
    name = type(network).__name__
    wants_token_ids = "'indices'" in str(cause)
    if isinstance(cause, TypeError) or wants_token_ids:
        return InputError(f"{name} needs other input than an image's pixels. {FROM_MODULE_HINT}")
    height, width = preprocessing.crop
    return ImageSizeError(
        f"{name} cannot take {height} x {width} images ({first_line(cause)}). "
        "Choose another --image-size, or wrap it with FrozenEncoder.from_module.",
        network,
    )
