"""A class for each pixel. A prediction yields each image's (classes, h, w) logits, scored at the mask's size."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import datasets
import numpy as np
import torch
import xxhash
from tqdm.auto import tqdm

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.content import undecoded
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts, describe
from cmc_eval.data.headers import check_headers
from cmc_eval.data.summary import counted
from cmc_eval.errors import InputError
from cmc_eval.features.masks import check_classes, checked_mask, logits_at, predicted_mask, sample_pixels
from cmc_eval.files.maps import read_mask
from cmc_eval.metrics.confusion import ConfusionMatrix, LabelRules, iou_scores
from cmc_eval.targets.base import Outcome, Target, ValidationScore, content_digests, report_classes
from cmc_eval.targets.masks_report import segmentation_sections

Logits = Iterable[torch.Tensor]
VALIDATION_PIXELS = 16_384
_MASKS_FOR_A_HINT = 50


class Masks(Target[Logits]):
    """The truth is each mask's `digest`, and its `pixels` of each class. The masks are read when they are scored."""

    name = kind = "mask"
    task = "segmentation"
    column = "mask"
    scores = (
        Score.fraction("mean_iou"),
        Score.fraction("pixel_accuracy"),
        Score.fraction("mean_accuracy"),
        Score.fraction("mean_iou_present"),
    )
    answer_views = ("labels",)

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        super().__init__(dataset, options)
        class_count = options.get("num_labels") or len(dataset.class_names)
        self.ignore_index = options.get("ignore_index", dataset.ignore_index)
        check_classes(class_count, self.ignore_index)
        self.rules = LabelRules(class_count, self.ignore_index)
        self.names = list(dataset.class_names) or [f"class {label}" for label in range(class_count)]
        self.scored_classes = np.flatnonzero(np.arange(class_count) != self.ignore_index).astype(np.int64)

    @classmethod
    def check_dataset(cls, data: Mapping[str, datasets.Dataset], options: Options) -> None:
        """The number of classes is never guessed, as a wrong guess would change mIoU unseen."""
        facts = describe(data)
        named = len(facts.class_names)
        given = options.get("num_labels")
        if named and given not in (None, named):
            raise InputError(
                f"--num-labels is {given}, but {facts.name} names {named} classes. Leave it out, or list a name for "
                "every id from 0 in classes.txt."
            )
        if not (named or given):
            raise InputError(
                f"{facts.name} does not name its classes; its first masks hold the ids {_first_ids(data)}. Give "
                "--num-labels, and --ignore-index if one id marks unlabelled pixels."
            )

    def read(self, split: Split) -> Examples:
        truth = split.runtime.processes.on_main(lambda: self._survey(split))
        if not truth["pixels"].any():
            raise InputError(f"Every pixel of the {split.name} split has the ignored label. Check --ignore-index.")
        return split.all_rows(truth)

    def check(self, train: Examples, test: Examples) -> None:
        train_classes = np.flatnonzero(train.truth["pixels"].any(axis=0))
        test_classes = np.flatnonzero(test.truth["pixels"].any(axis=0))
        if len(train_classes) < 2:
            raise InputError(
                f"The train masks hold one class only, {self.names[train_classes[0]]!r}. A probe needs two or more."
            )
        what = "have test pixels but no training pixels, so those count as wrong"
        report_classes("untrained_classes", np.setdiff1d(test_classes, train_classes), self.names, what)
        what = "have no test pixels (check --num-labels), and count as 0 in mIoU"
        report_classes("untested_classes", np.setdiff1d(self.scored_classes, test_classes), self.names, what)

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        """A mask's ids are its classes' names, so both sets must mean the same by them."""
        if facts.class_names != self.dataset.class_names or facts.ignore_index not in (None, self.ignore_index):
            raise InputError(
                f"its masks must have the classes of {self.dataset.name}, with the same ids and classes.txt."
            )
        return rows, ()

    def fingerprint_arrays(self, examples: Examples, is_test: bool) -> list[np.ndarray]:
        arrays = [content_digests(examples, is_test), examples.truth["digest"]]
        if is_test:  # scores over another set of classes are not comparable
            arrays.append(self.scored_classes)
        return arrays

    def strata(self, examples: Examples) -> np.ndarray:
        return np.where(examples.truth["pixels"].any(axis=1), 0, -1)

    def class_members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        pixels = examples.truth["pixels"]
        return [(name, np.flatnonzero(pixels[:, label])) for label, name in enumerate(self.names)]

    def baseline(self, train: Examples, examples: Examples) -> Logits:
        """Every pixel gets the commonest class."""
        pixel_counts = torch.from_numpy(train.truth["pixels"].sum(axis=0, dtype=np.float64))
        return [pixel_counts[:, None, None]] * len(examples)

    def evaluate(self, examples: Examples, prediction: Logits, train: Examples) -> Outcome:
        matrix = self._new_matrix()
        counts_by_image = []
        for row, mask, logits in zip(examples.rows, read_masks(examples.as_dataset()), prediction, strict=True):
            if not logits.isfinite().all():
                where = f"row {row} of {examples.split.name}"
                raise InputError(f"The head gives NaN or infinity for {where}. Lower --learning-rates.")
            counts_by_image.append(matrix.add(predicted_mask(logits, mask.shape).cpu().numpy(), mask))

        counts = np.stack(counts_by_image, axis=1)
        intersection, predicted, reference = counts[:, :, self.scored_classes]
        union = predicted + reference - intersection
        pixel_accuracy = ScoreStatistics(intersection.sum(axis=1, keepdims=True), reference.sum(axis=1, keepdims=True))
        return Outcome(
            statistics={
                "mean_iou": ScoreStatistics(intersection, union),
                "pixel_accuracy": pixel_accuracy,
                "mean_accuracy": ScoreStatistics(intersection, reference, skip_empty=True),
                "mean_iou_present": ScoreStatistics(intersection, union, skip_empty=True),
            },
            items={"intersection": counts[0], "predicted": counts[1], "reference": counts[2]},
            tiebreak=pixel_accuracy.score,
            details={"confusion": matrix.matrix},  # [reference, prediction]
        )

    def validation_scores(
        self, examples: Examples, predictions: Sequence[Logits], train: Examples
    ) -> list[ValidationScore | None]:
        """On a fixed sample of each mask's pixels, which is cheap enough for every epoch."""
        matrices: list[ConfusionMatrix | None] = [self._new_matrix() for _ in predictions]
        generator = torch.Generator().manual_seed(0)
        for mask, *logits_by_candidate in zip(read_masks(examples.as_dataset()), *predictions, strict=True):
            places, labels = sample_pixels(torch.from_numpy(mask), VALIDATION_PIXELS, generator)
            for index, logits in enumerate(logits_by_candidate):
                matrix = matrices[index]
                if matrix is None or not logits.isfinite().all():
                    matrices[index] = None
                    continue
                sampled = logits_at(logits[None], places[None].to(logits.device))[0]
                matrix.add(sampled.max(dim=0).indices.cpu().numpy(), labels.numpy())
        return [None if matrix is None else self._validation_score_of(matrix) for matrix in matrices]

    def in_words(self) -> str:
        return counted([self.names[label] for label in self.scored_classes.tolist()], "classes")

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {
            "dataset": {
                "classes": len(self.scored_classes),
                "num_labels": len(self.names),
                "ignore_index": self.ignore_index,
            },
            "protocol": {"scored_at": "the masks' full size"},
            "validation": {"score": self.selection_score.key, "pixels_per_image_each_epoch": VALIDATION_PIXELS},
            "details": {"class_names": self.names, "classes": self._scores_by_class(test, outcome)},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Logits]) -> list[Section]:
        by_class = self._scores_by_class(test, outcome)
        return segmentation_sections(test, outcome.items, outcome.details["confusion"], by_class, predict)

    def _validation_score_of(self, matrix: ConfusionMatrix) -> ValidationScore:
        scores = iou_scores(matrix.counts, ignore_index=self.ignore_index)
        score = float(np.nan_to_num(scores[self.selection_score.key]))
        return ValidationScore(score, tiebreak=float(np.nan_to_num(scores["pixel_accuracy"])))

    def _scores_by_class(self, test: Examples, outcome: Outcome) -> list[Params]:
        """What is undefined is None, as is the interval of a class in one image."""
        by_group = outcome.statistics["mean_iou"].by_group(test.groups)
        rows = []
        for column, label in enumerate(self.scored_classes.tolist()):
            iou = by_group.column(column)
            pixels_by_image = outcome.items["reference"][:, label]
            pixels = int(pixels_by_image.sum())
            images = int(np.count_nonzero(pixels_by_image))
            rows.append(
                {
                    "id": label,
                    "name": self.names[label],
                    "iou": iou.score if iou.totals.any() else None,
                    "interval": iou.interval() if images > 1 else None,
                    "accuracy": int(iou.hits.sum()) / pixels if pixels else None,
                    "pixels": pixels,
                    "images": images,
                }
            )
        return rows

    def _new_matrix(self) -> ConfusionMatrix:
        return ConfusionMatrix(len(self.names), ignore_index=self.ignore_index)

    def _survey(self, split: Split) -> np.ndarray:
        truth = np.zeros(len(split), [("digest", np.uint8, 16), ("pixels", np.uint32, len(self.names))])
        for number, row in enumerate(tqdm(split.dataset, f"Checking {split.name}", unit="mask", delay=2, leave=False)):
            for column in ("image", "mask"):
                if row[column] is None:
                    raise InputError(f"Row {number} of {split.name} has no {column}. Add it, or remove the row.")
            try:
                mask = checked_mask(row["mask"], self.rules)
                check_headers({"image": row["image"], "mask": row["mask"]})
            except InputError as error:
                raise InputError(f"Row {number} of {split.name}: {error}") from error
            digest = np.frombuffer(xxhash.xxh3_128_digest(mask.astype("<i4").tobytes()), np.uint8)
            pixels = np.bincount(mask[mask != self.ignore_index], minlength=len(self.names))
            truth[number] = (digest, pixels)
        return truth


def read_masks(rows: datasets.Dataset) -> Iterator[np.ndarray]:
    return (read_mask(row["mask"]) for row in rows.select_columns("mask"))


def _first_ids(data: Mapping[str, datasets.Dataset]) -> str:
    """Return the ids in the dataset's first few masks, for a message."""
    first_split = undecoded(next(iter(data.values())))
    cells = first_split.select_columns("mask")[:_MASKS_FOR_A_HINT]["mask"]
    ids = np.unique(np.concatenate([np.unique(read_mask(cell)) for cell in cells])).tolist()
    shown = ids if len(ids) <= 16 else [*ids[:8], "...", *ids[-3:]]
    return ", ".join(map(str, shown))
