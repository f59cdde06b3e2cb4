"""Runs on one test set may have joined its items into different groups. They are paired on groups that suit them all.

A *grouping* is an array that gives each test item's group, which is its row in a run's statistics.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.report.compare.runs import ComparedRun


def on_shared_groups(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return the runs with statistics on the same groups: items that any run joins are joined in all.

    A run whose rows cannot be traced to the items loses its statistics, and so is not paired.
    """
    stated = [_stated_grouping(run) for run in runs]
    known = [grouping for grouping in stated if grouping is not None]
    if not known:
        return _with_equal_row_counts(runs)

    item_count = max(map(len, known))
    known = [grouping for grouping in known if len(grouping) == item_count]
    shared = _join_groupings(known)
    regrouped = []
    for run, grouping in zip(runs, stated, strict=True):
        if grouping is None or len(grouping) != item_count:
            grouping = _grouping_with_as_many_rows(run, known)
        regrouped.append(_regroup(run, grouping, shared))
    return regrouped


def _row_count(run: ComparedRun) -> int:
    """Return the number of rows in the run's statistics, or 0 if it has none."""
    row_counts = {len(statistics.hits) for statistics in run.statistics.values()}
    if len(row_counts) > 1:
        raise InputError(f"A run on {run.dataset} has outcomes of different lengths. Copy it again.")
    return row_counts.pop() if row_counts else 0


def _stated_grouping(run: ComparedRun) -> np.ndarray | None:
    """Return the grouping in the run's outcomes, if that accounts for all of its rows."""
    grouping = run.outcomes.get("unit_in_all_splits", run.outcomes.get("unit"))
    if grouping is None or not run.statistics:
        return None
    is_list_of_integers = grouping.ndim == 1 and grouping.dtype.kind == "i" and len(grouping) > 0
    if not is_list_of_integers or grouping.min() < 0 or grouping.max() >= _row_count(run):
        raise InputError(f"A run on {run.dataset} has damaged outcomes. Copy it again.")
    return _grouping_with_as_many_rows(run, [grouping])


def _grouping_with_as_many_rows(run: ComparedRun, groupings: Sequence[np.ndarray]) -> np.ndarray | None:
    for grouping in groupings:
        if grouping.max() + 1 == _row_count(run):
            return grouping
    return None


def _with_equal_row_counts(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return the runs, with statistics only for those that have as many rows as the first that has any."""
    row_counts = [_row_count(run) for run in runs if run.statistics]
    if not row_counts:
        return list(runs)
    return [run if _row_count(run) == row_counts[0] else replace(run, statistics={}) for run in runs]


def _join_groupings(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Return the grouping in which two items are together if a chain of groups, of any of `groupings`, links them."""
    from scipy.sparse import coo_array, csgraph

    # The nodes are the groups of the first grouping. In every grouping, each group picks the node of one of its items,
    # and the nodes of all its items are linked to that one.
    nodes = groupings[0]
    picked_nodes = []
    for grouping in groupings:
        node_of_group = np.zeros(grouping.max() + 1, np.int64)
        node_of_group[grouping] = nodes
        picked_nodes.append(node_of_group[grouping])
    starts = np.tile(nodes, len(groupings))
    node_count = nodes.max() + 1
    links = coo_array((np.ones(len(starts)), (starts, np.concatenate(picked_nodes))), shape=(node_count, node_count))
    _, component_of_node = csgraph.connected_components(links, directed=False)
    return component_of_node[nodes]


def _regroup(run: ComparedRun, grouping: np.ndarray | None, shared: np.ndarray) -> ComparedRun:
    """Return the run with its statistics summed over the shared groups."""
    if grouping is None:
        return replace(run, statistics={})
    if np.array_equal(grouping, shared):
        return run
    shared_group_of_row = np.zeros(grouping.max() + 1, np.int64)
    shared_group_of_row[grouping] = shared
    summed = {key: statistics.by_group(shared_group_of_row) for key, statistics in run.statistics.items()}
    return replace(run, statistics=summed)
