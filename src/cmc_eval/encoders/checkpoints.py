"""Finds an encoder's weights in a user's own training checkpoint."""

import argparse
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.errors import InputError, some, unknown_name

logger = logging.getLogger(__name__)

# (evaluated, other): of two copies of a network, the one that DINO's and MoCo's authors evaluate.
_TWINS = (("teacher", "student"), ("encoder_q", "encoder_k"), ("base_encoder", "momentum_encoder"))
_Tensors = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class _Match:
    key: str
    prefix: str
    tensors: _Tensors
    layout: _Tensors

    @property
    def missing(self) -> list[str]:
        needed = (name for name in self.layout if not name.endswith("num_batches_tracked"))
        return [name for name in needed if self.prefix + name not in self.tensors]

    @property
    def flags(self) -> str:
        return " ".join([f"--weights-key {self.key}"] * bool(self.key) + [f"--strip-prefix {self.prefix!r}"])


def read_checkpoint(path: Path) -> Any:
    """The file's tensors and plain values. No code in it runs."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist. Give a .safetensors or PyTorch file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise anything
        if foreign := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise InputError(
                f"{path} is damaged or holds the Python object {foreign[1]}, and loading that could run code. "
                "If you trust the file, save its state_dict alone and use that."
            ) from error
        raise InputError(f"{path} is not a whole PyTorch checkpoint. Download or copy it again.") from error


def load_checkpoint(backbone: Backbone, path: Path, key: str | None, prefix: str | None) -> dict[str, Any]:
    """Load every weight of the backbone from `path`; returns where they were found, for the record."""
    match = _locate(backbone, path, key, prefix)
    weights = {
        name: match.tensors[match.prefix + name] for name in match.layout if match.prefix + name in match.tensors
    }
    for name, tensor in weights.items():
        if tensor.shape != match.layout[name].shape:
            raise InputError(
                f"{path}: {match.prefix}{name} has shape {tuple(tensor.shape)}, but the encoder's is "
                f"{tuple(match.layout[name].shape)}. Name the architecture that was trained with --encoder."
            )
    unused = sorted(match.tensors.keys() - {match.prefix + name for name in weights})
    _refuse_deeper_network(match, unused, path)
    backbone.load_weights(weights)
    logger.warning("Loaded %d tensors from %s, as with %s.", len(weights), path, match.flags)
    if unused:
        logger.warning("%d unused keys: %s", len(unused), some(unused, 12))
    return {"file": path.name, "key": match.key, "prefix": match.prefix, "unused_keys": unused}


def _state_dicts(content: Any, key: str = "") -> Iterator[tuple[str, _Tensors]]:
    if not isinstance(content, Mapping):
        return
    named = {name: value for name, value in content.items() if isinstance(name, str)}
    if tensors := {name: value for name, value in named.items() if torch.is_tensor(value)}:
        yield key, tensors
    if key.count(".") < 3:
        for name, value in named.items():
            yield from _state_dicts(value, f"{key}.{name}" if key else name)


def _locate(backbone: Backbone, path: Path, key: str | None, prefix: str | None) -> _Match:
    found = dict(_state_dicts(read_checkpoint(path)))
    if not found:
        raise InputError(f"{path} holds no named tensors. Save the model's state_dict.")
    if key is not None:
        if key not in found:
            raise unknown_name(f"--weights-key of {path}:", key, [name or "''" for name in found])
        found = {key: found[key]}
    if prefix and not prefix.endswith("."):
        prefix += "."
    layouts = backbone.key_layouts()
    matches = [
        _Match(name, start, tensors, layout)
        for name, tensors in found.items()
        for start in (_prefixes(tensors, layouts) if prefix is None else [prefix])
        for layout in layouts
    ]
    whole = {(match.key, match.prefix): match for match in reversed(matches) if not match.missing}
    if not whole:
        nearest = min(matches, key=lambda match: len(match.missing))
        raise InputError(
            f"{path} lacks {len(nearest.missing)} of the encoder's weights, such as "
            f"{nearest.prefix}{nearest.missing[0]}; its own keys are like {next(iter(nearest.tensors))}. "
            "Check --encoder (MoCo and DINO use timm's names), --weights-key and --strip-prefix."
        )
    options = sorted(whole.values(), key=lambda match: match.flags)
    for evaluated, other in _TWINS:
        if any(evaluated in match.flags for match in options):
            options = [match for match in options if other not in match.flags]
    if len(options) > 1:
        listed = "; ".join(match.flags for match in options)
        raise InputError(f"{path} holds {len(options)} copies of the encoder. Choose one: {listed}")
    return options[0]


def _prefixes(tensors: _Tensors, layouts: list[_Tensors]) -> list[str]:
    names = {name for layout in layouts for name in layout}
    starts = {key[: dot.end()] for key in tensors for dot in re.finditer(r"\.", key) if key[dot.end() :] in names}
    return ["", *sorted(starts)]


def _refuse_deeper_network(match: _Match, unused: list[str], path: Path) -> None:
    """ResNet-34's checkpoint holds every key of ResNet-18, so matching keys alone would pass it."""
    patterns = {re.sub(r"\.\d+\.", ".#.", name) for name in match.layout}
    for key in unused:
        if key.startswith(match.prefix) and re.sub(r"\.\d+\.", ".#.", key.removeprefix(match.prefix)) in patterns:
            raise InputError(
                f"{path} is of a deeper network: the encoder has no {key}. "
                "Name the architecture that was trained with --encoder."
            )
