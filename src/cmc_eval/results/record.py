"""Result: the record of one run, and the folder that it is kept in."""

import json
import os
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.results.run_folder import OUTCOMES, PROBE, RECORD, REPORT, replacing_run
from cmc_eval.results.sections import Section
from cmc_eval.results.tally import Tally

FORMAT_VERSION = 1
_BESIDE = {"beside": True}


@dataclass
class Result:
    """Scores are fractions. The fields up to `details` are the keys of `result.json`."""

    task: str
    encoder: dict[str, Any]
    dataset: dict[str, Any]
    protocol: dict[str, Any]
    layers: list[dict[str, Any]]
    selected_layer: str
    scores: dict[str, float]
    intervals: dict[str, list[float]]
    timings: dict[str, float]
    versions: dict[str, str]
    device: dict[str, Any]
    spread: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    # What pairs this run with another, by score key, and what happened to each test item.
    tallies: dict[str, Tally] = field(default_factory=dict, repr=False, compare=False, metadata=_BESIDE)
    outcomes: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False, metadata=_BESIDE)
    # The trained probe and the report's pictures; a loaded Result leaves them in its folder.
    probe: Any = field(default=None, repr=False, compare=False, metadata=_BESIDE)
    sections: list[Section] = field(default_factory=list, repr=False, compare=False, metadata=_BESIDE)
    folder: Path | None = field(default=None, compare=False, metadata=_BESIDE)

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return {"format_version": FORMAT_VERSION, **{name: getattr(self, name) for name in _record_keys()}}

    def __str__(self) -> str:
        from cmc_eval.results.summary import summary_text

        return summary_text(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the record, the outcomes, the probe and the report. Another run found there moves to `previous/`."""
        from cmc_eval.results.report import render_report

        with replacing_run(Path(folder), self._is_repeat_of, copy_from=self.folder) as draft:
            (draft / RECORD).write_text(json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n", encoding="utf-8")
            np.savez_compressed(draft / OUTCOMES, allow_pickle=False, **self._arrays())
            if not (draft / REPORT).exists():
                (draft / REPORT).write_text(render_report(self), encoding="utf-8")
            if self.probe is not None:
                self.probe.save_pretrained(draft / PROBE)
        self.folder = Path(folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a run folder, or its `result.json`."""
        file = Path(path) if Path(path).is_file() else Path(path) / RECORD
        if not file.is_file():
            raise InputError(f"{path} holds no {RECORD}. Give a folder that --out wrote.")
        result = cls(**_read_record(file), folder=file.parent)
        if (file.parent / OUTCOMES).is_file():
            result._read_arrays(file.parent / OUTCOMES)
        return result

    def _is_repeat_of(self, folder: Path) -> bool:
        try:
            earlier = _read_record(folder / RECORD)
        except InputError:
            return False
        ours = json.loads(json.dumps(self.to_dict()))
        return all(value == ours[key] for key, value in earlier.items() if key != "timings")

    def _arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {f"items.{name}": values for name, values in self.outcomes.items()}
        for key, tally in self.tallies.items():
            arrays |= {f"{part.name}.{key}": getattr(tally, part.name) for part in fields(tally)}
        return arrays

    def _read_arrays(self, file: Path) -> None:
        try:
            with np.load(file, allow_pickle=False) as stored:
                for name in stored.files:
                    kind, _, key = name.partition(".")
                    if kind == "items":
                        self.outcomes[key] = stored[name]
                    elif kind == "hits":
                        self.tallies[key] = Tally(
                            stored[name], stored[f"totals.{key}"], bool(stored[f"skip_empty.{key}"])
                        )
            for key, tally in self.tallies.items():
                if tally.hits.ndim != 2 or tally.hits.shape != tally.totals.shape or not tally.hits.size:
                    raise ValueError(f"{key} has the wrong shape")
                if not abs(tally.score - self.scores[key]) < 1e-9:
                    raise ValueError(f"it does not give the record's {key}")
        except (OSError, ValueError, TypeError, KeyError, EOFError, OverflowError, zipfile.BadZipFile) as error:
            raise InputError(f"{file} is damaged or of another run ({error}). Copy the run again.") from error


def _record_keys() -> list[str]:
    return [each.name for each in fields(Result) if not each.metadata]


_KINDS = dict.fromkeys(("encoder", "dataset", "protocol", "scores", "intervals", "timings", "versions", "device"), dict)


def _read_record(file: Path) -> dict[str, Any]:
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
    return {key: stored[key] for key in _record_keys() if key in stored}
