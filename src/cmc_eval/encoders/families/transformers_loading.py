"""Loads a transformers vision model, refusing one whose weights and config do not fit each other."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoImageProcessor, AutoVideoProcessor

from cmc_eval.encoders.backbone import WRAP_IT, Backbone
from cmc_eval.encoders.checkpoints.naming import is_ignored, is_spare
from cmc_eval.encoders.families.processor_import import read_processor
from cmc_eval.encoders.families.transformers_backbones import UNREAD_WEIGHTS, has_weights_before_classifier
from cmc_eval.encoders.families.transformers_choice import adapt
from cmc_eval.encoders.families.transformers_towers import TransformersTowers
from cmc_eval.encoders.families.transformers_video import clip_frames
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.request import Request
from cmc_eval.errors import InputError, some, unknown_name


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its bars and its reports on unused heads; missing weights are checked here instead."""
    verbosity, had_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


@quiet_transformers()
def load_whole_model(model_class: Any, request: Request, config: Any) -> tuple[Any, list[str]]:
    """The model, and the tensors inside it that were ignored as asked."""
    name, options = request.name, {"dtype": torch.float32, "output_loading_info": True, "trust_remote_code": False}
    options["ignore_mismatched_sizes"] = True  # so that they are named here
    model, report = model_class.from_pretrained(name, revision=request.revision, config=config, **options)
    for key, theirs, ours in sorted(report["mismatched_keys"])[:1]:
        raise InputError(
            f"{name}: {key} has shape {tuple(theirs)}, but its config and --model-args give {tuple(ours)}."
        )
    missing = sorted(key for key in report["missing_keys"] if not UNREAD_WEIGHTS.search(key))
    if missing and all(key.startswith("pooler.") for key in missing):  # pre-training leaves no pooler
        model.pooler, missing = None, []
    if missing:
        raise InputError(
            f"{name} lacks {len(missing)} of its model's weights, such as {missing[0]}, which would stay random. "
            "Check that its config.json belongs to its weights."
        )
    parts = {key.partition(".")[0] for key in model.state_dict()} | {"pooler"}
    names = {key: key.removeprefix(f"{model.base_model_prefix}.") for key in sorted(report["unexpected_keys"])}
    inside = [key for key, own in names.items() if parts & {key.split(".")[0], own.split(".")[0]} and not is_spare(own)]
    if dropped := [key for key in inside if not is_ignored(request.ignore_weights, key, names[key])]:
        raise InputError(
            f"{name} holds {len(dropped)} tensors that its config.json leaves no place for, such as {some(dropped)}. "
            "Give the settings that it was trained with as --model-args, or else --ignore-weights."
        )
    return model, inside


@quiet_transformers()
def load_transformers(request: Request) -> Backbone:
    config = AutoConfig.from_pretrained(request.name, revision=request.revision, trust_remote_code=False)
    vision = getattr(config, "vision_config", config)
    _refuse_other_kinds(request.name, config, vision)
    for key, value in request.model_args.items():
        if not hasattr(vision, key):
            raise unknown_name("--model-args setting", key, vision.to_dict())
        setattr(vision, key, value)
    preprocessing = (request.preprocessing or _own_preprocessing(request, vision)).with_image_size(request.image_size)
    model_class, ignored = _model_class(config, request), list[str]()
    if request.pretrained:
        model, ignored = load_whole_model(model_class, request, config)
    else:
        model = model_class._from_config(config, dtype=torch.float32)
    backbone = TransformersTowers(model, preprocessing, request) if request.with_text else adapt(model, preprocessing)
    backbone.model_args, backbone.ignored_weights = dict(request.model_args), ignored
    return backbone


def _refuse_other_kinds(name: str, config: Any, vision: Any) -> None:
    kind = config.model_type
    is_listed = (
        type(config) in transformers.MODEL_FOR_IMAGE_MAPPING
        or type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    )
    if kind == "vision-encoder-decoder":
        raise InputError(f"{name} is an encoder with a decoder. Save `model.encoder` alone, and give that folder.")
    if not is_listed and not any(hasattr(vision, key) for key in ("num_channels", "image_size", "patch_size")):
        raise InputError(f"{name} is a {kind} model, which takes no images. Name a vision encoder.")
    if kind == "perceiver":
        raise InputError(f"{name} is a Perceiver, whose latents are no features of places in an image. {WRAP_IT}")
    if hasattr(config, "num_queries") or hasattr(config, "num_detection_tokens"):
        raise InputError(f"{name} is a detector, with no one feature for an image. {WRAP_IT}")


def _own_preprocessing(request: Request, vision: object) -> Preprocessing:
    frames, size = clip_frames(vision), request.image_size
    for kind in (AutoImageProcessor, AutoVideoProcessor)[: 1 + (frames > 1)]:
        with suppress(OSError, ValueError):
            processor = kind.from_pretrained(request.name, revision=request.revision, trust_remote_code=False)
            break
    else:
        if len(request.colours) < 2 or size is None:
            raise InputError(
                f"{request.name} has no readable preprocessor_config.json, so its normalisation is unknown. Save its "
                "image processor beside it with save_pretrained, or give --mean, --std and --image-size."
            )
        return Preprocessing()
    if hasattr(processor, "max_num_patches"):
        if size is None:
            raise InputError(
                f"{request.name} resizes each image to a shape of its own. Pass --image-size, such as 256."
            )
        return Preprocessing(interpolation="bilinear", mean=processor.image_mean, std=processor.image_std)
    return read_processor(processor, request.name, size or request.model_args.get("image_size"), is_video=frames > 1)


def _model_class(config: Any, request: Request) -> Any:
    """The bare model, unless it was saved as a classifier that has weights of its own before its last layer."""
    bare = transformers.MODEL_MAPPING.get(type(config), None)
    bare = bare[0] if isinstance(bare, tuple) else bare
    saved = next((name for name in config.architectures or () if "Classification" in name), "")
    if (classifier := getattr(transformers, saved, None)) and not request.with_text:
        with torch.device("meta"):
            if bare is None or has_weights_before_classifier(
                classifier._from_config(config), bare._from_config(config)
            ):
                return classifier
    if bare := bare or transformers.MODEL_FOR_BACKBONE_MAPPING.get(type(config), None):
        return bare
    raise InputError(f"transformers has no bare model for {request.name}, a {config.model_type} model. {WRAP_IT}")
