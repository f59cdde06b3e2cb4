"""The parts of a suite file that say what its data and its weights must be, and what others have published."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields

from cmc_eval.core.suite_spec import DataPins, EncoderPins, Fingerprints, PublishedScore
from cmc_eval.errors import unknown_name
from cmc_eval.suites.yaml_node import Node

_PUBLISHED_KEYS = [field.name for field in fields(PublishedScore)]
_USUAL_SPLITS = {"train": "train", "test": "test", **dict.fromkeys(("validation", "valid", "val"), "validation")}


def take_encoder_pins(keys: dict[str, Node]) -> EncoderPins:
    """Remove them from an entry's keys, and return them."""
    given = {field.name: keys.pop(field.name) for field in fields(EncoderPins) if field.name in keys}
    return EncoderPins(**{name: tuple(item.text().lower() for item in node.items()) for name, node in given.items()})


def take_data_pins(keys: dict[str, Node]) -> DataPins:
    """Remove them from an entry's keys, and return them."""
    sizes = {split: node.whole_number() for split, node in _by_split(keys.pop("sizes", None)).items()}
    return DataPins(
        sizes, _fingerprints(keys.pop("fingerprints", None)), _fingerprints(keys.pop("file_fingerprints", None))
    )


def read_published(node: Node) -> PublishedScore:
    keys = node.mapping()
    for key, value in keys.items():
        if key not in _PUBLISHED_KEYS:
            raise value.error(unknown_name("key of a published score", key, _PUBLISHED_KEYS))
    lacking = [key for key in _PUBLISHED_KEYS if key not in keys and key != "draws"]
    if lacking:
        raise node.error(f"this published score has no {lacking[0]}. Add it.")
    revision = keys["revision"].text().lower()
    if not re.fullmatch(r"[0-9a-f]{7,40}", revision):
        raise keys["revision"].error("expected the model's commit, or its first seven characters or more.")
    draws = keys["draws"].numbers() if "draws" in keys else []
    score = keys["score"].number()
    if not all(map(math.isfinite, [score, *draws])):
        raise node.error("a published score must be a finite number.")
    return PublishedScore(keys["encoder"].text(), revision, score, keys["source"].text(), tuple(draws))


def _by_split(node: Node | None) -> Mapping[str, Node]:
    if node is None:
        return {}
    by_name = node.mapping(of_names=True)
    return {_USUAL_SPLITS.get(name.lower(), name): value for name, value in by_name.items()}


def _fingerprints(node: Node | None) -> Fingerprints:
    fingerprints: dict[str, dict[str, str]] = {}
    for split, columns in _by_split(node).items():
        fingerprints[split] = {}
        for column, value in columns.mapping(of_names=True).items():
            if not re.fullmatch(r"[0-9a-f]+-[0-9a-f]+", value.text().lower()):
                raise value.error("this is no fingerprint. `cmc-eval make-benchmark` writes them.")
            fingerprints[split][column] = value.text().lower()
    return fingerprints
