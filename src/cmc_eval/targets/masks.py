"""A class for each pixel. A prediction yields each image's (classes, h, w) logits, scored at the mask's size."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import datasets
import numpy as np
import torch
import xxhash
from tqdm.auto import tqdm

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.content import undecoded
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.headers import check_headers
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError
from cmc_eval.features.masks import check_classes, checked_mask, logits_at, predicted_mask, sample_pixels
from cmc_eval.files.images import read_mask
from cmc_eval.job import Job
from cmc_eval.metrics.confusion import ConfusionMatrix, LabelRules, iou_scores
from cmc_eval.targets.base import Facts, Merit, Outcome, Target
from cmc_eval.targets.masks_report import segmentation_sections

Logits = Iterable[torch.Tensor]
VALIDATION_PIXELS = 16_384
_MASKS_FOR_A_HINT = 50


@dataclass(frozen=True, kw_only=True)
class PixelOutcome(Outcome):
    confusion: np.ndarray  # [reference, prediction]


class Masks(Target[Logits]):
    """The truth is each mask's `digest`, and its `pixels` of each class; the masks are read when they are scored."""

    task, column = "segmentation", "mask"
    scores = tuple(map(Score.fraction, ("mean_iou", "pixel_accuracy", "mean_accuracy", "mean_iou_present")))
    answer_views = ("labels",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        count = _class_count(job)
        self.ignore_index = job.options.get("ignore_index", job.facts.ignore_index)
        check_classes(count, self.ignore_index)
        self.rules = LabelRules(count, self.ignore_index)
        self.names = list(job.facts.class_names) or [f"class {label}" for label in range(count)]
        self.scored = np.flatnonzero(np.arange(count) != self.ignore_index).astype(np.int64)

    def read(self, split: Split) -> Examples:
        truth = self.job.runtime.processes.on_main(lambda: self._survey(split))
        if not truth["pixels"].any():
            raise InputError(f"Every pixel of the {split.name} split has the ignored label. Check --ignore-index.")
        return Examples(split, np.arange(len(truth)), truth)

    def in_words(self) -> str:
        return counted([self.names[label] for label in self.scored], "classes")

    def check(self, train: Examples, test: Examples) -> None:
        taught, tested = (np.flatnonzero(each.truth["pixels"].any(axis=0)) for each in (train, test))
        if len(taught) < 2:
            raise InputError(
                f"The train masks hold one class only, {self.names[taught[0]]!r}. A probe needs two or more."
            )
        untaught, untested = np.setdiff1d(tested, taught), np.setdiff1d(self.scored, tested)
        self.report_classes(
            "untrained_classes",
            untaught,
            self.names,
            "have test pixels but no training pixels, so those count as wrong",
        )
        self.report_classes(
            "untested_classes", untested, self.names, "have no test pixels (check --num-labels), and count as 0 in mIoU"
        )

    def judge(self, examples: Examples, prediction: Logits, taught: Examples) -> PixelOutcome:
        matrix, by_image = self._matrix(), []
        for row, mask, logits in zip(examples.rows, masks_of(examples), prediction, strict=True):
            if not logits.isfinite().all():
                where = f"row {row} of {examples.split.name}"
                raise InputError(f"The head gives NaN or infinity for {where}. Lower --learning-rates.")
            by_image.append(matrix.add(predicted_mask(logits, mask.shape).cpu().numpy(), mask))
        counts = np.stack(by_image, axis=1)
        right, predicted, reference = counts[:, :, self.scored]
        union = predicted + reference - right
        tallies = {
            "mean_iou": ScoreStatistics(right, union),
            "pixel_accuracy": ScoreStatistics(right.sum(axis=1, keepdims=True), reference.sum(axis=1, keepdims=True)),
            "mean_accuracy": ScoreStatistics(right, reference, skip_empty=True),
            "mean_iou_present": ScoreStatistics(right, union, skip_empty=True),
        }
        items = dict(zip(("intersection", "predicted", "reference"), counts, strict=True))
        return PixelOutcome(tallies, items, tallies["pixel_accuracy"].score, confusion=matrix.matrix)

    def merits(self, examples: Examples, predictions: Sequence[Logits], taught: Examples) -> list[Merit | None]:
        """On a fixed sample of each mask's pixels, which is cheap enough for every epoch."""
        matrices = {index: self._matrix() for index in range(len(predictions))}
        generator = torch.Generator().manual_seed(0)
        for mask, *rivals in zip(masks_of(examples), *predictions, strict=True):
            places, labels = sample_pixels(torch.from_numpy(mask), VALIDATION_PIXELS, generator)
            matrices = {index: matrix for index, matrix in matrices.items() if rivals[index].isfinite().all()}
            for index, matrix in matrices.items():
                sampled = logits_at(rivals[index][None], places[None].to(rivals[index].device))[0]
                matrix.add(sampled.max(dim=0).indices.cpu().numpy(), labels.numpy())
        found = {index: iou_scores(each.counts, ignore_index=self.ignore_index) for index, each in matrices.items()}
        merits = {
            at: (float(np.nan_to_num(own[self.deciding.key])), float(np.nan_to_num(own["pixel_accuracy"])))
            for at, own in found.items()
        }
        return [merits.get(index) for index in range(len(predictions))]

    def baseline(self, taught: Examples, examples: Examples) -> Logits:
        return [torch.from_numpy(taught.truth["pixels"].sum(axis=0, dtype=np.float64))[:, None, None]] * len(examples)

    def adopt(self, rows: datasets.Dataset, facts: DatasetFacts) -> tuple[datasets.Dataset, tuple[int, ...]]:
        """A mask's ids are its classes' names, so both sets must mean the same by them."""
        if facts.class_names != self.job.facts.class_names or facts.ignore_index not in (None, self.ignore_index):
            raise InputError(
                f"its masks must have the classes of {self.job.facts.name}, with the same ids and classes.txt."
            )
        return rows, ()

    def strata(self, examples: Examples) -> np.ndarray:
        return np.where(examples.truth["pixels"].any(axis=1), 0, -1)

    def members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        return list(zip(self.names, map(np.flatnonzero, examples.truth["pixels"].T), strict=True))

    def identity(self, examples: Examples, is_scored: bool) -> list[np.ndarray]:
        """Scores under another set of classes are not comparable, so that is part of the test split's."""
        return [super().identity(examples, is_scored)[0], examples.truth["digest"], *[self.scored] * is_scored]

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        return {
            "dataset": {"classes": len(self.scored), "num_labels": len(self.names), "ignore_index": self.ignore_index},
            "protocol": {"scored_at": "the masks' full size"},
            "validation": {"score": self.deciding.key, "pixels_per_image_each_epoch": VALIDATION_PIXELS},
            "details": {"class_names": self.names, "classes": self._by_class(test, outcome)},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Logits]) -> list[Section]:
        assert isinstance(outcome, PixelOutcome)
        return segmentation_sections(test, outcome.items, outcome.confusion, self._by_class(test, outcome), predict)

    def _by_class(self, test: Examples, outcome: Outcome) -> list[Facts]:
        """What is undefined is None, as is the interval of a class in one image."""
        ious, pixels, classes = outcome.statistics["mean_iou"].by_unit(test.units), outcome.items["reference"], []
        for column, label in enumerate(self.scored.tolist()):
            own = ious.column(column)
            total, images = int(pixels[:, label].sum()), int(np.count_nonzero(pixels[:, label]))
            described: Facts = {"id": label, "name": self.names[label], "iou": own.score if own.totals.any() else None}
            described |= {"interval": own.interval() if images > 1 else None}
            described |= {"accuracy": int(own.hits.sum()) / total if total else None, "pixels": total, "images": images}
            classes.append(described)
        return classes

    def _matrix(self) -> ConfusionMatrix:
        return ConfusionMatrix(len(self.names), ignore_index=self.ignore_index)

    def _survey(self, split: Split) -> np.ndarray:
        truth = np.zeros(len(split.dataset), [("digest", np.uint8, 16), ("pixels", np.uint32, len(self.names))])
        for number, row in enumerate(tqdm(split.dataset, f"Checking {split.name}", unit="mask", delay=2, leave=False)):
            if lacking := [column for column in ("image", "mask") if row[column] is None]:
                raise InputError(f"Row {number} of {split.name} has no {lacking[0]}. Add it, or remove the row.")
            try:
                mask = checked_mask(row["mask"], self.rules)
                check_headers({"image": row["image"], "mask": row["mask"]})
            except InputError as error:
                raise InputError(f"Row {number} of {split.name}: {error}") from error
            digest = np.frombuffer(xxhash.xxh3_128_digest(mask.astype("<i4").tobytes()), np.uint8)
            truth[number] = digest, np.bincount(mask[mask != self.ignore_index], minlength=len(self.names))
        return truth


def masks_of(examples: Examples) -> Iterator[np.ndarray]:
    return (read_mask(row["mask"]) for row in examples.as_dataset().select_columns("mask"))


def _class_count(job: Job) -> int:
    """Never guessed, as a wrong guess would change mIoU unseen."""
    name, named, given = job.facts.name, len(job.facts.class_names), job.options.get("num_labels")
    if named and given not in (None, named):
        raise InputError(
            f"--num-labels is {given}, but {name} names {named} classes. Leave it out, or list a name for every id "
            "from 0 in classes.txt."
        )
    if count := given or named:
        return count
    some = undecoded(next(iter(job.data[0].values()))).select_columns("mask")[:_MASKS_FOR_A_HINT]["mask"]
    ids = np.unique(np.concatenate([np.unique(read_mask(cell)) for cell in some])).tolist()
    shown = ", ".join(map(str, ids if len(ids) <= 16 else [*ids[:8], "...", *ids[-3:]]))
    raise InputError(
        f"{name} does not name its classes; its first masks hold the ids {shown}. Give --num-labels, and "
        "--ignore-index if one id marks unlabelled pixels."
    )
