"""Runs trained heads over cached frames, one image at a time, and counts their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cmc_eval.errors import InputError
from cmc_eval.files.images import read_mask
from cmc_eval.metrics.confusion import ConfusionMatrix, iou_scores
from cmc_eval.probes.segmentation_pixels import logits_at, predicted_mask, sample_pixels
from cmc_eval.probes.segmentation_probe import SegmentationProbe
from cmc_eval.results.tally import Tally
from cmc_eval.tasks.segmentation.frames import Frames

SCORE_KEYS = ("mean_iou", "pixel_accuracy", "mean_accuracy", "mean_iou_present")
VALIDATION_PIXELS = 16_384
Merit = tuple[float, float]


@dataclass(frozen=True)
class PixelCounts:
    by_image: np.ndarray  # (images, 3, classes): intersection, predicted and reference pixels
    matrix: np.ndarray  # [reference, prediction]
    ignore_index: int | None

    @property
    def classes(self) -> np.ndarray:
        return np.flatnonzero(np.arange(len(self.matrix)) != self.ignore_index)

    @property
    def scores(self) -> dict[str, float]:
        scores = iou_scores(self.by_image.sum(axis=0), ignore_index=self.ignore_index)
        return {key: float(scores[key]) for key in SCORE_KEYS}

    @property
    def merit(self) -> Merit:
        return _merit(self.by_image.sum(axis=0), self.ignore_index)

    def tallies(self) -> dict[str, Tally]:
        """With a row per image, which is what intervals and comparisons resample."""
        right, predicted, reference = np.moveaxis(self.by_image[:, :, self.classes], 1, 0)
        union = predicted + reference - right
        return {
            "mean_iou": Tally(right, union),
            "pixel_accuracy": Tally(right.sum(axis=1, keepdims=True), reference.sum(axis=1, keepdims=True)),
            "mean_accuracy": Tally(right, reference, skip_empty=True),
            "mean_iou_present": Tally(right, union, skip_empty=True),
        }


def count_pixels(model: SegmentationProbe, frames: Frames, heads: Sequence[int]) -> list[PixelCounts]:
    """For each of `heads`, at the masks' full size."""
    matrices, by_image = _matrices(model, len(heads)), []
    for number, frame in zip(frames.rows, frames, strict=True):
        mask, logits = read_mask(frame["mask"]), _logits(model, frame, heads)
        if not all(each.isfinite().all() for each in logits):
            raise InputError(
                f"The head gives NaN or infinity for row {number} of {frames.split.name}. Lower --learning-rates."
            )
        predictions = (predicted_mask(each[0], mask.shape).cpu().numpy() for each in logits)
        by_image.append([matrix.add(each, mask) for matrix, each in zip(matrices, predictions, strict=True)])
    counts = np.array(by_image).swapaxes(0, 1)
    return [
        PixelCounts(own, each.matrix, model.config.ignore_index) for own, each in zip(counts, matrices, strict=True)
    ]


def sampled_merits(model: SegmentationProbe, frames: Frames) -> list[Merit | None]:
    """Every head's merit on a fixed sample of each mask's pixels, cheap enough for each epoch. None: it diverged."""
    heads = range(len(model.heads))
    matrices, diverged = _matrices(model, len(heads)), set()
    generator = torch.Generator().manual_seed(0)
    for frame in frames:
        places, labels = sample_pixels(torch.from_numpy(read_mask(frame["mask"])), VALIDATION_PIXELS, generator)
        for head, logits in enumerate(_logits(model, frame, heads)):
            if not logits.isfinite().all():
                diverged.add(head)
                continue
            classes = logits_at(logits, places[None].to(logits.device))[0].max(dim=0).indices
            matrices[head].add(classes.cpu().numpy(), labels.numpy())
    return [None if head in diverged else _merit(matrices[head].counts, model.config.ignore_index) for head in heads]


def predict(model: SegmentationProbe, frame: dict[str, Any], size: tuple[int, ...]) -> np.ndarray:
    return predicted_mask(_logits(model, frame, [model.config.selected_head])[0][0], size).cpu().numpy()


@torch.no_grad()
def _logits(model: SegmentationProbe, frame: dict[str, Any], heads: Sequence[int]) -> list[torch.Tensor]:
    return model.head_logits({layer: frame["maps"][layer][None].to(model.device) for layer in model.layers}, heads)


def _matrices(model: SegmentationProbe, count: int) -> list[ConfusionMatrix]:
    return [ConfusionMatrix(model.config.num_labels, ignore_index=model.config.ignore_index) for _ in range(count)]


def _merit(counts: np.ndarray, ignore_index: int | None) -> Merit:
    """What validation maximises: mIoU, and among equals the pixel accuracy."""
    scores = iou_scores(counts, ignore_index=ignore_index)
    return float(scores["mean_iou"]), float(np.nan_to_num(scores["pixel_accuracy"]))
