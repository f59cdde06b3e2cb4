"""The pieces that a task adds to a report. All their text is shown as text."""

import base64
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from PIL import Image


@dataclass(frozen=True)
class Table:
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked_row: int | None = None
    bold: Collection[tuple[int, int]] = ()  # cells, by row and column
    subtexts: Mapping[tuple[int, int], str] = field(default_factory=dict)  # a small second line, likewise
    # With these, a page's reader can sort the rows. A column that has none is sorted by its text.
    sort_keys: Mapping[tuple[int, int], float] = field(default_factory=dict)


@dataclass(frozen=True)
class Picture:
    """A picture with its caption."""

    source: str  # a data URI
    caption: Sequence[str] = ()  # lines; the first is emphasised


@dataclass(frozen=True)
class Section:
    """A heading, and the text, chart, table and pictures that stand under it."""

    title: str
    text: str = ""
    chart: object = None  # whose `str` is a data URI
    table: Table | None = None
    pictures: Sequence[Picture] = ()
    wide_pictures: bool = False
    caveats: Sequence[str] = ()  # the table's footnotes


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(image: Image.Image, side: int = 192, *, exact_colours: bool = False) -> str:
    """Return a data URI of the image with a long side of `side`. Tiny images are enlarged with sharp pixels.

    Give `exact_colours` for a mask, in which smoothing would make colours that belong to no class.
    """
    factor = side / max(image.size)
    width = max(round(image.width * factor), 1)
    height = max(round(image.height * factor), 1)
    resample = Image.Resampling.NEAREST if exact_colours or factor > 4 else Image.Resampling.BICUBIC
    file_format = "png" if exact_colours else "jpeg"
    buffer = io.BytesIO()
    image.convert("RGB").resize((width, height), resample).save(buffer, file_format, quality=85)
    return data_uri(buffer.getvalue(), f"image/{file_format}")
