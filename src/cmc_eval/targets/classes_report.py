"""The report's sections for classification: what is confused with what, and the pictures behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from cmc_eval.core.score import percent
from cmc_eval.core.sections import Picture, Section, Table, thumbnail
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.data.sources.item_tables import DIGEST
from cmc_eval.files.images import read_image
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.report.charts import as_svg, confusion_figure
from cmc_eval.report.coverage import BY_CLASS

_WORST_CLASSES = 10
_MISTAKES = 18
_MOST_CLASSES_DRAWN = 1000


def classification_sections(
    test: Examples, items: Mapping[str, np.ndarray], class_names: Sequence[str]
) -> list[Section]:
    labels, predicted = test.truth, items["prediction"]
    shown, pairs = np.unique(np.stack([labels, predicted]), return_inverse=True)
    sections = [
        _worst_classes(labels, predicted, test.groups, class_names, is_cross_validated="fold" in items),
        _mistakes(test, labels, predicted, items["confidence"], class_names),
    ]
    if len(shown) > _MOST_CLASSES_DRAWN:
        return sections
    matrix = np.zeros((len(shown), len(shown)), np.int64)
    np.add.at(matrix, tuple(pairs.reshape(2, -1)), 1)
    chart = as_svg(confusion_figure(matrix, [class_names[label] for label in shown]))
    return [Section("Confusion matrix", "Test items by true and predicted class.", chart=chart), *sections]


def _worst_classes(
    labels: np.ndarray,
    predicted: np.ndarray,
    units: np.ndarray,
    class_names: Sequence[str],
    *,
    is_cross_validated: bool,
) -> Section:
    right, totals, rows = predicted == labels, np.bincount(labels), []
    hits = np.bincount(labels[right], minlength=len(totals))
    for label in sorted(np.flatnonzero(totals).tolist(), key=lambda at: hits[at] / totals[at])[:_WORST_CLASSES]:
        own = labels == label
        taken_for = np.bincount(predicted[own & ~right])
        rival = f"{class_names[int(taken_for.argmax())]} ({taken_for.max()})" if taken_for.size else "-"
        tally = replace(ScoreStatistics.of_items(right[own]).by_unit(units[own]), cross_validated=is_cross_validated)
        rows.append(
            [class_names[label], percent(tally.score, tally.interval()), f"{hits[label]} of {totals[label]}", rival]
        )
    return Section("Worst classes", BY_CLASS, table=Table(["class", "top-1, %", "right", "most often taken for"], rows))


def _mistakes(
    test: Examples,
    labels: np.ndarray,
    predicted: np.ndarray,
    confidence: np.ndarray,
    class_names: Sequence[str],
) -> Section:
    wrong, dataset = np.flatnonzero(predicted != labels), test.as_dataset()
    pictures = [
        Picture(
            item_picture(dataset[int(row)]),
            [
                f"label: {class_names[labels[row]]}",
                f"predicted: {class_names[predicted[row]]}",
                f"{100 * confidence[row]:.1f}% sure",
                test.name_of(row),
            ],
        )
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:_MISTAKES]
    ]
    text = f"{len(wrong):,} of {len(labels):,} test items are wrong."
    return Section("Most confident mistakes", text, pictures=pictures, wide_pictures="video" in dataset.features)


def item_picture(row: Mapping[str, object]) -> str:
    if DIGEST in row:
        return ""  # precomputed features come with no pictures
    if "video" in row:
        return thumbnail(Image.fromarray(np.hstack(list(evenly_spaced_frames(row["video"], 3)))), 600)
    return thumbnail(read_image(row["image"]))
