"""The report's section for depth and normals: image, truth, prediction and error, side by side."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import torch
from PIL import Image

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Picture, Section, thumbnail
from cmc_eval.data.examples import Examples
from cmc_eval.data.facts import picture_of

_EXAMPLES = 8
_PANEL_SIDE = 240
_GAP = 4
_UNSCORED_GREY = np.uint8(200)


class Panels(NamedTuple):
    """What is shown beside one test image: three (H, W, 3) pictures, and which of their pixels are scored."""

    truth: np.ndarray
    prediction: np.ndarray
    error: np.ndarray
    known: np.ndarray  # (H, W)
    remark: str = ""


def shaded(values: np.ndarray, low: float, high: float, colours: str) -> np.ndarray:
    """Return the values as RGB, by the matplotlib colour map `colours`, which runs from `low` to `high`."""
    shares = (values - low) / max(high - low, 1e-9)
    return matplotlib.colormaps[colours](shares, bytes=True)[..., :3]


def geometry_section(
    test: Examples,
    main: Score,
    items: Mapping[str, np.ndarray],
    predict: Callable[[Examples], Iterable[torch.Tensor]],
    draw: Callable[[Mapping[str, Any], torch.Tensor], Panels],
    legend: str,
) -> Section:
    """Return a few test images, from the best to the worst by the `main` score.

    Args:
        items: The outcomes, with each image's main score and its number of scored `pixels`.
        predict: Gives each example's prediction, at the size of the features.
        draw: Makes the panels from a dataset row and its prediction.
        legend: A sentence on what their colours mean.
    """
    scores = items[main.key]
    scored_images = np.flatnonzero(items["pixels"]).tolist()
    best_first = np.array(sorted(scored_images, key=lambda index: -main.sign * scores[index]))
    ranks = np.unique(np.linspace(0, len(best_first) - 1, _EXAMPLES).round().astype(int))
    examples = test.take(best_first[ranks])

    pictures = []
    for rank, row, prediction in zip(ranks, examples.as_dataset(), predict(examples), strict=True):
        index = best_first[rank]
        panels = draw(row, prediction)
        sheet = _side_by_side(picture_of(row, test.split.dataset), panels)
        details = [test.name_of(index), f"{rank + 1} of {len(best_first)}", panels.remark]
        caption = [f"{main.label} {main.show(scores[index])} {main.unit}", ", ".join(filter(None, details))]
        pictures.append(Picture(thumbnail(sheet, max(sheet.size)), caption))
    text = (
        "Image, truth, prediction and error, for test images evenly spaced from the best to the worst. "
        f"{legend} Grey pixels are not scored."
    )
    return Section("Examples", text, pictures=pictures, wide_pictures=True)


def _side_by_side(image: Image.Image, panels: Panels) -> Image.Image:
    """Return the image, the truth, the prediction and the error in one row."""
    is_scored = panels.known[..., None]
    truth = np.where(is_scored, panels.truth, _UNSCORED_GREY)
    error = np.where(is_scored, panels.error, _UNSCORED_GREY)
    tiles = [image, Image.fromarray(truth), Image.fromarray(panels.prediction), Image.fromarray(error)]
    width, height = (max(round(side * _PANEL_SIDE / max(image.size)), 1) for side in image.size)
    sheet = Image.new("RGB", (len(tiles) * (width + _GAP) - _GAP, height), "white")
    for position, tile in enumerate(tiles):
        sheet.paste(tile.resize((width, height)), (position * (width + _GAP), 0))
    return sheet
