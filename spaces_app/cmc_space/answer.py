"""What a tab answers, and its HTML. All text passes through the template's escaping."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cmc_eval.display import Picture, Section

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
Card = tuple[str, str, str]  # title, value, detail


@dataclass(frozen=True)
class HeatMap:
    """Rows are images and columns texts. `rows` label a small one, which then shows its values too."""

    title: str
    text: str
    values: np.ndarray
    matches: np.ndarray
    rows: Sequence[Picture] = ()

    @property
    def shades(self) -> np.ndarray:
        """From 0 to 100. A masked logit is as pale as the lowest score."""
        finite = self.values[np.isfinite(self.values)]
        bounds = (finite.min(), finite.max()) if finite.size else (0, 0)
        return np.interp(self.values, bounds, (0, 100)).round().astype(int)


@dataclass(frozen=True)
class Bars:
    title: str
    text: str
    bars: Sequence[tuple[str, float, str]]  # name, fraction, colour


@dataclass(frozen=True)
class PictureGrid(Section):
    """Pictures that stand so many in a row. A plain section's fill the rows as they fit."""

    columns: int = 3


@dataclass(frozen=True)
class Code:
    title: str
    text: str
    language: str = "sh"


@dataclass(frozen=True)
class Answer:
    numbers: dict[str, Any]  # what the endpoint returns
    command: str
    blocks: Sequence[Section | HeatMap | Bars]
    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()
    download: Path | None = None
    then: Sequence[Code] = ()  # shown after the command
    caveats: Sequence[str] = ()  # on the numbers; shown before the notes
    second_download: Path | None = None  # a part of the first, by itself


def render(macro: str, *arguments: Any) -> str:
    """One of the macros in `pieces.html.jinja`."""
    return str(getattr(_TEMPLATES.get_template("pieces.html.jinja").module, macro)(*arguments))


def command_line(*words: str, **flags: object) -> str:
    """Flags that are None are left out, and True makes a switch. A Path shows as its name alone."""
    parts = ["cmc-eval", *words]
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            parts.append(flag)
        elif value is not None:
            text = value.name if isinstance(value, Path) else str(value)
            parts += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return shlex.join(parts)
