"""Builds the network that a checkpoint was trained as, and loads all of it or none."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.evidence import InferredSettings, infer_settings, refuse_unshown_settings
from cmc_eval.encoders.checkpoints.matching import Checkpoint, WeightMatch
from cmc_eval.encoders.layer_classes import SWIGLU_SETTINGS
from cmc_eval.encoders.spec import EncoderSpec, format_model_args
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info

BuildBackbone = Callable[[EncoderSpec], Backbone]


def load_checkpoint(build: BuildBackbone, spec: EncoderSpec, checkpoint: Checkpoint) -> tuple[Backbone, dict[str, Any]]:
    """Return the backbone with the checkpoint's weights, and for the record, what was read and what was left."""
    backbone, match, inferred = _build_as_trained(build, spec, checkpoint)
    weights = {name: tensor for name, tensor in match.weights.items() if name in match.expected}
    keys_with_nan = [match.file_keys[name] for name, tensor in weights.items() if tensor.isnan().any()]
    if keys_with_nan:
        raise InputError(f"{checkpoint.path} has NaN in {some(keys_with_nan)}. Use an earlier checkpoint.")
    backbone.load_weights(weights)
    projection_keys = backbone.load_projection(match.file_tensors)
    backbone.ignored_weights += [match.file_keys[name] for name in match.dropped()]

    file_name = checkpoint.path.name
    used_keys = {*projection_keys, *(match.file_keys[name] for name in weights)}
    unused_keys = sorted(match.file_tensors.keys() - used_keys)
    message = f"Loaded {len(weights)} tensors from {file_name}, as with {match.flags}."
    backbone.findings.append(info("checkpoint_loaded", message))
    if unused_keys:
        message = f"{file_name} has {len(unused_keys)} unused keys: {some(unused_keys, 12)}."
        backbone.findings.append(info("unused_weights", message))
    for model_args, reason in inferred:
        message = f"{file_name} is read with --model-args {format_model_args(model_args)}, as {reason}."
        backbone.findings.append(info("settings_inferred", message))
    return backbone, {"file": file_name, "key": match.key, "prefix": match.prefix, "unused_keys": unused_keys}


def _build_as_trained(
    build: BuildBackbone, spec: EncoderSpec, checkpoint: Checkpoint
) -> tuple[Backbone, WeightMatch, list[InferredSettings]]:
    """Return a backbone that the checkpoint fits, where its weights are, and the settings that were worked out."""
    model_args = dict(spec.model_args)
    inferred = []
    backbone = build(spec)
    match = checkpoint.nearest_match(backbone)
    # One setting at a time, as each changes what the next is read from.
    while True:
        settings = _first_new(infer_settings(checkpoint, match, backbone, spec.ignore_weights), model_args)
        if settings is None:
            break
        model_args = settings.model_args | model_args  # what the user stated stands
        try:
            backbone = build(replace(spec, model_args=model_args))
        except InputError:  # this family has no such setting, so the difference is reported below
            break
        match = checkpoint.nearest_match(backbone)
        inferred.append(settings)
    _refuse_differences(checkpoint, match, spec.ignore_weights)
    refuse_unshown_settings(checkpoint, match, backbone, model_args)
    return backbone, match, inferred


def _first_new(candidates: Iterable[InferredSettings], model_args: Mapping[str, Any]) -> InferredSettings | None:
    """Return the first of `candidates` that has a setting which `model_args` lacks."""
    for candidate in candidates:
        if any(key not in model_args for key in candidate.model_args):
            return candidate
    return None


def _refuse_differences(checkpoint: Checkpoint, match: WeightMatch, ignore: Sequence[str]) -> None:
    dropped_names = match.dropped(ignore)
    dropped_keys = [match.file_keys[name] for name in dropped_names]
    faults = []
    if match.missing:
        faults.append(f"lacks {len(match.missing)} of the encoder's weights, such as {some(match.missing)}")
    if match.misshapen:
        name = match.misshapen[0]
        file_shape = tuple(match.weights[name].shape)
        encoder_shape = tuple(match.expected[name].shape)
        faults.append(f"{match.file_keys[name]} has shape {file_shape}, but the encoder's is {encoder_shape}")
    if dropped_keys:
        faults.append(
            f"holds {len(dropped_keys)} tensors that the encoder has no place for, such as {some(dropped_keys)}"
        )
    if faults:
        fix = _likely_fix(match, dropped_names)
        raise InputError(f"{checkpoint.path} does not fit. At its nearest, {match.flags}: {'; '.join(faults)}. {fix}")


def _likely_fix(match: WeightMatch, dropped_names: Sequence[str]) -> str:
    dropped_keys = [match.file_keys[name] for name in dropped_names]
    if any("lora" in key.lower() for key in dropped_keys):
        return "LoRA's scale is not in the file. Merge the adapter before saving, or give PEFT's folder as --weights."
    if len(match.missing) > len(match.expected) / 2:
        first_key = next(iter(match.file_tensors))
        return f"Its own keys are like {first_key}. Check --encoder (MoCo and DINO use timm's names)."

    fix = "Name the architecture that was trained with --encoder, and its settings with --model-args."
    if any(name.endswith("mlp.fc2.weight") for name in match.misshapen):
        return f"{fix} Gated MLPs, as in pathology's large models, need {SWIGLU_SETTINGS} and their mlp_ratio."
    expected_patterns = {_without_numbers(name) for name in match.expected}
    if any(_without_numbers(name) in expected_patterns for name in dropped_names):
        return f"It is of a deeper network. {fix}"
    if not match.missing and not match.misshapen:
        pattern = _without_numbers(dropped_keys[0])
        return f"{fix} If they play no part in its features, give --ignore-weights '{pattern}'."
    return fix


def _without_numbers(name: str) -> str:
    """Return a glob for the same tensor in every block."""
    return re.sub(r"\.\d+\.", ".*.", name)
