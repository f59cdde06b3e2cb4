"""A comparison as text in each format. Names come from users, so each format makes them inert."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmc_eval.errors import InputError
from cmc_eval.results.comparison_tables import curve_sections, table_sections
from cmc_eval.results.sections import Table
from cmc_eval.results.summary import printable, table_text

if TYPE_CHECKING:
    from cmc_eval.results.comparison import Comparison

_SUFFIXES = {".txt": "table", ".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html", ".json": "json"}
_CSV_COLUMNS = (
    *("kind", "run", "against", "dataset", "protocol", "layer", "score", "percent", "low", "high"),
    *("mean", "sd", "repeats", "verdict", "differing_settings", "note"),
)
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after a row's \\, these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. End its name in one of {', '.join(_SUFFIXES)}.")
    return _SUFFIXES[path.suffix.lower()]


def _as_table(comparison: "Comparison") -> str:
    blocks = [f"{each.text}\n{table_text(each.table)}" for each in table_sections(comparison) if each.table]
    return _joined([*blocks, "\n".join(f"Note: {printable(note)}" for note in comparison.notes)])


def _as_markdown(comparison: "Comparison") -> str:
    def text(value: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(value))

    def grid(table: Table) -> str:
        rows = [table.header, ["---"] * len(table.header), *table.rows]
        return "\n".join(f"| {' | '.join(map(text, row))} |" for row in rows)

    blocks = [f"{each.text}\n\n{grid(each.table)}" for each in table_sections(comparison) if each.table]
    return _joined([*blocks, "\n".join(f"- {text(note)}" for note in comparison.notes)])


def _as_latex(comparison: "Comparison") -> str:
    def text(value: str) -> str:
        return "".join(_LATEX.get(char, char) for char in printable(value))

    def tabular(table: Table) -> str:
        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in (table.header, *table.rows))
        begin = rf"\begin{{tabular}}{{{'l' * len(table.header)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])

    blocks = [f"% {each.text}\n{tabular(each.table)}" for each in table_sections(comparison) if each.table]
    return _joined([r"% Needs \usepackage{booktabs}.", *blocks, "\n".join(f"% {text(n)}" for n in comparison.notes)])


def _as_csv(comparison: "Comparison") -> str:
    """One table, which `kind` divides into runs, pairs and notes."""
    rows: list[dict[str, Any]] = []
    for run in comparison._runs:
        for key in (key for key in comparison._keys if key in run.scores):
            score = run.scores[key]
            rows.append(
                {"kind": "run", "run": run.name, "dataset": run.dataset, "protocol": run.protocol, "layer": run.layer}
                | _measured(key, score.value, score.interval)
                | {"mean": _points(score.mean), "sd": _points(score.std), "repeats": run.repeats}
            )
    for pair in comparison.pairs:
        rows.append(
            {"kind": "pair", "run": pair.first, "against": pair.second, "dataset": pair.dataset}
            | _measured(pair.score, pair.difference, pair.interval)
            | {"verdict": pair.verdict, "differing_settings": ", ".join(pair.differing_settings)}
        )
    rows += [{"kind": "note", "note": note} for note in comparison.notes]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _CSV_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert_cell(value) for name, value in row.items()} for row in rows)
    return buffer.getvalue()


def _measured(key: str, value: float, interval: tuple[float, float]) -> dict[str, Any]:
    return {"score": key, "percent": _points(value), "low": _points(interval[0]), "high": _points(interval[1])}


def _points(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 6)


def _inert_cell(value: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula, and in many countries a semicolon starts a cell."""
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@])""", r"\1'", printable(value)) if isinstance(value, str) else value


def _as_html(comparison: "Comparison") -> str:
    from cmc_eval.results.report import render_page

    datasets = ", ".join(dict.fromkeys(run.dataset for run in comparison._runs))
    sections = [*table_sections(comparison), *curve_sections(comparison)]
    return render_page("Comparison of runs", datasets, sections, notes=comparison.notes)


def _as_json(comparison: "Comparison") -> str:
    return json.dumps(comparison.to_dict(), indent=2, allow_nan=False) + "\n"


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


FORMATS: dict[str, Callable[["Comparison"], str]] = {
    "table": _as_table,
    "markdown": _as_markdown,
    "csv": _as_csv,
    "latex": _as_latex,
    "html": _as_html,
    "json": _as_json,
}
