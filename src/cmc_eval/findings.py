"""Findings: what the reader of a right number must know. A finding never excuses a wrong number."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Literal, Self

logger = logging.getLogger(__name__)

Level = Literal["info", "caveat"]

_collected: ContextVar[list["Finding"] | None] = ContextVar("findings", default=None)


@dataclass(frozen=True)
class Finding:
    """Programs look at `code` and `level`; `message` is for people, and its wording may change.

    A caveat follows its number into every comparison, table and model card. An info stays in the run's own output.
    """

    code: str
    level: Level
    message: str

    @property
    def is_caveat(self) -> bool:
        return self.level == "caveat"

    def __getitem__(self, key: str) -> str:
        """`finding["code"]` works on a loaded `Result` as it does on `result.json`."""
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, str]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, object]) -> Self:
        level: Level = "info" if stored["level"] == "info" else "caveat"
        return cls(str(stored["code"]), level, str(stored["message"]))


def info(code: str, message: str) -> Finding:
    return Finding(code, "info", message)


def caveat(code: str, message: str) -> Finding:
    return Finding(code, "caveat", message)


def report(finding: Finding) -> None:
    """Say it now, and hand it to whoever is `collecting`, so that it also reaches the record."""
    collected = _collected.get()
    if collected is not None:
        if finding in collected:
            return
        collected.append(finding)
    logger.warning("%s", finding.message)


@contextmanager
def collecting(findings: list[Finding]) -> Iterator[list[Finding]]:
    """Add what the block reports to `findings`. Of nested blocks, only the innermost collects."""
    token = _collected.set(findings)
    try:
        yield findings
    finally:
        _collected.reset(token)
