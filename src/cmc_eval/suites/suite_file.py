"""Reads a suite file into its runs: each encoder on each dataset, with their options checked."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cmc_eval.core.plugins import installed_names, load_plugin
from cmc_eval.engine.run_options import check_options, options_of
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.suites.suite_values import RANDOM, ZERO_SHOT, known_options, read_dataset, read_encoder, read_options
from cmc_eval.suites.yaml_node import Node

_SECTIONS = ("encoders", "datasets", "options")


@dataclass(frozen=True)
class SuiteEntry:
    encoder: str
    dataset: str
    encoder_name: str
    dataset_name: str
    options: dict[str, object]

    @property
    def folder(self) -> Path:
        return Path(_folder_name(self.dataset_name), _folder_name(self.encoder_name))

    def __str__(self) -> str:
        return f"{self.encoder_name} on {self.dataset_name}"


@dataclass(frozen=True)
class _Listed:
    """An encoder or a dataset, as the file lists it."""

    node: Node
    source: str
    name: str
    options: dict[str, object]


def find_suite(name: str) -> Path:
    """Return the file of an installed suite, or else the path that `name` is."""
    if name not in installed_names("suites"):
        return Path(name)
    path = load_plugin("suites", name)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The installed suite {name!r} is a {type(path).__name__}, not the path of a suite file.")
    return Path(path)


def read_suite(file: Path) -> list[SuiteEntry]:
    root = Node.read(file, known_options())
    sections = root.mapping()
    for key, node in sections.items():
        if key in known_options():
            raise node.error(f"{key} is an option. Indent it under `options:`, an encoder or a dataset.")
        if key not in _SECTIONS:
            raise node.error(unknown_name("section", key, _SECTIONS))
    has_options = "options" in sections and not sections["options"].is_empty
    shared_options = read_options(sections["options"].mapping()) if has_options else {}
    encoders = _read_section(file, sections, "encoder")
    datasets = _read_section(file, sections, "dataset")
    return [_entry(encoder, dataset, shared_options) for dataset in datasets for encoder in encoders]


def _entry(encoder: _Listed, dataset: _Listed, shared_options: dict[str, object]) -> SuiteEntry:
    for key, value in encoder.options.items():
        if dataset.options.get(key, value) != value:
            raise dataset.node.error(f"{dataset.name} and {encoder.name} both set {key}, differently. Set it on one.")
    options = shared_options | encoder.options | dataset.options
    if options.get("protocol") != ZERO_SHOT:
        try:
            check_options("probe", {key: value for key, value in options.items() if key in options_of("probe")})
        except InputError as error:
            raise dataset.node.error(f"with {encoder.name}, {error}") from None
    return SuiteEntry(encoder.source, dataset.source, encoder.name, dataset.name, options)


def _read_section(file: Path, sections: Mapping[str, Node], kind: str) -> list[_Listed]:
    """`kind` is "encoder" or "dataset"."""
    nodes = sections[f"{kind}s"].items() if f"{kind}s" in sections else []
    if not nodes:
        raise InputError(f"{file} lists no {kind}s. Add `{kind}s:` and, below it, a `- NAME` for each.")
    by_folder: dict[str, _Listed] = {}
    for node in nodes:
        keys = node.mapping() if node.is_mapping else {kind: node}
        if kind not in keys:
            raise node.error(f"this entry names no {kind}. Begin it with `- {kind}: NAME`.")
        source = keys.pop(kind)
        given_name = keys.pop("name", None)
        options = read_options(keys)
        name = given_name.text() if given_name else _default_name(source.text(), options)
        folder = _folder_name(name).casefold()
        if folder in by_folder:
            raise node.error(f"two {kind}s are called {name!r}. Give each a `name:` of its own.")
        read_source = read_encoder if kind == "encoder" else read_dataset
        by_folder[folder] = _Listed(node, read_source(source), name, options)
    return list(by_folder.values())


def _default_name(source: str, options: Mapping[str, object]) -> str:
    """Not the whole path, so that a suite still finds its runs after its data has moved."""
    words = [
        "random" if source.startswith(RANDOM) else "",
        Path(source.removeprefix(RANDOM).replace("\\", "/")).name or source,
        Path(str(options.get("weights", ""))).stem,
        str(options.get("config", "")),
    ]
    return " ".join(word for word in words if word)


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:60] or "run"
