"""compare: which of several runs is really better."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.atomic import write_text
from cmc_eval.results.comparison_formats import FORMATS, format_of
from cmc_eval.results.comparison_pairs import Pair, differing_settings, pair_runs
from cmc_eval.results.comparison_runs import Run, RunSource, read_runs

_FEW_UNITS = 30
_BOTH_DIRECTIONS = ("image_to_text_recall_at_1", "text_to_image_recall_at_1")


@dataclass(frozen=True)
class Comparison:
    """`pairs` holds a difference for every two runs on the same test data. `print` it for the tables."""

    _runs: list[Run]
    _keys: list[str]
    pairs: list[Pair]
    notes: list[str]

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
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as {Path(path) / 'comparison.html'}.")
        write_text(Path(path), self.render(format or format_of(Path(path))))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with scores as fractions."""
        described = ("name", "task", "dataset", "protocol", "layer")
        runs = [
            {name: getattr(run, name) for name in described}
            | {"scores": {key: asdict(run.scores[key]) for key in self._keys if key in run.scores}}
            for run in self._runs
        ]
        return {"runs": runs, "pairs": [asdict(pair) for pair in self.pairs], "notes": self.notes}


def compare(
    runs: Iterable[RunSource] | Mapping[str, RunSource], *, scores: str | Sequence[str] | None = None
) -> Comparison:
    """Put runs in one table, and give every two on the same test data their difference with a paired 95% interval.

    Args:
        runs: Run folders or `Result`s; or a dict of them, whose keys name them in the tables.
        scores: Keys of the runs' `scores`, or "all". The default is each task's main score.
    """
    return compare_runs(read_runs(runs), scores)


def compare_runs(runs: list[Run], scores: str | Sequence[str] | None = None) -> Comparison:
    keys = _chosen_keys(runs, scores)
    groups = defaultdict(list)
    for run in runs:
        groups[run.test_data].append(run)
    pairs: list[Pair] = []
    notes = list(_notes_on_test_data(list(groups.values())))
    for group in groups.values():
        for key in keys:
            pairable = [run for run in group if key in run.tallies]
            if len({len(run.tallies[key].hits) for run in pairable}) > 1:
                raise InputError(f"The runs on {group[0].dataset} have outcomes of different lengths. Copy them again.")
            pairs += pair_runs(pairable, key)
        notes += _notes_on_group(group, keys) if len(group) > 1 else []
    if len(pairs) > 1:
        notes.append("Each interval holds for its own pair: between equals, about 1 pair in 20 looks real by chance.")
    return Comparison(runs, keys, pairs, [*notes, *_notes_of_runs(runs)])


def _chosen_keys(runs: Sequence[Run], scores: str | Sequence[str] | None) -> list[str]:
    known = list(dict.fromkeys(key for run in runs for key in run.scores))
    if not scores:
        main = ([key for key in _BOTH_DIRECTIONS if key in run.scores] or list(run.scores)[:1] for run in runs)
        return list(dict.fromkeys(key for keys in main for key in keys))
    asked = [key.strip() for key in scores.split(",")] if isinstance(scores, str) else list(scores)
    for key in asked:
        if key not in (*known, "all"):
            raise unknown_name("score", str(key), [*known, "all"])
    return known if "all" in asked else list(dict.fromkeys(asked))


def _notes_on_test_data(groups: list[list[Run]]) -> Iterator[str]:
    if len(groups) > 1:
        yield "Runs on different test data are not paired, and their scores cannot be compared."
    datasets = [group[0].dataset for group in groups]
    for dataset in dict.fromkeys(name for name in datasets if datasets.count(name) > 1):
        sides = [", ".join(run.name for run in group) for group in groups if group[0].dataset == dataset]
        yield f"Though all are called {dataset}, the test items or their labels differ: {' against '.join(sides)}."


def _notes_on_group(group: list[Run], keys: Sequence[str]) -> Iterator[str]:
    dataset = group[0].dataset
    for setting in differing_settings(group):
        names = defaultdict(list)
        for run in group:
            if setting in run.settings:
                names[run.settings[setting]].append(run.name)
        sides = "; ".join(f"{value} for {', '.join(each)}" for value, each in names.items())
        yield f"On {dataset}, the runs differ in {setting}: {sides}."
    for run in group:
        if lacking := [key for key in keys if key in run.scores and key not in run.tallies]:
            yield f"{run.name} has no per-item outcomes (outcomes.npz) for {', '.join(lacking)}, so it is not paired."
    units = [len(tally.hits) for run in group for tally in run.tallies.values() if tally.method == "bootstrap"]
    if units and min(units) < _FEW_UNITS:
        yield f"{dataset} has only {min(units)} independent test units, so its intervals tend to be too narrow."


def _notes_of_runs(runs: Sequence[Run]) -> Iterator[str]:
    holders = defaultdict(list)
    for run in runs:
        for note in run.notes:
            holders[run.dataset, note].append(run.name)
    for (dataset, note), names in holders.items():
        is_shared = len(names) == sum(run.dataset == dataset for run in runs)
        yield f"{dataset}: {note}" if is_shared else f"{', '.join(names)} on {dataset}: {note}"
