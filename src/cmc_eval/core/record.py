"""The record of one run: its fields, and `result.json`."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.core.migrations import migrate_record
from cmc_eval.core.record_parts import (
    DatasetRecord,
    Details,
    DeviceRecord,
    EncoderRecord,
    Intervals,
    LayerResult,
    ProtocolRecord,
    Scores,
    SeedSpread,
)
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.errors import InputError, explained
from cmc_eval.findings import Finding

FORMAT_VERSION = 2
_BESIDE = {"beside": True}


@dataclass
class Record:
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

    # What pairs this run with another, by score key, and what happened to each test item.
    statistics: dict[str, ScoreStatistics] = field(default_factory=dict, repr=False, compare=False, metadata=_BESIDE)
    outcomes: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False, metadata=_BESIDE)
    # The trained probe and the report's pictures; a loaded Result leaves them in its folder.
    probe: Any = field(default=None, repr=False, compare=False, metadata=_BESIDE)
    sections: list[Section] = field(default_factory=list, repr=False, compare=False, metadata=_BESIDE)
    folder: Path | None = field(default=None, compare=False, metadata=_BESIDE)

    @property
    def notes(self) -> list[str]:
        """The messages of the findings."""
        return [finding.message for finding in self.findings]

    @property
    def caveats(self) -> list[Finding]:
        """The findings that must stand beside the scores wherever those are shown."""
        return [finding for finding in self.findings if finding.is_caveat]

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        stored = {name: getattr(self, name) for name in _record_keys()}
        stored["findings"] = [finding.to_dict() for finding in self.findings]
        return {"format_version": FORMAT_VERSION, **stored, "notes": self.notes}


def score_kinds(record: Record) -> dict[str, Score]:
    """What each of the record's scores is, the main one first."""
    stated = record.details.get("score_kinds", {})
    return {key: Score.from_dict(key, stated[key]) if key in stated else Score.fraction(key) for key in record.scores}


def telling_kinds(record: Record) -> dict[str, Score]:
    """Those worth showing: among five classes, top-5 is always right."""
    is_trivial = record.dataset.get("classes") in range(1, 6) and record.protocol.get("select") != "top5_accuracy"
    return {key: kind for key, kind in score_kinds(record).items() if not (is_trivial and key == "top5_accuracy")}


def deciding_kind(record: Record) -> Score:
    """The score that validation chose by."""
    kinds = score_kinds(record)
    return kinds.get(record.protocol.get("select", ""), next(iter(kinds.values())))


def _record_keys() -> list[str]:
    return [each.name for each in fields(Record) if not each.metadata]


_KINDS = dict.fromkeys(("encoder", "dataset", "protocol", "scores", "intervals", "timings", "versions", "device"), dict)


def read_record(file: Path) -> dict[str, Any]:
    """The fields of a `Record`, from a `result.json` of any release up to this one."""
    try:
        stored = json.loads(file.read_bytes())
        version = int(stored["format_version"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{file} is no cmc-eval record: it is not JSON with a format_version.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {version}, and this cmc-eval reads up to {FORMAT_VERSION}. Upgrade cmc-eval."
        )
    for key, kind in (_KINDS | {"task": str, "selected_layer": str, "layers": list}).items():
        if not isinstance(stored.get(key), kind):
            raise InputError(f"{file} is damaged: its {key!r} is missing or of the wrong type. Copy the run again.")
    with explained(f"{file} is damaged", "Copy the run again."):
        stored = migrate_record(stored)
        stored["findings"] = [Finding.from_dict(finding) for finding in stored["findings"]]
    return {key: stored[key] for key in _record_keys() if key in stored}
