"""Logistic regressions along a grid of L2 strengths: which are worth solving, and in what order."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.data.draws import members_of
from cmc_eval.errors import InputError
from cmc_eval.features.rows import Features, Rows
from cmc_eval.findings import caveat, report
from cmc_eval.methods.solver import Solver, TagSolver, WarmStart
from cmc_eval.methods.standardised import StandardisedFeatures
from cmc_eval.methods.weights import loss_weights
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.targets.base import ValidationScore

# From 1,000 down to 1e-11, where float32 can tell no more. The grid grows into the outer ones two at a time.
_ALL_STRENGTHS = tuple(float(f"{10 ** (3 - step / 2):.3g}") for step in range(29))
L2_STRENGTHS = _ALL_STRENGTHS[4:17]
_STRONGER_PAIRS = [_ALL_STRENGTHS[step : step + 2] for step in (2, 0)]
_WEAKER_PAIRS = [_ALL_STRENGTHS[step : step + 2] for step in range(17, 29, 2)]
_SEARCH_TOLERANCE = 3e-4
_CLOSE = 0.003  # of the validation score: about as much as that tolerance moves it
_FINAL_TOLERANCE = 1e-6
_FINAL_TOLERANCE_OF_MANY = 5e-5  # there the last digits of the loss take a third of the time
_PATIENCE = 3
_CLEARLY_WORSE = 1.02  # times the last validation loss
_MANY_LOGITS = 1 << 26  # rows times classes, above which the grid is searched on a sample first
_SAMPLE_STRIDE = 10  # a denser sample costs more than it saves
_SAMPLE_PER_CLASS = 20

ScoreFit = Callable[[LinearFit], ValidationScore | None]


@dataclass(frozen=True)
class SearchResult:
    l2: float
    fit: LinearFit
    scores: dict[float, ValidationScore]  # of each strength that was fitted on all the rows
    warm_start: WarmStart


@dataclass(frozen=True)
class LogisticFitter:
    """Fits logistic regressions. `labels` are classes, or the (N, tags) truth of tags."""

    device: torch.device
    max_memory: int | None = None
    balanced: bool = False  # whether every class weighs the same

    def fit(
        self, features: Features, labels: np.ndarray, l2: float, start_from: SearchResult | None = None
    ) -> LinearFit:
        """Return the converged fit. `start_from` is a search on most of these rows, and only saves time."""
        problem = _Problem(self, features, labels, start_from)
        if not problem.is_warm:
            # A few stronger penalties first: each is quick, and starts the next near its solution.
            for power in range(12, 0, -1):
                if l2 * 10**power <= 1:
                    problem.solver.solve(l2 * 10**power, _SEARCH_TOLERANCE)
        return problem.solve(l2, _FINAL_TOLERANCE_OF_MANY if problem.is_large else _FINAL_TOLERANCE)

    def search(
        self, features: Features, labels: np.ndarray, strengths: Sequence[float], score: ScoreFit
    ) -> SearchResult:
        """Return the strength with the best validation score; of equals, the strongest."""
        is_default_grid = tuple(strengths) == L2_STRENGTHS
        sample = _sample_rows(labels) if is_default_grid else None
        if sample is None:
            search = _StrengthSearch(_Problem(self, features, labels), score)
            best = search.try_default_grid() if is_default_grid else search.try_strengths(strengths)
            return search.settle_close_race(best)

        on_sample = _StrengthSearch(_Problem(self, Rows(features, sample), labels[sample]), score).try_default_grid()
        # The best penalty on the summed loss changes little with the number of rows, and this one is on the mean.
        expected_l2 = on_sample.l2 * len(sample) / len(labels)
        nearest = int(np.abs(np.log(_ALL_STRENGTHS) - math.log(expected_l2)).argmin())
        return _StrengthSearch(_Problem(self, features, labels, on_sample), score).climb_from(nearest)


def _sample_rows(labels: np.ndarray) -> np.ndarray | None:
    """Return evenly spaced rows of every class, where all rows would be slow and the sample has enough of each."""
    if labels.ndim == 2:
        return None
    classes, targets = np.unique(labels, return_inverse=True)
    if len(labels) * len(classes) <= _MANY_LOGITS or len(labels) < _SAMPLE_STRIDE * _SAMPLE_PER_CLASS * len(classes):
        return None
    return np.sort(np.concatenate([rows[::_SAMPLE_STRIDE] for rows in members_of(targets, len(classes))]))


class _Problem:
    """One set of rows, solved at one strength after another."""

    def __init__(
        self, fitter: LogisticFitter, features: Features, labels: np.ndarray, start_from: SearchResult | None = None
    ) -> None:
        are_tags = labels.ndim == 2
        if are_tags:
            self.classes = np.arange(labels.shape[1])
            targets = labels == 1
        else:
            self.classes, targets = np.unique(labels, return_inverse=True)
            if len(self.classes) < 2:
                raise InputError(f"labels: expected at least two classes, got only {self.classes.tolist()}.")
        warm_start = None
        if start_from is not None and np.array_equal(start_from.fit.classes, self.classes):
            warm_start = start_from.warm_start

        self.is_warm = warm_start is not None
        self.is_large = len(labels) * len(self.classes) > _MANY_LOGITS
        self.features = StandardisedFeatures(features, fitter.device, fitter.max_memory)
        solver_class = TagSolver if are_tags else Solver
        weights = loss_weights(labels, balanced=fitter.balanced)
        self.solver = solver_class(
            self.features,
            torch.from_numpy(targets),
            len(self.classes),
            warm_start,
            None if weights is None else torch.from_numpy(weights).float(),
        )

    def solve(self, l2: float, tolerance: float) -> LinearFit:
        if not self.solver.solve(l2, tolerance):
            message = (
                f"Logistic regression with l2={l2:g} stopped before it had converged, so its score may differ from "
                "the exact solution's. A stronger --l2 converges sooner."
            )
            report(caveat("not_converged", message))
        parameters = self.solver.parameters
        return LinearFit(
            parameters[:, :-1], parameters[:, -1], self.features.mean, self.features.scale, self.classes, l2
        )


class _StrengthSearch:
    """Each of its public methods tries some more strengths, and returns the best so far."""

    def __init__(self, problem: _Problem, score: ScoreFit) -> None:
        self._problem = problem
        self._score = score
        self._scores: dict[float, ValidationScore] = {}
        self._results: dict[float, SearchResult] = {}

    def try_strengths(self, strengths: Sequence[float], may_stop: bool = False) -> SearchResult:
        for l2 in tqdm(strengths, "Choosing L2", unit="strength", delay=3, leave=False):
            self._try(l2, _SEARCH_TOLERANCE)
            if may_stop and self._is_overfitting():
                break
        return self._best()

    def try_default_grid(self) -> SearchResult:
        """The grid grows for as long as one of its ends wins."""
        best = self.try_strengths(L2_STRENGTHS, may_stop=True)
        grows_stronger = best.l2 == L2_STRENGTHS[0]
        for pair in _STRONGER_PAIRS if grows_stronger else _WEAKER_PAIRS:
            end = max(self._scores) if grows_stronger else min(self._scores)
            if best.l2 != end or self._scores[best.l2].score >= 1:
                break
            if grows_stronger:
                self._problem.solver.return_to(best.warm_start.parameters)
            best = self.try_strengths(pair)
        return best

    def settle_close_race(self, best: SearchResult) -> SearchResult:
        """A close race is run again to convergence, or the point at which each fit stopped would decide it."""
        threshold = self._scores[best.l2].score - _CLOSE - 1e-9
        close = [l2 for l2, validation in self._scores.items() if validation.score >= threshold]
        if len(close) > 1 and not self._problem.is_large:
            for l2 in tqdm(close, "Comparing the best L2s", unit="strength", delay=3, leave=False):
                self._problem.solver.return_to(self._results[l2].warm_start.parameters)
                self._try(l2, _FINAL_TOLERANCE)
        return self._best()

    def climb_from(self, index: int) -> SearchResult:
        """From that one of all the strengths and the one before it, until the best has a worse one on each side."""
        best = self.try_strengths(_ALL_STRENGTHS[max(index - 1, 0) : index + 1])
        while True:
            index = _ALL_STRENGTHS.index(best.l2)
            untried = [l2 for l2 in _ALL_STRENGTHS[max(index - 1, 0) : index + 2] if l2 not in self._scores]
            if not untried:
                return best
            best = self.try_strengths(untried[:1])

    def _try(self, l2: float, tolerance: float) -> None:
        fit = self._problem.solve(l2, tolerance)
        solver = self._problem.solver
        self._scores[l2] = self._score(fit) or ValidationScore(-math.inf)
        self._results[l2] = SearchResult(l2, fit, self._scores, WarmStart(solver.parameters, solver.spectrum))

    def _best(self) -> SearchResult:
        return self._results[max(self._scores, key=self._scores.__getitem__)]

    def _is_overfitting(self) -> bool:
        """Return whether the last few all lost to the best, each with a clearly higher loss than the one before.

        A level stretch does not count: where classes differ in faint directions, gains begin only at weak penalties.
        """
        last = list(self._scores)[-_PATIENCE - 1 :]
        losses = [-self._scores[l2].tiebreak for l2 in last]
        rises = sum(after > _CLEARLY_WORSE * before > 0 for before, after in itertools.pairwise(losses))
        return rises == _PATIENCE and self._best().l2 not in last[1:]
