"""Result: a run's record, which prints itself and is kept in a folder."""

import json
import os
from dataclasses import fields
from pathlib import Path
from typing import Self

import numpy as np

from cmc_eval.core.record import Record, read_record
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.errors import InputError, explained
from cmc_eval.report.run_folder import OUTCOMES, PROBE, RECORD, REPORT, replacing_run
from cmc_eval.report.summary import summary_text


class Result(Record):
    """Scores in percent are stored as fractions. The fields up to `details` are the keys of `result.json`."""

    def __str__(self) -> str:
        return summary_text(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the record, the outcomes, the probe and the report. Another run found there moves to `previous/`."""
        from cmc_eval.report.page import render_report  # matplotlib takes a while to import

        arrays = {f"items.{name}": values for name, values in self.outcomes.items()}
        for key, tally in self.statistics.items():
            arrays |= {f"{part.name}.{key}": getattr(tally, part.name) for part in fields(tally)}
        with replacing_run(Path(folder), self._is_repeat_of, copy_from=self.folder) as draft:
            (draft / RECORD).write_text(json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n", encoding="utf-8")
            np.savez_compressed(draft / OUTCOMES, allow_pickle=False, **arrays)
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
        result = cls(**read_record(file), folder=file.parent)
        if (outcomes := file.parent / OUTCOMES).is_file():
            with explained(f"{outcomes} is damaged or of another run", "Copy the run again."):
                result._read_arrays(outcomes)
        return result

    def _is_repeat_of(self, folder: Path) -> bool:
        try:
            earlier = read_record(folder / RECORD)
        except InputError:
            return False
        ours = json.loads(json.dumps(self.to_dict())) | {"findings": self.findings}
        return all(value == ours[key] for key, value in earlier.items() if key != "timings")

    def _read_arrays(self, file: Path) -> None:
        with np.load(file, allow_pickle=False) as stored:
            for name in stored.files:
                kind, _, key = name.partition(".")
                if kind == "items":
                    self.outcomes[key] = stored[name]
                elif kind == "hits":
                    rules = [part.name for part in fields(ScoreStatistics)[2:] if f"{part.name}.{key}" in stored]
                    stated = {rule: stored[f"{rule}.{key}"].item() for rule in rules}
                    self.statistics[key] = ScoreStatistics(stored[name], stored[f"totals.{key}"], **stated)
        for key, tally in self.statistics.items():
            if tally.hits.ndim != 2 or tally.hits.shape != tally.totals.shape or not tally.hits.size:
                raise ValueError(f"{key} has the wrong shape")
            test_set, _, score = key.rpartition("/")
            recorded = (self.details["test_sets"][test_set]["scores"] if test_set else self.scores)[score]
            if tally.draws and tally.repeats % tally.draws:
                raise ValueError(f"{key} has the wrong number of draws")
            if not abs(tally.score - recorded) <= 1e-9 * max(abs(tally.score), 1):
                raise ValueError(f"it does not give the record's {key}")
