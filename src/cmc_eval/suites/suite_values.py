"""The values in a suite file: encoders, datasets and options. Paths start from the file's folder.

A suite file may come from anyone, so it can name only code that is built in or installed.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from cmc_eval.core.options.option import Option, parse_columns
from cmc_eval.core.plugins import Group, installed_names, is_reference
from cmc_eval.core.suite_spec import ZERO_SHOT
from cmc_eval.core.typed_paths import RANDOM, TypedPath
from cmc_eval.data.load import NAMES
from cmc_eval.engine.lookup import find_methods, find_scores, find_target
from cmc_eval.engine.run_options import known_options
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.methods.prompts import read_entries
from cmc_eval.report.run_folder import STAMP
from cmc_eval.suites.yaml_node import Node


def read_encoder(node: Node) -> str:
    written = node.text()
    name = written.removeprefix(RANDOM)
    if name == "precomputed":
        return name
    if written in installed_names("encoders") and not _exists(_beside(node, written)):
        return written
    path = _local_path(node, name)
    if path is None:
        return written
    return path.with_random_weights() if written.startswith(RANDOM) else path


def read_dataset(node: Node) -> str:
    name = node.text()
    if name in NAMES or (name in installed_names("datasets") and not _exists(_beside(node, name))):
        return name
    path = _local_path(node, name)
    if path is not None:
        return path
    if "/" in name:
        owner = _beside(node, name.partition("/")[0])
        if _exists(owner) and Path(owner).is_dir():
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
        with node.locating_errors():
            _check_value(key, known[key], options[key])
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
        "templates": lambda node: _lines(node, key),
        "class_names": lambda node: _lines(node, key),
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
        Path: existing_path,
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


def _local_path(node: Node, name: str) -> TypedPath | None:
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
    """A suite's own folder has one of runs for each dataset, which only shares that dataset's name."""
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return False
    return not (Path(path).is_dir() and any(Path(path).glob(f"*/{STAMP}")))


def _missing(node: Node, name: str) -> InputError:
    return node.error(f"{_beside(node, name)} does not exist. Paths start from the suite file's folder.")


def _beside(node: Node, name: str) -> TypedPath:
    with_slashes = name.replace("\\", "/")
    path = Path(os.path.expanduser(with_slashes))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    in_file = node.raw.value.strip().removeprefix(RANDOM)
    as_typed = in_file if path.is_absolute() else None  # with its variables, whose values stay out of our files
    return TypedPath.of(str(node.file.absolute().parent / path), as_typed, node.typed_names | set(Path(in_file).parts))


def existing_path(node: Node) -> TypedPath:
    path = _beside(node, node.text())
    if not os.path.exists(path):  # noqa: PTH110
        raise _missing(node, node.text())
    return path


def _lines(node: Node, key: str) -> list[str]:
    """Read a list, one template, or a file with an entry on each line."""
    if node.is_list:
        return [item.text() for item in node.items()]
    if "{" in node.text():
        return [node.text()]
    return read_entries(existing_path(node), key)


def _test_sets(node: Node) -> dict[str, str]:
    """Return them from a mapping, or from `NAME=DATASET` as the command line takes it."""
    if node.is_mapping:
        return {name: read_dataset(dataset) for name, dataset in node.mapping(of_names=True).items()}
    test_sets = {}
    for item in node.items():
        name, dataset = item.name_and_value()
        if name in test_sets:
            raise item.error(f"{name!r} is given twice. Keep one.")
        test_sets[name] = read_dataset(dataset)
    return test_sets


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
