"""What a sweep over checkpoints found: its table, its curve and `sweep.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section, Table
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import drafting
from cmc_eval.files.ownership import is_as_written, note_written
from cmc_eval.findings import Finding
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import (
    REPORT,
    SWEEP_RECORD,
    holds_run,
    is_json_with,
    is_page_with,
    move_all,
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
    is_ours = {
        SWEEP_RECORD: is_json_with(folder / SWEEP_RECORD, "format_version", "selected_by"),
        REPORT: is_page_with(folder / REPORT, f"<title>{_TITLE}</title>"),
    }
    for name in is_ours:
        if (folder / name).exists() and not is_ours[name]:
            raise InputError(f"{folder / name} is not part of a cmc-eval sweep. Move it, or choose another --out.")


@dataclass(frozen=True)
class Sweep:
    """`runs` and `failures` are by checkpoint, in natural order."""

    runs: dict[str, Result]
    failures: dict[str, str]
    _kind: Score
    is_saved: bool = True  # False where the folder keeps an earlier sweep's files, because of a failure

    @property
    def selected(self) -> str | None:
        """The checkpoint that validation chose: of equals, the last. None if all failed."""
        return max(reversed(self.runs), key=lambda name: self._kind.sign * self._validation(name), default=None)

    def to_dict(self) -> dict[str, Any]:
        """The content of `sweep.json`."""
        runs = [
            {
                "weights": name,
                "folder": run.folder and run.folder.name,
                "selected_layer": run.selected_layer,
                "validation": self._validation(name),
                "scores": run.scores,
                "intervals": run.intervals,
                "caveats": [caveat.to_dict() for caveat in run.caveats],
            }
            for name, run in self.runs.items()
        ]
        chosen = {"selected": self.selected, "selected_by": self._kind.key}
        return {"format_version": _FORMAT_VERSION, **chosen, "runs": runs, "failures": self.failures}

    def save(self, folder: Path) -> None:
        """Write `sweep.json` and the report. Earlier ones move to `previous/`, unless these only add runs."""
        require_sweep_folder(folder)
        record = json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"
        texts = {REPORT: self._report(), SWEEP_RECORD: record}
        with drafting(folder / "sweep") as draft:
            draft.mkdir()
            for name, text in texts.items():
                (draft / name).write_bytes(text.encode())
            earlier = [name for name in texts if (folder / name).exists()]
            is_unchanged = all((folder / name).read_bytes() == texts[name].encode() for name in earlier)
            aside = draft / "spare" if is_unchanged or self._extends(folder) else next_previous_folder(folder)
            moves = [(folder / name, aside / name) for name in earlier]
            move_all([*moves, *((draft / name, folder / name) for name in texts)])
        for name in texts:
            note_written(folder / name)

    def __str__(self) -> str:
        lines = [table_text(self._table()), "", printable(self._verdict())] if self.runs else []
        lines += map(printable, [*self._caveat_lines(), *self._failure_lines()])
        if not self.is_saved:
            lines.append(f"Because of that, the earlier {SWEEP_RECORD} and {REPORT} are left as they were.")
        return "\n".join(lines)

    def _extends(self, folder: Path) -> bool:
        """Whether the sweep in `folder` is unedited, and this one has each of its runs."""
        if not (is_as_written(folder / SWEEP_RECORD) and is_as_written(folder / REPORT)):
            return False
        runs = json.loads(json.dumps(self.to_dict()))["runs"]
        return all(run in runs for run in json.loads((folder / SWEEP_RECORD).read_bytes())["runs"])

    def _report(self) -> str:
        from cmc_eval.report.charts import as_svg, curve_figure  # matplotlib takes a while to import
        from cmc_eval.report.page import render_page

        if self.selected is None:
            return render_page(_TITLE, "", [], notes=self._failure_lines())
        key, selected = self._kind.key, self.runs[self.selected]
        names = [run.folder.name if run.folder else "" for run in self.runs.values()]
        points = [(run.scores[key], run.intervals[key]) for run in self.runs.values()]
        validation = [self._validation(name) for name in self.runs]
        figure = curve_figure(self._kind, names, points, validation, list(self.runs).index(self.selected))
        section = Section("Checkpoints", self._verdict(), chart=as_svg(figure), table=self._table())
        subtitle = f"{selected.dataset['name']}, {selected.protocol['name']} protocol"
        infos = [finding.message for finding in selected.findings if not finding.is_caveat]
        caveats = [f"[{number}] {caveat.message}" for caveat, number in self._caveat_numbers().items()]
        return render_page(_TITLE, subtitle, [section], caveats=caveats, notes=[*self._failure_lines(), *infos])

    def _validation(self, name: str) -> float:
        run = self.runs[name]
        if run.task == "unlabelled":  # there is no validation, and the score itself has seen no test item
            return run.scores[self._kind.key]
        [layer] = (layer for layer in run.layers if layer["name"] == run.selected_layer)
        return layer["validation"][self._kind.key]

    def _caveat_numbers(self) -> dict[Finding, int]:
        distinct = dict.fromkeys(caveat for run in self.runs.values() for caveat in run.caveats)
        return {caveat: number for number, caveat in enumerate(distinct, 1)}

    def _caveat_lines(self) -> list[str]:
        return [f"Caveat {number}: {caveat.message}" for caveat, number in self._caveat_numbers().items()]

    def _table(self) -> Table:
        kind, numbers = self._kind, self._caveat_numbers()
        header = ["checkpoint", "layer", f"validation {kind.title}", f"test {kind.title}"]
        if numbers:
            header.append("caveats")
        rows = []
        for name, run in self.runs.items():
            test = kind.show(run.scores[kind.key], run.intervals[kind.key])
            row = [name, run.selected_layer, kind.show(self._validation(name)), test]
            if numbers:
                row.append(", ".join(str(numbers[caveat]) for caveat in run.caveats) or "-")
            rows.append(row)
        return Table(header, rows, list(self.runs).index(self.selected) if self.selected else None)

    def _verdict(self) -> str:
        return f"Validation selected {self.selected}. Report its test score, even where another's is higher."

    def _failure_lines(self) -> list[str]:
        return [f"{name} failed: {cause}" for name, cause in self.failures.items()]
