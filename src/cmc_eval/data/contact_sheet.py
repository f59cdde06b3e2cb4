"""A picture of a dataset's samples, in which a turned image, a shifted mask or a wrong label shows at a glance."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cmc_eval.data.check import class_name
from cmc_eval.data.source import Row, Source
from cmc_eval.files.images import read_depth, read_image, read_mask
from cmc_eval.files.ownership import replace_own_file, require_replaceable
from cmc_eval.files.palette import class_colours
from cmc_eval.files.video import evenly_spaced_frames

_PANELS_ACROSS = 6
_INCHES = 2.2
_DPI = 100


def require_sheet_replaceable(path: Path) -> None:
    """Refuse now what `save_contact_sheet` would refuse."""
    require_replaceable(path, _looks_like_a_sheet)


def save_contact_sheet(source: Source, samples: Mapping[str, Sequence[Row]], path: Path) -> None:
    panels = [panel for split, rows in samples.items() for row in rows for panel in _panels(source, split, row)]
    down = max(-(-len(panels) // _PANELS_ACROSS), 1)
    figure = Figure(figsize=(_PANELS_ACROSS * _INCHES, down * _INCHES), layout="constrained")
    for position, (title, pixels) in enumerate(panels, 1):
        axes = figure.add_subplot(down, _PANELS_ACROSS, position)
        axes.imshow(pixels)
        axes.set_title(textwrap.fill(title, 34, max_lines=3), fontsize=8, parse_math=False)
        axes.set_axis_off()
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:], dpi=_DPI)
    replace_own_file(path, picture.getvalue(), _looks_like_a_sheet)


def _looks_like_a_sheet(path: Path) -> bool:
    """By its size, which is whole panels, and its resolution."""
    panel = round(_INCHES * _DPI)
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            dpi = round(picture.info.get("dpi", (0,))[0])
            return dpi == _DPI and picture.width == _PANELS_ACROSS * panel and picture.height % panel == 0
    except (OSError, Image.DecompressionBombError):
        return False


def _panels(source: Source, split: str, row: Row) -> list[tuple[str, np.ndarray]]:
    title = split
    if "label" in row:
        title += f": {class_name(source, row['label'])}"
    if row.get("tags"):
        title += f": {', '.join(class_name(source, tag) for tag in row['tags'])}"
    if row.get("numbers"):
        title += f": {', '.join(f'{number:.4g}' for number in row['numbers'])}"
    if "captions" in row:
        title += f": {row['captions'][0]}"
    if "video" in row:
        return list(zip((title, "middle", "late"), evenly_spaced_frames(row["video"], 3), strict=True))
    image = read_image(row["image"]).copy()
    image.thumbnail((448, 448))
    panels = [(title, np.asarray(image))]
    if "depth" in row:
        depth = np.ma.masked_invalid(read_depth(row["depth"]))
        scale = source.facts.depth_scale
        depth, unit = (depth * scale, " m") if scale else (depth, "")
        panels.append((f"depth: {depth.min():.3g} to {depth.max():.3g}{unit}" if depth.count() else "depth", depth))
    if "mask" in row:
        mask = read_mask(row["mask"])
        colours = class_colours(mask)
        colours[mask == source.facts.ignore_index] = 0
        labels, areas = np.unique(mask, return_counts=True)
        largest = (class_name(source, label) for label in labels[np.argsort(-areas)[:3]].tolist())
        panels.append((f"mask: {', '.join(largest)}", colours))
    return panels
