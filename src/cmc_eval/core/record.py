"""The record of one run: its fields, and `result.json`."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.core.migrations import migrate_record
from cmc_eval.core.record_parts import (
    BenchmarkRecord,
    DatasetRecord,
    Details,
    DeviceRecord,
    EncoderRecord,
    Intervals,
    LayerResult,
    ProtocolRecord,
    Scores,
    SeedSpread,
    SuitePlace,
)
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.core.suite_spec import SuiteSpec
from cmc_eval.errors import InputError, explained
from cmc_eval.findings import Finding

FORMAT_VERSION = 2
_NOT_IN_JSON = {"in_json": False}
_JSON_TYPES = {
    "encoder": dict,
    "dataset": dict,
    "protocol": dict,
    "scores": dict,
    "intervals": dict,
    "timings": dict,
    "versions": dict,
    "device": dict,
    "task": str,
    "selected_layer": str,
    "layers": list,
}


@dataclass
class Record:
    """What a run did and found. The fields up to `benchmark` are the keys of `result.json`."""

    task: str
    encoder: EncoderRecord
    dataset: DatasetRecord
    protocol: ProtocolRecord
    layers: list[LayerResult]
    selected_layer: str
    scores: Scores
    intervals: Intervals
    timings: dict[str, float]
    versions: dict[str, str]
    device: DeviceRecord
    spread: SeedSpread | None = None
    findings: list[Finding] = field(default_factory=list)
    details: Details = field(default_factory=lambda: Details())
    benchmark: BenchmarkRecord | None = None

    # What pairs this run with another, by score key, and what happened to each test item.
    statistics: dict[str, ScoreStatistics] = field(
        default_factory=dict, repr=False, compare=False, metadata=_NOT_IN_JSON
    )
    outcomes: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False, metadata=_NOT_IN_JSON)
    # The trained probe and the report's pictures; a loaded Result leaves them in its folder.
    probe: Any = field(default=None, repr=False, compare=False, metadata=_NOT_IN_JSON)
    sections: list[Section] = field(default_factory=list, repr=False, compare=False, metadata=_NOT_IN_JSON)
    # The table of `predictions.csv`, as a pandas DataFrame; likewise.
    predictions: Any = field(default=None, repr=False, compare=False, metadata=_NOT_IN_JSON)
    # What `suite.yaml` says; likewise.
    recipe: SuiteSpec | None = field(default=None, repr=False, compare=False, metadata=_NOT_IN_JSON)
    place: SuitePlace | None = field(default=None, repr=False, compare=False, metadata=_NOT_IN_JSON)
    folder: Path | None = field(default=None, compare=False, metadata=_NOT_IN_JSON)

    @property
    def notes(self) -> list[str]:
        """The messages of the findings."""
        return [finding.message for finding in self.findings]

    @property
    def caveats(self) -> list[Finding]:
        """The findings that must stand beside the scores wherever those are shown."""
        return [finding for finding in self.findings if finding.is_caveat]

    @property
    def infos(self) -> list[Finding]:
        """The findings that stay in the run's own output."""
        return [finding for finding in self.findings if not finding.is_caveat]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `result.json`."""
        stored = {name: getattr(self, name) for name in _fields_in_json()}
        stored["findings"] = [finding.to_dict() for finding in self.findings]
        return {"format_version": FORMAT_VERSION, **stored, "notes": self.notes}


def score_kinds(record: Record) -> dict[str, Score]:
    """Return the record's own description of each of its scores, by key, the main one first."""
    descriptions = record.details["score_kinds"]
    return {key: Score.from_dict(key, descriptions[key]) for key in record.scores}


def main_kind(record: Record) -> Score:
    """Return the description of the record's main score."""
    return next(iter(score_kinds(record).values()))


def deciding_kind(record: Record) -> Score:
    """Return the description of the score that validation chose by."""
    selected_by = record.protocol.get("select")
    if selected_by is not None and selected_by in record.scores:
        return score_kinds(record)[selected_by]
    return main_kind(record)


def informative_kinds(record: Record) -> dict[str, Score]:
    """Return the descriptions of the scores that are worth showing: among five classes, top-5 is always right."""
    kinds = score_kinds(record)
    has_few_classes = record.dataset.get("classes") in range(1, 6)
    if has_few_classes and record.protocol.get("select") != "top5_accuracy":
        kinds.pop("top5_accuracy", None)
    return kinds


def primary_kinds(record: Record) -> dict[str, Score]:
    """Return the descriptions of the scores that are shown for every layer."""
    return {key: kind for key, kind in informative_kinds(record).items() if not kind.secondary}


def scored_split(record: Record) -> str:
    """Return the name of the split that was scored. Where nothing is trained, it may be another than test."""
    return str(record.protocol.get("split", "test"))


def read_record(file: Path) -> dict[str, Any]:
    """Return the fields of a `Record`, read from a `result.json`."""
    try:
        stored = json.loads(file.read_bytes())
        version = int(stored["format_version"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{file} is no cmc-eval record: it is not JSON with a format_version.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {version}, and this cmc-eval reads up to {FORMAT_VERSION}. Upgrade cmc-eval."
        )
    for key, expected_type in _JSON_TYPES.items():
        if not isinstance(stored.get(key), expected_type):
            raise InputError(f"{file} is damaged: its {key!r} is missing or of the wrong type. Copy the run again.")
    with explained(f"{file} is damaged", "Copy the run again."):
        stored = migrate_record(stored)
        stored["findings"] = [Finding.from_dict(finding) for finding in stored["findings"]]
    return {name: stored[name] for name in _fields_in_json() if name in stored}


def _fields_in_json() -> list[str]:
    return [record_field.name for record_field in fields(Record) if record_field.metadata != _NOT_IN_JSON]
