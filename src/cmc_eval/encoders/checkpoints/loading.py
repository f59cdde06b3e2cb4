"""Builds the network that a checkpoint was trained as, and loads all of it or none."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.evidence import Evidence, evidence_in, refuse_unshown_settings
from cmc_eval.encoders.checkpoints.matching import Checkpoint, Match
from cmc_eval.encoders.request import Request, spelt
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info


def load_checkpoint(
    build: Callable[[Request], Backbone], request: Request, checkpoint: Checkpoint
) -> tuple[Backbone, dict[str, Any]]:
    """The backbone with the checkpoint's weights, and for the record, what was read and what was left."""
    backbone, settings, inferred = build(request), dict(request.model_args), list[Evidence]()
    match = checkpoint.nearest_match(backbone)
    # One setting at a time, as each changes what the next is read from. What the user stated stands.
    while new := [
        each
        for each in evidence_in(checkpoint, match, backbone, request.ignore_weights)
        if each.settings.keys() - settings.keys()
    ]:
        settings = new[0].settings | settings
        try:
            backbone = build(replace(request, model_args=settings))
        except InputError:  # this family has no such setting, so the difference is reported below
            break
        match = checkpoint.nearest_match(backbone)
        inferred.append(new[0])
    _refuse_differences(checkpoint, match, request.ignore_weights)
    refuse_unshown_settings(checkpoint, match, backbone, settings)
    weights = {name: tensor for name, tensor in match.weights.items() if name in match.layout}
    if broken := [match.names[name] for name, tensor in weights.items() if tensor.isnan().any()]:
        raise InputError(f"{checkpoint.path} has NaN in {some(broken)}. Use an earlier checkpoint.")
    backbone.load_weights(weights)
    unused = sorted(match.tensors.keys() - {match.names[name] for name in weights})
    ignored = [match.names[name] for name in match.dropped()]
    name = checkpoint.path.name
    findings = [info("checkpoint_loaded", f"Loaded {len(weights)} tensors from {name}, as with {match.flags}.")]
    if unused:
        findings.append(info("unused_weights", f"{name} has {len(unused)} unused keys: {some(unused, 12)}."))
    findings += [
        info("settings_inferred", f"{name} is read with --model-args {spelt(each.settings)}, as {each.reason}.")
        for each in inferred
    ]
    backbone.findings += findings
    backbone.ignored_weights += ignored
    return backbone, {"file": name, "key": match.key, "prefix": match.prefix, "unused_keys": unused}


def _refuse_differences(checkpoint: Checkpoint, match: Match, ignore: Sequence[str]) -> None:
    dropped, faults = [match.names[name] for name in match.dropped(ignore)], []
    if match.missing:
        faults.append(f"lacks {len(match.missing)} of the encoder's weights, such as {some(match.missing)}")
    for name in match.misshapen[:1]:
        shapes = (tuple(each[name].shape) for each in (match.weights, match.layout))
        faults.append("{} has shape {}, but the encoder's is {}".format(match.names[name], *shapes))
    if dropped:
        faults.append(f"holds {len(dropped)} tensors that the encoder has no place for, such as {some(dropped)}")
    if not faults:
        return
    fix = "Name the architecture that was trained with --encoder, and its settings with --model-args."
    patterns = {_unnumbered(name) for name in match.layout}
    if any("lora" in key.lower() for key in dropped):
        fix = "LoRA's scale is not in the file. Merge the adapter before saving, or give PEFT's folder as --weights."
    elif len(match.missing) > len(match.layout) / 2:
        fix = f"Its own keys are like {next(iter(match.tensors))}. Check --encoder (MoCo and DINO use timm's names)."
    elif any(_unnumbered(name) in patterns for name in match.dropped(ignore)):
        fix = f"It is of a deeper network. {fix}"
    elif len(faults) == 1 and dropped:
        fix += f" If they play no part in its features, give --ignore-weights '{_unnumbered(dropped[0])}'."
    raise InputError(f"{checkpoint.path} does not fit. At its nearest, {match.flags}: {'; '.join(faults)}. {fix}")


def _unnumbered(name: str) -> str:
    return re.sub(r"\.\d+\.", ".*.", name)
