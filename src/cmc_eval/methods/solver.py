"""Multinomial logistic regression by L-BFGS, preconditioned with the features' covariance.

It minimises mean cross-entropy + l2 / 2 * |weights|^2. The bias, the last column of the parameters, is not penalised.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch.nn import functional
from tqdm.auto import tqdm

from cmc_eval.core.runtime.products import product
from cmc_eval.methods.standardised import Spectrum, StandardisedFeatures

_HISTORY = 12
_MAX_STEPS = 2000
_QUIET_SECONDS = 3
_LOGITS_AT_ONCE_ON_CPU = 1 << 20
_LOGITS_AT_ONCE = 1 << 26
_LOSS_FLOOR = 0.3  # on separable data the loss nears 0, and a share of it would ask for needless digits


_FEWEST_MOVES = 2  # before the history is trusted to say how far the solution is
_Move = tuple[torch.Tensor, torch.Tensor, float]  # a step, the gradient's change, and 1 / their product


class WarmStart(NamedTuple):
    """A solution for nearly the same rows."""

    parameters: torch.Tensor
    spectrum: Spectrum


class _Point(NamedTuple):
    parameters: torch.Tensor  # (classes, D + 1)
    loss: float
    gradient: torch.Tensor
    curvature: float  # the mean of p (1 - p), by which the covariance becomes the Hessian


class Solver:
    """Solves for one strength after another, each starting from the last solution."""

    def __init__(
        self,
        features: StandardisedFeatures,
        targets: torch.Tensor,
        classes: int,
        start: WarmStart | None = None,
        loss_weights: torch.Tensor | None = None,
    ) -> None:
        """`loss_weights` are (rows, 1), or for tags (rows, tags)."""
        self.loss_weights = None if loss_weights is None else loss_weights.to(features.device)
        self.features = features
        self.targets = targets.to(features.device)
        self.spectrum = start.spectrum if start else features.spectrum()
        self.parameters = torch.zeros(classes, features.width + 1, device=features.device)
        self.parameters[:, -1] = self._first_bias(classes)
        self._path: deque[tuple[float, torch.Tensor]] = deque(maxlen=2)  # the last strengths and their solutions
        if start:
            self.parameters = start.parameters.to(features.device)

    def solve(self, l2: float, tolerance: float) -> bool:
        """Go on until the loss is estimated to be within a share `tolerance` of its least; False if it never is."""
        point = self._evaluate(self._guess(l2), l2)
        history: deque[_Move] = deque(maxlen=_HISTORY)
        converged = False
        for _ in tqdm(_steps(), f"Solving at L2 {l2:g}", unit="step", delay=_QUIET_SECONDS, leave=False):
            direction = _two_loop(point.gradient, history, self._preconditioner(point.curvature, l2))
            slope = _dot(point.gradient, direction)
            if len(history) >= _FEWEST_MOVES and 0 < -slope < tolerance * max(point.loss, _LOSS_FLOOR):
                point = point._replace(parameters=point.parameters + direction)
                converged = True
                break
            moved = self._line_search(point, direction, slope, l2) if slope < 0 else None
            if moved is None:
                converged = not history  # float32 can tell no lower loss even along the gradient
                if converged:
                    break
                history.clear()
                continue
            step = moved.parameters - point.parameters
            change = moved.gradient - point.gradient
            curve = _dot(step, change)
            if curve > 0:
                history.append((step, change, 1 / curve))
            point = moved
        self.parameters = point.parameters
        self._path.append((l2, self.parameters))
        return converged

    def return_to(self, parameters: torch.Tensor) -> None:
        self.parameters = parameters
        self._path.clear()

    def _guess(self, l2: float) -> torch.Tensor:
        """Solutions lie along a smooth path in log strength, so the next is near the line through the last two."""
        if len(self._path) < 2:
            return self.parameters
        (first_l2, first), (last_l2, last) = self._path
        return torch.lerp(first, last, math.log(l2 / first_l2) / math.log(last_l2 / first_l2))

    def _first_bias(self, classes: int) -> torch.Tensor:
        log_counts = torch.bincount(self.targets, minlength=classes).float().log()
        return log_counts - log_counts.mean()

    def _losses(self, logits: torch.Tensor, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the losses of (classes, rows) logits, and their gradient. The logits are overwritten."""
        targets = self.targets[None, rows]
        margins = logits.sub_(logits.amax(0))
        true_margins = margins.gather(0, targets)
        # The floor keeps out denormal numbers, on which CPUs crawl.
        wrong = margins.clamp_min_(-50).exp_().scatter_(0, targets, 0.0)
        wrong_mass = wrong.sum(0, keepdim=True)
        total = wrong_mass + true_margins.exp()
        # Written with the wrong classes' mass, which stays exact when the true class has nearly all of it.
        losses = torch.log1p(wrong_mass + true_margins.expm1()) - true_margins
        return losses, wrong.scatter_(0, targets, -wrong_mass).div_(total)

    def _line_search(self, point: _Point, direction: torch.Tensor, slope: float, l2: float) -> _Point | None:
        size = 1.0
        while -slope * size > 1e-8 * point.loss:
            trial = self._evaluate(torch.add(point.parameters, direction, alpha=size), l2)
            if trial.loss <= point.loss + 1e-4 * size * slope:
                return trial
            parabola = -slope * size / (2 * (trial.loss - point.loss - slope * size))
            size *= min(parabola, 0.5) if parabola > 0.1 else 0.1
        return None

    def _evaluate(self, parameters: torch.Tensor, l2: float) -> _Point:
        """One pass over the features. Classes run along the first axis, which vectorises when they are few."""
        weights = parameters[:, :-1].contiguous()
        bias = parameters[:, -1:]
        weight_gradient = torch.zeros_like(weights)
        bias_gradient = torch.zeros_like(bias)
        sums = torch.zeros(2, device=weights.device)
        logits_at_once = _LOGITS_AT_ONCE_ON_CPU if weights.is_cpu else _LOGITS_AT_ONCE
        for rows, block in self.features.short_blocks(max(logits_at_once // len(weights), 256)):
            losses, residuals = self._losses(product(weights, block.T).add_(bias), rows)
            errors = residuals.abs()
            if self.loss_weights is None:
                sums += torch.stack([losses.sum(), errors.sum() - errors.square_().sum()])
            else:
                counts = self.loss_weights[rows].T
                sums += torch.stack([(losses * counts).sum(), (errors * (1 - errors) * counts).sum()])
                residuals *= counts
            weight_gradient += product(residuals, block)
            bias_gradient += residuals.sum(1, keepdim=True)
        count = self.features.rows
        gradient = torch.cat([weight_gradient.div_(count).add_(weights, alpha=l2), bias_gradient / count], dim=1)
        loss, curvature, penalty = torch.cat([sums / count, weights.square().sum()[None]]).tolist()
        return _Point(parameters, loss + l2 / 2 * penalty, gradient, max(curvature / len(weights), 1e-12))

    def _preconditioner(self, curvature: float, l2: float) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return a function that multiplies by the inverse of curvature * covariance + l2."""
        eigenvalues, eigenvectors, rest = self.spectrum
        flat = 1 / (curvature * rest + l2)
        along = 1 / (curvature * eigenvalues + l2) - flat

        def apply(vectors: torch.Tensor) -> torch.Tensor:
            weights = vectors[:, :-1]
            scaled = product(product(weights, eigenvectors).mul_(along), eigenvectors.T).add_(weights, alpha=flat)
            return torch.cat([scaled, vectors[:, -1:] / curvature], dim=1)

        return apply


class TagSolver(Solver):
    """A binary logistic regression for each column of (N, tags) booleans, all with one strength."""

    def _first_bias(self, classes: int) -> torch.Tensor:
        return ((self.targets.sum(0) + 0.5) / (len(self.targets) + 1)).logit()

    def _losses(self, logits: torch.Tensor, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
        signs = 1 - 2 * self.targets[rows].T.float()
        against = logits.mul_(signs).clamp_min_(-50)
        return functional.softplus(against), against.sigmoid().mul_(signs)


def _steps() -> Iterator[int]:
    """Count the steps without a length, which a progress bar would take for the number that it needs."""
    yield from range(_MAX_STEPS)


def _dot(first: torch.Tensor, second: torch.Tensor) -> float:
    return float(torch.dot(first.view(-1), second.view(-1)))


def _two_loop(
    gradient: torch.Tensor,
    history: deque[_Move],
    precondition: Callable[[torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """Return the L-BFGS direction, by the two-loop recursion."""
    direction = -gradient
    shares = []
    for step, change, inverse in reversed(history):
        shares.append(inverse * _dot(step, direction))
        direction.sub_(change, alpha=shares[-1])
    direction = precondition(direction)
    if history:
        _, change, inverse = history[-1]
        direction /= inverse * _dot(change, precondition(change))
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        direction.add_(step, alpha=share - inverse * _dot(change, direction))
    return direction
