"""Which encoder to load, and the settings that no shape shows."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cmc_eval.encoders.layer_classes import name_of_layer
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, explained

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[(]*[\])])")

OPEN_CLIP = "open_clip:"
OPEN_CLIP_CONFIG = "open_clip_config.json"


@dataclass(frozen=True)
class EncoderSpec:
    """What a family's loader is asked to build."""

    name: str
    pretrained: bool = True
    revision: str | None = None
    image_size: int | None = None
    views: Sequence[str] | None = None
    model_args: Mapping[str, Any] = field(default_factory=dict)
    ignore_weights: Sequence[str] = ()
    preprocessing: Preprocessing | None = None  # that of a folder which we saved
    normalisation: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # `mean` and `std`, where stated
    with_text: bool = False


def read_model_args(model_args: str | Sequence[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the settings as JSON values, from a dict or from text such as `num_heads=12,depths=[2,2]`."""
    if isinstance(model_args, str):
        model_args = _parse_model_args(model_args)
    elif isinstance(model_args, Sequence):
        model_args = _parse_model_args(",".join(map(str, model_args)))
    with explained(
        "model_args cannot be recorded", "Give numbers, text, True, False, lists, or layers of timm or torch."
    ):
        as_json = json.dumps(dict(model_args or {}), allow_nan=False, default=_as_json_value)
        return dict(json.loads(as_json))


def format_model_args(model_args: Mapping[str, Any]) -> str:
    """Return the settings as `--model-args` takes them."""
    return ",".join(f"{key}={str(value).replace(' ', '')}" for key, value in model_args.items())


def _as_json_value(value: Any) -> object:
    if callable(value):
        name = name_of_layer(value)
        if name is None:
            raise TypeError(f"{value!r:.60} has no name in timm.layers or torch.nn")
        return name
    return value.tolist()


def _parse_model_args(text: str) -> dict[str, object]:
    settings = _COMMA_OUTSIDE_BRACKETS.split(text)
    model_args = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if not key.strip().isidentifier() or not value.strip():
            raise InputError(f"--model-args: expected K=V,..., such as num_heads=12,qk_norm=true, got {text!r:.80}.")
        model_args[key.strip()] = _parse_value(value.strip())
    if len(model_args) < len(settings):
        raise InputError("--model-args gives a setting twice. Keep one.")
    return model_args


def _parse_value(text: str) -> object:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
