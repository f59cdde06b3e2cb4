"""The values in a suite file: encoders, datasets and options. Paths start from the file's folder.

A suite file may come from anyone, so it can name only code that is built in or installed.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from cmc_eval.core.options.option import Option, parse_columns
from cmc_eval.core.plugins import Group, installed_names, is_reference
from cmc_eval.data.load import NAMES
from cmc_eval.engine.lookup import find_methods, find_scores, find_target
from cmc_eval.engine.run_options import options_of
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.text import read_lines
from cmc_eval.suites.yaml_node import Node

ZERO_SHOT = "zero-shot"
RANDOM = "random:"


def known_options() -> dict[str, Option]:
    return options_of("retrieve") | options_of("probe")


def read_encoder(node: Node) -> str:
    written = node.text()
    name = written.removeprefix(RANDOM)
    if name == "precomputed":
        return name
    if written in installed_names("encoders") and not _exists(_beside(node, written)):
        return written
    source = _local_path(node, name) or name
    return RANDOM + source if written.startswith(RANDOM) else source


def read_dataset(node: Node) -> str:
    name = node.text()
    if name in NAMES or (name in installed_names("datasets") and not _exists(_beside(node, name))):
        return name
    path = _local_path(node, name)
    if path is not None:
        return path
    if "/" in name:
        if os.path.isdir(_beside(node, name.partition("/")[0])):  # noqa: PTH112
            raise _missing(node, name)  # a mistyped folder, which must not be fetched from a stranger's Hub account
        return name
    if name.lower() not in NAMES:
        error = unknown_name("dataset", name, [*NAMES, *installed_names("datasets")])
        raise node.error(f"{error} Or give a folder that exists, or a Hub id.")
    return name.lower()


def read_options(nodes: Mapping[str, Node]) -> dict[str, object]:
    known = known_options()
    options = {}
    for key, node in nodes.items():
        if key not in known:
            raise node.error(unknown_name("option", key, known))
        if node.is_empty:
            raise node.error(f"{key} has no value. Give one, or remove the line.")
        options[key] = _read_value(key, known[key], node)
        try:
            _check_value(key, known[key], options[key])
        except InputError as error:
            raise node.error(error) from None
    return options


def _check_value(key: str, option: Option, value: object) -> None:
    option.checked(key, value)
    if key == "target":
        find_target(value)
    elif key == "protocol" and value != ZERO_SHOT:
        find_methods(value)
    elif key == "scores":
        find_scores(value)


def _read_value(key: str, option: Option, node: Node) -> object:
    by_key: dict[str, Callable[[Node], object]] = {
        "target": lambda node: _name_of_code(node, "targets"),
        "protocol": lambda node: _name_of_code(node, "methods"),
        "scores": lambda node: [_name_of_code(item, "scores") for item in node.items()],
        "device": _keyword,
        "mean": Node.numbers,
        "std": Node.numbers,
        "templates": _lines,
        "class_names": _lines,
        "layers": _layers,
        "group_pattern": Node.verbatim,
        "test_sets": _test_sets,
        "model_args": _model_args,
        "cache_dir": lambda node: _beside(node, node.text()),
    }
    if key in by_key:
        return by_key[key](node)
    if option.choices:
        return _keyword(node)
    if option.many:
        return node.numbers() if option.kind is float else [item.text() for item in node.items()]
    by_kind: dict[type, Callable[[Node], object]] = {
        int: Node.whole_number,
        float: Node.number,
        bool: Node.truth,
        Path: _existing_path,
        dict: _columns,
    }
    return by_kind.get(option.kind, Node.text)(node)


def _keyword(node: Node) -> str:
    return node.text().lower().replace("_", "-")


def _name_of_code(node: Node, group: Group) -> str:
    """Return an installed name as it is written, or else a built-in one. Neither can be a reference to import."""
    if node.text() in installed_names(group):
        return node.text()
    if ":" in node.text():
        raise _refusal_of_code(node, node.text())
    return _keyword(node)


def _refusal_of_code(node: Node, name: str) -> InputError:
    return node.error(
        f"{name} names code to import, which a suite file may not do. Install it under an entry point, and give that "
        "name."
    )


def _local_path(node: Node, name: str) -> str | None:
    """Return the absolute path that `name` means, or None for what may be an id on the Hub."""
    path = _beside(node, name)
    if _exists(path):
        return path
    if is_reference(name):
        raise _refusal_of_code(node, name)
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise _missing(node, name)
    return None


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a name that is too long


def _missing(node: Node, name: str) -> InputError:
    return node.error(f"{_beside(node, name)} does not exist. Paths start from the suite file's folder.")


def _beside(node: Node, name: str) -> str:
    written = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    return str(node.file.absolute().parent / written)


def _existing_path(node: Node) -> str:
    path = _beside(node, node.text())
    if not _exists(path):
        raise _missing(node, node.text())
    return path


def _lines(node: Node) -> list[str]:
    """Read a list, one template, or a file with an entry on each line."""
    if node.is_list:
        return [item.text() for item in node.items()]
    if "{" in node.text():
        return [node.text()]
    return read_lines(_existing_path(node))


def _test_sets(node: Node) -> dict[str, str]:
    if not node.is_mapping:
        raise node.error("expected lines of `name: dataset` below it.")
    return {name: read_dataset(dataset) for name, dataset in node.mapping().items()}


def _layers(node: Node) -> str:
    names = [item.text() for item in node.items()]
    return ",".join(name.lower() if name.lower() in ("all", "last") else name for name in names)


def _model_args(node: Node) -> str:
    """Return them as the command line takes them, from that form or from a mapping."""
    if not node.is_mapping:
        return node.text()
    settings = []
    for key, value in node.mapping().items():
        text = f"[{','.join(item.text() for item in value.items())}]" if value.is_list else value.text()
        settings.append(f"{key}={text}")
    return ",".join(settings)


def _columns(node: Node) -> dict[str, str | list[str]]:
    """Read a mapping, or `label=fine_label, image=img` as on the command line."""
    if not node.is_mapping:
        text = ",".join(item.text() for item in node.items())
        try:
            return parse_columns(text)
        except InputError:
            raise node.error("expected ROLE=NAME, such as label=fine_label, or lines of `role: name`.") from None
    columns: dict[str, str | list[str]] = {}
    for role, value in node.mapping().items():
        names = [item.text() for item in value.items()]
        if not names:
            raise value.error(f"{role} names no column. Give one, or remove the line.")
        columns[role] = names[0] if len(names) == 1 else names
    return columns
