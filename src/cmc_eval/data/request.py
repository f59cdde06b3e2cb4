"""What the user has said about how to read a dataset."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from cmc_eval.core.options.groups import Columns
from cmc_eval.core.options.option import refuse
from cmc_eval.data.source import CacheDir
from cmc_eval.errors import InputError, explained, unknown_name

STATED_ROLES = (
    *("image", "video", "label", "class", "tags", "number", "mask", "depth", "normals", "captions", "group", "split"),
)
_OTHER_SPELLINGS = {"tag": "tags", "numbers": "number", "caption": "captions", "normal": "normals", "labels": "label"}


@dataclass(frozen=True)
class ReadOptions:
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role
    layout: str | None = None
    config: str | None = None
    target: str | None = None  # what the run predicts, which settles data that offers several things
    cache_dir: CacheDir = None
    group_pattern: re.Pattern[str] | None = None
    has_independent_rows: bool = False  # whatever the columns and names suggest

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        config, target, layout = (options.get(name) for name in ("config", "target", "layout"))
        columns = stated_columns(options.get("columns") or {})  # type: ignore[arg-type]
        has_independent_rows = [str(name).lower() for name in columns.get("group", ())] == ["none"]
        if has_independent_rows:
            del columns["group"]
            refuse(options, ["group_pattern"], "with --columns group=none")
        return cls(
            columns,
            None if layout is None else str(layout),
            None if config is None else str(config),
            None if target is None else str(target),
            options.get("cache_dir"),  # type: ignore[arg-type]
            _compiled(options["group_pattern"]) if "group_pattern" in options else None,
            has_independent_rows,
        )


def _compiled(pattern: object) -> re.Pattern[str]:
    with explained(f"--group-pattern '{pattern}' is no regular expression"):
        compiled = re.compile(pattern if isinstance(pattern, re.Pattern) else str(pattern))
    if not compiled.groups:
        raise InputError(
            f"--group-pattern '{compiled.pattern}' captures nothing. Put brackets around the part that names the "
            r"group, as in '(patient\d+)_'."
        )
    return compiled


class AbsentColumnError(InputError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column

    @classmethod
    def among(cls, column: str, known: Iterable[str]) -> Self:
        return cls(str(unknown_name("column", column, known)), column)


def stated_columns(columns: Columns) -> dict[str, list[str]]:
    stated = {}
    for written, names in columns.items():
        if (role := _OTHER_SPELLINGS.get(written, written)) not in STATED_ROLES:
            raise unknown_name("column role", role, STATED_ROLES)
        stated[role] = [str(names)] if names is None or isinstance(names, str) else list(names)
    return stated


def how_to_choose(role: str, name: str) -> str:
    return f"Choose one with --columns {role}={name}, or in Python columns={{{role!r}: {name!r}}}."
