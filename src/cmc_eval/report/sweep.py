"""What a sweep over checkpoints found: its table, its curve and `sweep.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section, Table
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import drafting, replace_files
from cmc_eval.files.ownership import is_as_written, note_written
from cmc_eval.findings import Finding
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import (
    REPORT,
    SWEEP_RECORD,
    holds_run,
    holds_sweep_record,
    is_page_with,
    next_previous_folder,
    require_output_folder,
)
from cmc_eval.report.summary import printable, table_text

_FORMAT_VERSION = 1
_TITLE = "Sweep over checkpoints"


def require_sweep_folder(folder: Path) -> None:
    """Refuse a folder in which a sweep would displace files that are not an earlier sweep's."""
    require_output_folder(folder)
    if holds_run(folder):
        raise InputError(f"--out {folder} holds a run, whose report a sweep would replace. Choose another folder.")
    if (folder / SWEEP_RECORD).exists() and not holds_sweep_record(folder):
        raise _not_part_of_a_sweep(folder / SWEEP_RECORD)
    if (folder / REPORT).exists() and not is_page_with(folder / REPORT, f"<title>{_TITLE}</title>"):
        raise _not_part_of_a_sweep(folder / REPORT)


def _not_part_of_a_sweep(path: Path) -> InputError:
    return InputError(f"{path} is not part of a cmc-eval sweep. Move it, or choose another --out.")


@dataclass(frozen=True)
class Sweep:
    """`runs` and `failures` are by checkpoint, in natural order."""

    runs: dict[str, Result]
    failures: dict[str, str]
    _kind: Score  # the score that validation chooses by
    is_saved: bool = True  # False where the folder keeps an earlier sweep's files, because of a failure

    @property
    def selected(self) -> str | None:
        """The checkpoint that validation chose: of equals, the last. None if all failed."""
        if not self.runs:
            return None
        return max(reversed(self.runs), key=lambda name: self._kind.sign * self._validation_score(name))

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `sweep.json`."""
        return {
            "format_version": _FORMAT_VERSION,
            "selected": self.selected,
            "selected_by": self._kind.key,
            "runs": [self._describe_run(name) for name in self.runs],
            "failures": self.failures,
        }

    def save(self, folder: Path) -> None:
        """Write `sweep.json` and the report. Earlier ones move to `previous/`, unless these only add runs."""
        require_sweep_folder(folder)
        contents = {
            Path(REPORT): self._report().encode(),
            Path(SWEEP_RECORD): (json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n").encode(),
        }
        with drafting(folder / "sweep") as draft:
            draft.mkdir()
            for path, content in contents.items():
                (draft / path).write_bytes(content)
            old_files = [path for path in contents if (folder / path).exists()]
            is_unchanged = all((folder / path).read_bytes() == contents[path] for path in old_files)
            nothing_is_lost = is_unchanged or self._extends(folder)
            aside = draft / "discarded" if nothing_is_lost else next_previous_folder(folder)
            replace_files(folder, old_files=old_files, aside=aside, new_files=list(contents), draft=draft)
        for path in contents:
            note_written(folder / path)

    def __str__(self) -> str:
        lines = []
        if self.runs:
            lines += [table_text(self._table()), "", printable(self._verdict())]
        for caveat, number in self._caveat_numbers().items():
            lines.append(printable(f"Caveat {number}: {caveat.message}"))
        lines += [printable(line) for line in self._failure_lines()]
        if not self.is_saved:
            lines.append(f"Because of that, the earlier {SWEEP_RECORD} and {REPORT} are left as they were.")
        return "\n".join(lines)

    def _describe_run(self, name: str) -> dict[str, object]:
        run = self.runs[name]
        return {
            "weights": name,
            "folder": run.folder.name if run.folder else None,
            "selected_layer": run.selected_layer,
            "validation": self._validation_score(name),
            "scores": run.scores,
            "intervals": run.intervals,
            "caveats": [caveat.to_dict() for caveat in run.caveats],
        }

    def _extends(self, folder: Path) -> bool:
        """Return whether the sweep in `folder` is unedited, and this one has each of its runs."""
        if not (is_as_written(folder / SWEEP_RECORD) and is_as_written(folder / REPORT)):
            return False
        earlier_runs = json.loads((folder / SWEEP_RECORD).read_bytes())["runs"]
        current_runs = json.loads(json.dumps(self.to_dict()))["runs"]  # as they would be read back
        return all(run in current_runs for run in earlier_runs)

    def _report(self) -> str:
        from cmc_eval.report.charts import as_svg, curve_figure  # matplotlib takes a while to import
        from cmc_eval.report.page import render_page

        if self.selected is None:
            return render_page(_TITLE, "", [], notes=self._failure_lines())
        runs = list(self.runs.values())
        figure = curve_figure(
            self._kind,
            names=[run.folder.name if run.folder else "" for run in runs],
            scores=[run.scores[self._kind.key] for run in runs],
            intervals=[run.intervals[self._kind.key] for run in runs],
            validation_scores=[self._validation_score(name) for name in self.runs],
            marked_index=self._selected_index(),
        )
        selected_run = self.runs[self.selected]
        return render_page(
            _TITLE,
            f"{selected_run.dataset['name']}, {selected_run.protocol['name']} protocol",
            [Section("Checkpoints", self._verdict(), chart=as_svg(figure), table=self._table())],
            caveats=[f"[{number}] {caveat.message}" for caveat, number in self._caveat_numbers().items()],
            notes=[*self._failure_lines(), *(finding.message for finding in selected_run.infos)],
        )

    def _validation_score(self, name: str) -> float:
        run = self.runs[name]
        if run.task == "unlabelled":  # there is no validation, and the score itself has seen no test item
            return run.scores[self._kind.key]
        layers = {layer["name"]: layer for layer in run.layers}
        return layers[run.selected_layer]["validation"][self._kind.key]

    def _selected_index(self) -> int | None:
        return list(self.runs).index(self.selected) if self.selected else None

    def _caveat_numbers(self) -> dict[Finding, int]:
        """Return a number, from 1, for each distinct caveat of the runs."""
        numbers: dict[Finding, int] = {}
        for run in self.runs.values():
            for caveat in run.caveats:
                numbers.setdefault(caveat, len(numbers) + 1)
        return numbers

    def _table(self) -> Table:
        kind = self._kind
        caveat_numbers = self._caveat_numbers()
        header = ["checkpoint", "layer", f"validation {kind.title}", f"test {kind.title}"]
        if caveat_numbers:
            header.append("caveats")
        rows = []
        for name, run in self.runs.items():
            validation_score = kind.show(self._validation_score(name))
            test_score = kind.show(run.scores[kind.key], run.intervals[kind.key])
            row = [name, run.selected_layer, validation_score, test_score]
            if caveat_numbers:
                row.append(", ".join(str(caveat_numbers[caveat]) for caveat in run.caveats) or "-")
            rows.append(row)
        return Table(header, rows, marked_row=self._selected_index())

    def _verdict(self) -> str:
        return f"Validation selected {self.selected}. Report its test score, even where another's is higher."

    def _failure_lines(self) -> list[str]:
        return [f"{name} failed: {cause}" for name, cause in self.failures.items()]
