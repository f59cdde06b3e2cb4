"""Per-item outcomes in one form for every task, and the 95% intervals that follow from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

BOOTSTRAP_DRAWS = 2000
_Z = 1.959963984540054
_WEIGHTS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Tally:
    """A score as the mean, over columns, of summed `hits` divided by summed `totals`.

    Both have a row for each independent unit: an image, or a group of videos. Accuracy has one column; mIoU one per
    class (intersection over union); a mean of splits or draws one for each. A column with no total counts as 0, or
    with `skip_empty` not at all.
    """

    hits: np.ndarray
    totals: np.ndarray
    skip_empty: bool = False

    @classmethod
    def of_items(cls, hits: np.ndarray, units: np.ndarray | None = None, unit_count: int = 0) -> Self:
        """From one true or false per item. `units` numbers the group that each item belongs to."""
        units = np.arange(len(hits)) if units is None else units
        summed = np.bincount(units, hits, unit_count).astype(np.int64)
        return cls(summed[:, None], np.bincount(units, minlength=unit_count)[:, None])

    @classmethod
    def mean_of(cls, tallies: Sequence["Tally"]) -> Self:
        """The mean of several one-column tallies over the same units."""
        hits, totals = np.hstack([each.hits for each in tallies]), np.hstack([each.totals for each in tallies])
        return cls(hits, totals, skip_empty=True)

    @property
    def score(self) -> float:
        return float(self._score(self.hits.sum(axis=0), self.totals.sum(axis=0)))

    @property
    def method(self) -> str:
        return "wilson" if self.totals.shape[1] == 1 and (self.totals == 1).all() else "bootstrap"

    def interval(self, seed: int = 0) -> list[float]:
        if self.method == "wilson":
            return wilson_interval(int(self.hits.sum()), len(self.hits))
        if self.score in (0, 1):  # every draw would agree, which is no reason for certainty
            return wilson_interval(round(self.score) * len(self.hits), len(self.hits))
        return percentile_interval(self.resampled(seed))

    def resampled(self, seed: int = 0) -> np.ndarray:
        """The score of each bootstrap draw. Tallies with as many units get the same draws, which pairs them."""
        hits, totals = self.hits.astype(np.float64), self.totals.astype(np.float64)
        return np.concatenate([self._score(each @ hits, each @ totals) for each in bootstrap_weights(len(hits), seed)])

    def _score(self, hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
        ratios = np.divide(hits, totals, out=np.zeros(hits.shape), where=totals > 0)
        return ratios.sum(axis=-1) / (np.maximum((totals > 0).sum(axis=-1), 1) if self.skip_empty else hits.shape[-1])


def wilson_interval(hits: int, count: int) -> list[float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    radius = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return [centre - radius if hits else 0.0, centre + radius if hits < count else 1.0]


def percentile_interval(draws: np.ndarray) -> list[float]:
    return np.quantile(draws, [0.025, 0.975]).tolist()


def bootstrap_weights(units: int, seed: int) -> Iterator[np.ndarray]:
    """How often each draw takes each unit, some draws at a time."""
    rng = np.random.default_rng(seed)
    step = max(_WEIGHTS_AT_ONCE // units, 1)
    for start in range(0, BOOTSTRAP_DRAWS, step):
        picks = rng.integers(units, size=(min(step, BOOTSTRAP_DRAWS - start), units))
        yield np.array([np.bincount(row, minlength=units) for row in picks], np.float64)
