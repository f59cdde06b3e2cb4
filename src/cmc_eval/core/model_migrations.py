"""Brings the configs of probes and encoders that earlier releases saved up to today's format, as they are opened."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

Stored = dict[str, Any]

# fx, fy, cx, cy, width and height of NYU-Depth-V2's camera, which format 1 assumed where none was stated.
_ASSUMED_CAMERA = (518.8579 / 640, 519.4696 / 480, 325.5824 / 640, 253.7362 / 480, 1, 1)


class EncoderTraits(NamedTuple):
    """What a probe's config may leave unsaid about its encoder, and only the loaded encoder shows."""

    library: str
    layers: Sequence[str]  # shallow to deep
    class_token_layers: Collection[str]
    pools_by_attention: bool
    views: Sequence[str]
    states_camera: bool


def migrate_frozen_encoder(description: Stored) -> Stored:
    """Return the `frozen_encoder` entry of a probe's config, with all that is needed to load that encoder."""
    return {"has_text_tower": False} | description


def migrate_probe_config(config: Stored, encoder: EncoderTraits) -> Stored:
    """Return a probe's config with the poolings and the camera that it was trained with."""
    description = config["frozen_encoder"]
    if "default_poolings" not in description:
        description = description | {"default_poolings": _poolings_of_format_1(encoder)}
    camera = config.get("intrinsics")
    if "normals" in encoder.views and not camera and not encoder.states_camera:
        camera = list(_ASSUMED_CAMERA)
    return config | {"frozen_encoder": description, "intrinsics": camera}


def migrate_pretraining_settings(settings: Stored) -> Stored:
    """Return the `pretraining` entry of a CMC encoder's config, with the settings that format 1 could not vary."""
    return {"optimizer": "sgd", "warmup": 0.0, "frame_scale": 1.0} | settings


def _poolings_of_format_1(encoder: EncoderTraits) -> dict[str, str]:
    """Return each layer's default pooling in format 1: its class token, whether that was trained or not."""
    poolings = {}
    for layer in encoder.layers:
        # Format 1 did not see the class tokens of transformers' hierarchical models, such as CvT.
        was_read_as_map = encoder.library == "transformers" and not layer.startswith("block")
        if layer in encoder.class_token_layers and not was_read_as_map:
            poolings[layer] = "cls"
        else:
            poolings[layer] = "mean"
    if encoder.pools_by_attention:
        poolings[encoder.layers[-1]] = "attention"
    return poolings
