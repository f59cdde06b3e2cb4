"""Logistic regression on standardised features, with the L2 strength chosen on validation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import xxhash
from numpy.typing import ArrayLike

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.draws import TooLittleDataError, split_for_validation
from cmc_eval.data.splits import number_units
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Features, Rows, row_blocks
from cmc_eval.findings import caveat, collecting, report
from cmc_eval.methods.sweep import L2_STRENGTHS, Fitter
from cmc_eval.metrics.inputs import as_label_vector
from cmc_eval.models.linear_fit import LinearFit, as_features, over_all_classes
from cmc_eval.targets.base import Merit
from cmc_eval.targets.classes import judge_logits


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
        validation: Features and labels to choose on. The default is a fifth of each class, drawn from `seed`.
        groups: One id per row. Rows that share an id stay on one side of that draw, as equal rows do.
        max_memory: Features of more bytes than this are read block by block on every pass, so a memory-mapped array
            may be larger than memory. The default is 1 GiB, or half of a GPU's free memory.
    """
    table, targets = _checked(features, labels, "")
    strengths = check_strengths(l2)
    fitter = Fitter(Runtime.choose(device).device, max_memory)
    with collecting([]) as findings:
        if len(strengths) == 1:
            fit = fitter.fit(table, targets, strengths[0])
        else:
            fit = _fit_best(fitter, table, targets, strengths, validation, groups, seed)
    return replace(fit, findings=tuple(findings))


def _fit_best(
    fitter: Fitter,
    table: Features,
    targets: np.ndarray,
    strengths: Sequence[float],
    validation: tuple[ArrayLike | Features, ArrayLike] | None,
    groups: ArrayLike | None,
    seed: int,
) -> LinearFit:
    """Choose among `strengths` on validation, and refit on all the rows."""
    if validation is not None:
        fitting, (held_features, held_labels) = (table, targets), _checked(*validation, "validation ")
    else:
        kept, held = _held_out(table, targets, None if groups is None else np.asarray(groups), seed)
        fitting, held_features, held_labels = (Rows(table, kept), targets[kept]), Rows(table, held), targets[held]
    every_class = np.union1d(fitting[1], held_labels)

    def merit(fit: LinearFit) -> Merit:
        spread = over_all_classes(replace(fit, classes=np.searchsorted(every_class, fit.classes)), len(every_class))
        outcome = judge_logits(spread.decision_function(held_features), np.searchsorted(every_class, held_labels))
        return outcome.statistics["top1_accuracy"].score, outcome.tiebreak

    choice = fitter.sweep(*fitting, strengths, merit)
    accuracies = {l2: score for l2, (score, _) in choice.merits.items()}
    return replace(fitter.fit(table, targets, choice.l2, choice), validation_accuracy=accuracies)


def _held_out(
    features: Features, labels: np.ndarray, groups: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    if groups is not None and len(groups) != len(labels):
        raise InputError(f"groups: expected one for each of the {len(labels)} rows, got {len(groups)}.")
    rows = (row for _, block in row_blocks(features, torch.device("cpu")) for row in block.numpy())
    keys = np.array([xxhash.xxh3_128_digest(row.data) for row in rows])
    try:
        return split_for_validation(labels, number_units(keys, groups), seed)
    except TooLittleDataError:
        parts = split_for_validation(labels, groups, seed, "Pass one l2")
        message = "The features have too few distinct rows to keep equal ones on one side of validation."
        report(caveat("copies_in_validation", message))
        return parts


def check_strengths(l2: float | Sequence[float]) -> list[float]:
    strengths = sorted({float(value) for value in np.atleast_1d(l2)}, reverse=True)
    if not strengths or not all(0 < value < math.inf for value in strengths):
        raise InputError(f"l2: expected a strength above 0, or several, got {l2}.")
    return strengths


def _checked(features: ArrayLike | Features, labels: ArrayLike, role: str) -> tuple[Features, np.ndarray]:
    table, targets = as_features(features, f"{role}features"), as_label_vector(labels, f"{role}labels")
    if len(targets) != table.shape[0]:
        raise InputError(f"{role}labels: expected one for each of the {table.shape[0]} rows, got {len(targets)}.")
    if targets.min() < 0:
        raise InputError(f"{role}labels: expected class ids from 0, got {targets.min()}. Leave out unlabelled rows.")
    refuse_lost_variation(table, f"{role}features")
    return table, targets
