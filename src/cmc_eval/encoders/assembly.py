"""Puts an architecture together with its weights, which may be its own, a checkpoint's or an adapter's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.loading import load_checkpoint
from cmc_eval.encoders.checkpoints.matching import Checkpoint
from cmc_eval.encoders.families.peft_adapter import ADAPTER_CONFIG, merge_adapter
from cmc_eval.encoders.sources import load_backbone
from cmc_eval.encoders.spec import EncoderSpec
from cmc_eval.errors import InputError, some
from cmc_eval.findings import caveat


def assemble(
    spec: EncoderSpec, weights: Path | None, weights_key: str | None, strip_prefix: str | None
) -> tuple[Backbone, dict[str, Any]]:
    """Return the backbone, and what the record says went into it."""
    checkpoint_facts = None
    if weights is None:
        backbone = load_backbone(spec)
    elif (weights / ADAPTER_CONFIG).is_file():
        if weights_key is not None or strip_prefix is not None:
            raise InputError("--weights-key and --strip-prefix do not apply to an adapter. Leave them out.")
        backbone = load_backbone(spec)
        merge_adapter(backbone, str(weights), spec)
    else:
        checkpoint = Checkpoint(weights, weights_key, strip_prefix)
        backbone, checkpoint_facts = load_checkpoint(load_backbone, replace(spec, pretrained=False), checkpoint)

    origin: dict[str, Any] = {"revision": backbone.revision}
    if checkpoint_facts:
        origin["checkpoint"] = checkpoint_facts
    if backbone.adapter:
        origin["adapter"] = backbone.adapter
    if backbone.model_args:
        origin["model_args"] = backbone.model_args
    ignored = backbone.ignored_weights
    if ignored:
        origin["ignored_weights"] = ignored
        message = f"{len(ignored)} of the encoder's tensors are left out as asked: {some(ignored)}."
        backbone.findings.append(caveat("ignored_weights", message))
    return backbone, origin
