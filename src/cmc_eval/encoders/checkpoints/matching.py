"""Finds an encoder's weights in a training checkpoint, and tells how they differ from the encoder's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.naming import is_ignored, is_spare, own_name
from cmc_eval.encoders.checkpoints.reading import Tensors, read_checkpoint, state_dicts
from cmc_eval.errors import InputError, unknown_name

# (evaluated, other): of two copies of a network, the one that DINO's and MoCo's authors evaluate.
_TWINS = (("teacher", "student"), ("encoder_q", "encoder_k"), ("base_encoder", "momentum_encoder"))


@dataclass(frozen=True)
class Match:
    """The tensors under one entry and prefix of a file, beside those that the encoder has."""

    key: str
    prefix: str
    tensors: Tensors
    layout: Tensors
    names: dict[str, str]  # the file's key for each tensor under the prefix, by the encoder's name for it

    @cached_property
    def weights(self) -> Tensors:
        weights = {name: self.tensors[key] for name, key in self.names.items()}
        if self.names.get("reg_token", "").endswith("register_tokens") and weights.keys() >= {"cls_token", "pos_embed"}:
            # DINOv2 gives its class token a position and its registers none, which timm's models cannot express.
            weights["cls_token"] = weights["cls_token"] + weights["pos_embed"][:, :1]
            weights["pos_embed"] = weights["pos_embed"][:, 1:]
        return weights

    @cached_property
    def missing(self) -> list[str]:
        # safetensors keeps one name of a tensor that several modules share.
        found = {tensor.data_ptr() for name, tensor in self.layout.items() if name in self.names}
        absent = (name for name, tensor in self.layout.items() if tensor.data_ptr() not in found)
        return [name for name in absent if not name.endswith("num_batches_tracked")]

    @cached_property
    def misshapen(self) -> list[str]:
        shared = (name for name in self.layout if name in self.names)
        return [name for name in shared if self.weights[name].shape != self.layout[name].shape]

    @property
    def flags(self) -> str:
        return " ".join([f"--weights-key {self.key}"] * bool(self.key) + [f"--strip-prefix {self.prefix!r}"])

    def dropped(self, ignore: Sequence[str] = ()) -> list[str]:
        """What lies inside the trained encoder and has no place in this one."""
        extra = ((name, key) for name, key in self.names.items() if name not in self.layout)
        return [name for name, key in extra if not (is_spare(name) or is_ignored(ignore, name, key))]


class Checkpoint:
    def __init__(self, path: Path, key: str | None, prefix: str | None) -> None:
        self.path, self.content = path, read_checkpoint(path)
        self._prefix = f"{prefix}." if prefix and not prefix.endswith(".") else prefix
        self._entries = dict(state_dicts(self.content))
        if not self._entries:
            raise InputError(f"{path} holds no named tensors. Save the model's state_dict.")
        if key is not None:
            if key not in self._entries:
                raise unknown_name(f"--weights-key of {path}:", key, [name or "''" for name in self._entries])
            self._entries = {key: self._entries[key]}

    def nearest_match(self, backbone: Backbone) -> Match:
        children = [name for name, _ in backbone.network.named_children()]
        matches = [
            Match(key, prefix, tensors, layout, _names(tensors, prefix, layout, children))
            for layout in backbone.key_layouts()
            for key, tensors in self._entries.items()
            for prefix in (_prefixes(tensors, layout, children) if self._prefix is None else [self._prefix])
        ]
        fewest = min(len(match.missing) for match in matches)
        nearest = {match.flags: match for match in reversed(matches) if len(match.missing) == fewest}
        for evaluated, other in _TWINS:
            if any(evaluated in flags for flags in nearest):
                nearest = {flags: match for flags, match in nearest.items() if other not in flags}
        if len(nearest) > 1 and fewest < len(matches[0].layout) / 2:
            listed = "; ".join(sorted(nearest))
            raise InputError(f"{self.path} holds {len(nearest)} copies of the encoder. Choose one: {listed}")
        return max(nearest.values(), key=lambda match: len(match.names))


def _names(tensors: Tensors, prefix: str, layout: Tensors, children: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for key in (key for key in tensors if key.startswith(prefix)):
        name = own_name(key.removeprefix(prefix), layout, children)
        names[name if name not in names else f"{name} (again, as {key})"] = key
    return names


def _prefixes(tensors: Tensors, layout: Tensors, children: Sequence[str]) -> list[str]:
    cuts = ((key[: dot.end()], key[dot.end() :]) for key in tensors for dot in re.finditer(r"\.", key))
    return ["", *sorted({start for start, rest in cuts if own_name(rest, layout, children) in layout})]
