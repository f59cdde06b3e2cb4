"""The report's sections for segmentation: image, truth and prediction side by side, and each class's IoU."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from cmc_eval.core.score import percent
from cmc_eval.core.sections import Picture, Section, Table, thumbnail
from cmc_eval.data.examples import Examples
from cmc_eval.features.masks import predicted_mask
from cmc_eval.files.images import read_image, read_mask
from cmc_eval.report.charts import as_svg, confusion_figure, plain_label
from cmc_eval.report.coverage import BY_CLASS

_EXAMPLES = 8
_PANEL = 300
_GAP = 4
_MOST_CLASSES_DRAWN = 200
Classes = Sequence[Mapping[str, Any]]
Predict = Callable[[Examples], Iterable[torch.Tensor]]


def segmentation_sections(
    test: Examples, counts: Mapping[str, np.ndarray], confusion: np.ndarray, classes: Classes, predict: Predict
) -> list[Section]:
    """`classes` describes those that are scored, as the record does."""
    sections = [_examples(test, counts, classes, predict), _class_table(classes)]
    if len(scored := [each["id"] for each in classes]) <= _MOST_CLASSES_DRAWN:
        chart = as_svg(confusion_figure(confusion[np.ix_(scored, scored)], [each["name"] for each in classes]))
        sections.append(Section("Confusion matrix", "Test pixels by true and predicted class.", chart=chart))
    return sections


def _palette() -> np.ndarray:
    """60 colours, the most distinct first."""
    paired, *others = (np.array(matplotlib.colormaps[name](range(20)))[:, :3] for name in ("tab20", "tab20b", "tab20c"))
    return np.vstack([paired[::2], paired[1::2], *others])


def _examples(test: Examples, counts: Mapping[str, np.ndarray], classes: Classes, predict: Predict) -> Section:
    right, labelled, count = counts["intersection"].sum(1), counts["reference"].sum(1), counts["reference"].shape[1]
    names = {each["id"]: each["name"] for each in classes}
    ranked = sorted(np.flatnonzero(labelled).tolist(), key=lambda row: -right[row] / labelled[row])
    places = np.unique(np.linspace(0, len(ranked) - 1, _EXAMPLES).round().astype(int))
    some = test.take(np.array(ranked)[places])
    panels = [_panels(row, logits, list(names)) for row, logits in zip(some.as_dataset(), predict(some), strict=True)]
    areas = sum(np.bincount(ids[ids >= 0], minlength=count) for _, *masks in panels for ids in masks)
    palette = _palette()
    shown = [label for label in np.argsort(-areas, kind="stable") if np.asarray(areas)[label]]
    colours = np.zeros((count + 1, 3), np.uint8)  # the last, black, is for -1
    colours[shown[: len(palette)]] = np.rint(255 * palette[: len(shown)])
    colours[shown[len(palette) :]] = 255
    pictures = []
    for place, (image, *masks) in zip(places, panels, strict=True):
        row, gap = ranked[place], np.full((len(image), _GAP, 3), 255, np.uint8)
        sheet = Image.fromarray(np.hstack([image, gap, colours[masks[0]], gap, colours[masks[1]]]))
        caption = [
            f"{percent(right[row] / labelled[row])}% of pixels right",
            f"{test.name_of(row)}, {place + 1} of {len(ranked)}",
        ]
        pictures.append(Picture(thumbnail(sheet, max(sheet.size)), caption))
    legend = [(names[label], colours[label]) for label in sorted(shown[: len(palette)])]
    legend += [("other classes", np.full(3, 255))] * (len(shown) > len(palette))
    legend += [("unlabelled", colours[-1])] * any((truth < 0).any() for _, truth, _ in panels)
    text = "Image, truth and prediction, for test images evenly spaced from the best to the worst."
    return Section("Examples", text, chart=as_svg(_legend(legend)), pictures=pictures, wide_pictures=True)


def _panels(
    frame: Mapping[str, object], logits: torch.Tensor, scored: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image, the true ids (-1 where unlabelled) and the predicted ids, at the size they are shown at."""
    picture, truth = read_image(frame["image"]), read_mask(frame["mask"]).astype(np.int32)
    truth[~np.isin(truth, scored)] = -1
    width, height = (max(round(side * _PANEL / max(picture.size)), 1) for side in picture.size)
    true_ids, predicted_ids = (
        np.asarray(Image.fromarray(ids).resize((width, height), Image.Resampling.NEAREST))
        for ids in (truth, predicted_mask(logits, truth.shape).int().cpu().numpy())
    )
    return np.asarray(picture.resize((width, height))), true_ids, predicted_ids


def _legend(entries: Sequence[tuple[str, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(9, 0.2))
    patches = [Patch(facecolor=tuple(colour / 255), edgecolor="0.6", linewidth=0.4) for _, colour in entries]
    labels = [plain_label(name, 18) for name, _ in entries]
    figure.legend(patches, labels, loc="center", ncols=7, frameon=False, fontsize=9)
    return figure


def _class_table(classes: Classes) -> Section:
    total = sum(each["pixels"] for each in classes)
    rows = [
        [
            each["name"],
            percent(each["iou"], each["interval"]),
            percent(each["accuracy"]),
            percent(each["pixels"] / total),
            f"{each['images']:,}",
        ]
        for each in classes
    ]
    return Section(
        "Classes", BY_CLASS, table=Table(["class", "IoU, %", "accuracy, %", "share of pixels, %", "images"], rows)
    )
