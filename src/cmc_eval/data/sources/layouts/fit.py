"""What a layout says of a folder: how it would read it, and the items that it would find."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from cmc_eval.data.source import Row


@dataclass(slots=True)
class Item:
    path: str
    truth: dict[str, Any]  # by column: a class's name, tags, numbers, captions or a map's path; None where withheld
    split: str = ""
    group: str | None = None


@dataclass
class Listing:
    items: list[Item]
    origin: str = "the folders"  # of the splits that the items have
    used: list[str] = field(default_factory=list)  # other files that it accounts for
    names: Sequence[str] = ()  # of the classes or the numbers, where their order is given
    unit: str = ""  # where the items' own groups come from
    group_columns: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, then by path
    facts: dict[str, Any] = field(default_factory=dict)  # fields of `DatasetFacts`
    lacking: dict[str, str] = field(default_factory=dict)  # files that lie among its items, and what each lacks
    harmless: list[str] = field(default_factory=list)  # tables that it does not use, and that say nothing else
    places: dict[str, str] = field(default_factory=dict)  # where each item is listed, by path, for messages
    own_ids: dict[str, str] = field(default_factory=dict)  # what a table calls each item, by path
    is_table: bool = False
    is_official: bool = False
    recode: Callable[[Row], Row] | None = None


@dataclass(frozen=True)
class Fit:
    reading: str  # in words
    read: Callable[[], Listing]
    targets: Collection[str] = ("class",)
    explains: Collection[str] = ()  # the tables and paired folders that it rests on
    rivals: Collection[str] = ()  # layouts that the evidence does not rule out, though they would yield to this one
