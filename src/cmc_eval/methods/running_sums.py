"""Ridge regression from running sums: one pass over the rows gives the solution at every strength."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch

from cmc_eval.features.float32 import magnitudes

_CONSTANT = 1e-7  # of a feature's mean; any less spread is float32's rounding


class RidgeSolution(NamedTuple):
    """For the features as they were given."""

    weight: torch.Tensor  # (outputs, D)
    bias: torch.Tensor


class RunningSums:
    """The means and centred products of weighted rows. Its memory does not depend on their number."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.weight = 0.0
        # Features come first in both, then targets.
        self.mean = torch.zeros((), dtype=torch.float64)
        self.products = torch.zeros((), dtype=torch.float64)

    def add(self, features: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None = None) -> None:
        if weights is None:
            weights = torch.ones(len(features), device=features.device)
        total = float(weights.sum())
        if not total:
            return
        # Centred first, so that the products lose nothing to a large mean. MPS has no float64.
        rows = torch.cat([features.to(targets.dtype), targets], dim=1)
        mean = weights.to(rows.dtype) @ (rows - rows[0]) / total + rows[0]
        centred = (rows - mean) * weights.sqrt()[:, None]
        units = magnitudes(centred, 0)
        centred /= units
        products = (centred[:, : self.width].T @ centred).cpu().double()
        units = units.cpu().double()
        self._merge(total, mean.cpu().double(), products.mul_(units).mul_(units.T[: self.width]))

    def __add__(self, other: Self) -> Self:
        both = type(self)(self.width)
        for part in (self, other):
            if part.weight:
                both._merge(part.weight, part.mean, part.products)
        return both

    def solver(self, variance_floor: float | None = 0.0) -> Callable[[float], RidgeSolution]:
        """Return a function of `l2` that minimises the mean squared error plus `l2 * |weights|^2`.

        The features are standardised, with the share `variance_floor` of their mean variance added to each. With
        None they keep their scales.
        """
        moments = self.products / self.weight
        covariance = moments[:, : self.width]
        with_targets = moments[:, self.width :]
        variances = covariance.diagonal()
        means = self.mean[: self.width]
        scale = torch.ones_like(means)
        if variance_floor is not None:
            varies = variances.sqrt() > _CONSTANT * means.abs()
            scale = torch.where(varies, (variances + variance_floor * variances.mean()).rsqrt(), 0)
        values, vectors = torch.linalg.eigh(covariance * scale * scale[:, None])
        turned = vectors.T @ (with_targets * scale[:, None])

        def solve(l2: float) -> RidgeSolution:
            weight = (vectors @ (turned / (values.clamp_min(0) + l2)[:, None])).T * scale
            return RidgeSolution(weight, self.mean[self.width :] - weight @ means)

        return solve

    def _merge(self, weight: float, mean: torch.Tensor, products: torch.Tensor) -> None:
        gap = mean - self.mean
        share = weight / (self.weight + weight)
        self.products = torch.addr(products + self.products, gap[: self.width], gap, alpha=self.weight * share)
        self.mean = self.mean + share * gap
        self.weight += weight
