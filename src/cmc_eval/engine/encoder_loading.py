"""Loads the encoder that a run names, and checks it against the run's dataset and options."""

import os
from typing import Any

from cmc_eval.core.options.groups import Options, PathLike
from cmc_eval.core.options.option import refuse
from cmc_eval.core.plugins import is_plugin, load_plugin
from cmc_eval.core.suite_spec import OPTIONS_OF_WEIGHTS
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.encoders.backbone import NoTextTowerError
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features.camera import require_camera
from cmc_eval.findings import report

EncoderSource = PathLike | FrozenEncoder


def load_encoder(
    source: EncoderSource, options: Options, encoder_class: type[FrozenEncoder] = FrozenEncoder
) -> FrozenEncoder:
    image_size = options.get("image_size")
    if isinstance(source, str) and is_plugin("encoders", source):
        source = _plugin_encoder(source)
    if isinstance(source, str | os.PathLike):
        stated: dict[str, Any] = {name: value for name, value in options.items() if name in OPTIONS_OF_WEIGHTS}
        return encoder_class.from_pretrained(source, image_size=image_size, seed=options.get("seed", 0), **stated)

    if not isinstance(source, FrozenEncoder):
        raise InputError(
            f"encoder: expected a name, a folder or a FrozenEncoder, got a {type(source).__name__}. "
            "Wrap a module with FrozenEncoder.from_module(module, layers=[...])."
        )
    if not isinstance(source, encoder_class):
        raise NoTextTowerError(
            f"The FrozenEncoder of {source.origin['id']} has no text tower. Give a CLIP or SigLIP model's name or "
            "folder, or an ImageTextEncoder."
        )
    refuse(options, OPTIONS_OF_WEIGHTS, "to a FrozenEncoder; give it to FrozenEncoder.from_pretrained")
    return source.with_image_size(image_size)


def check_encoder(encoder: FrozenEncoder, dataset: DatasetFacts, options: Options) -> None:
    """Refuse a camera that is missing or would go unused, and report what was found while the encoder was loaded."""
    if "normals" in encoder.views:
        require_camera(encoder.views, dataset, encoder.backbone.intrinsics)
    elif options.get("target") != "normals" and "normals" not in dataset.columns:
        refuse(options, ["intrinsics"], "where no normals are derived from depth")
    for finding in encoder.backbone.findings:
        report(finding)


def _plugin_encoder(name: str) -> FrozenEncoder:
    encoder = load_plugin("encoders", name)
    if not isinstance(encoder, FrozenEncoder):
        raise InputError(
            f"{name} gives a {type(encoder).__name__}, not a FrozenEncoder. Wrap a module with "
            "FrozenEncoder.from_module(module, layers=[...])."
        )
    if encoder.origin["id"].startswith("module:"):  # it has no better name than its class's
        encoder.origin = encoder.origin | {"id": name}
    return encoder
