"""What a comparison needs of each run, checked and named. A record may come from a stranger."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.core.intervals import TrainingNoise
from cmc_eval.core.record import score_kinds
from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.errors import InputError
from cmc_eval.files.listing import walk_files
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import RECORD

RunSource = Result | str | os.PathLike[str]
# What follows from the encoder or the run, and settings that leave the expected score alone.
_NOT_SETTINGS = ("name", "seed", "seeds", "interval", "layer_choice", "reads", "head_parameters", "fitted_on")
_DATASET_SETTINGS = ("classes", "num_labels", "ignore_index")


@dataclass(frozen=True)
class Measured:
    kind: Score
    value: float
    interval: tuple[float, float] | None
    mean: float | None = None  # over seeds or few-shot draws
    std: float | None = None


@dataclass(frozen=True)
class Run:
    name: str
    task: str
    dataset: str
    test_data: str  # equal where the items and their targets are
    model: str  # equal where the same recipe was applied to the same weights
    protocol: str
    layer: str
    scores: dict[str, Measured]
    repeats: int
    repeated_over: str
    settings: dict[str, str]
    curves: dict[str, list[float]]  # each score by layer
    layer_names: list[str]
    statistics: dict[str, ScoreStatistics]
    outcomes: dict[str, np.ndarray]
    caveats: list[str]
    record: Result
    further: tuple["Run", ...] = ()  # the same probe on its further test sets
    row: str = ""  # in a paper's table, where its name does not tell its model over all datasets

    def named(self, name: str, row: str = "") -> "Run":
        return replace(self, name=name, row=row, further=tuple(replace(each, name=name) for each in self.further))

    def spread_noise(self, key: str) -> TrainingNoise | None:
        """From the spread, unless the tally has the draws. A few-shot score is a mean; others are one seed's."""
        if self.repeats < 2 or self.statistics[key].draws:
            return None
        averaged = self.repeats if self.repeated_over == "draws" else 1
        return TrainingNoise((self.scores[key].std or 0.0) ** 2 / averaged, self.repeats - 1)

    @property
    def draws_identity(self) -> tuple[object, ...]:
        """Equal where two few-shot runs drew the same training items."""
        protocol = self.record.protocol
        sampler = ("own", protocol["sampler_seed"]) if "sampler_seed" in protocol else protocol.get("seed")
        return self.record.dataset["fingerprint"], protocol.get("shots"), sampler


def as_results(runs: RunSource | Iterable[RunSource]) -> list[Result]:
    listed = [runs] if isinstance(runs, Result | str | os.PathLike) else list(runs)
    if not listed:
        raise InputError("runs is empty. Give at least one run folder or Result.")
    for run in listed:
        if not isinstance(run, Result | str | os.PathLike):
            raise InputError(f"runs: expected run folders or Results, got a {type(run).__name__}.")
    return [result for run in listed for result in ([run] if isinstance(run, Result) else _loaded(Path(run)))]


def _loaded(path: Path) -> list[Result]:
    from cmc_eval.files.archives import is_archive, unpacked

    is_packed = is_archive(path) and path.is_file()
    return [*map(Result.load, records_in(unpacked(path), path.name) if is_packed else [path])]


def records_in(folder: Path, name: str) -> list[Path]:
    """Of an unpacked archive, without the runs that others replaced."""
    found = [Path(file) for file in walk_files(folder) if Path(file).name == RECORD]
    if not (records := [record for record in found if "previous" not in record.relative_to(folder).parts]):
        raise InputError(f"{name} holds no {RECORD}. Zip the folder of a run.")
    return records


def read_runs(runs: Iterable[RunSource] | Mapping[str, RunSource]) -> list[Run]:
    results = as_results(runs.values() if isinstance(runs, Mapping) else runs)
    found = [read_run(result) for result in results]
    if isinstance(runs, Mapping):
        if len(found) > len(runs):
            raise InputError("runs: an archive that is given a name must hold one run. Give it in a list.")
        return [run.named(str(name)) for run, name in zip(found, runs, strict=True)]
    return _named_apart(found, [result.folder.absolute().name if result.folder else "" for result in results])


def read_run(result: Result) -> Run:
    try:
        return _read(result)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
        raise InputError(f"The record of {result.folder or 'a run'} is damaged ({cause}). Copy it again.") from error


def _read(result: Result) -> Run:
    encoder, dataset, protocol, spread = result.encoder, result.dataset, result.protocol, result.spread
    if not result.scores:
        raise ValueError("it has no scores")
    scores = {}
    for key, kind in score_kinds(result).items():
        tally = result.statistics.get(key)
        is_counted = tally and kind.is_percent and tally.reduction != "linearised"
        if tally and is_counted and not ((tally.hits >= 0) & (tally.hits <= tally.totals)).all():
            raise ValueError(f"its outcomes for {key} are impossible")
        is_doubted = tally and _as_recorded(tally, result).doubt(kind.bounds)
        scores[key] = _measured(kind, result.scores[key], None if is_doubted else result.intervals[key], spread)
    config, checkpoint, views = dataset.get("config"), encoder.get("checkpoint"), encoder.get("views", ["RGB"])
    run = Run(
        name=str(encoder["id"])
        + (f" with {checkpoint['file']}" if checkpoint else "")
        + (f" on {'+'.join(views)}" if views != ["RGB"] else ""),
        task=result.task,
        dataset=f"{dataset['name']}{f' {config}' if config else ''}{' (partial)' if dataset['partial'] else ''}",
        test_data=f"{result.task} {dataset['test_fingerprint']}",
        model=json.dumps([encoder, protocol, dataset["fingerprint"], result.selected_layer], sort_keys=True),
        protocol=str(protocol["name"]) + (f", {protocol['shots']}-shot" if protocol.get("shots") else ""),
        layer=result.selected_layer,
        scores=scores,
        repeats=_repeats(spread),
        repeated_over=str(spread["over"]) if spread else "",
        settings=_settings(result),
        curves={
            key: [_within(score.kind.bounds, layer["test"][key]) for layer in result.layers]
            for key, score in scores.items()
            if all(key in layer["test"] for layer in result.layers)
        },
        layer_names=[str(layer["name"]) for layer in result.layers],
        statistics={key: _as_recorded(tally, result) for key, tally in result.statistics.items() if key in scores},
        outcomes=result.outcomes,
        caveats=[finding.message for finding in result.caveats],
        record=result,
    )
    return replace(run, further=tuple(_on_test_set(run, *each) for each in result.details.get("test_sets", {}).items()))


def _measured(kind: Score, value: object, interval: Any, spread: Mapping[str, Any] | None) -> Measured:
    measured = Measured(kind, _within(kind.bounds, value), None)
    if interval is not None:
        low, high = interval
        measured = replace(measured, interval=(_within(kind.bounds, low), _within(kind.bounds, high)))
    if spread:
        mean, std = _within(kind.bounds, spread["mean"][kind.key]), _within((0, math.inf), spread["std"][kind.key])
        measured = replace(measured, mean=mean, std=std)
    return measured


def _repeats(spread: Mapping[str, Any] | None) -> int:
    return max(len(spread["runs"]), 1) if spread and any(spread["std"].values()) else 1


def _as_recorded(tally: ScoreStatistics, result: Result) -> ScoreStatistics:
    """With the draws and folds that the record states, where the tally itself does not."""
    draws = int(result.protocol.get("seeds") or 0) if result.protocol.get("shots") else 0
    if draws > 0 and not tally.draws and "splits" not in result.details and tally.repeats % draws == 0:
        tally = replace(tally, draws=draws)
    return replace(tally, cross_validated=True) if "folds" in result.details else tally


def _on_test_set(run: Run, name: str, found: Mapping[str, Any]) -> Run:
    record, spread, prefix = run.record, found.get("spread"), f"{name}/"
    scores = {
        key: _measured(own.kind, found["scores"][key], found["intervals"][key], spread)
        for key, own in run.scores.items()
    }
    tallies = {key: _as_recorded(tally, record) for key in scores if (tally := record.statistics.get(prefix + key))}
    test_data = f"{run.task} {found['fingerprint']} after {run.test_data}"
    return replace(
        run,
        dataset=f"{run.dataset} to {name}",
        test_data=test_data,
        scores=scores,
        statistics=tallies,
        repeats=_repeats(spread),
        curves={},
        outcomes={
            key.removeprefix(prefix): values for key, values in record.outcomes.items() if key.startswith(prefix)
        },
    )


def _within(bounds: tuple[float, float], value: object) -> float:
    if not (isinstance(value, int | float) and math.isfinite(value) and bounds[0] - 1e-9 <= value <= bounds[1] + 1e-9):
        raise ValueError(f"expected a score from {bounds[0]:g} to {bounds[1]:g}, got {value!r:.30}")
    return float(value)


def _settings(result: Result) -> dict[str, str]:
    """What was fixed beforehand, in words. What validation chose belongs to the encoder's result."""
    chosen = {key for layer in result.layers for key in layer.get("chosen", {})}
    steps = result.encoder.get("preprocessing", {})
    crop, train_size = steps.get("crop"), result.dataset.get("available_train_size", result.dataset["train_size"])
    settings = {
        "protocol": result.protocol["name"],
        "select": None,
        "folds": None,
        "training data": f"{train_size} items, {result.dataset['fingerprint'][:6]}",
        "image size": crop and " x ".join(map(str, crop)),
        "resize": _resize_in_words(steps.get("resize")),
        "layers tried": "several" if len(result.layers) > 1 else "one",
        "precision": result.device.get("precision"),
        "storage": result.device.get("storage", "fp32"),
        **{key: result.dataset[key] for key in _DATASET_SETTINGS if key in result.dataset},
        **{key: value for key, value in result.protocol.items() if key not in (*chosen, *_NOT_SETTINGS)},
    }
    return {key.replace("_", " "): _in_words(value) for key, value in settings.items()}


def _resize_in_words(resize: Any) -> str | None:
    if resize is None:
        return None
    return f"short side {resize}" if isinstance(resize, int) else " x ".join(map(str, resize))


def _in_words(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key.replace('_', ' ')} {_in_words(part)}" for key, part in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(_in_words, value))
    return "none" if value is None else str(value)


def _named_apart(runs: list[Run], folders: list[str]) -> list[Run]:
    """An encoder's name is enough unless it has several runs on one dataset."""
    names = [run.name for run in runs]
    for marks in ([run.protocol for run in runs], folders, [f"run {n}" for n in range(1, len(runs) + 1)]):
        counts = Counter(zip(names, (run.dataset for run in runs), strict=True))
        marked = Counter(zip((run.name for run in runs), (run.dataset for run in runs), marks, strict=True))
        names = [
            f"{run.name} ({mark})"
            if mark and counts[name, run.dataset] > 1 and marked[run.name, run.dataset, mark] == 1
            else name
            for run, name, mark in zip(runs, names, marks, strict=True)
        ]
    return [run.named(*both) for run, *both in zip(runs, names, _rows(runs, folders), strict=True)]


def _rows(runs: list[Run], folders: list[str]) -> list[str]:
    """Runs share a row only if they have the same weights and protocol, whatever their files are called."""
    homes: dict[str, dict[str, str]] = defaultdict(dict)  # by name and weights, the folder of the first run
    protocols = defaultdict(set)
    for run, folder in zip(runs, folders, strict=True):
        homes[run.name].setdefault(_weights(run), folder)
        protocols[run.name, run.test_data].add(run.protocol)
    has_several = {name for (name, _), own in protocols.items() if len(own) > 1}
    rows = []
    for run in runs:
        own, weights = homes[run.name], _weights(run)
        is_told_by_folder = all(own.values()) and len(set(own.values())) == len(own)
        marks = [own[weights] if is_told_by_folder else weights[:6]] * (len(own) > 1)
        marks += [run.protocol] * (run.name in has_several)
        rows.append(run.name + f" ({', '.join(marks)})" * bool(marks))
    return rows


def _weights(run: Run) -> str:
    """A published model's position embedding may be resized for each dataset, which changes its fingerprint."""
    encoder = run.record.encoder
    is_published = not any(encoder.get(key) is not None for key in ("checkpoint", "adapter", "seed"))
    return str((is_published and encoder.get("revision")) or encoder.get("weights_fingerprint"))
