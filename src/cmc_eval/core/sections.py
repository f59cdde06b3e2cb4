"""The pieces that a task adds to a report. All their text is shown as text."""

import base64
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked_row: int | None = None
    bold: Collection[tuple[int, int]] = ()  # cells, by row and column


@dataclass(frozen=True)
class Picture:
    source: str  # a data URI
    caption: Sequence[str] = ()  # lines; the first is emphasised


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    chart: str | None = None  # a data URI
    table: Table | None = None
    pictures: Sequence[Picture] = ()
    wide_pictures: bool = False
    caveats: Sequence[str] = ()  # the table's footnotes


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(image: Image.Image, side: int = 192) -> str:
    """A JPEG data URI whose long side is `side`. Tiny images are enlarged with sharp pixels."""
    factor = side / max(image.size)
    size = (max(round(image.width * factor), 1), max(round(image.height * factor), 1))
    buffer = io.BytesIO()
    resample = Image.Resampling.NEAREST if factor > 4 else Image.Resampling.BICUBIC
    image.convert("RGB").resize(size, resample).save(buffer, "JPEG", quality=85)
    return data_uri(buffer.getvalue(), "image/jpeg")
