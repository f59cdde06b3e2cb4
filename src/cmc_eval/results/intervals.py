"""One 95% interval for every score and every paired difference. docs/benchmarks.md gives its measured coverage.

The sample's variance comes from the jackknife over units. Each end then adds one imagined unit at the worst value for
that end, and takes the quantile of the Beta distribution with those moments. For items that are each right or wrong,
this is exactly Clopper and Pearson's interval. The imagined unit keeps it honest near 0 and 1, and on few units.
"""

import math

import numpy as np

NAME = "jackknife Beta"
_TAIL = 0.025


def interval(estimate: float, shifts: np.ndarray, weights: np.ndarray, bounds: tuple[float, float]) -> list[float]:
    """`shifts` is, for each unit, the estimate less what it is without that unit; `weights` sum to 1."""
    from scipy.special import betaincinv  # takes longer to import than a record takes to print

    units = effective_units(weights)
    scatter = float(np.square(shifts).sum()) * (units - 1) ** 2
    low, high = bounds
    if math.isinf(high - low):  # twice as far out as the most unusual unit stands in for the worst
        counted = weights > 0
        reach = 2 * float(np.abs(shifts[counted] * (1 / weights[counted] - 1)).max())
        low, high = max(low, estimate - reach), min(high, estimate + reach)

    def end(worst: float, tail: float) -> float:
        mean = (units * estimate + worst) / (units + 1)
        variance = (scatter + units * (estimate - mean) ** 2 + (worst - mean) ** 2) / ((units + 1) * (units + 2))
        room = (mean - low) * (high - mean)
        if variance <= 0 or room <= variance:
            return worst
        size, share = room / variance - 1, (mean - low) / (high - low)
        return low + (high - low) * float(betaincinv(size * share, size * (1 - share), tail))

    # A mean of ratios is biased where a class has few units. The shifts' sum estimates that, roughly.
    bias = 2 * float(shifts.sum())
    lower, upper = end(low, _TAIL) + min(bias, 0), end(high, 1 - _TAIL) + max(bias, 0)
    return [min(max(lower, bounds[0]), estimate), max(min(upper, bounds[1]), estimate)]


def effective_units(weights: np.ndarray) -> float:
    """Kish's: as many equal units as would give the same precision."""
    return 1 / float(np.square(weights).sum())
