"""Loads a transformers vision model, refusing one whose weights and config do not fit each other."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoConfig, AutoImageProcessor, AutoVideoProcessor

from cmc_eval.encoders.backbone import FROM_MODULE_HINT, Backbone
from cmc_eval.encoders.checkpoints.naming import is_ignored, may_go_unused
from cmc_eval.encoders.families.processor_import import read_processor
from cmc_eval.encoders.families.transformers_backbones import PROJECTION_FILE, PROJECTION_KEY, UNREAD_WEIGHTS
from cmc_eval.encoders.families.transformers_choice import choose_backbone
from cmc_eval.encoders.families.transformers_towers import TransformersTowers
from cmc_eval.encoders.families.transformers_video import frames_per_clip
from cmc_eval.encoders.normalisation import assumed_normalisation, while_loading
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.spec import EncoderSpec
from cmc_eval.errors import InputError, some, unknown_name


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' bars and its reports on unused heads; missing weights are checked here instead."""
    verbosity = transformers.logging.get_verbosity()
    had_progress_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_progress_bars:
            transformers.logging.enable_progress_bar()


@quiet_transformers()
def load_transformers(spec: EncoderSpec, stored_config: dict[str, Any]) -> Backbone:
    """Load a folder or a Hub repository. `AutoConfig` reads the config itself, as only it can choose the class."""
    config = AutoConfig.from_pretrained(spec.name, revision=spec.revision, trust_remote_code=False)
    vision_config = getattr(config, "vision_config", config)
    _refuse_other_kinds(spec.name, config, vision_config)
    for key, value in spec.model_args.items():
        if not hasattr(vision_config, key):
            raise unknown_name("--model-args setting", key, vision_config.to_dict())
        setattr(vision_config, key, value)
    channels = getattr(vision_config, "num_channels", None) or 3
    own = spec.preprocessing or _read_preprocessing(spec, vision_config)
    preprocessing = while_loading(own.with_image_size(spec.image_size), channels, spec.normalisation)

    model_class = _model_class(config, spec)
    ignored_weights: list[str] = []
    if spec.pretrained:
        model, ignored_weights = load_whole_model(model_class, spec, config)
    else:
        model = model_class._from_config(config, dtype=torch.float32)
    backbone: Backbone
    if spec.with_text:
        backbone = TransformersTowers(model, preprocessing, spec)
    else:
        backbone = choose_backbone(model, preprocessing)
        projection = _find_projection(model, spec)
        if projection is not None:
            backbone.use_projection(projection)
    backbone.model_args = dict(spec.model_args)
    backbone.ignored_weights = ignored_weights
    backbone.findings += assumed_normalisation(own, channels, spec.normalisation)
    return backbone


@quiet_transformers()
def load_whole_model(model_class: Any, spec: EncoderSpec, config: Any) -> tuple[Any, list[str]]:
    """Return the model with all its weights, and the keys inside it that were ignored as asked."""
    model, load_report = model_class.from_pretrained(
        spec.name,
        revision=spec.revision,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,  # so that they are named here
    )
    if load_report["mismatched_keys"]:
        key, file_shape, model_shape = min(load_report["mismatched_keys"])
        raise InputError(
            f"{spec.name}: {key} has shape {tuple(file_shape)}, but its config and --model-args give "
            f"{tuple(model_shape)}."
        )
    missing_keys = sorted(key for key in load_report["missing_keys"] if not UNREAD_WEIGHTS.search(key))
    if missing_keys and all(key.startswith("pooler.") for key in missing_keys):
        model.pooler = None  # pre-training leaves no pooler
    elif missing_keys:
        raise InputError(
            f"{spec.name} lacks {len(missing_keys)} of its model's weights, such as {missing_keys[0]}, which would "
            "stay random. Check that its config.json belongs to its weights."
        )
    return model, _ignored_keys(model, load_report["unexpected_keys"], spec)


def _ignored_keys(model: Any, unused_keys: Iterable[str], spec: EncoderSpec) -> list[str]:
    """Return the unused keys that lie inside the model, and raise unless `--ignore-weights` names them all."""
    children = {key.partition(".")[0] for key in model.state_dict()} | {"pooler"}
    ignored_keys = []
    refused_keys = []
    for key in sorted(unused_keys):
        name = key.removeprefix(f"{model.base_model_prefix}.")
        lies_inside = key.partition(".")[0] in children or name.partition(".")[0] in children
        if not lies_inside or may_go_unused(name):
            continue
        if is_ignored(spec.ignore_weights, name, key):
            ignored_keys.append(key)
        else:
            refused_keys.append(key)
    if refused_keys:
        raise InputError(
            f"{spec.name} holds {len(refused_keys)} tensors that its config.json leaves no place for, such as "
            f"{some(refused_keys)}. Give the settings that it was trained with as --model-args, or else "
            "--ignore-weights."
        )
    return ignored_keys


def _find_projection(model: Any, spec: EncoderSpec) -> torch.Tensor | None:
    """Return the weight of CLIP's projection: the whole model's, or the one that we saved beside its image tower."""
    layer = getattr(model, "visual_projection", None)
    if isinstance(layer, torch.nn.Linear) and layer.bias is None:
        return layer.weight
    saved = Path(spec.name) / PROJECTION_FILE
    return load_file(saved)[PROJECTION_KEY] if saved.is_file() else None


def _refuse_other_kinds(name: str, config: Any, vision_config: Any) -> None:
    if config.model_type == "vision-encoder-decoder":
        raise InputError(f"{name} is an encoder with a decoder. Save `model.encoder` alone, and give that folder.")
    is_listed_for_images = (
        type(config) in transformers.MODEL_FOR_IMAGE_MAPPING
        or type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    )
    has_image_settings = any(hasattr(vision_config, key) for key in ("num_channels", "image_size", "patch_size"))
    if not is_listed_for_images and not has_image_settings:
        raise InputError(f"{name} is a {config.model_type} model, which takes no images. Name a vision encoder.")
    if config.model_type == "perceiver":
        raise InputError(
            f"{name} is a Perceiver, whose latents are no features of places in an image. {FROM_MODULE_HINT}"
        )
    if hasattr(config, "num_queries") or hasattr(config, "num_detection_tokens"):
        raise InputError(f"{name} is a detector, with no one feature for an image. {FROM_MODULE_HINT}")


def _read_preprocessing(spec: EncoderSpec, vision_config: Any) -> Preprocessing:
    is_video = frames_per_clip(vision_config) > 1
    processor = _load_processor(spec, is_video=is_video)
    if processor is None and getattr(vision_config, "model_type", None) == "radio":  # it normalises its input itself
        return Preprocessing(mean=(0, 0, 0), std=(1, 1, 1)).with_image_size(vision_config.image_size)
    if processor is None:
        if spec.image_size is None or "mean" not in spec.normalisation or "std" not in spec.normalisation:
            raise InputError(
                f"{spec.name} has no readable preprocessor_config.json, so its normalisation is unknown. Save its "
                "image processor beside it with save_pretrained, or give --mean, --std and --image-size."
            )
        return Preprocessing()
    if hasattr(processor, "max_num_patches"):
        if spec.image_size is None:
            raise InputError(f"{spec.name} resizes each image to a shape of its own. Pass --image-size, such as 256.")
        return Preprocessing(interpolation="bilinear", mean=processor.image_mean, std=processor.image_std)
    image_size = spec.image_size or spec.model_args.get("image_size")
    return read_processor(processor, spec.name, image_size, is_video=is_video)


def _load_processor(spec: EncoderSpec, *, is_video: bool) -> Any:
    """Return the processor that is saved beside the model, or None."""
    auto_classes = [AutoImageProcessor, AutoVideoProcessor] if is_video else [AutoImageProcessor]
    for auto_class in auto_classes:
        with suppress(OSError, ValueError):
            return auto_class.from_pretrained(spec.name, revision=spec.revision, trust_remote_code=False)
    return None


def _model_class(config: Any, spec: EncoderSpec) -> Any:
    """Return the bare model's class, or that of a classifier which has weights of its own before its last layer."""
    bare_class = transformers.MODEL_MAPPING.get(type(config), None)
    if isinstance(bare_class, tuple):
        bare_class = bare_class[0]
    classifier_class = _saved_classifier_class(config)
    may_use_classifier = classifier_class is not None and not spec.with_text
    if may_use_classifier and (bare_class is None or _adds_weights(classifier_class, bare_class, config)):
        return classifier_class
    if bare_class is None:
        bare_class = transformers.MODEL_FOR_BACKBONE_MAPPING.get(type(config), None)
    if bare_class is None:
        raise InputError(
            f"transformers has no bare model for {spec.name}, a {config.model_type} model. {FROM_MODULE_HINT}"
        )
    return bare_class


def _saved_classifier_class(config: Any) -> Any:
    """Return the class of the classifier that the model was saved as, or None."""
    for name in config.architectures or ():
        if "Classification" in name:
            return getattr(transformers, name, None)
    return None


def _adds_weights(classifier_class: Any, bare_class: Any, config: Any) -> bool:
    """Return whether the classifier has, before its last layer, a norm or a pooler that the bare model lacks."""
    with torch.device("meta"):
        classifier = classifier_class._from_config(config)
        bare = bare_class._from_config(config)
    bare_names = {name for name, _ in bare.named_parameters()}
    for key, _ in classifier.named_parameters():
        name = key.removeprefix(f"{classifier.base_model_prefix}.")
        is_last_layer = "classifier" in name or name.startswith(("fc.", "head."))
        if name not in bare_names and not is_last_layer:
            return True
    return False
