"""A picture of a dataset's samples, in which a turned image, a shifted mask or a wrong label shows at a glance."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cmc_eval.data.check import class_name
from cmc_eval.data.source import Row, Source
from cmc_eval.files.images import read_image
from cmc_eval.files.maps import read_depth, read_mask
from cmc_eval.files.ownership import replace_own_file, require_replaceable
from cmc_eval.files.palette import class_colours
from cmc_eval.files.video import evenly_spaced_frames

_PANELS_ACROSS = 6
_INCHES = 2.2
_DPI = 100

_Panel = tuple[str, np.ndarray]  # a title and its pixels


def require_sheet_replaceable(path: Path) -> None:
    """Refuse now what `save_contact_sheet` would refuse."""
    require_replaceable(path, _looks_like_a_sheet)


def save_contact_sheet(source: Source, samples: Mapping[str, Sequence[Row]], path: Path) -> None:
    panels = []
    for split, rows in samples.items():
        for row in rows:
            panels += _panels(source, split, row)
    panels_down = max(math.ceil(len(panels) / _PANELS_ACROSS), 1)
    figure = Figure(figsize=(_PANELS_ACROSS * _INCHES, panels_down * _INCHES), layout="constrained")
    for position, (title, pixels) in enumerate(panels, 1):
        axes = figure.add_subplot(panels_down, _PANELS_ACROSS, position)
        axes.imshow(pixels)
        axes.set_title(textwrap.fill(title, 34, max_lines=3), fontsize=8, parse_math=False)
        axes.set_axis_off()
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:], dpi=_DPI)
    replace_own_file(path, picture.getvalue(), _looks_like_a_sheet)


def _looks_like_a_sheet(path: Path) -> bool:
    """Return whether a picture has a sheet's resolution, and a size of whole panels."""
    panel = round(_INCHES * _DPI)
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            dpi = round(picture.info.get("dpi", (0,))[0])
            return dpi == _DPI and picture.width == _PANELS_ACROSS * panel and picture.height % panel == 0
    except (OSError, Image.DecompressionBombError):
        return False


def _panels(source: Source, split: str, row: Row) -> list[_Panel]:
    title = _title(source, split, row)
    if "video" in row:
        early, middle, late = evenly_spaced_frames(row["video"], 3)
        return [(title, early), ("middle", middle), ("late", late)]
    image = read_image(row["image"], source.facts.pixels).copy()
    image.thumbnail((448, 448))
    panels = [(title, np.asarray(image))]
    if "depth" in row:
        panels.append(_depth_panel(source, row["depth"]))
    if "mask" in row:
        panels.append(_mask_panel(source, row["mask"]))
    return panels


def _title(source: Source, split: str, row: Row) -> str:
    parts = [split]
    if "label" in row:
        parts.append(class_name(source, row["label"]))
    if row.get("tags"):
        parts.append(", ".join(class_name(source, tag) for tag in row["tags"]))
    if row.get("numbers"):
        parts.append(", ".join(f"{number:.4g}" for number in row["numbers"]))
    if "captions" in row:
        parts.append(row["captions"][0])
    return ": ".join(parts)


def _depth_panel(source: Source, cell: object) -> _Panel:
    depth = np.ma.masked_invalid(read_depth(cell))
    if not depth.count():
        return "depth", depth
    if not source.facts.depth_scale:
        return f"depth: {depth.min():.3g} to {depth.max():.3g}", depth
    metres = depth * source.facts.depth_scale
    return f"depth: {metres.min():.3g} to {metres.max():.3g} m", metres


def _mask_panel(source: Source, cell: object) -> _Panel:
    mask = read_mask(cell)
    colours = class_colours(mask)
    colours[mask == source.facts.ignore_index] = 0
    labels, areas = np.unique(mask, return_counts=True)
    largest = labels[np.argsort(-areas)[:3]].tolist()
    return f"mask: {', '.join(class_name(source, label) for label in largest)}", colours
