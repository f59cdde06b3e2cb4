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
from cmc_eval.methods.design import Design
from cmc_eval.methods.solver import Solver, Start, TagSolver
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.targets.base import Merit

# From 1,000 down to 1e-11, where float32 can tell no more. The grid grows into the outer ones two at a time.
_LADDER = tuple(float(f"{10 ** (3 - step / 2):.3g}") for step in range(29))
L2_STRENGTHS = _LADDER[4:17]
_STRONGER = [_LADDER[step : step + 2] for step in (2, 0)]
_WEAKER = [_LADDER[step : step + 2] for step in range(17, 29, 2)]
_SWEEP_TOLERANCE = 3e-4
_CLOSE = 0.003  # of the validation score: about as much as that tolerance moves it
_FINAL_TOLERANCE = 1e-6
_FINAL_TOLERANCE_OF_MANY = 5e-5  # there the last digits of the loss take a third of the time
_PATIENCE = 3
_CLEARLY_WORSE = 1.02  # times the last validation loss
_MANY_LOGITS = 1 << 26  # rows times classes, above which the grid is searched on a sample first
_SAMPLE_STRIDE, _SAMPLE_PER_CLASS = 10, 20  # a denser sample costs more than it saves

Judge = Callable[[LinearFit], Merit | None]


@dataclass(frozen=True)
class Choice:
    l2: float
    fit: LinearFit
    merits: dict[float, Merit]  # of each strength that was fitted on all the rows
    start: Start


@dataclass(frozen=True)
class Fitter:
    """Its `labels` are classes, or an (N, tags) array of booleans."""

    device: torch.device
    max_memory: int | None = None

    def fit(self, features: Features, labels: np.ndarray, l2: float, near: Choice | None = None) -> LinearFit:
        """To convergence. `near` is a sweep over most of these rows, and only saves time."""
        path = _Path(self, features, labels, near)
        # Without one, a few stronger penalties first: each is quick, and starts the next near its solution.
        for stronger in () if path.is_warm else (l2 * 10**power for power in range(12, 0, -1)):
            if stronger <= 1:
                path.solver.solve(stronger, _SWEEP_TOLERANCE)
        return path.solve(l2, _FINAL_TOLERANCE_OF_MANY if path.is_large else _FINAL_TOLERANCE)

    def sweep(self, features: Features, labels: np.ndarray, strengths: Sequence[float], judge: Judge) -> Choice:
        """The strength of the best merit, the strongest of equals."""
        is_grid = tuple(strengths) == L2_STRENGTHS
        if not is_grid or (sample := _sample(labels)) is None:
            search = _Search(_Path(self, features, labels), judge)
            return search.settled(search.along_the_grid() if is_grid else search.through(strengths))
        rough = _Search(_Path(self, Rows(features, sample), labels[sample]), judge).along_the_grid()
        # The best penalty on the summed loss changes little with the number of rows, and this one is on the mean.
        expected = np.abs(np.log(_LADDER) - math.log(rough.l2 * len(sample) / len(labels))).argmin()
        return _Search(_Path(self, features, labels, rough), judge).uphill(int(expected))


def _sample(labels: np.ndarray) -> np.ndarray | None:
    """Evenly spaced rows of every class, where all rows would be slow and the sample still has enough of each."""
    if labels.ndim == 2:
        return None
    classes, targets = np.unique(labels, return_inverse=True)
    if len(labels) * len(classes) <= _MANY_LOGITS or len(labels) < _SAMPLE_STRIDE * _SAMPLE_PER_CLASS * len(classes):
        return None
    return np.sort(np.concatenate([rows[::_SAMPLE_STRIDE] for rows in members_of(targets, len(classes))]))


class _Path:
    """One set of rows, solved at one strength after another."""

    def __init__(self, fitter: Fitter, features: Features, labels: np.ndarray, near: Choice | None = None) -> None:
        are_tags = labels.ndim == 2
        self.classes: np.ndarray
        self.classes, targets = (
            (np.arange(labels.shape[1]), labels) if are_tags else np.unique(labels, return_inverse=True)
        )
        if len(self.classes) < 2 and not are_tags:
            raise InputError(f"labels: expected at least two classes, got only {self.classes.tolist()}.")
        start = near.start if near and np.array_equal(near.fit.classes, self.classes) else None
        self.design, self.is_warm = Design(features, fitter.device, fitter.max_memory), start is not None
        self.is_large = len(labels) * len(self.classes) > _MANY_LOGITS
        kind = TagSolver if are_tags else Solver
        self.solver = kind(self.design, torch.from_numpy(targets), len(self.classes), start)

    def solve(self, l2: float, tolerance: float) -> LinearFit:
        if not self.solver.solve(l2, tolerance):
            message = (
                f"Logistic regression with l2={l2:g} stopped before it had converged, so its score may differ from "
                "the exact solution's. A stronger --l2 converges sooner."
            )
            report(caveat("not_converged", message))
        weights, bias = self.solver.parameters[:, :-1], self.solver.parameters[:, -1]
        return LinearFit(weights, bias, self.design.mean, self.design.scale, self.classes, l2)


class _Search:
    def __init__(self, path: _Path, judge: Judge) -> None:
        self._path, self._judge = path, judge
        self._merits: dict[float, Merit] = {}
        self._tried: dict[float, Choice] = {}

    def through(self, strengths: Sequence[float], may_stop: bool = False) -> Choice:
        for l2 in tqdm(strengths, "Choosing L2", unit="strength", delay=3, leave=False):
            self._try(l2, _SWEEP_TOLERANCE)
            if may_stop and self._overfits(self._best().l2):
                break
        return self._best()

    def settled(self, best: Choice) -> Choice:
        """A close race is run again to convergence, or the point at which each fit stopped would decide it."""
        close = [l2 for l2, (score, _) in self._merits.items() if score >= self._merits[best.l2][0] - _CLOSE - 1e-9]
        if len(close) > 1 and not self._path.is_large:
            for l2 in tqdm(close, "Comparing the best L2s", unit="strength", delay=3, leave=False):
                self._path.solver.return_to(self._tried[l2].start.parameters)
                self._try(l2, _FINAL_TOLERANCE)
        return self._best()

    def along_the_grid(self) -> Choice:
        best = self.through(L2_STRENGTHS, may_stop=True)
        edge, further = (max, _STRONGER) if best.l2 == L2_STRENGTHS[0] else (min, _WEAKER)
        for more in further:
            if best.l2 == edge(self._merits) and self._merits[best.l2][0] < 1:
                if edge is max:
                    self._path.solver.return_to(best.start.parameters)
                best = self.through(more)
        return best

    def uphill(self, step: int) -> Choice:
        """From the strength before that step of the ladder, until the best has a worse one on each side."""
        best = self.through(_LADDER[max(step - 1, 0) : step + 1])
        while True:
            at = _LADDER.index(best.l2)
            untried = [l2 for l2 in _LADDER[max(at - 1, 0) : at + 2] if l2 not in self._merits]
            if not untried:
                return best
            best = self.through(untried[:1])

    def _try(self, l2: float, tolerance: float) -> None:
        fit, solver = self._path.solve(l2, tolerance), self._path.solver
        self._merits[l2] = self._judge(fit) or (-math.inf, 0)
        self._tried[l2] = Choice(l2, fit, self._merits, Start(solver.parameters, solver.spectrum))

    def _best(self) -> Choice:
        return self._tried[max(self._merits, key=self._merits.__getitem__)]

    def _overfits(self, best: float) -> bool:
        """Whether the last few all lost to `best`, each with a clearly higher validation loss than the one before.

        A level stretch does not count: where classes differ in faint directions, gains begin only at weak penalties.
        """
        last = list(self._merits)[-_PATIENCE - 1 :]
        losses = [-self._merits[l2][1] for l2 in last]
        rises = sum(after > _CLEARLY_WORSE * before > 0 for before, after in itertools.pairwise(losses))
        return rises == _PATIENCE and best not in last[1:]
