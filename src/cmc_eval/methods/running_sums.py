"""Ridge regression from running sums: one pass over the rows gives the solution at every strength."""

from collections.abc import Callable
from typing import Self

import torch

from cmc_eval.features.float32 import magnitudes

Line = tuple[torch.Tensor, torch.Tensor]  # the (outputs, D) weights and the bias, for features as they were given
_CONSTANT = 1e-7  # of a feature's mean; any less spread is float32's rounding


class RunningSums:
    """The means and centred products of weighted rows. Its memory does not depend on their number."""

    def __init__(self, width: int) -> None:
        self.width, self.weight = width, 0.0
        self.mean = self.products = torch.zeros((), dtype=torch.float64)  # features first, then targets

    def add(self, features: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None = None) -> None:
        weights = torch.ones(len(features), device=features.device) if weights is None else weights
        if not (total := float(weights.sum())):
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

    def solver(self, variance_floor: float | None = 0.0) -> Callable[[float], Line]:
        """Minimises the mean squared error plus `l2 * |weights|^2`, on standardised features.

        `variance_floor` is a share of their mean variance that is added to each. With None they keep their scales.
        """
        covariance, with_targets = (self.products / self.weight).split(
            [self.width, self.products.shape[1] - self.width], 1
        )
        variances, means = covariance.diagonal(), self.mean[: self.width]
        scale = torch.ones_like(means)
        if variance_floor is not None:
            varies = variances.sqrt() > _CONSTANT * means.abs()
            scale = torch.where(varies, (variances + variance_floor * variances.mean()).rsqrt(), 0)
        values, vectors = torch.linalg.eigh(covariance * scale * scale[:, None])
        turned = vectors.T @ (with_targets * scale[:, None])

        def solve(l2: float) -> Line:
            weight = (vectors @ (turned / (values.clamp_min(0) + l2)[:, None])).T * scale
            return weight, self.mean[self.width :] - weight @ means

        return solve

    def _merge(self, weight: float, mean: torch.Tensor, products: torch.Tensor) -> None:
        gap, share = mean - self.mean, weight / (self.weight + weight)
        self.products = torch.addr(products + self.products, gap[: self.width], gap, alpha=self.weight * share)
        self.mean, self.weight = self.mean + share * gap, self.weight + weight
