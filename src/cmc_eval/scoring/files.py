"""Scores predictions that were saved to files."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.limits import NO_LIMITS, Limits
from cmc_eval.files.text import read_lines
from cmc_eval.findings import Finding, collecting
from cmc_eval.metrics.catalog import NAMESPACE, SCORERS, make_scorer
from cmc_eval.metrics.contrastive import ContrastiveScorer
from cmc_eval.metrics.iou_scorer import IouScorer
from cmc_eval.metrics.pixel_pairs import PixelPairs
from cmc_eval.metrics.scorer import Reduced
from cmc_eval.metrics.topk_scorer import TopkScorer
from cmc_eval.scoring.classification import read_classification
from cmc_eval.scoring.intervals import (
    Intervals,
    Scores,
    iou_with_intervals,
    retrieval_with_intervals,
    topk_with_intervals,
)
from cmc_eval.scoring.retrieval import read_retrieval

if TYPE_CHECKING:
    from cmc_eval.scoring.mask_sets import MaskPair

FilePath = str | os.PathLike[str]
Inputs = dict[str, Any]
_MASKS_KEPT = 3

_READER_ARGUMENTS = {
    "clip_diagonal_accuracy": ("predictions_key", "image_embeddings", "text_embeddings", "image_ids", "text_ids"),
    "mean_iou": ("references", "predictions_key", "references_key"),
    "topk_accuracy": ("references", "predictions_key", "references_key", "class_names"),
}
_FILE_ARGUMENTS = ("references", "image_embeddings", "text_embeddings", "image_ids", "text_ids")


@dataclasses.dataclass(frozen=True)
class FileScores:
    """What saved predictions score."""

    scores: dict[str, Any]  # the metric's result, as its card describes it
    intervals: dict[str, list[float] | None]  # at 95%, for each score that is one number; None where it is withheld
    findings: list[Finding]
    # What was read, by the names of the metric's inputs. Of masks it holds the first three, their `names` and `count`.
    inputs: dict[str, Any] = dataclasses.field(repr=False)


def score(
    metric: str,
    predictions: FilePath | None = None,
    references: FilePath | None = None,
    *,
    predictions_key: str | None = None,
    references_key: str | None = None,
    class_names: FilePath | Sequence[str] | None = None,
    image_embeddings: FilePath | None = None,
    text_embeddings: FilePath | None = None,
    image_ids: FilePath | None = None,
    text_ids: FilePath | None = None,
    limits: Limits = NO_LIMITS,
    **options: Any,
) -> FileScores:
    """Return the scores of predictions saved in files, with their 95% intervals and any findings.

    `metric` is `topk_accuracy`, `mean_iou` or `clip_diagonal_accuracy`, and `options` are its own, such as `k` or
    `num_labels`. `class_names` is a list, or a file with a name on each line. The other arguments are the flags of
    `cmc-eval score`. None leaves any of them at its default, and one that the metric does not use is refused.
    """
    metric = metric.removeprefix(f"{NAMESPACE}/")
    if isinstance(class_names, str | os.PathLike):
        class_names = read_lines(class_names)
    reader_arguments = _without_none(
        references=references,
        predictions_key=predictions_key,
        references_key=references_key,
        class_names=class_names,
        image_embeddings=image_embeddings,
        text_embeddings=text_embeddings,
        image_ids=image_ids,
        text_ids=text_ids,
    )
    options = _without_none(**options)
    _refuse_foreign_arguments(metric, [*reader_arguments, *options])
    with _as_input_error():
        scorer = make_scorer(metric, **options)  # bad options fail before a large file is read

    with collecting([]) as findings:
        if isinstance(scorer, ContrastiveScorer):
            scores, intervals, inputs = _score_retrieval_files(scorer, predictions, reader_arguments, limits)
        elif predictions is None:
            raise InputError(f"{metric} needs a file of predictions.")
        elif isinstance(scorer, TopkScorer):
            scores, intervals, inputs = _score_classification_files(scorer, predictions, reader_arguments, limits)
        else:
            assert isinstance(scorer, IouScorer)
            scores, intervals, inputs = _score_mask_files(scorer, predictions, reader_arguments, limits)
    return FileScores(scores, intervals, findings, inputs)


def _without_none(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _refuse_foreign_arguments(metric: str, names: Sequence[str]) -> None:
    if metric not in SCORERS:
        raise unknown_name("metric", metric, SCORERS)
    option_names = [field.name for field in dataclasses.fields(SCORERS[metric])]
    for name in names:
        if name not in _READER_ARGUMENTS[metric] and name not in option_names:
            raise InputError(f"`{name}` does not apply to {metric}.")


def _score_retrieval_files(
    scorer: ContrastiveScorer, predictions: FilePath | None, reader_arguments: dict[str, Any], limits: Limits
) -> tuple[Scores, Intervals, Inputs]:
    inputs = read_retrieval(predictions, limits=limits, **reader_arguments)
    limits.check_values(_similarity_count(inputs), "similarities")
    _require_a_diagonal(inputs, predictions)
    with _as_input_error(_file_names(predictions, reader_arguments)):
        return *retrieval_with_intervals(scorer, inputs), inputs


def _require_a_diagonal(inputs: dict[str, np.ndarray], file: FilePath | None) -> None:
    """A lone matrix that is not square is as often half of the embeddings as it is logits without their ids."""
    if list(inputs) != ["logits"] or inputs["logits"].ndim != 2:
        return
    rows, columns = inputs["logits"].shape
    if rows != columns:
        raise InputError(
            f"{file} has {rows:,} rows and {columns:,} columns, and logits must be square. If it holds the images' "
            "embeddings, the file of the texts' is missing: give `image_embeddings` and `text_embeddings`. If it "
            "holds logits, give `image_ids` and `text_ids` to say which match."
        )


def _similarity_count(inputs: dict[str, np.ndarray]) -> int:
    if "logits" in inputs:
        return inputs["logits"].size
    return math.prod(len(values) for name, values in inputs.items() if name.endswith("_embeddings"))


def _score_classification_files(
    scorer: TopkScorer, predictions: FilePath, reader_arguments: dict[str, Any], limits: Limits
) -> tuple[Scores, Intervals, Inputs]:
    read = read_classification(predictions, limits=limits, **reader_arguments)
    limits.check_values(read.predictions.size, "scores")
    with _as_input_error(_file_names(predictions, reader_arguments)):
        scores, intervals = topk_with_intervals(scorer, read.predictions, read.references, read.groups)
    return scores, intervals, {"predictions": read.predictions, "references": read.references}


def _score_mask_files(
    scorer: IouScorer, predictions: FilePath, reader_arguments: dict[str, Any], limits: Limits
) -> tuple[Scores, Intervals, Inputs]:
    from cmc_eval.scoring.mask_sets import open_mask_pairs  # Pillow and the archive formats take a while to import

    with open_mask_pairs(predictions, limits=limits, **reader_arguments) as pairs:
        parts = _count_masks(scorer, pairs)
        first_pairs = pairs[:_MASKS_KEPT]
        inputs = {
            "predictions": [prediction.read() for prediction, _ in first_pairs],
            "references": [reference.read() for _, reference in first_pairs],
            "names": [prediction.name for prediction, _ in first_pairs],
            "count": len(pairs),
        }
    with _as_input_error():
        return *iou_with_intervals(scorer, parts), inputs


def _count_masks(scorer: IouScorer, pairs: Sequence["MaskPair"]) -> list[Reduced]:
    """Return, for each pair of masks, how often each pair of labels occurs in it."""
    from tqdm import tqdm

    with _as_input_error():
        rules = scorer.label_rules()
    parts = []
    for prediction, reference in tqdm(pairs, desc="Scoring", unit="mask", delay=2, leave=False):
        batch = {"predictions": [prediction.read()], "references": [reference.read()]}
        with _as_input_error(f"{prediction.origin} and {reference.origin}"):
            [part] = scorer.reduce(batch)
            rules.scored(PixelPairs(**part))  # a stray label is refused now, while its file is known
        parts.append(part)
    return parts


def _file_names(predictions: FilePath | None, reader_arguments: dict[str, Any]) -> str:
    paths = [predictions, *map(reader_arguments.get, _FILE_ARGUMENTS)]
    return " and ".join(str(path) for path in paths if path is not None)


@contextmanager
def _as_input_error(files: str = "") -> Iterator[None]:
    """Turn a metric's `ValueError` into an `InputError` that names the files."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{files}: {error}" if files else str(error)) from None
