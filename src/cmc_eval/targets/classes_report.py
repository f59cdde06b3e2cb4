"""The report's sections for classification: what is confused with what, and the pictures behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import datasets
import numpy as np
from PIL import Image

from cmc_eval.core.score import percent
from cmc_eval.core.sections import Picture, Section, Table, thumbnail
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.bags import BagSplit
from cmc_eval.data.examples import DIGEST, Examples
from cmc_eval.data.facts import picture_of
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.report.charts import Chart, confusion_figure
from cmc_eval.report.coverage import BY_CLASS

_WORST_CLASSES = 10
_MISTAKES = 18
_MOST_CLASSES_DRAWN = 1000


def classification_sections(
    test: Examples, items: Mapping[str, np.ndarray], class_names: Sequence[str]
) -> list[Section]:
    """Return the confusion matrix, the worst classes and the most confident mistakes. `items` are the outcomes."""
    labels = test.truth
    predicted = items["prediction"]
    sections = []
    occurring_classes = np.union1d(labels, predicted)
    if len(occurring_classes) <= _MOST_CLASSES_DRAWN:
        sections.append(_confusion_matrix(labels, predicted, occurring_classes, class_names))
    sections.append(_worst_classes(labels, predicted, test.groups, class_names, is_cross_validated="fold" in items))
    sections.append(_mistakes(test, predicted, items["confidence"], class_names))
    return sections


def item_picture(dataset: datasets.Dataset, index: int) -> str:
    """Return a dataset row's image, or three frames of its video, as a data URI."""
    row = dataset[index]
    if DIGEST in row:
        return ""  # precomputed features come with no pictures
    if "video" in row:
        frames = evenly_spaced_frames(row["video"], 3)
        return thumbnail(Image.fromarray(np.hstack(list(frames))), 600)
    return thumbnail(picture_of(row, dataset))


def _confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, classes: np.ndarray, class_names: Sequence[str]
) -> Section:
    """Return the matrix of those `classes`, which are sorted and include every label and prediction."""
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(matrix, (np.searchsorted(classes, labels), np.searchsorted(classes, predicted)), 1)
    chart = Chart(confusion_figure(matrix, [class_names[label] for label in classes]))
    return Section("Confusion matrix", "Test items by true and predicted class.", chart=chart)


def _worst_classes(
    labels: np.ndarray,
    predicted: np.ndarray,
    groups: np.ndarray,
    class_names: Sequence[str],
    *,
    is_cross_validated: bool,
) -> Section:
    is_right = predicted == labels
    totals = np.bincount(labels)
    hits = np.bincount(labels[is_right], minlength=len(totals))
    worst_first = sorted(np.flatnonzero(totals).tolist(), key=lambda label: hits[label] / totals[label])
    rows = []
    for label in worst_first[:_WORST_CLASSES]:
        in_class = labels == label
        statistics = ScoreStatistics.of_items(is_right[in_class]).by_group(groups[in_class])
        statistics = replace(statistics, cross_validated=is_cross_validated)
        accuracy = percent(statistics.score, statistics.interval())
        commonest_mistake = _commonest_class(predicted[in_class & ~is_right], class_names)
        rows.append([class_names[label], accuracy, f"{hits[label]} of {totals[label]}", commonest_mistake])
    return Section("Worst classes", BY_CLASS, table=Table(["class", "top-1, %", "right", "most often taken for"], rows))


def _commonest_class(predicted: np.ndarray, class_names: Sequence[str]) -> str:
    """Return the name of the class that was predicted most often, with how often."""
    if not len(predicted):
        return "-"
    counts = np.bincount(predicted)
    return f"{class_names[int(counts.argmax())]} ({counts.max()})"


def _mistakes(test: Examples, predicted: np.ndarray, confidence: np.ndarray, class_names: Sequence[str]) -> Section:
    labels = test.truth
    dataset = test.as_dataset()
    wrong = np.flatnonzero(predicted != labels)
    most_confident_first = wrong[np.argsort(-confidence[wrong], kind="stable")]
    pictures = []
    for index in most_confident_first[:_MISTAKES].tolist():
        caption = [
            f"label: {class_names[labels[index]]}",
            f"predicted: {class_names[predicted[index]]}",
            f"{100 * confidence[index]:.1f}% sure",
            test.name_of(index),
        ]
        pictures.append(Picture(item_picture(dataset, index), caption))
    text = f"{len(wrong):,} of {len(labels):,} test items are wrong."
    if isinstance(test.split, BagSplit):
        text += " Each is a bag, and is shown by its first item."
    return Section("Most confident mistakes", text, pictures=pictures, wide_pictures="video" in dataset.features)
