"""`outcomes.npz`: each score's statistics, and what happened to each test item. docs/results.md describes it."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from cmc_eval.core.migrations import migrate_outcomes
from cmc_eval.core.record import Record
from cmc_eval.core.record_parts import Scores
from cmc_eval.core.statistics import ScoreStatistics


def write_outcomes(file: Path, record: Record) -> None:
    arrays = {f"items.{name}": values for name, values in record.outcomes.items()}
    for key, statistics in record.statistics.items():
        for field in fields(statistics):
            arrays[f"{field.name}.{key}"] = getattr(statistics, field.name)
    np.savez_compressed(file, allow_pickle=False, **arrays)


def read_outcomes(file: Path, record: Record) -> tuple[dict[str, ScoreStatistics], dict[str, np.ndarray]]:
    """Return the statistics by score key, and the items' outcomes by name. Raises if they are not this record's."""
    with np.load(file, allow_pickle=False) as stored:
        arrays = migrate_outcomes(dict(stored), record.to_dict())
    recorded_scores = _scores_by_statistics_key(record)
    statistics = {}
    outcomes = {}
    for name, values in arrays.items():
        prefix, _, key = name.partition(".")
        if prefix == "items":
            outcomes[key] = values
        elif prefix == "hits":
            statistics[key] = _read_statistics(arrays, key)
            _check_statistics(statistics[key], key, recorded_scores[key])
    return statistics, outcomes


def _scores_by_statistics_key(record: Record) -> Scores:
    """Return the run's own scores, and those of each further test set under `NAME/KEY`."""
    scores = dict(record.scores)
    for name, test_set in record.details.get("test_sets", {}).items():
        for key, score in test_set["scores"].items():
            scores[f"{name}/{key}"] = score
    return scores


def _read_statistics(arrays: dict[str, np.ndarray], key: str) -> ScoreStatistics:
    rules = {}
    for field in fields(ScoreStatistics):
        if field.name not in ("hits", "totals"):
            rules[field.name] = arrays[f"{field.name}.{key}"].item()
    return ScoreStatistics(arrays[f"hits.{key}"], arrays[f"totals.{key}"], **rules)


def _check_statistics(statistics: ScoreStatistics, key: str, recorded_score: float) -> None:
    hits = statistics.hits
    if hits.ndim != 2 or hits.shape != statistics.totals.shape or not hits.size:
        raise ValueError(f"{key} has the wrong shape")
    if statistics.draws and statistics.repeats % statistics.draws:
        raise ValueError(f"{key} has the wrong number of draws")
    agrees = abs(statistics.score - recorded_score) <= 1e-9 * max(abs(statistics.score), 1)
    if not agrees:
        raise ValueError(f"it does not give the record's {key}")
