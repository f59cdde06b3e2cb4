"""Scores predictions that were saved to files.

`score_files` does it all. To see the arrays as well, call `read_classification`, `read_retrieval` or
`open_mask_pairs`, and pass what they give to `score_arrays` or `score_masks`.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.array_file import NO_LIMITS, Limits
from cmc_eval.metrics.catalog import NAMESPACE, SCORERS, make_scorer
from cmc_eval.metrics.iou_scorer import IouScorer
from cmc_eval.metrics.pixel_pairs import PixelPairs
from cmc_eval.scoring.classification import read_classification
from cmc_eval.scoring.retrieval import read_retrieval

if TYPE_CHECKING:
    from cmc_eval.scoring.mask_sets import MaskPair

_READER_ARGUMENTS = {
    "clip_diagonal_accuracy": ("predictions_key", "image_embeddings", "text_embeddings", "image_ids", "text_ids"),
    "mean_iou": ("references", "predictions_key", "references_key"),
    "topk_accuracy": ("references", "predictions_key", "references_key", "class_names"),
}


def score_files(
    metric: str,
    predictions: str | os.PathLike[str] | None,
    references: str | os.PathLike[str] | None = None,
    *,
    limits: Limits = NO_LIMITS,
    **arguments: Any,
) -> dict[str, Any]:
    """The metric's result. `arguments` are its options and its reader's; None leaves one at its default."""
    given = {name: value for name, value in {"references": references, **arguments}.items() if value is not None}
    metric = metric.removeprefix(f"{NAMESPACE}/")
    for name in given:
        if name not in arguments_of(metric):
            raise InputError(f"`{name}` does not apply to {metric}.")
    reading = {name: given.pop(name) for name in _READER_ARGUMENTS[metric] if name in given}
    with _as_input_error():
        make_scorer(metric, **given)  # bad options fail before a large file is read
    if metric == "clip_diagonal_accuracy":
        inputs = read_retrieval(predictions, limits=limits, **reading)
    elif predictions is None:
        raise InputError(f"{metric} needs a file of predictions.")
    elif metric == "topk_accuracy":
        read = read_classification(predictions, limits=limits, **reading)
        inputs = {"predictions": read.predictions, "references": read.references}
    else:
        from cmc_eval.scoring.mask_sets import open_mask_pairs  # Pillow and the archive formats take a while to import

        with open_mask_pairs(predictions, limits=limits, **reading) as pairs:
            return score_masks(pairs, **given)
    paths = [predictions, *(value for name, value in reading.items() if not name.endswith(("_key", "_names")))]
    with _as_input_error(" and ".join(str(path) for path in paths if path is not None)):
        return score_arrays(metric, inputs, **given)


def arguments_of(metric: str) -> list[str]:
    if metric not in SCORERS:
        raise unknown_name("metric", metric, SCORERS)
    return [*_READER_ARGUMENTS[metric], *(field.name for field in dataclasses.fields(SCORERS[metric]))]


def score_arrays(metric: str, inputs: dict[str, np.ndarray], **options: Any) -> dict[str, Any]:
    with _as_input_error():
        return make_scorer(metric, **options).score(**inputs)


def score_masks(pairs: Sequence["MaskPair"], **options: Any) -> dict[str, Any]:
    """`mean_iou`, with one pair in memory at a time."""
    from tqdm import tqdm

    with _as_input_error():
        scorer = IouScorer().with_options(options)
        rules = scorer.label_rules()
    parts = []
    for prediction, reference in tqdm(pairs, desc="Scoring", unit="mask", delay=2, leave=False):
        batch = {"predictions": [prediction.read()], "references": [reference.read()]}
        with _as_input_error(f"{prediction.origin} and {reference.origin}"):
            parts += scorer.reduce(batch)
            rules.scored(PixelPairs(**parts[-1]))  # a stray label is refused now, while its file is known
    with _as_input_error():
        return scorer.summarise(parts)


@contextmanager
def _as_input_error(files: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{files}: {error}" if files else str(error)) from None
