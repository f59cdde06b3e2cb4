"""A score's statistics by group, in one form for every target. Intervals and paired differences follow from them."""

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
_FEWEST_GROUPS_UNBOUNDED = 10
_FEWEST_GROUPS_RESAMPLED = 50  # in effect, with every class weighing the same
_MOST_CLASSES_ABSENT = 0.3
_MOST_CLASSES_SEEN_ONCE = 0.1


@dataclass(frozen=True)
class ScoreStatistics:
    """A score as the mean, over columns, of summed `hits` divided by summed `totals`; or as the root of that.

    Both have a row for each item or group. Accuracy has one column, and mIoU one per class (intersection over union).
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
        """Return the statistics of a mean of one value for each item, such as whether it was right."""
        if weights is None:
            weights = np.ones(len(values), np.int64)
        return cls((values * weights)[:, None], weights[:, None], reduction=reduction)

    @classmethod
    def linearised(cls, scores: np.ndarray, shifts: np.ndarray, totals: np.ndarray) -> Self:
        """Return a ratio that each item moves as it moves `scores`, which are no ratios of sums themselves.

        Each column has one of `scores`. `shifts` is, for each item, that score less what it is without the item, and
        `totals` is the item's weight in it.
        """
        weights = totals.sum(axis=0)
        moved = shifts * (weights - totals)
        hits = moved + totals * (scores - moved.sum(axis=0) / np.maximum(weights, 1))
        return cls(hits, totals, skip_empty=True, reduction="linearised")

    @classmethod
    def mean_of(cls, parts: Sequence[Self]) -> Self:
        """Return the mean of several statistics of one score, on the same groups."""
        return replace(
            parts[0],
            hits=np.hstack([part.hits for part in parts]),
            totals=np.hstack([part.totals for part in parts]),
            repeats=sum(part.repeats for part in parts),
            extra_bias=float(np.mean([part.extra_bias for part in parts])),
        )

    @classmethod
    def mean_over_folds(cls, by_fold: Sequence[Self | None], fold_of_item: np.ndarray) -> Self:
        """Return each column's mean over the folds that have it.

        Each of `by_fold` has that fold's items alone, or is None where the score has no value on them.
        """
        parts = {fold: part for fold, part in enumerate(by_fold) if part is not None}
        first = next(iter(parts.values()))
        shape = (len(fold_of_item), first.hits.shape[1])
        score_sums = np.zeros(shape[1])
        shifts = np.zeros(shape)
        totals = np.zeros(shape)
        for fold, part in parts.items():
            hit_sums = part.hits.sum(axis=0)
            total_sums = part.totals.sum(axis=0)
            scores = _ratio(hit_sums, total_sums)
            other_totals = total_sums - part.totals
            score_sums += scores
            without_item = _ratio(hit_sums - part.hits, other_totals)
            shifts[fold_of_item == fold] = np.where(other_totals > 0, scores - without_item, 0)
            totals[fold_of_item == fold] = part.totals
        fold_counts = np.maximum(np.sum([part.totals.any(axis=0) for part in parts.values()], axis=0), 1)
        bias = float(np.mean([part.bias for part in parts.values()]))
        mean = cls.linearised(score_sums / fold_counts, shifts / fold_counts, totals)
        return replace(mean, extra_bias=bias, is_resampled=first.is_resampled)

    def by_group(self, groups: np.ndarray, count: int = 0) -> Self:
        """Return them with the rows of each group added up, in at least `count` rows. `groups` numbers each row's."""

        def summed(values: np.ndarray) -> np.ndarray:
            sums = np.zeros((max(count, groups.max() + 1), values.shape[1]), values.dtype)
            np.add.at(sums, groups, values)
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

    def interval(self, bounds: tuple[float, float] = (0.0, 1.0), higher_is_better: bool = True) -> list[float] | None:
        """Return the 95% interval, or None where there is a `doubt`."""
        return None if self.doubt(bounds) else self.unchecked_interval(bounds, higher_is_better)

    def unchecked_interval(
        self, bounds: tuple[float, float] = (0.0, 1.0), higher_is_better: bool = True
    ) -> list[float]:
        """Return what the formula gives, whether or not it holds. It is never shown."""
        return intervals.interval(
            self.score,
            self.shifts,
            self.weights,
            bounds,
            bias=self.bias,
            design_effect=self.design_effect,
            training=self.draw_noise(),
            higher_is_better=higher_is_better,
        )

    def doubt(self, bounds: tuple[float, float] = (0.0, 1.0)) -> str | None:
        """Return why no interval can be given, where simulation shows that it would cover less than it says."""
        if self.draws == 1:
            return "one draw of training items does not show how much draws vary (give --seeds 5)"
        group_count = round(intervals.effective_groups(self.weights))
        if math.isinf(bounds[1] - bounds[0]) and group_count < _FEWEST_GROUPS_UNBOUNDED:
            return f"there are fewer than {_FEWEST_GROUPS_UNBOUNDED} independent test items or groups"
        if self.is_resampled and np.abs(self.shifts).max() <= 1e-9 * max(abs(self.score), 1e-3):
            return "resampling the test items does not show how it varies"
        is_unbalanced = group_count < 0.75 * np.count_nonzero(self.weights)
        if self.is_resampled and is_unbalanced and group_count < _FEWEST_GROUPS_RESAMPLED:
            return "it may rest on very few test items of a rare class"
        if self.hits.shape[1] == self.repeats or self.reduction == "linearised":
            return None
        absent, seen_once, seen = self.class_counts()
        if absent > _MOST_CLASSES_ABSENT * (absent + seen) and seen_once > _MOST_CLASSES_SEEN_ONCE * seen:
            return "many classes occur in one test item or in none"
        return None

    def class_counts(self) -> tuple[int, int, int]:
        """Return how many columns are in no group, in one, and in any. Those in one show that others were missed."""
        group_counts = np.count_nonzero(self.totals, axis=0)
        return int((group_counts == 0).sum()), int((group_counts == 1).sum()), int((group_counts > 0).sum())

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
        """For each group, the score less what it is without that group."""
        if len(self.hits) == 1:
            return np.zeros(1)
        return self.score - self.reduce(self.hits.sum(axis=0) - self.hits, self.totals.sum(axis=0) - self.totals)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each group's share in the score."""
        if not self.totals.any():
            return np.full(len(self.hits), 1 / len(self.hits))
        filled_columns = self.totals[:, self.totals.any(axis=0)]
        return (filled_columns / filled_columns.sum(axis=0)).mean(axis=1)

    def reduce(self, hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return the score that each row of these sums over groups gives."""
        blocks = (*hits.shape[:-1], self.repeats, -1)
        filled_counts = (totals > 0).reshape(blocks).sum(axis=-1)
        sums = _ratio(hits, totals).reshape(blocks).sum(axis=-1)
        means = sums / (np.maximum(filled_counts, 1) if self.skip_empty else hits.shape[-1] // self.repeats)
        return REDUCTIONS[self.reduction](means).sum(axis=-1) / np.maximum((filled_counts > 0).sum(axis=-1), 1)


def _ratio(hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.divide(hits, totals, out=np.zeros(hits.shape), where=totals > 0)
