"""Runs on one test set may have joined its items into different units. They are paired on the coarsest common ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.report.compare.runs import Run


def on_shared_units(runs: Sequence[Run]) -> list[Run]:
    """Items that any run joins are joined in all. A run whose rows cannot be traced to items loses its tallies."""
    paired = {index: run for index, run in enumerate(runs) if run.statistics}
    stated = {index: units for index, run in paired.items() if (units := _stated_units(run)) is not None}
    if not stated:
        rows = next(map(_rows, paired.values()), 0)
        return [run if not run.statistics or _rows(run) == rows else replace(run, statistics={}) for run in runs]
    reference = max(stated.values(), key=len)
    traced = {}
    for index, run in paired.items():
        candidates = [stated.get(index), _group_numbers(run), *stated.values()]
        candidates += [*map(_group_numbers, runs), np.arange(len(reference))]
        for units in candidates:
            if units is not None and len(units) == len(reference) and units.max() + 1 == _rows(run):
                traced[index] = units
                break
    common = _coarsest(list(traced.values())) if traced else reference
    return [_on_units(run, traced.get(index), common) for index, run in enumerate(runs)]


def _rows(run: Run) -> int:
    lengths = {len(tally.hits) for tally in run.statistics.values()}
    if len(lengths) > 1:
        raise InputError(f"A run on {run.dataset} has outcomes of different lengths. Copy it again.")
    return lengths.pop()


def _stated_units(run: Run) -> np.ndarray | None:
    """Each item's row in the run's tallies."""
    units = run.outcomes.get("unit_in_all_splits", run.outcomes.get("unit"))
    if units is None:
        return None
    if units.ndim != 1 or units.dtype.kind != "i" or not len(units) or not 0 <= units.min() <= units.max() < _rows(run):
        raise InputError(f"A run on {run.dataset} has damaged outcomes. Copy it again.")
    return units if units.max() + 1 == _rows(run) else None  # else they are those of its first split alone


def _group_numbers(run: Run) -> np.ndarray | None:
    groups = run.outcomes.get("group")
    return None if groups is None else np.unique(groups, return_inverse=True)[1].ravel()


def _coarsest(numberings: Sequence[np.ndarray]) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    first = numberings[0]
    if all(np.array_equal(first, units) for units in numberings):
        return first
    # Each item links its unit in the first numbering to its unit in each of the others.
    size = max(int(units.max()) + 1 for units in numberings)
    ends = np.concatenate([units + place * size for place, units in enumerate(numberings)])
    starts = np.tile(first, len(numberings))
    links = coo_array((np.ones(len(ends)), (starts, ends)), shape=(size * len(numberings),) * 2)
    return np.unique(csgraph.connected_components(links, directed=False)[1][first], return_inverse=True)[1]


def _on_units(run: Run, own: np.ndarray | None, common: np.ndarray) -> Run:
    if own is None:
        return replace(run, statistics={})
    if np.array_equal(own, common):
        return run
    unit_of_row = np.zeros(own.max() + 1, np.int64)
    unit_of_row[own] = common
    return replace(run, statistics={key: tally.by_unit(unit_of_row) for key, tally in run.statistics.items()})
