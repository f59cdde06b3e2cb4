"""The pictures beside the Score tab's numbers."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

from cmc_eval import score
from cmc_eval.display import Picture, Section, as_svg, class_colours, thumbnail
from cmc_space.answer import Bars, HeatMap, PictureGrid

_HEAT_MAP_SIDE = 24
_CURVE_POINTS = 20
_BARS = 40
_MASK_SIDE = 320
_WRONG, _RIGHT = np.array([[220, 38, 38], [241, 245, 249]], np.uint8)


def similarities(inputs: dict[str, np.ndarray]) -> HeatMap:
    """The top left corner of inputs that have been scored, and so are sound."""
    corner = {name: values[:_HEAT_MAP_SIDE] for name, values in inputs.items()}
    if "logits" in corner:
        values = corner["logits"][:, :_HEAT_MAP_SIDE].astype(float)
    else:
        values = cosine_similarity(corner["image_embeddings"].astype(float), corner["text_embeddings"].astype(float))
    matches = np.eye(len(values), values.shape[1], dtype=bool)
    if "image_ids" in corner:
        matches = np.equal.outer(corner["image_ids"].astype(object), corner["text_ids"].astype(object))
    text = "The first {} images (rows) and {} texts (columns). Darker is more alike; true pairs are outlined."
    return HeatMap("Similarities", text.format(*values.shape), values, matches)


def topk_curve(inputs: dict[str, np.ndarray], scratch: Path) -> Section:
    if inputs["predictions"].ndim == 1:
        return Section("Accuracy by k", "Class ids give top-1 alone. Give a score for each class to see the curve.")
    classes = inputs["predictions"].shape[1]
    cutoffs = list(range(1, min(classes, _CURVE_POINTS) + 1))
    np.savez(scratch / "curve.npz", predictions=inputs["predictions"], references=inputs["references"])
    scores = score("topk_accuracy", scratch / "curve.npz", k=cutoffs, percent=True).scores
    figure = Figure(figsize=(7.4, 3.8))
    axes = figure.subplots()
    axes.plot(cutoffs, [scores[f"top{k}_accuracy"] for k in cutoffs], "o-", color="#4f46e5", label="these scores")
    axes.plot(cutoffs, [100 * k / classes for k in cutoffs], ":", color="0.45", label="chance")
    axes.set(xlabel="k", ylabel="top-k accuracy, %", xticks=cutoffs, ylim=(0, 103))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return Section("Accuracy by k", f"Among {classes:,} classes.", chart=as_svg(figure))


def class_bars(scores: dict[str, Any]) -> Bars:
    present = {label: iou for label, iou in enumerate(scores["per_category_iou"]) if not math.isnan(iou)}
    shown = sorted(sorted(present, key=present.__getitem__)[:_BARS])
    which = "" if len(shown) == len(present) else f"the lowest {_BARS} of "
    bars = [(f"class {label}", present[label], to_hex(class_colours(label) / 255)) for label in shown]
    return Bars("IoU by class", f"In percent, for {which}the {len(present)} classes that occur.", bars)


def coloured_masks(inputs: dict[str, Any], ignore_index: int | None) -> Section:
    pictures = []
    pairs = zip(inputs["names"], inputs["predictions"], inputs["references"], strict=True)
    for number, (name, predicted, true) in enumerate(pairs, 1):
        scored = true != ignore_index
        for title, pixels in (
            ("predicted", class_colours(predicted)),
            ("true", class_colours(true) * scored[..., None]),
            ("wrong pixels", np.where(((predicted != true) & scored)[..., None], _WRONG, _RIGHT)),
        ):
            pictures.append(Picture(sharp_thumbnail(pixels), [title, name or f"mask {number}"]))
    text = f"The first {len(inputs['names'])} of {inputs['count']:,}. Ignored pixels are black."
    return PictureGrid("Masks", text, pictures=pictures)


def sharp_thumbnail(pixels: np.ndarray) -> str:
    return thumbnail(Image.fromarray(pixels), _MASK_SIDE, exact_colours=True)
