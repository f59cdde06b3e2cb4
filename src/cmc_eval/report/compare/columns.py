"""A paper table's columns, which of their cells are bold, and the ranks that each may have.

The best of a column is picked by the data, so any pair might have been the one to test. Holm's correction is therefore
over all pairs, and between equal encoders any loses its bold at most 1 time in 20.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from cmc_eval.core.differences import Difference, IntervalEnd, holm, p_value_of_mean
from cmc_eval.core.score import Score
from cmc_eval.report.compare.footnotes import Footnote, marks_of
from cmc_eval.report.compare.pairs import difference_of, has_one_draw, paired_p_value
from cmc_eval.report.compare.runs import ComparedRun, MeasuredScore

MEAN_RANK = Score("mean_rank", "mean rank", unit="", higher_is_better=False, bounds=(1, math.inf))
_STANDARD_ERRORS_AT_95 = 1.96

Wins = set[tuple[str, str]]  # pairs of rows, the better first


class PaperCell(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    is_best: bool
    marks: tuple[str, ...]  # of its footnotes
    ranks: tuple[int, int]  # the best and the worst that it may really have, from 1
    mean: float | None = None  # over seeds or draws, where the score varies with them
    std: float | None = None


class PaperColumn(NamedTuple):
    title: str
    kind: Score
    cells: dict[str, PaperCell]  # by row


class ColumnRuns(NamedTuple):
    """The runs that have one score on one test set. Each is known by its name, which is its row."""

    title: str
    runs: list[ComparedRun]
    key: str

    @property
    def kind(self) -> Score:
        return self.runs[0].scores[self.key].kind

    @property
    def rows(self) -> list[str]:
        return [run.name for run in self.runs]

    def run(self, row: str) -> ComparedRun:
        return self.runs[self.rows.index(row)]

    def score(self, row: str) -> MeasuredScore:
        return self.run(row).scores[self.key]

    def lead(self, first_row: str, second_row: str) -> float:
        """Return by how much the first is better than the second."""
        return self.kind.sign * (self.score(first_row).value - self.score(second_row).value)

    def difference(self, first_row: str, second_row: str) -> Difference | None:
        """Return the first score less the second, or None where nothing shows how far chance moves that."""
        first, second = self.run(first_row), self.run(second_row)
        if not self._can_pair(first, second):
            return _unpaired_difference(first.scores[self.key], second.scores[self.key])
        if has_one_draw(first, second, self.key):
            return None
        return difference_of(first, second, self.key)

    def p_value(self, first_row: str, second_row: str) -> float:
        first, second = self.run(first_row), self.run(second_row)
        if self._can_pair(first, second):
            return paired_p_value(first, second, self.key)
        difference = self.difference(first_row, second_row)
        return difference.p_value() if difference else 1.0

    def _can_pair(self, first: ComparedRun, second: ComparedRun) -> bool:
        return self.key in first.statistics and self.key in second.statistics


def score_column(column: ColumnRuns, footnotes: Sequence[Footnote]) -> PaperColumn:
    values = {row: column.score(row).value for row in column.rows}
    wins = _real_wins(values, column.kind, column.p_value)
    best = _best_row(values, column.kind)
    cells = {}
    for run in column.runs:
        score = run.scores[column.key]
        is_best = (best, run.name) not in wins
        cell = PaperCell(
            score.value, score.interval, is_best, marks_of([run], footnotes), _ranks(run.name, wins, values)
        )
        cells[run.name] = cell._replace(mean=score.mean, std=score.std) if run.repeats > 1 else cell
    return PaperColumn(column.title, column.kind, cells)


def summary_column(columns: Sequence[ColumnRuns], footnotes: Sequence[Footnote]) -> PaperColumn | None:
    """Return the mean of like scores, or else the mean rank, over the columns of independent datasets.

    Only the rows that have every dataset take part. With too few of those, there is no such column.
    """
    rows = [row for row in columns[0].rows if all(row in column.rows for column in columns)]
    if _are_alike([column.kind for column in columns]):
        return _average_column(columns, rows, footnotes) if rows else None
    return _mean_rank_column(columns, rows, footnotes) if len(rows) > 1 else None


def _unpaired_difference(first: MeasuredScore, second: MeasuredScore) -> Difference | None:
    """With no outcomes to pair, the two margins are added, which holds however the runs are correlated."""
    if first.interval is None or second.interval is None:
        return None
    margin = sum(high - low for low, high in (first.interval, second.interval)) / 2
    end = IntervalEnd(offset=0, standard_error=margin / _STANDARD_ERRORS_AT_95)
    return Difference(first.value - second.value, end, end, degrees_of_freedom=math.inf, largest=math.inf)


def _are_alike(kinds: Sequence[Score]) -> bool:
    first = kinds[0]
    # An error with no unit is in its own dataset's units, so two of them are not alike.
    has_common_scale = bool(first.unit) or math.isfinite(first.bounds[1])
    return has_common_scale and all(kind.key == first.key and kind.unit == first.unit for kind in kinds)


def _best_row(values: dict[str, float], kind: Score) -> str:
    return max(values, key=lambda row: kind.sign * values[row])


def _real_wins(values: dict[str, float], kind: Score, p_value_of: Callable[[str, str], float]) -> Wins:
    """Return the pairs whose difference is significant, each with the better row first."""
    pairs = list(itertools.combinations(values, 2))
    significances = holm([p_value_of(first, second) for first, second in pairs])
    wins = set()
    for (first, second), is_significant in zip(pairs, significances, strict=True):
        if is_significant:
            first_leads = kind.sign * values[first] >= kind.sign * values[second]
            wins.add((first, second) if first_leads else (second, first))
    return wins


def _ranks(row: str, wins: Wins, rows: Collection[str]) -> tuple[int, int]:
    """A row lies behind all that really beat it, and ahead of all that it really beats."""
    return 1 + sum((other, row) in wins for other in rows), len(rows) - sum((row, other) in wins for other in rows)


def _average_column(columns: Sequence[ColumnRuns], rows: list[str], footnotes: Sequence[Footnote]) -> PaperColumn:
    def p_value_of(first_row: str, second_row: str) -> float:
        differences = []
        for column in columns:
            difference = column.difference(first_row, second_row)
            if difference is None:
                return 1.0
            differences.append(difference)
        return p_value_of_mean(differences)

    kind = columns[0].kind
    means = {row: fmean(column.score(row).value for column in columns) for row in rows}
    wins = _real_wins(means, kind, p_value_of)
    best = _best_row(means, kind)
    cells = {}
    for row, mean in means.items():
        interval = _interval_of_mean(mean, [column.score(row) for column in columns])
        marks = marks_of([column.run(row) for column in columns], footnotes)
        cells[row] = PaperCell(mean, interval, (best, row) not in wins, marks, _ranks(row, wins, rows))
    return PaperColumn("Average", Score("average", "average", kind.unit, kind.higher_is_better, kind.bounds), cells)


def _interval_of_mean(mean: float, scores: Sequence[MeasuredScore]) -> tuple[float, float] | None:
    """The datasets are independent, so their margins add as squares. None if any score has no interval."""
    margins_below = []
    margins_above = []
    for score in scores:
        if score.interval is None:
            return None
        low, high = score.interval
        margins_below.append(score.value - low)
        margins_above.append(high - score.value)
    return mean - math.hypot(*margins_below) / len(scores), mean + math.hypot(*margins_above) / len(scores)


def _mean_rank_column(columns: Sequence[ColumnRuns], rows: list[str], footnotes: Sequence[Footnote]) -> PaperColumn:
    """A row loses its bold if the best really beats it on more datasets than it really beats the best on."""
    ranks = {row: fmean(_rank(column, row, rows) for column in columns) for row in rows}
    best = min(rows, key=lambda row: ranks[row])
    wins = _wins_on_most_datasets(columns, rows)
    # A rank rests on every row's score.
    marks = marks_of([column.run(row) for column in columns for row in rows], footnotes)
    cells = {}
    for row in rows:
        is_best = ranks[row] == ranks[best] or (best, row) not in wins
        cells[row] = PaperCell(ranks[row], None, is_best, marks, _ranks(row, wins, rows))
    return PaperColumn("Mean rank", MEAN_RANK, cells)


def _rank(column: ColumnRuns, row: str, rows: Sequence[str]) -> float:
    """Return the row's rank among `rows`, from 1. Equal scores share the mean of their ranks."""
    leads_of_others = [column.lead(other, row) for other in rows if other != row]
    better_count = sum(lead > 0 for lead in leads_of_others)
    equal_count = sum(lead == 0 for lead in leads_of_others)
    return 1 + better_count + equal_count / 2


def _wins_on_most_datasets(columns: Sequence[ColumnRuns], rows: Sequence[str]) -> Wins:
    """Return the pairs in which the first significantly beats the second on more datasets than the reverse."""
    tests = []
    for column in columns:
        tests += [(column, first, second) for first, second in itertools.combinations(rows, 2)]
    significances = holm([column.p_value(first, second) for column, first, second in tests])
    counts = Counter[tuple[str, str]]()
    for (column, first, second), is_significant in zip(tests, significances, strict=True):
        if is_significant:
            counts[(first, second) if column.lead(first, second) > 0 else (second, first)] += 1
    return {(winner, loser) for (winner, loser), count in counts.items() if count > counts[loser, winner]}
