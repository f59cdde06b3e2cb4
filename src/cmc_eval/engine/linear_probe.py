"""fit_linear_probe: the engine's logistic regression, validation split and scores, for arrays in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import datasets
import numpy as np
import pyarrow as pa
import torch
import xxhash
from numpy.typing import ArrayLike

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.draws import TooLittleDataError
from cmc_eval.data.examples import COPY_KEY, DIGEST, Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.overlap import validation_without_overlap
from cmc_eval.engine.validation import hold_out_despite_copies, hold_out_validation
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Features, Rows, row_blocks
from cmc_eval.findings import caveat, collecting, report
from cmc_eval.methods.l2_search import L2_STRENGTHS, LogisticFitter
from cmc_eval.metrics.inputs import as_label_vector
from cmc_eval.models.linear_fit import LinearFit, as_features, over_all_classes
from cmc_eval.targets.base import ValidationScore
from cmc_eval.targets.classes import Classes


class _LabelledRows(NamedTuple):
    features: Features
    labels: np.ndarray


@full_float32()
def fit_linear_probe(
    features: ArrayLike | Features,
    labels: ArrayLike,
    *,
    l2: float | Sequence[float] = L2_STRENGTHS,
    validation: tuple[ArrayLike | Features, ArrayLike] | None = None,
    groups: ArrayLike | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    max_memory: int | None = None,
) -> LinearFit:
    """Fit multinomial logistic regression to (N, D) features and N integer labels.

    Args:
        l2: The strength of the penalty, `l2 / 2 * |weight|^2` beside the mean cross-entropy; scikit-learn's C is
            `1 / (l2 * N)`. Of several, the best on validation is refitted on all of `features`. The default grid ends
            early where validation has clearly turned worse, and grows while one of its ends wins.
        validation: Features and labels to choose on, less any row that equals one of `features`. The default is a
            fifth of each class, drawn from `seed`.
        groups: One id per row. Rows that share an id stay on one side of that draw, as equal rows do.
        max_memory: Features of more bytes than this are read block by block on every pass, so a memory-mapped array
            may be larger than memory. The default is 1 GiB, or half of a GPU's free memory.
    """
    train = _checked(features, labels, "")
    strengths = check_strengths(l2)
    runtime = Runtime.choose(device)
    fitter = LogisticFitter(runtime.device, max_memory)
    with collecting([]) as findings:
        if len(strengths) == 1:
            fit = fitter.fit(train.features, train.labels, strengths[0])
        else:
            given = None if validation is None else _checked(*validation, "validation ")
            fit = _fit_best(fitter, strengths, train, given, groups, seed, runtime)
    return replace(fit, findings=tuple(findings))


def check_strengths(l2: float | Sequence[float]) -> list[float]:
    """Return the distinct strengths, the strongest first."""
    strengths = sorted({float(value) for value in np.atleast_1d(l2)}, reverse=True)
    if not strengths or not all(0 < value < math.inf for value in strengths):
        raise InputError(f"l2: expected a strength above 0, or several, got {l2}.")
    return strengths


def _fit_best(
    fitter: LogisticFitter,
    strengths: Sequence[float],
    train: _LabelledRows,
    given: _LabelledRows | None,
    groups: ArrayLike | None,
    seed: int,
    runtime: Runtime,
) -> LinearFit:
    """Choose among `strengths` on validation, and refit on all the rows."""
    classes = np.unique(train.labels) if given is None else np.union1d(train.labels, given.labels)
    target = Classes(DatasetFacts("features", class_names=tuple(map(str, classes))), {"select": "top1_accuracy"})
    fitting = _as_examples("features", train, classes, groups, runtime)
    validation = None
    if given is not None:
        validation = validation_without_overlap(_as_examples("validation", given, classes, None, runtime), [fitting])
    if given is not None and validation is not None:
        validation_features = Rows(given.features, validation.rows)
    else:
        fitting, validation = _hold_out(target, fitting, seed)
        validation_features = Rows(train.features, validation.rows)

    def score(fit: LinearFit) -> ValidationScore | None:
        by_index = replace(fit, classes=np.searchsorted(classes, fit.classes))
        logits = over_all_classes(by_index, len(classes)).decision_function(validation_features)
        return target.validation_scores(validation, [logits], fitting)[0]

    search = fitter.search(Rows(train.features, fitting.rows), train.labels[fitting.rows], strengths, score)
    fit = fitter.fit(train.features, train.labels, search.l2, start_from=search)
    return replace(fit, validation_accuracy={l2: accuracy.score for l2, accuracy in search.scores.items()})


def _hold_out(target: Classes, train: Examples, seed: int) -> tuple[Examples, Examples]:
    try:
        return hold_out_validation(target, train, seed, "Pass one l2")
    except TooLittleDataError:
        parts = hold_out_despite_copies(target, train, seed, "Pass one l2")
        message = "The features have too few distinct rows to keep equal ones on one side of validation."
        report(caveat("copies_in_validation", message))
        return parts


def _as_examples(
    name: str, rows: _LabelledRows, classes: np.ndarray, groups: ArrayLike | None, runtime: Runtime
) -> Examples:
    """Rows with equal features are copies of each other."""
    hashes = []
    for _, block in row_blocks(rows.features, torch.device("cpu")):
        hashes += [xxhash.xxh3_128_digest(row.data) for row in block.numpy()]
    columns = {"image": [f"row {row}" for row in range(len(hashes))], DIGEST: hashes, COPY_KEY: hashes}
    if groups is not None:
        ids = np.asarray(groups)
        if len(ids) != len(hashes):
            raise InputError(f"groups: expected one for each of the {len(hashes)} rows, got {len(ids)}.")
        # Numbered in the ids' own order, which decides the draw, and padded so that text sorts alike.
        columns["group"] = [f"{number:012d}" for number in np.unique(ids, return_inverse=True)[1].tolist()]
    split = Split(name, datasets.Dataset(pa.table(columns), fingerprint=name), runtime)
    return split.all_rows(np.searchsorted(classes, rows.labels))


def _checked(features: ArrayLike | Features, labels: ArrayLike, role: str) -> _LabelledRows:
    table = as_features(features, f"{role}features")
    targets = as_label_vector(labels, f"{role}labels")
    if len(targets) != table.shape[0]:
        raise InputError(f"{role}labels: expected one for each of the {table.shape[0]} rows, got {len(targets)}.")
    if targets.min() < 0:
        raise InputError(f"{role}labels: expected class ids from 0, got {targets.min()}. Leave out unlabelled rows.")
    refuse_lost_variation(table, f"{role}features")
    return _LabelledRows(table, targets)
