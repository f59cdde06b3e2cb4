"""Reads a suite file into its runs: each encoder on each dataset, with their options checked."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cmc_eval.core.options.option import Option
from cmc_eval.data.load import NAMES
from cmc_eval.engine.choice import check_options, options_of
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.text import read_lines
from cmc_eval.suites.suite_yaml import Node

_SECTIONS = ("encoders", "datasets", "options")
ZERO_SHOT = "zero-shot"
_RANDOM = "random:"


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
class _Item:
    node: Node
    source: str
    name: str
    options: dict[str, object]


def read_suite(file: Path) -> list[SuiteEntry]:
    root = Node.read(file, _known_options())
    sections = root.mapping()
    for key, node in sections.items():
        if key in _known_options():
            raise node.error(f"{key} is an option. Indent it under `options:`, an encoder or a dataset.")
        if key not in _SECTIONS:
            raise node.error(unknown_name("section", key, _SECTIONS))
    has_options = "options" in sections and not sections["options"].is_empty
    shared = _options(sections["options"].mapping()) if has_options else {}
    encoders, datasets = (list(_items(root, sections, kind)) for kind in ("encoder", "dataset"))
    return [_entry(encoder, dataset, shared) for dataset in datasets for encoder in encoders]


def _entry(encoder: _Item, dataset: _Item, shared: dict[str, object]) -> SuiteEntry:
    for key, value in encoder.options.items():
        if dataset.options.get(key, value) != value:
            raise dataset.node.error(f"{dataset.name} and {encoder.name} both set {key}, differently. Set it on one.")
    options = shared | encoder.options | dataset.options
    if options.get("protocol") != ZERO_SHOT:
        try:
            check_options("probe", {key: value for key, value in options.items() if key in options_of("probe")})
        except InputError as error:
            raise dataset.node.error(f"with {encoder.name}, {error}") from None
    return SuiteEntry(encoder.source, dataset.source, encoder.name, dataset.name, options)


def _items(root: Node, sections: dict[str, Node], kind: str) -> Iterator[_Item]:
    listed = sections[f"{kind}s"].items() if f"{kind}s" in sections else []
    if not listed:
        raise InputError(f"{root.file} lists no {kind}s. Add `{kind}s:` and, below it, a `- NAME` for each.")
    taken = set()
    for node in listed:
        keys = node.mapping() if node.is_mapping else {kind: node}
        if kind not in keys:
            raise node.error(f"this entry names no {kind}. Begin it with `- {kind}: NAME`.")
        source, given_name = keys.pop(kind), keys.pop("name", None)
        options = _options(keys)
        name = given_name.text() if given_name else _default_name(source.text(), options)
        if (folder := _folder_name(name).casefold()) in taken:
            raise node.error(f"two {kind}s are called {name!r}. Give each a `name:` of its own.")
        taken.add(folder)
        yield _Item(node, _encoder(source) if kind == "encoder" else _dataset(source), name, options)


def _default_name(source: str, options: dict[str, object]) -> str:
    """Not the whole path, so that a suite still finds its runs after its data has moved."""
    last_part = Path(source.removeprefix(_RANDOM).replace("\\", "/")).name or source
    details = [Path(str(options.get("weights", ""))).stem, str(options.get("config", ""))]
    return " ".join(filter(None, ["random" * source.startswith(_RANDOM), last_part, *details]))


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:60] or "run"


def _encoder(node: Node) -> str:
    if (name := node.text().removeprefix(_RANDOM)) == "precomputed":
        return name
    return _RANDOM * node.text().startswith(_RANDOM) + (_local(node, name) or name)


def _dataset(node: Node) -> str:
    name = node.text()
    if name in NAMES:
        return name
    if local := _local(node, name):
        return local
    if "/" in name and os.path.isdir(_beside(node, name.partition("/")[0])):  # noqa: PTH112
        raise _missing(node, name)  # a mistyped folder, which must not be fetched from a stranger's Hub account
    if name.lower() not in NAMES and "/" not in name:
        raise node.error(f"{unknown_name('dataset', name, NAMES)} Or give a folder that exists, or a Hub id.")
    return name if "/" in name else name.lower()


def _local(node: Node, name: str) -> str | None:
    """None for what may be an id on the Hub."""
    path = _beside(node, name)
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return path
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise _missing(node, name)
    return None


def _missing(node: Node, name: str) -> InputError:
    return node.error(f"{_beside(node, name)} does not exist. Paths start from the suite file's folder.")


def _beside(node: Node, name: str) -> str:
    written = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    return str(node.file.absolute().parent / written)


def _known_options() -> dict[str, Option]:
    return options_of("retrieve") | options_of("probe")


def _options(nodes: dict[str, Node]) -> dict[str, object]:
    options, known = {}, _known_options()
    for key, node in nodes.items():
        if key not in known:
            raise node.error(unknown_name("option", key, known))
        if node.is_empty:
            raise node.error(f"{key} has no value. Give one, or remove the line.")
        options[key] = _value(key, known[key], node)
        try:
            if (key, options[key]) != ("protocol", ZERO_SHOT):
                known[key].checked(key, options[key])
        except InputError as error:
            raise node.error(error) from None
    return options


def _value(key: str, option: Option, node: Node) -> object:
    if option.choices or key == "device":
        return node.text().lower().replace("_", "-")
    if option.many:
        return (
            node.numbers() if option.kind is float or key in ("mean", "std") else [item.text() for item in node.items()]
        )
    by_name = {
        "templates": _lines,
        "class_names": _lines,
        "layers": _layers,
        "group_pattern": Node.verbatim,
        "test_sets": _test_sets,
        "model_args": _model_args,
        "cache_dir": lambda it: _beside(it, it.text()),
    }
    by_kind = {int: Node.whole_number, float: Node.number, bool: Node.truth, Path: _existing_path, dict: _columns}
    return (by_name.get(key) or by_kind.get(option.kind, Node.text))(node)  # type: ignore[operator]


def _existing_path(node: Node) -> str:
    path = _beside(node, node.text())
    if not os.path.exists(path):  # noqa: PTH110
        raise _missing(node, node.text())
    return path


def _lines(node: Node) -> list[str]:
    """A list, one template, or a file with an entry per line."""
    if node.is_list:
        return [item.text() for item in node.items()]
    if "{" in node.text():
        return [node.text()]
    return read_lines(_existing_path(node))


def _test_sets(node: Node) -> dict[str, str]:
    if not node.is_mapping:
        raise node.error("expected lines of `name: dataset` below it.")
    return {name: _dataset(each) for name, each in node.mapping().items()}


def _layers(node: Node) -> str:
    names = [item.text() for item in node.items()]
    return ",".join(name.lower() if name.lower() in ("all", "last") else name for name in names)


def _model_args(node: Node) -> str:
    """As on the command line, from that or from a mapping."""
    if not node.is_mapping:
        return node.text()
    values = {
        key: f"[{','.join(map(Node.text, each.items()))}]" if each.is_list else each.text()
        for key, each in node.mapping().items()
    }
    return ",".join(f"{key}={value}" for key, value in values.items())


def _columns(node: Node) -> dict[str, str | list[str]]:
    """A mapping, or `label=fine_label, image=img` as on the command line."""
    columns: dict[str, list[str]] = {}
    if node.is_mapping:
        for role, names in node.mapping().items():
            if not names.items():
                raise names.error(f"{role} names no column. Give one, or remove the line.")
            columns[role] = [item.text() for item in names.items()]
    else:
        for item in node.items():
            role, _, name = map(str.strip, item.text().partition("="))
            if not (role and name):
                raise node.error("expected ROLE=NAME, such as label=fine_label, or lines of `role: name`.")
            columns.setdefault(role, []).append(name)
    return {role: names[0] if len(names) == 1 else names for role, names in columns.items()}
