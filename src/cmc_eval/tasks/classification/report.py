"""The report's sections for classification: what is confused with what, and the pictures behind it."""

from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import numpy as np
from PIL import Image

from cmc_eval.files.images import read_image
from cmc_eval.loaders.video import evenly_spaced_frames
from cmc_eval.probes.predictions import Predictions
from cmc_eval.results.charts import as_svg, confusion_figure
from cmc_eval.results.sections import Picture, Section, Table, thumbnail
from cmc_eval.results.summary import percent
from cmc_eval.results.tally import wilson_interval

_WORST_CLASSES = 10
_MISTAKES = 18
_MOST_CLASSES_DRAWN = 1000


def classification_sections(
    test: datasets.Dataset, labels: np.ndarray, found: Predictions, class_names: Sequence[str]
) -> list[Section]:
    """`test` is undecoded, with a row for each of `labels`."""
    shown, pairs = np.unique(np.stack([labels, found.predicted]), return_inverse=True)
    sections = [
        _worst_classes(labels, found, class_names, "group" not in test.features),
        _mistakes(test, labels, found, class_names),
    ]
    if len(shown) > _MOST_CLASSES_DRAWN:
        return sections
    matrix = np.zeros((len(shown), len(shown)), np.int64)
    np.add.at(matrix, tuple(pairs.reshape(2, -1)), 1)
    chart = as_svg(confusion_figure(matrix, [class_names[label] for label in shown]))
    return [Section("Confusion matrix", "Test items by true and predicted class.", chart=chart), *sections]


def _worst_classes(labels: np.ndarray, found: Predictions, class_names: Sequence[str], independent: bool) -> Section:
    right = found.predicted == labels
    totals = np.bincount(labels)
    hits = np.bincount(labels[right], minlength=len(totals))
    rows = []
    for label in sorted(np.flatnonzero(totals).tolist(), key=lambda label: hits[label] / totals[label])[
        :_WORST_CLASSES
    ]:
        taken_for = np.bincount(found.predicted[(labels == label) & ~right])
        rival = f"{class_names[int(taken_for.argmax())]} ({taken_for.max()})" if taken_for.size else "-"
        interval = wilson_interval(int(hits[label]), int(totals[label])) if independent else None
        rows.append(
            [
                class_names[label],
                percent(hits[label] / totals[label], interval),
                f"{hits[label]} of {totals[label]}",
                rival,
            ]
        )
    return Section("Worst classes", table=Table(["class", "top-1, %", "right", "most often taken for"], rows))


def _mistakes(test: datasets.Dataset, labels: np.ndarray, found: Predictions, class_names: Sequence[str]) -> Section:
    wrong = np.flatnonzero(found.predicted != labels)
    pictures = [
        Picture(
            _picture(test[int(row)]),
            [
                f"label: {class_names[labels[row]]}",
                f"predicted: {class_names[found.predicted[row]]}",
                f"{100 * found.confidence[row]:.1f}% sure, row {row}",
            ],
        )
        for row in wrong[np.argsort(-found.confidence[wrong], kind="stable")][:_MISTAKES]
    ]
    text = f"{len(wrong):,} of {len(labels):,} test items are wrong."
    return Section("Most confident mistakes", text, pictures=pictures, wide_pictures="video" in test.features)


def _picture(row: Mapping[str, Any]) -> str:
    if "video" in row:
        return thumbnail(Image.fromarray(np.hstack(list(evenly_spaced_frames(row["video"], 3)))), 600)
    return thumbnail(read_image(row["image"]))
