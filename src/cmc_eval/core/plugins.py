"""Finds what other packages add: by the name of an entry point, or by a reference such as `package.module:name`.

A reference runs whatever code it names, so only what the user typed may be one. A file may use installed names alone.
"""

import functools
import importlib.metadata
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from typing import Literal

from cmc_eval.errors import InputError, explained

Group = Literal["encoders", "datasets", "methods", "targets", "scores", "suites"]

_REFERENCE = re.compile(r"(?P<module>[^\W\d]\w*(\.[^\W\d]\w*)*):[^\W\d]\w*(\.[^\W\d]\w*)*")
_ENCODER_PREFIXES = ("random", "open_clip", "timm", "hf_hub")  # as in random:resnet18


def is_reference(name: object) -> bool:
    """Return whether `name` has the form `package.module:name`, and is no file's path."""
    if not isinstance(name, str):
        return False
    match = _REFERENCE.fullmatch(name)
    return match is not None and match["module"] not in _ENCODER_PREFIXES and not _exists(name)


def installed_names(group: Group) -> list[str]:
    return sorted({entry_point.name for entry_point in _entry_points(group)})


def is_plugin(group: Group, name: object) -> bool:
    """Return whether `name` is a reference, or the name of an installed entry point."""
    return isinstance(name, str) and (is_reference(name) or name in installed_names(group))


def load_plugin(group: Group, name: str) -> object:
    """Return the object that `name` stands for. Where that is a function, return what it gives."""
    loaded = _import_reference(name) if is_reference(name) else _load_entry_point(group, name)
    if not (inspect.isroutine(loaded) or isinstance(loaded, functools.partial)):
        return loaded
    try:
        inspect.signature(loaded).bind()
    except (TypeError, ValueError):
        fix = " Name what cmc_eval.make_score gives for it." if group == "scores" else ""
        raise InputError(f"{name} is a function that needs arguments, and none can be given.{fix}") from None
    return loaded()


def _import_reference(reference: str) -> object:
    # A script's own folder is on Python's path, but a command's is not. It comes last, so that it shadows nothing.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with explained(f"Cannot import {reference}", "Give package.module:name, installed or in this folder."):
        return pkgutil.resolve_name(reference)


def _load_entry_point(group: Group, name: str) -> object:
    matches = {entry_point.value: entry_point for entry_point in _entry_points(group) if entry_point.name == name}
    if len(matches) > 1:
        raise InputError(f"Two installed packages add {name!r}: as {' and as '.join(matches)}. Uninstall one.")
    [entry_point] = matches.values()
    if group in ("encoders", "datasets", "suites") and _exists(name):
        raise InputError(
            f"{name!r} is both an installed plugin and a path here. Write ./{name} for the path, or "
            f"{entry_point.value} for the plugin."
        )
    with explained(f"Cannot load the plugin {name!r} from {entry_point.value}", "Install its package again."):
        return entry_point.load()


@functools.cache
def _entry_points(group: Group) -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group=f"cmc_eval.{group}")


def _exists(name: str) -> bool:
    try:
        return Path(name).exists()
    except OSError:  # the name is too long for a path
        return False
