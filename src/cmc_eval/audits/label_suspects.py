"""The labels that a probe which never saw them disagrees with."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.data.draws import draw_folds
from cmc_eval.data.examples import Examples
from cmc_eval.features.rows import Rows
from cmc_eval.findings import info, report
from cmc_eval.methods.l2_search import L2_STRENGTHS, LogisticFitter
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.targets.base import ValidationScore

FOLDS = 5
_ROWS_AT_ONCE = 8192


class Suspects(NamedTuple):
    """Indices of examples, the likeliest to be wrong first."""

    indices: np.ndarray
    suggested: np.ndarray
    scores: np.ndarray  # 1 less the probability of the given label


def find_suspects(features: Rows, examples: Examples, device: torch.device, seed: int) -> Suspects:
    """Each item is predicted by a logistic regression on the other folds, which hold none of its group or copies."""
    labels = examples.truth
    fold_of_item = draw_folds(labels, examples.groups, FOLDS, seed)
    fitter = LogisticFitter(device)
    of_given = np.full(len(labels), np.nan)
    suggested = labels.copy()

    search = None
    for fold in tqdm(np.unique(fold_of_item).tolist(), "Checking labels", unit="fold", delay=2, leave=False):
        train = np.flatnonzero(fold_of_item != fold)
        held_out = np.flatnonzero((fold_of_item == fold) & np.isin(labels, labels[train]))
        if len(np.unique(labels[train])) < 2 or not len(held_out):
            continue
        held_out_features = Rows(features, held_out)
        if search is None:  # one strength serves all the folds
            score = partial(_log_likelihood, held_out_features, labels[held_out])
            search = fitter.search(Rows(features, train), labels[train], L2_STRENGTHS, score)
        fit = fitter.fit(Rows(features, train), labels[train], search.l2, start_from=search)
        of_given[held_out], suggested[held_out] = _judged(fit, held_out_features, labels[held_out])

    unchecked_count = int(np.isnan(of_given).sum())
    if unchecked_count:
        message = f"{unchecked_count:,} labels are not checked, as too few other groups have their class."
        report(info("labels_unchecked", message))
    doubted = np.flatnonzero(suggested != labels)
    order = doubted[np.argsort(of_given[doubted], kind="stable")]
    return Suspects(order, suggested[order], 1 - of_given[order])


def _judged(fit: LinearFit, features: Rows, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of each row's label, and its likeliest class."""
    of_given = []
    likeliest = []
    for start in range(0, len(labels), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        probabilities = fit.predict_proba(features[rows])
        of_given.append(probabilities[np.arange(len(probabilities)), np.searchsorted(fit.classes, labels[rows])])
        likeliest.append(fit.classes[probabilities.argmax(axis=1)])
    return np.concatenate(of_given), np.concatenate(likeliest)


def _log_likelihood(features: Rows, labels: np.ndarray, fit: LinearFit) -> ValidationScore:
    """It is the probabilities that rank the suspects, so they choose the strength."""
    of_given, _ = _judged(fit, features, labels)
    value = float(np.log(np.maximum(of_given, 1e-30)).mean())
    return ValidationScore(value, tiebreak=value)
