"""What an encoder's library is asked to load, and the settings that no shape shows."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, explained

_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass(frozen=True)
class Request:
    name: str
    pretrained: bool = True
    revision: str | None = None
    image_size: int | None = None
    views: Sequence[str] | None = None
    model_args: Mapping[str, Any] = field(default_factory=dict)
    ignore_weights: Sequence[str] = ()
    preprocessing: Preprocessing | None = None  # that of a folder which we saved
    colours: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # the `mean` and `std` that were stated
    with_text: bool = False


def read_model_args(given: str | Sequence[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """As JSON values, from a dict or from text such as `num_heads=12,depths=[2,2]`."""
    if isinstance(given, Sequence):
        text = given if isinstance(given, str) else ",".join(map(str, given))
        pairs = [part.partition("=") for part in re.split(r",(?![^\[(]*[\])])", text)]
        if not all(key.strip().isidentifier() and value.strip() for key, _, value in pairs):
            raise InputError(f"--model-args: expected K=V,..., such as num_heads=12,qk_norm=true, got {text!r:.80}.")
        given = {key.strip(): _value(value.strip()) for key, _, value in pairs}
        if len(given) < len(pairs):
            raise InputError("--model-args gives a setting twice. Keep one.")
    with explained("model_args cannot be recorded", "Give numbers, text, True, False or lists of them."):
        return dict(json.loads(json.dumps(dict(given or {}), allow_nan=False, default=lambda value: value.tolist())))


def spelt(model_args: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={str(value).replace(' ', '')}" for key, value in model_args.items())


def _value(text: str) -> object:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
