"""Result: a run's record, which prints itself and is kept in a folder."""

import json
import os
from pathlib import Path
from typing import Self

from cmc_eval.core.record import Record, read_record
from cmc_eval.errors import InputError, explained
from cmc_eval.files.inert import table_as_csv
from cmc_eval.report.outcomes_file import read_outcomes, write_outcomes
from cmc_eval.report.run_folder import OUTCOMES, PREDICTIONS, PROBE, RECORD, REPORT, read_place, replacing_run
from cmc_eval.report.suite_text import rerun_file, rerun_text
from cmc_eval.report.summary import summary_text


class Result(Record):
    """Scores in percent are stored as fractions. The fields up to `benchmark` are the keys of `result.json`."""

    def __str__(self) -> str:
        return summary_text(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the record, the outcomes, the probe and the report. Another run found there moves to `previous/`."""
        from cmc_eval.report.page import render_report  # matplotlib takes a while to import

        with replacing_run(Path(folder), self._is_repeat_of, copy_from=self.folder) as draft:
            record_text = json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"
            (draft / RECORD).write_text(record_text, encoding="utf-8")
            write_outcomes(draft / OUTCOMES, self)
            if not (draft / REPORT).exists():
                (draft / REPORT).write_text(render_report(self), encoding="utf-8")
            if self.predictions is not None:
                (draft / PREDICTIONS).write_bytes(table_as_csv(self.predictions))
            if self.recipe is not None:
                rerun_name = rerun_file(Path(folder), "run").name
                (draft / rerun_name).write_text(rerun_text(self.recipe, Path(folder), "run"), encoding="utf-8")
            if self.probe is not None:
                self.probe.save_pretrained(draft / PROBE)
        self.folder = Path(folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a run folder, or its `result.json`."""
        record_file = Path(path) if Path(path).is_file() else Path(path) / RECORD
        if not record_file.is_file():
            raise InputError(f"{path} holds no {RECORD}. Give a folder that --out wrote.")
        result = cls(**read_record(record_file), folder=record_file.parent, place=read_place(record_file.parent))
        outcomes_file = record_file.parent / OUTCOMES
        if outcomes_file.is_file():
            with explained(f"{outcomes_file} is damaged or of another run", "Copy the run again."):
                result.statistics, result.outcomes = read_outcomes(outcomes_file, result)
        return result

    def _is_repeat_of(self, folder: Path) -> bool:
        """Return whether `folder` holds this very record, apart from its timings."""
        try:
            earlier = read_record(folder / RECORD)
        except InputError:
            return False
        current = json.loads(json.dumps(self.to_dict()))  # as it would be read back, with lists for tuples
        current["findings"] = self.findings
        return all(value == current[key] for key, value in earlier.items() if key != "timings")
