"""The report's sections for segmentation: image, truth and prediction side by side, and each class's IoU."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from cmc_eval.core.score import percent
from cmc_eval.core.sections import Picture, Section, Table, thumbnail
from cmc_eval.data.examples import Examples
from cmc_eval.data.facts import picture_of
from cmc_eval.features.masks import predicted_mask
from cmc_eval.files.maps import read_mask
from cmc_eval.files.palette import class_colours
from cmc_eval.report.charts import Chart, confusion_figure, plain_label
from cmc_eval.report.coverage import BY_CLASS

_EXAMPLES = 8
_PANEL_SIDE = 300
_GAP = 4
_MOST_CLASSES_DRAWN = 200
_MOST_CLASSES_IN_LEGEND = 60
_UNLABELLED = -1
_WHITE = 255

ClassResults = Sequence[Mapping[str, Any]]  # as in the record's `details["classes"]`
PredictLogits = Callable[[Examples], Iterable[torch.Tensor]]


class _MaskPanels(NamedTuple):
    """One test image with its true and its predicted class ids, at the size that they are shown at."""

    image: np.ndarray
    true_ids: np.ndarray
    predicted_ids: np.ndarray


def segmentation_sections(
    test: Examples,
    counts: Mapping[str, np.ndarray],
    confusion: np.ndarray,
    classes: ClassResults,
    predict: PredictLogits,
) -> list[Section]:
    """Return examples, a table of the classes and their confusion matrix. `classes` are those that are scored."""
    sections = [_examples(test, counts, classes, predict), _class_table(classes)]
    if len(classes) <= _MOST_CLASSES_DRAWN:
        ids = [class_result["id"] for class_result in classes]
        names = [class_result["name"] for class_result in classes]
        chart = Chart(confusion_figure(confusion[np.ix_(ids, ids)], names))
        sections.append(Section("Confusion matrix", "Test pixels by true and predicted class.", chart=chart))
    return sections


def _examples(
    test: Examples, counts: Mapping[str, np.ndarray], classes: ClassResults, predict: PredictLogits
) -> Section:
    """Return a few test images, from the best to the worst by their share of right pixels."""
    class_names = {class_result["id"]: class_result["name"] for class_result in classes}
    right_pixels = counts["intersection"].sum(axis=1)
    labelled_pixels = counts["reference"].sum(axis=1)
    accuracies = {
        index: right_pixels[index] / labelled_pixels[index] for index in np.flatnonzero(labelled_pixels).tolist()
    }
    best_first = sorted(accuracies, key=lambda index: -accuracies[index])
    ranks = np.unique(np.linspace(0, len(best_first) - 1, _EXAMPLES).round().astype(int))
    examples = test.take(np.array(best_first)[ranks])
    all_panels = []
    for row, logits in zip(examples.as_dataset(), predict(examples), strict=True):
        all_panels.append(_panels(picture_of(row, test.split.dataset), row, logits, list(class_names)))

    id_count = counts["reference"].shape[1]
    shown_ids = _ids_by_area(all_panels, id_count)
    colours = class_colours(np.arange(id_count + 1))
    colours[_UNLABELLED] = 0
    pictures = []
    for rank, panels in zip(ranks, all_panels, strict=True):
        index = best_first[rank]
        sheet = _side_by_side(panels, colours)
        caption = [
            f"{percent(accuracies[index])}% of pixels right",
            f"{test.name_of(index)}, {rank + 1} of {len(best_first)}",
        ]
        pictures.append(Picture(thumbnail(sheet, max(sheet.size)), caption))

    has_unlabelled = any((panels.true_ids == _UNLABELLED).any() for panels in all_panels)
    legend = _legend(shown_ids, class_names, colours, has_unlabelled)
    text = "Image, truth and prediction, for test images evenly spaced from the best to the worst."
    if len(shown_ids) > _MOST_CLASSES_IN_LEGEND:
        text += f" The legend names the {_MOST_CLASSES_IN_LEGEND} classes with the most pixels."
    return Section("Examples", text, chart=Chart(legend), pictures=pictures, wide_pictures=True)


def _panels(image: Image.Image, row: Mapping[str, object], logits: torch.Tensor, scored_ids: list[int]) -> _MaskPanels:
    true_ids = read_mask(row["mask"]).astype(np.int32)
    true_ids[~np.isin(true_ids, scored_ids)] = _UNLABELLED
    predicted_ids = predicted_mask(logits, true_ids.shape).int().cpu().numpy()
    width, height = (max(round(side * _PANEL_SIDE / max(image.size)), 1) for side in image.size)

    def resized(ids: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(ids).resize((width, height), Image.Resampling.NEAREST))

    return _MaskPanels(np.asarray(image.resize((width, height))), resized(true_ids), resized(predicted_ids))


def _ids_by_area(all_panels: Sequence[_MaskPanels], id_count: int) -> list[int]:
    """Return the class ids that occur in the panels, the one with the most pixels first."""
    areas = np.zeros(id_count, np.int64)
    for panels in all_panels:
        for ids in (panels.true_ids, panels.predicted_ids):
            areas += np.bincount(ids[ids != _UNLABELLED], minlength=id_count)
    return [class_id for class_id in np.argsort(-areas, kind="stable").tolist() if areas[class_id] > 0]


def _side_by_side(panels: _MaskPanels, colours: np.ndarray) -> Image.Image:
    gap = np.full((len(panels.image), _GAP, 3), _WHITE, np.uint8)
    return Image.fromarray(np.hstack([panels.image, gap, colours[panels.true_ids], gap, colours[panels.predicted_ids]]))


def _legend(shown_ids: list[int], class_names: Mapping[int, str], colours: np.ndarray, has_unlabelled: bool) -> Figure:
    largest_ids = sorted(shown_ids[:_MOST_CLASSES_IN_LEGEND])
    entries = [(class_names[class_id], colours[class_id]) for class_id in largest_ids]
    if has_unlabelled:
        entries.append(("unlabelled", colours[_UNLABELLED]))
    figure = Figure(figsize=(9, 0.2))
    patches = [Patch(facecolor=tuple(colour / 255), edgecolor="0.6", linewidth=0.4) for _, colour in entries]
    labels = [plain_label(name, 18) for name, _ in entries]
    figure.legend(patches, labels, loc="center", ncols=7, frameon=False, fontsize=9)
    return figure


def _class_table(classes: ClassResults) -> Section:
    total_pixels = sum(class_result["pixels"] for class_result in classes)
    rows = []
    for class_result in classes:
        iou = percent(class_result["iou"], class_result["interval"])
        accuracy = percent(class_result["accuracy"])
        share = percent(class_result["pixels"] / total_pixels)
        rows.append([class_result["name"], iou, accuracy, share, f"{class_result['images']:,}"])
    table = Table(["class", "IoU, %", "accuracy, %", "share of pixels, %", "images"], rows)
    return Section("Classes", BY_CLASS, table=table)
