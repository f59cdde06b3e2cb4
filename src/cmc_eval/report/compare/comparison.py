"""compare: which of several runs is really better."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cmc_eval.core.score import Score
from cmc_eval.errors import explained, unknown_name
from cmc_eval.report.compare.footnotes import footnotes_of
from cmc_eval.report.compare.formats import FORMATS, save_rendered
from cmc_eval.report.compare.pairs import Pair, differing_settings, pair
from cmc_eval.report.compare.paper import paper_grid
from cmc_eval.report.compare.paper_formats import PaperTable
from cmc_eval.report.compare.runs import Run, RunSource, read_runs
from cmc_eval.report.compare.tables import Compared
from cmc_eval.report.compare.units import on_shared_units


class Comparison(Compared):
    """`pairs` holds a difference for every two runs on the same test data. `print` it for the tables."""

    def __str__(self) -> str:
        return self.render("table").rstrip()

    __repr__ = __str__

    def render(self, format: str = "table") -> str:
        """As `table`, `markdown`, `csv`, `latex`, `html` or `json`."""
        if format not in FORMATS:
            raise unknown_name("format", format, FORMATS)
        return FORMATS[format](self)

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Write one file. Its suffix tells the format: .txt, .md, .csv, .tex, .html or .json."""
        save_rendered(self.render, Path(path), format)

    def paper_table(self, *, intervals: bool = False) -> PaperTable:
        """Encoders as rows and datasets as columns, with an average, and a paragraph that states the protocol."""
        with explained("A run's record is damaged", "Copy it again."):
            return PaperTable(paper_grid(self._runs, self._kinds, intervals))


def compare(
    runs: Iterable[RunSource] | Mapping[str, RunSource], *, scores: str | Sequence[str] | None = None
) -> Comparison:
    """Put runs in one table, and give every two on the same test data their difference with a paired 95% interval.

    Args:
        runs: Run folders, zips of them or `Result`s; or a dict of them, whose keys name them in the tables.
        scores: Keys of the runs' `scores`, or "all". The default is each task's main score.
    """
    return compare_runs(read_runs(runs), scores)


def compare_runs(runs: list[Run], scores: str | Sequence[str] | None = None) -> Comparison:
    kinds = _chosen_kinds(runs, scores)
    groups = defaultdict(list)
    for run in runs:
        groups[run.test_data].append(run)
    pairs: list[Pair] = []
    notes = list(_notes_on_test_data(list(groups.values())))
    for group in (on_shared_units(group) for group in groups.values() if len(group) > 1):
        for key in kinds:
            pairable = [run for run in group if key in run.statistics]
            pairs += [pair(first, second, key) for first, second in itertools.combinations(pairable, 2)]
        notes += _notes_on_group(group, kinds)
    if len(pairs) > 1:
        notes.append("Each interval holds for its own pair: between equals, about 1 pair in 20 looks real by chance.")
    footnotes = footnotes_of(runs)
    return Comparison(runs, kinds, pairs, [*notes, *(footnote.text for footnote in footnotes)], footnotes)


def _chosen_kinds(runs: Sequence[Run], scores: str | Sequence[str] | None) -> dict[str, Score]:
    known = {key: score.kind for run in runs for key, score in run.scores.items()}
    if not scores:
        main = {next(iter(run.scores)) for run in runs}
        return {key: kind for key, kind in known.items() if key in main or kind.headline}
    asked = [key.strip() for key in scores.split(",")] if isinstance(scores, str) else list(scores)
    for key in asked:
        if key not in (*known, "all"):
            raise unknown_name("score", str(key), [*known, "all"])
    return known if "all" in asked else {key: known[key] for key in asked}


def _notes_on_test_data(groups: list[list[Run]]) -> Iterator[str]:
    if len(groups) > 1:
        yield "Runs on different test data are not paired, and their scores cannot be compared."
    datasets = [group[0].dataset for group in groups]
    for dataset in dict.fromkeys(name for name in datasets if datasets.count(name) > 1):
        sides = [", ".join(run.name for run in group) for group in groups if group[0].dataset == dataset]
        yield f"Though all are called {dataset}, the test items or their labels differ: {' against '.join(sides)}."


def _notes_on_group(group: list[Run], kinds: Mapping[str, Score]) -> Iterator[str]:
    dataset = group[0].dataset
    for setting in differing_settings(group):
        names = defaultdict(list)
        for run in group:
            if setting in run.settings:
                names[run.settings[setting]].append(run.name)
        sides = "; ".join(f"{value} for {', '.join(each)}" for value, each in names.items())
        yield f"On {dataset}, the runs differ in {setting}: {sides}."
    for run in group:
        if lacking := [key for key in kinds if key in run.scores and key not in run.statistics]:
            yield (
                f"{run.name} has no per-item outcomes (outcomes.npz) for {', '.join(lacking)} that match the others', "
                "so it is not paired."
            )
    tallies = ((run.statistics[key], kind) for run in group for key, kind in kinds.items() if key in run.statistics)
    for doubt in dict.fromkeys(filter(None, (tally.doubt(kind.bounds) for tally, kind in tallies))):
        yield f"On {dataset}, no reliable interval can be given for a difference, as {doubt}."
