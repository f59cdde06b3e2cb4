"""Reads runs, and checks what a comparison needs of each. A record may come from a stranger."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from cmc_eval.core.intervals import TrainingNoise
from cmc_eval.core.record import score_kinds
from cmc_eval.core.record_parts import BenchmarkRecord, Interval, PublishedRecord, SeedSpread, TestSetResult
from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.errors import InputError
from cmc_eval.files.listing import walk_files
from cmc_eval.report.compare.fixed_settings import fixed_settings
from cmc_eval.report.published import checked_benchmark
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import PLACE, PREVIOUS, RECORD, folders_of_sweep
from cmc_eval.report.summary import encoder_name

RunSource = Result | str | os.PathLike[str]


@dataclass(frozen=True)
class MeasuredScore:
    kind: Score
    value: float
    interval: tuple[float, float] | None
    mean: float | None = None  # over seeds or few-shot draws
    std: float | None = None


@dataclass(frozen=True)
class ComparedRun:
    """A run's scores on one test set, with the names under which the tables show them."""

    name: str
    task: str
    dataset: str
    views: str  # empty for plain RGB
    protocol: str
    layer: str
    # Each of these four is equal in two runs that have...
    test_data: str  # the same test items and targets
    training_data: str  # the same training items too
    weights: str  # the same weights
    model: str  # the same recipe, applied to the same weights
    scores: dict[str, MeasuredScore]  # the main one first
    repeats: int  # the number of seeds or draws, or 1 if the scores do not vary over any
    repeated_over: str  # "seeds" or "draws"
    settings: dict[str, str]
    curves: dict[str, list[MeasuredScore]]  # each score by layer
    layer_names: list[str]
    by_fraction: dict[float, dict[str, MeasuredScore]]  # of the labels
    statistics: dict[str, ScoreStatistics]
    outcomes: dict[str, np.ndarray]
    caveats: list[str]
    record: Result
    further: tuple["ComparedRun", ...] = ()  # the same probe on its further test sets
    row: str = ""  # in a paper's table, where its name does not tell its model over all datasets
    benchmark: BenchmarkRecord | None = None
    rival_task: str = ""  # its own task's name, where other tasks have the same test data

    def named(self, name: str, row: str = "") -> Self:
        further = tuple(replace(run, name=name) for run in self.further)
        return replace(self, name=name, row=row, further=further)

    def on_dataset(self, dataset: str) -> Self:
        """Return the run under another name for its dataset."""
        further = tuple(replace(run, dataset=dataset + run.dataset.removeprefix(self.dataset)) for run in self.further)
        return replace(self, dataset=dataset, further=further)

    @property
    def contest(self) -> tuple[str, str]:
        """A value that is equal in the runs that are paired."""
        return self.test_data, self.rival_task

    @property
    def published(self) -> list[PublishedRecord]:
        return self.benchmark["published"] if self.benchmark else []

    @property
    def main_key(self) -> str:
        return next(iter(self.scores))

    @property
    def draws_identity(self) -> tuple[object, ...]:
        """A value that is equal where two few-shot runs drew the same training items."""
        protocol = self.record.protocol
        sampler = ("own", protocol["sampler_seed"]) if "sampler_seed" in protocol else protocol.get("seed")
        return self.training_data, protocol.get("shots"), sampler

    def spread_noise(self, key: str) -> TrainingNoise | None:
        """Return the noise that the run's spread shows, or None if it has none or its statistics hold the draws."""
        if self.repeats < 2 or self.statistics[key].draws:
            return None
        variance = (self.scores[key].std or 0.0) ** 2
        if self.repeated_over == "draws":  # a few-shot score is their mean, and any other is one seed's
            variance /= self.repeats
        return TrainingNoise(variance, degrees_of_freedom=self.repeats - 1)


def as_results(runs: RunSource | Iterable[RunSource]) -> list[Result]:
    """Return the `Result`s that were given, and those that the given folders and archives hold."""
    sources = [runs] if isinstance(runs, Result | str | os.PathLike) else list(runs)
    if not sources:
        raise InputError("runs is empty. Give at least one run folder or Result.")
    for source in sources:
        if not isinstance(source, Result | str | os.PathLike):
            raise InputError(f"runs: expected run folders or Results, got a {type(source).__name__}.")
    results = []
    for source in sources:
        if isinstance(source, Result):
            results.append(source)
        else:
            results += _load_results(Path(source))
    return results


def records_in(folder: Path, name: str) -> list[Path]:
    """Return the records in an unpacked archive, without those of runs that others replaced."""
    records = []
    for path in map(Path, walk_files(folder)):
        if path.name == RECORD and PREVIOUS not in path.relative_to(folder).parts:
            records.append(path)
    if not records:
        raise InputError(f"{name} holds no {RECORD}. Zip the folder of a run.")
    return records


def read_run(result: Result) -> ComparedRun:
    """Return what a comparison needs of the result. Whatever is missing or impossible raises `InputError`."""
    try:
        run = _on_own_test_set(result)
        test_sets = result.details.get("test_sets", {})
        further = tuple(_on_further_test_set(run, name, test_set) for name, test_set in test_sets.items())
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
        raise InputError(f"The record of {result.folder or 'a run'} is damaged ({cause}). Copy it again.") from error
    return replace(run, further=further)


def _load_results(path: Path) -> list[Result]:
    """`path` is the folder of a run, a suite or a sweep, or an archive."""
    from cmc_eval.files.archives import is_archive, unpacked

    if is_archive(path) and path.is_file():
        return [Result.load(record) for record in records_in(unpacked(path), path.name)]
    if not (path / RECORD).exists():
        folders = [place.parent for place in sorted(path.glob(f"*/*/{PLACE}"))] or folders_of_sweep(path)
        if folders:
            return [Result.load(folder) for folder in folders]
    return [Result.load(path)]


def _on_own_test_set(result: Result) -> ComparedRun:
    if not result.scores:
        raise ValueError("it has no scores")
    scores = {key: _own_score(result, kind) for key, kind in score_kinds(result).items()}
    views = _unusual_views(result)
    model = [result.encoder, result.protocol, result.dataset["fingerprint"], result.selected_layer]
    return ComparedRun(
        name=f"{encoder_name(result)} on {views}" if views else encoder_name(result),
        task=result.task,
        dataset=_dataset_name(result),
        views=views,
        protocol=_protocol_name(result),
        layer=result.selected_layer,
        test_data=f"{result.task} {result.dataset['test_fingerprint']}",
        training_data=str(result.dataset["fingerprint"]),
        weights=_weights_identity(result),
        model=json.dumps(model, sort_keys=True),
        scores=scores,
        repeats=_repeat_count(result.spread),
        repeated_over=str(result.spread["over"]) if result.spread else "",
        settings=fixed_settings(result),
        curves=_curves(result),
        by_fraction=_by_fraction(result),
        layer_names=[str(layer["name"]) for layer in result.layers],
        statistics={key: statistics for key, statistics in result.statistics.items() if key in scores},
        outcomes=result.outcomes,
        caveats=[finding.message for finding in result.caveats],
        record=result,
        benchmark=checked_benchmark(result),
    )


def _on_further_test_set(run: ComparedRun, name: str, test_set: TestSetResult) -> ComparedRun:
    prefix = f"{name}/"
    scores = {}
    statistics = {}
    for key, score in run.scores.items():
        if key not in test_set["scores"]:  # as AUROC has no value on a set of one class
            continue
        scores[key] = _checked_score(
            score.kind, test_set["scores"][key], test_set["intervals"][key], test_set["spread"]
        )
        if prefix + key in run.record.statistics:
            statistics[key] = run.record.statistics[prefix + key]
    outcomes = {key.removeprefix(prefix): values for key, values in run.outcomes.items() if key.startswith(prefix)}
    return replace(
        run,
        dataset=f"{run.dataset} to {name}",
        test_data=f"{run.task} {test_set['fingerprint']} after {run.test_data}",
        scores=scores,
        statistics=statistics,
        repeats=_repeat_count(test_set["spread"]),
        curves={},
        by_fraction={},
        benchmark=None,
        outcomes=outcomes,
    )


def _unusual_views(result: Result) -> str:
    views = result.encoder.get("views", ["RGB"])  # precomputed features may not say
    return "" if views == ["RGB"] else "+".join(views)


def _dataset_name(result: Result) -> str:
    name = str(result.dataset["name"])
    if result.dataset["config"]:
        name += f" {result.dataset['config']}"
    if result.dataset["partial"]:
        name += " (partial)"
    return name


def _protocol_name(result: Result) -> str:
    name = str(result.protocol["name"])
    if result.protocol.get("bags"):
        name += ", bags"
    if shots := result.protocol.get("shots"):
        name += f", {shots}-shot"
    return name


def _weights_identity(result: Result) -> str:
    """Return a published model's revision, and else the fingerprint of the weights.

    A published model's position embedding may be resized for each dataset, which changes its fingerprint.
    """
    encoder = result.encoder
    fingerprint = str(encoder["weights_fingerprint"])
    is_published = all(encoder.get(key) is None for key in ("checkpoint", "adapter", "seed"))
    if is_published and encoder.get("revision"):
        return str(encoder["revision"])
    return fingerprint


def _own_score(result: Result, kind: Score) -> MeasuredScore:
    interval = result.intervals[kind.key]
    statistics = result.statistics.get(kind.key)
    if statistics is not None:
        _check_counts(statistics, kind)
        if statistics.doubt(kind.bounds):  # whatever the record says, as the differences get no interval either
            interval = None
    return _checked_score(kind, result.scores[kind.key], interval, result.spread)


def _check_counts(statistics: ScoreStatistics, kind: Score) -> None:
    """Refuse a share whose hits are negative, or more than their totals."""
    is_a_share = kind.is_percent and kind.bounds == (0, 1) and statistics.reduction != "linearised"
    if is_a_share and not ((statistics.hits >= 0) & (statistics.hits <= statistics.totals)).all():
        raise ValueError(f"its outcomes for {kind.key} are impossible")


def _checked_score(kind: Score, value: float, interval: Interval, spread: SeedSpread | None) -> MeasuredScore:
    score = MeasuredScore(kind, _checked_value(value, kind.bounds), interval=None)
    if interval is not None:
        low, high = interval
        score = replace(score, interval=(_checked_value(low, kind.bounds), _checked_value(high, kind.bounds)))
    if spread:
        mean = _checked_value(spread["mean"][kind.key], kind.bounds)
        std = _checked_value(spread["std"][kind.key], (0, math.inf))
        score = replace(score, mean=mean, std=std)
    return score


def _checked_value(value: object, bounds: tuple[float, float]) -> float:
    low, high = bounds
    if isinstance(value, int | float) and math.isfinite(value) and low - 1e-9 <= value <= high + 1e-9:
        return float(value)
    raise ValueError(f"expected a score from {low:g} to {high:g}, got {value!r:.30}")


def _repeat_count(spread: SeedSpread | None) -> int:
    if spread and any(spread["std"].values()):
        return max(len(spread["runs"]), 1)
    return 1


def _curves(result: Result) -> dict[str, list[MeasuredScore]]:
    """Return the test score at each layer, for the scores that every layer has."""
    curves = {}
    for key, kind in score_kinds(result).items():
        if all(key in layer["test"] for layer in result.layers):
            curves[key] = [
                _checked_score(kind, layer["test"][key], layer["intervals"].get(key), None) for layer in result.layers
            ]
    return curves


def _by_fraction(result: Result) -> dict[float, dict[str, MeasuredScore]]:
    kinds = score_kinds(result)
    by_fraction = {}
    for point in result.details.get("fractions", []):
        scores = {key: value for key, value in point["scores"].items() if key in kinds}
        by_fraction[_checked_value(point["fraction"], (1e-8, 1))] = {
            key: _checked_score(kinds[key], value, point["intervals"].get(key), None) for key, value in scores.items()
        }
    return by_fraction
