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
# The role and the standard name of a column that a plugin's target parses itself.
RAW_TARGET = "raw_target"
_OTHER_SPELLINGS = {"tag": "tags", "numbers": "number", "caption": "captions", "normal": "normals", "labels": "label"}


@dataclass(frozen=True)
class ReadOptions:
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role
    layout: str | None = None
    config: str | None = None
    revision: str | None = None
    target: str | None = None  # what the run predicts, which settles data that offers several things
    cache_dir: CacheDir = None
    group_pattern: re.Pattern[str] | None = None
    has_independent_rows: bool = False  # whatever the columns and names suggest
    keeps_ids: bool = False  # as a run does, for its table of predictions

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        """Return those of a run's options that bear on reading."""
        columns = stated_columns(options.get("columns") or {})  # type: ignore[arg-type]
        has_independent_rows = [str(name).lower() for name in columns.get("group", ())] == ["none"]
        if has_independent_rows:
            del columns["group"]
            refuse(options, ["group_pattern"], "with --columns group=none")
        return cls(
            columns=columns,
            layout=_text_or_none(options.get("layout")),
            config=_text_or_none(options.get("config")),
            revision=_text_or_none(options.get("dataset_revision")),
            target=_text_or_none(options.get("target")),
            cache_dir=options.get("cache_dir"),  # type: ignore[arg-type]
            group_pattern=_compiled(options["group_pattern"]) if "group_pattern" in options else None,
            has_independent_rows=has_independent_rows,
            keeps_ids=bool(options.get("keeps_ids")),
        )


def _text_or_none(value: object) -> str | None:
    return None if value is None else str(value)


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
        role = _OTHER_SPELLINGS.get(written, written)
        if role not in (*STATED_ROLES, RAW_TARGET):
            raise unknown_name("column role", role, STATED_ROLES)
        stated[role] = [str(names)] if names is None or isinstance(names, str) else list(names)
    return stated


def how_to_choose(role: str, name: str) -> str:
    return f"Choose one with --columns {role}={name}, or in Python columns={{{role!r}: {name!r}}}."
