"""A paper table's columns, and which of their cells are bold.

The best of a column is picked by the data, so any pair might have been the one to test. Holm's correction is therefore
over all pairs, and between equal encoders any loses its bold at most 1 time in 20.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cmc_eval.core.differences import Difference, End, holm, p_value_of_mean
from cmc_eval.core.score import Score
from cmc_eval.report.compare.footnotes import Footnote, marks_of
from cmc_eval.report.compare.pairs import difference_of, has_one_draw, p_value
from cmc_eval.report.compare.runs import Run

_STANDARD_ERRORS_AT_95 = 1.96


class Cell(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    is_best: bool
    marks: tuple[str, ...]  # of its footnotes


class Column(NamedTuple):
    title: str
    kind: Score
    cells: dict[str, Cell]  # by row


class Scored(NamedTuple):
    """One score of the runs on one test set."""

    runs: list[Run]
    key: str

    @property
    def kind(self) -> Score:
        return self.runs[0].scores[self.key].kind

    def run(self, name: str) -> Run:
        return next(run for run in self.runs if run.name == name)

    def value(self, name: str) -> float:
        return self.run(name).scores[self.key].value

    def difference(self, first_name: str, second_name: str) -> Difference | None:
        """None where nothing shows how far chance moves it."""
        first, second = self.run(first_name), self.run(second_name)
        if self.key in first.statistics and self.key in second.statistics:
            return None if has_one_draw(first, second, self.key) else difference_of(first, second, self.key)
        intervals = [interval for run in (first, second) if (interval := run.scores[self.key].interval)]
        if len(intervals) < 2:
            return None
        # With no outcomes to pair, the two margins are added, which holds however the runs are correlated.
        end = End(0, sum(high - low for low, high in intervals) / 2 / _STANDARD_ERRORS_AT_95)
        return Difference(self.value(first_name) - self.value(second_name), end, end, math.inf, math.inf)

    def p_value(self, first_name: str, second_name: str) -> float:
        first, second = self.run(first_name), self.run(second_name)
        if self.key in first.statistics and self.key in second.statistics:
            return p_value(first, second, self.key)
        difference = self.difference(first_name, second_name)
        return difference.p_value() if difference else 1.0


def score_column(title: str, scored: Scored, footnotes: Sequence[Footnote]) -> Column:
    merits = {run.name: scored.kind.sign * scored.value(run.name) for run in scored.runs}
    bold, cells = _bold(merits, scored.p_value), {}
    for run in scored.runs:
        score = run.scores[scored.key]
        cells[run.name] = Cell(score.value, score.interval, run.name in bold, marks_of([run], footnotes))
    return Column(title, scored.kind, cells)


def summary_column(datasets: Sequence[Scored], footnotes: Sequence[Footnote]) -> Column | None:
    """Over independent datasets, for the rows that have them all: the mean of like scores, or else the mean rank."""
    names = [{run.name for run in scored.runs} for scored in datasets]
    rows = [run.name for run in datasets[0].runs if all(run.name in own for own in names)]
    kind = datasets[0].kind
    # An error with no unit is in its own dataset's units, so two of them are not alike.
    has_common_scale = bool(kind.unit) or math.isfinite(kind.bounds[1])
    if has_common_scale and all((scored.key, scored.kind.unit) == (kind.key, kind.unit) for scored in datasets):
        return _average(datasets, rows, footnotes) if rows else None
    return _mean_rank(datasets, rows, footnotes) if len(rows) > 1 else None


def _bold(merits: dict[str, float], p_value_of: Callable[[str, str], float]) -> set[str]:
    best, pairs = max(merits, key=merits.__getitem__), list(itertools.combinations(merits, 2))
    real = set(itertools.compress(pairs, holm([p_value_of(*pair) for pair in pairs])))
    return {name for name in merits if (best, name) not in real and (name, best) not in real}


def _average(datasets: Sequence[Scored], rows: list[str], footnotes: Sequence[Footnote]) -> Column:
    def p_value_of(first: str, second: str) -> float:
        differences = [difference for scored in datasets if (difference := scored.difference(first, second))]
        return p_value_of_mean(differences) if len(differences) == len(datasets) else 1.0

    kind = datasets[0].kind
    means = {name: statistics.fmean(scored.value(name) for scored in datasets) for name in rows}
    bold, cells = _bold({name: kind.sign * mean for name, mean in means.items()}, p_value_of), {}
    for name, mean in means.items():
        runs = [scored.run(name) for scored in datasets]
        scores = [run.scores[kind.key] for run in runs]
        margins = [[end - score.value for end in score.interval] for score in scores if score.interval]
        interval = None
        if len(margins) == len(scores):  # the datasets are independent, so their margins add as squares
            below, above = (math.hypot(*side) / len(scores) for side in zip(*margins, strict=True))
            interval = (mean - below, mean + above)
        cells[name] = Cell(mean, interval, name in bold, marks_of(runs, footnotes))
    return Column("Average", Score("average", "average", kind.unit, kind.higher_is_better, kind.bounds), cells)


def _mean_rank(datasets: Sequence[Scored], rows: list[str], footnotes: Sequence[Footnote]) -> Column:
    """A row loses its bold if the best really beats it on more datasets than it really beats the best on."""

    def lead(scored: Scored, first: str, second: str) -> float:
        return scored.kind.sign * (scored.value(first) - scored.value(second))

    def rank(scored: Scored, name: str) -> float:
        leads = [lead(scored, other, name) for other in rows if other != name]
        return 1 + sum(gap > 0 for gap in leads) + sum(gap == 0 for gap in leads) / 2

    ranks = {name: statistics.fmean(rank(scored, name) for scored in datasets) for name in rows}
    best, net_losses = min(ranks, key=ranks.__getitem__), dict.fromkeys(rows, 0)
    tests = [(scored, *pair) for scored in datasets for pair in itertools.combinations(rows, 2)]
    for scored, first, second in itertools.compress(tests, holm([test[0].p_value(*test[1:]) for test in tests])):
        if best in (first, second):
            other = second if first == best else first
            net_losses[other] += 1 if lead(scored, best, other) > 0 else -1
    # A rank rests on every row's score.
    marks = marks_of([scored.run(name) for scored in datasets for name in rows], footnotes)
    cells = {name: Cell(ranks[name], None, ranks[name] == ranks[best] or net_losses[name] <= 0, marks) for name in rows}
    return Column("Mean rank", Score("mean_rank", "mean rank", "", False, (1, math.inf)), cells)
