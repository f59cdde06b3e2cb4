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
from cmc_eval.files.images import read_image

_EXAMPLES = 8
_PANEL = 240
_GAP = 4
_UNSCORED = 200


class Panels(NamedTuple):
    """(H, W, 3) pictures."""

    truth: np.ndarray
    prediction: np.ndarray
    error: np.ndarray
    known: np.ndarray  # (H, W)
    remark: str = ""


def shaded(values: np.ndarray, low: float, high: float, colours: str) -> np.ndarray:
    return matplotlib.colormaps[colours]((values - low) / max(high - low, 1e-9), bytes=True)[..., :3]


def geometry_section(
    test: Examples,
    main: Score,
    items: Mapping[str, np.ndarray],
    predict: Callable[[Examples], Iterable[torch.Tensor]],
    draw: Callable[[Mapping[str, Any], torch.Tensor], Panels],
    legend: str,
) -> Section:
    scores = items[main.key]
    ranked = np.array(sorted(np.flatnonzero(items["pixels"]).tolist(), key=lambda row: -main.sign * scores[row]))
    places = np.unique(np.linspace(0, len(ranked) - 1, _EXAMPLES).round().astype(int))
    some, pictures = test.take(ranked[places]), []
    for place, row, coarse in zip(places, some.as_dataset(), predict(some), strict=True):
        image, panels = read_image(row["image"]), draw(row, coarse)
        truth, error = (
            np.where(panels.known[..., None], each, np.uint8(_UNSCORED)) for each in (panels.truth, panels.error)
        )
        width, height = (max(round(side * _PANEL / max(image.size)), 1) for side in image.size)
        sheet = Image.new("RGB", (4 * (width + _GAP) - _GAP, height), "white")
        for at, each in enumerate([image, *map(Image.fromarray, (truth, panels.prediction, error))]):
            sheet.paste(each.resize((width, height)), (at * (width + _GAP), 0))
        where = ", ".join(filter(None, [test.name_of(ranked[place]), f"{place + 1} of {len(ranked)}", panels.remark]))
        pictures.append(
            Picture(
                thumbnail(sheet, max(sheet.size)),
                [f"{main.label} {main.show(scores[ranked[place]])} {main.unit}", where],
            )
        )
    text = (
        "Image, truth, prediction and error, for test images evenly spaced from the best to the worst. "
        f"{legend} Grey pixels are not scored."
    )
    return Section("Examples", text, pictures=pictures, wide_pictures=True)
