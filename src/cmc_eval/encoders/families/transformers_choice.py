"""Picks the adapter for a transformers model, by trying those that its config suggests."""

from typing import Any

import torch

from cmc_eval.encoders.backbone import SIZE_ERRORS, WRAP_IT, Backbone
from cmc_eval.encoders.families.transformers_backbones import (
    NaFlexBackbone,
    PooledBackbone,
    StageBackbone,
    SwinBackbone,
    TokenBackbone,
    bare_model,
    blocks_of,
)
from cmc_eval.encoders.families.transformers_video import ClipBackbone, clip_frames
from cmc_eval.encoders.patches import ImageSizeError
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, first_line


def adapt(model: object, preprocessing: Preprocessing) -> Backbone:
    """For the model, or for its image tower."""
    network: Any = getattr(model, "vision_model", getattr(model, "vision_tower", model))
    bare, errors = bare_model(network), []
    if clip_frames(bare.config) > 1:
        if not blocks_of(bare):
            raise InputError(
                f"{type(bare).__name__} is a video model whose blocks are not one stack, so it is not read."
            )
        return ClipBackbone(network, preprocessing)
    if bare.config.model_type == "siglip2_vision_model":
        return NaFlexBackbone(network, preprocessing)
    stages = getattr(getattr(bare, "encoder", None), "layers", None)
    is_swin = hasattr(bare.config, "window_size") and stages is not None and hasattr(stages[0], "blocks")
    is_flat = hasattr(bare.config, "patch_size") and not hasattr(bare.config, "hidden_sizes") and bool(blocks_of(bare))
    for kind in [SwinBackbone] * is_swin + [TokenBackbone] * is_flat + [StageBackbone, PooledBackbone]:
        try:
            backbone = kind(network, preprocessing)
            with torch.no_grad():
                backbone.run(backbone.to_pixel_values(backbone.example_stacks(1)), backbone.layer_names)
            return backbone
        except (*SIZE_ERRORS, AttributeError, LookupError) as error:
            errors.append(error)
    if isinstance(errors[0], InputError):
        raise errors[0]
    if isinstance(errors[0], TypeError) or "'indices'" in str(errors[0]):
        raise InputError(f"{type(network).__name__} needs other input than an image's pixels. {WRAP_IT}") from errors[0]
    raise ImageSizeError(
        "{} cannot take {} x {} images".format(type(network).__name__, *preprocessing.crop)
        + f" ({first_line(errors[0])}). Choose another --image-size, or wrap it with FrozenEncoder.from_module.",
        network,
    ) from errors[0]
