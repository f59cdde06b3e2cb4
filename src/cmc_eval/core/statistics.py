"""A score's statistics by unit, in one form for every target. Intervals and paired differences follow from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cmc_eval.core import intervals

REDUCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": np.asarray,
    "root": np.sqrt,
    "linearised": np.asarray,
}
_FEWEST_UNITS_UNBOUNDED = 10
_MOST_CLASSES_ABSENT = 0.3
_MOST_CLASSES_SEEN_ONCE = 0.1


@dataclass(frozen=True)
class ScoreStatistics:
    """A score as the mean, over columns, of summed `hits` divided by summed `totals`; or as the root of that.

    Both have a row for each item or unit. Accuracy has one column, and mIoU one per class (intersection over union).
    A column with no total counts as 0, or with `skip_empty` not at all. A mean over splits or draws has `repeats`
    such blocks of columns side by side, those of each of its `draws` together.
    """

    hits: np.ndarray
    totals: np.ndarray
    skip_empty: bool = False
    repeats: int = 1
    reduction: str = "mean"
    draws: int = 0  # of training items, which the interval then covers too; 0 where the training set is given
    cross_validated: bool = False
    extra_bias: float = 0.0  # of a linearised score: the jackknife's estimate, which the ratio does not keep
    is_resampled: bool = False  # whether a bootstrap gave the linearised score's shifts

    @classmethod
    def of_items(cls, values: np.ndarray, weights: np.ndarray | None = None, reduction: str = "mean") -> Self:
        """The mean of one value per item, such as whether it was right."""
        weights = np.ones(len(values), np.int64) if weights is None else weights
        return cls((values * weights)[:, None], weights[:, None], reduction=reduction)

    @classmethod
    def linearised(cls, scores: np.ndarray, shifts: np.ndarray, totals: np.ndarray) -> Self:
        """For scores that are no ratios of sums, such as average precision: a ratio that items move as they move those.

        Each column has one of `scores`. `shifts` is, for each item, that score less what it is without the item, and
        `totals` is the item's weight in it.
        """
        weights = totals.sum(axis=0)
        moved = shifts * (weights - totals)
        hits = moved + totals * (scores - moved.sum(axis=0) / np.maximum(weights, 1))
        return cls(hits, totals, skip_empty=True, reduction="linearised")

    @classmethod
    def mean_of(cls, tallies: Sequence[Self]) -> Self:
        """Of tallies of one kind, over the same units."""
        return replace(
            tallies[0],
            hits=np.hstack([tally.hits for tally in tallies]),
            totals=np.hstack([tally.totals for tally in tallies]),
            repeats=sum(tally.repeats for tally in tallies),
            extra_bias=float(np.mean([tally.extra_bias for tally in tallies])),
        )

    @classmethod
    def mean_over_folds(cls, tallies: Sequence[Self], folds: np.ndarray) -> Self:
        """Each column's mean over the folds that have it. `folds` gives each item's, and a tally has a fold's items."""
        shape = (len(folds), tallies[0].hits.shape[1])
        sums, shifts, totals = np.zeros(shape[1]), np.zeros(shape), np.zeros(shape)
        for fold, tally in enumerate(tallies):
            hits, total = tally.hits.sum(axis=0), tally.totals.sum(axis=0)
            scores, others = _ratio(hits, total), total - tally.totals
            sums += scores
            shifts[folds == fold] = np.where(others > 0, scores - _ratio(hits - tally.hits, others), 0)
            totals[folds == fold] = tally.totals
        counts = np.maximum(np.sum([tally.totals.any(axis=0) for tally in tallies], axis=0), 1)
        bias = float(np.mean([tally.bias for tally in tallies]))
        mean = cls.linearised(sums / counts, shifts / counts, totals)
        return replace(mean, extra_bias=bias, is_resampled=tallies[0].is_resampled)

    def by_unit(self, units: np.ndarray, count: int = 0) -> Self:
        """With the rows of each unit added up. `units` numbers each row's."""

        def summed(values: np.ndarray) -> np.ndarray:
            sums = np.zeros((max(count, units.max() + 1), values.shape[1]), values.dtype)
            np.add.at(sums, units, values)
            return sums

        return replace(self, hits=summed(self.hits), totals=summed(self.totals))

    def column(self, index: int) -> Self:
        return replace(self, hits=self.hits[:, [index]], totals=self.totals[:, [index]], repeats=1, extra_bias=0.0)

    def by_draw(self) -> list[Self]:
        blocks = zip(np.hsplit(self.hits, self.draws), np.hsplit(self.totals, self.draws), strict=True)
        repeats = self.repeats // self.draws
        return [replace(self, hits=hits, totals=totals, repeats=repeats, draws=0) for hits, totals in blocks]

    @property
    def score(self) -> float:
        score = float(self.reduce(self.hits.sum(axis=0), self.totals.sum(axis=0)))
        return round(score, 12) if self.reduction == "linearised" else score  # so that a perfect one is 1

    def interval(self, bounds: tuple[float, float] = (0.0, 1.0)) -> list[float] | None:
        """At 95%. None where there is a `doubt`."""
        return None if self.doubt(bounds) else self.unchecked_interval(bounds)

    def unchecked_interval(self, bounds: tuple[float, float] = (0.0, 1.0)) -> list[float]:
        """What the formula gives, whether or not it holds. It is never shown."""
        return intervals.interval(
            self.score,
            self.shifts,
            self.weights,
            bounds,
            bias=self.bias,
            design_effect=self.design_effect,
            training=self.draw_noise(),
        )

    def doubt(self, bounds: tuple[float, float] = (0.0, 1.0)) -> str | None:
        """Why no interval can be given, where simulation shows that it would cover less than it says."""
        if self.draws == 1:
            return "one draw of training items does not show how much draws vary (give --seeds 5)"
        units = round(intervals.effective_units(self.weights))
        if math.isinf(bounds[1] - bounds[0]) and units < _FEWEST_UNITS_UNBOUNDED:
            return f"there are fewer than {_FEWEST_UNITS_UNBOUNDED} independent test units"
        if self.is_resampled and np.abs(self.shifts).max() <= 1e-9 * max(abs(self.score), 1e-3):
            return "resampling the test items does not show how it varies"
        if self.hits.shape[1] == self.repeats or self.reduction == "linearised":
            return None
        absent, seen_once, seen = self.class_counts()
        if absent > _MOST_CLASSES_ABSENT * (absent + seen) and seen_once > _MOST_CLASSES_SEEN_ONCE * seen:
            return "many classes occur in one test item or in none"
        return None

    def class_counts(self) -> tuple[int, int, int]:
        """How many columns are in no unit, in one, and in any. Those in one show that the test set misses others."""
        units = np.count_nonzero(self.totals, axis=0)
        return int((units == 0).sum()), int((units == 1).sum()), int((units > 0).sum())

    def draw_noise(self) -> intervals.TrainingNoise | None:
        if self.draws < 2:
            return None
        return intervals.TrainingNoise.of_draws(*self.scores_and_shifts_by_draw)

    @cached_property
    def scores_and_shifts_by_draw(self) -> tuple[np.ndarray, np.ndarray]:
        draws = self.by_draw()
        return np.array([draw.score for draw in draws]), np.stack([draw.shifts for draw in draws], axis=1)

    @property
    def design_effect(self) -> float:
        return intervals.FOLDS_DESIGN_EFFECT if self.cross_validated else 1.0

    @property
    def bias(self) -> float:
        """The jackknife's estimate of how much too high the score is."""
        return self.extra_bias - float(self.shifts.sum())

    @cached_property
    def shifts(self) -> np.ndarray:
        """For each unit, the score less what it is without that unit."""
        if len(self.hits) == 1:
            return np.zeros(1)
        return self.score - self.reduce(self.hits.sum(axis=0) - self.hits, self.totals.sum(axis=0) - self.totals)

    @property
    def _shares(self) -> np.ndarray:
        filled = self.totals[:, self.totals.any(axis=0)]
        return filled / filled.sum(axis=0)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each unit's share in the score."""
        return self._shares.mean(axis=1) if self.totals.any() else np.full(len(self.hits), 1 / len(self.hits))

    def reduce(self, hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The score that each row of these sums over units gives."""
        blocks = (*hits.shape[:-1], self.repeats, -1)
        filled = (totals > 0).reshape(blocks).sum(axis=-1)
        sums = _ratio(hits, totals).reshape(blocks).sum(axis=-1)
        means = sums / (np.maximum(filled, 1) if self.skip_empty else hits.shape[-1] // self.repeats)
        return REDUCTIONS[self.reduction](means).sum(axis=-1) / np.maximum((filled > 0).sum(axis=-1), 1)


def _ratio(hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.divide(hits, totals, out=np.zeros(hits.shape), where=totals > 0)
