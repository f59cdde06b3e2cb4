"""An architecture and its weights, which may be its own, a checkpoint's or an adapter's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.loading import load_checkpoint
from cmc_eval.encoders.checkpoints.matching import Checkpoint
from cmc_eval.encoders.families.peft_adapter import ADAPTER_CONFIG, merge_adapter
from cmc_eval.encoders.request import Request
from cmc_eval.encoders.sources import load_backbone
from cmc_eval.errors import InputError, some
from cmc_eval.findings import caveat


def assemble(
    request: Request, weights: Path | None, key: str | None, prefix: str | None
) -> tuple[Backbone, dict[str, Any]]:
    """The backbone, and for the record, what went into it."""
    checkpoint = None
    if weights is None:
        backbone = load_backbone(request)
    elif (weights / ADAPTER_CONFIG).is_file():
        if key is not None or prefix is not None:
            raise InputError("--weights-key and --strip-prefix do not apply to an adapter. Leave them out.")
        backbone = load_backbone(request)
        merge_adapter(backbone, str(weights), request)
    else:
        untrained = replace(request, pretrained=False)
        backbone, checkpoint = load_checkpoint(load_backbone, untrained, Checkpoint(weights, key, prefix))
    if ignored := backbone.ignored_weights:
        backbone.findings.append(
            caveat(
                "ignored_weights", f"{len(ignored)} of the encoder's tensors are left out as asked: {some(ignored)}."
            )
        )
    facts: dict[str, Any] = {"checkpoint": checkpoint, "adapter": backbone.adapter, "model_args": backbone.model_args}
    facts["ignored_weights"] = ignored
    return backbone, {"revision": backbone.revision, **{name: value for name, value in facts.items() if value}}
