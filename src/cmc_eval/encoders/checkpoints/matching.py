"""Finds an encoder's weights in a training checkpoint, and tells how they differ from the encoder's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.naming import is_ignored, may_go_unused, name_in_encoder
from cmc_eval.encoders.checkpoints.reading import Tensors, read_checkpoint, state_dicts
from cmc_eval.errors import InputError, unknown_name

# (evaluated, other): of two copies of a network, the one that DINO's and MoCo's authors evaluate.
_TWINS = (("teacher", "student"), ("encoder_q", "encoder_k"), ("base_encoder", "momentum_encoder"))


@dataclass(frozen=True)
class WeightMatch:
    """The tensors under one entry and prefix of a file, beside those that the encoder has.

    A tensor has a *key* in the file and a *name* in the encoder.
    """

    key: str  # of the entry
    prefix: str
    file_tensors: Tensors  # all of the entry's, by key
    expected: Tensors  # the encoder's, by name
    file_keys: dict[str, str]  # the key of each tensor under the prefix, by name

    @property
    def has_dinov2_registers(self) -> bool:
        return self.file_keys.get("reg_token", "").endswith("register_tokens")

    @cached_property
    def weights(self) -> Tensors:
        """The file's tensors under the prefix, by name."""
        weights = {name: self.file_tensors[key] for name, key in self.file_keys.items()}
        if self.has_dinov2_registers and "cls_token" in weights and "pos_embed" in weights:
            # DINOv2 gives its class token a position and its registers none, which timm's models cannot express.
            weights["cls_token"] = weights["cls_token"] + weights["pos_embed"][:, :1]
            weights["pos_embed"] = weights["pos_embed"][:, 1:]
        return weights

    @cached_property
    def missing(self) -> list[str]:
        """The names of the encoder's tensors that the file lacks."""
        # By address, because safetensors keeps one name of a tensor that several modules share.
        supplied = {tensor.data_ptr() for name, tensor in self.expected.items() if name in self.file_keys}
        missing = []
        for name, tensor in self.expected.items():
            if tensor.data_ptr() not in supplied and not name.endswith("num_batches_tracked"):
                missing.append(name)
        return missing

    @cached_property
    def misshapen(self) -> list[str]:
        """The names of the tensors that both have, in different shapes."""
        shared_names = [name for name in self.expected if name in self.file_keys]
        return [name for name in shared_names if self.weights[name].shape != self.expected[name].shape]

    @property
    def flags(self) -> str:
        """The flags that would choose this match."""
        prefix_flag = f"--strip-prefix {self.prefix!r}"
        if self.key:
            return f"--weights-key {self.key} {prefix_flag}"
        return prefix_flag

    def dropped(self, ignore: Sequence[str] = ()) -> list[str]:
        """Return the names of the tensors that lie inside the trained encoder and have no place in this one."""
        dropped = []
        for name, key in self.file_keys.items():
            if name not in self.expected and not may_go_unused(name) and not is_ignored(ignore, name, key):
                dropped.append(name)
        return dropped


class Checkpoint:
    """A checkpoint file, with the entry and the prefix where the user has said that the encoder is."""

    def __init__(self, path: Path, key: str | None, prefix: str | None) -> None:
        self.path = path
        self.content = read_checkpoint(path)
        if prefix and not prefix.endswith("."):
            prefix += "."
        self._prefix = prefix
        self._entries = dict(state_dicts(self.content))
        if not self._entries:
            raise InputError(f"{path} holds no named tensors. Save the model's state_dict.")
        if key is not None:
            if key not in self._entries:
                raise unknown_name(f"--weights-key of {path}:", key, [name or "''" for name in self._entries])
            self._entries = {key: self._entries[key]}

    def nearest_match(self, backbone: Backbone) -> WeightMatch:
        """Return the entry and prefix under which the fewest of the backbone's tensors are missing."""
        matches = self._all_matches(backbone)
        fewest_missing = min(len(match.missing) for match in matches)
        # In reverse, so that of two with the same flags the earlier one stays.
        nearest = {match.flags: match for match in reversed(matches) if len(match.missing) == fewest_missing}
        for evaluated, other in _TWINS:
            if any(evaluated in flags for flags in nearest):
                nearest = {flags: match for flags, match in nearest.items() if other not in flags}
        holds_most_weights = fewest_missing < len(matches[0].expected) / 2
        if len(nearest) > 1 and holds_most_weights:
            choices = "; ".join(sorted(nearest))
            raise InputError(f"{self.path} holds {len(nearest)} copies of the encoder. Choose one: {choices}")
        return max(nearest.values(), key=lambda match: len(match.file_keys))

    def _all_matches(self, backbone: Backbone) -> list[WeightMatch]:
        children = [name for name, _ in backbone.network.named_children()]
        matches = []
        for expected in backbone.key_layouts():
            for entry_key, tensors in self._entries.items():
                prefixes = _possible_prefixes(tensors, expected, children) if self._prefix is None else [self._prefix]
                for prefix in prefixes:
                    file_keys = _keys_by_name(tensors, prefix, expected, children)
                    matches.append(WeightMatch(entry_key, prefix, tensors, expected, file_keys))
        return matches


def _keys_by_name(tensors: Tensors, prefix: str, expected: Tensors, children: Sequence[str]) -> dict[str, str]:
    file_keys: dict[str, str] = {}
    for key in tensors:
        if not key.startswith(prefix):
            continue
        name = name_in_encoder(key.removeprefix(prefix), expected, children)
        if name in file_keys:
            name = f"{name} (again, as {key})"
        file_keys[name] = key
    return file_keys


def _possible_prefixes(tensors: Tensors, expected: Tensors, children: Sequence[str]) -> list[str]:
    """Return the empty prefix, and each one that stands before some tensor of the encoder."""
    prefixes = set()
    for key in tensors:
        for dot in re.finditer(r"\.", key):
            if name_in_encoder(key[dot.end() :], expected, children) in expected:
                prefixes.add(key[: dot.end()])
    return ["", *sorted(prefixes)]
