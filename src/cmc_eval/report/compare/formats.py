"""A comparison as text in each format. Names come from users, so each format makes them inert."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Table
from cmc_eval.errors import InputError
from cmc_eval.files.inert import inert_cell
from cmc_eval.report.compare.footnotes import Footnote
from cmc_eval.report.compare.tables import Compared, curve_sections, runs_of, table_sections
from cmc_eval.report.summary import printable, table_text
from cmc_eval.report.table_files import write_table

_SUFFIXES = {".txt": "table", ".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html", ".json": "json"}
_CSV_COLUMNS: tuple[str, ...] = (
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


def _as_table(comparison: Compared) -> str:
    blocks = [f"{each.text}\n{table_text(each.table)}" for each in table_sections(comparison) if each.table]
    lines = [f"CAVEAT: {caveat}" for caveat in comparison.caveats] + [
        f"Note: {note}" for note in comparison._other_notes
    ]
    return _joined([*blocks, "\n".join(map(printable, lines))])


def markdown_text(value: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(value))


def markdown_grid(header: Sequence[str], rows: Iterable[Sequence[str]], rule: str = "---") -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---", *[rule] * (len(header) - 1)], *rows))


def latex_text(value: str) -> str:
    return "".join(_LATEX.get(char, char) for char in printable(value))


def latex_tabular(header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str = "l") -> str:
    top, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    begin = rf"\begin{{tabular}}{{l{alignment * (len(header) - 1)}}}"
    return "\n".join([begin, r"\toprule", top, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def latex_footnotes(footnotes: Iterable[Footnote], mark: str = "{[}%s{]}") -> str:
    """Printed under the table. They may quote any name of the user's, and must still compile with pdflatex."""
    lines = []
    for footnote in footnotes:
        text = "".join(map(_within_pdflatex, latex_text(footnote.text))).replace("--", "-{}-")
        lines.append(rf"\par\noindent{{\footnotesize {mark % footnote.mark} {text}\par}}")
    return "\n".join(lines)


def _within_pdflatex(char: str) -> str:
    is_latin = char < "\u0100" and unicodedata.normalize("NFD", char)[0].isascii()  # a letter with an accent
    return char if char.isascii() or is_latin or char in "²°ßøØæÆ" else f"(U+{ord(char):04X})"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    inert = ([inert_cell(printable(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(inert)
    return buffer.getvalue()


def save_rendered(render: Callable[[str], str], path: Path, format: str | None) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'comparison.html'}.")
    write_table(path, render(format or format_of(path)))


def _escaped(table: Table, text: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
    return [*map(text, table.header)], [[*map(text, row)] for row in table.rows]


def _as_markdown(comparison: Compared) -> str:
    blocks = [
        f"{each.text}\n\n{markdown_grid(*_escaped(each.table, markdown_text))}"
        for each in table_sections(comparison)
        if each.table
    ]
    caveats = [f"**Caveat:** {markdown_text(caveat)}" for caveat in comparison.caveats]
    return _joined([*blocks, *caveats, "\n".join(f"- {markdown_text(note)}" for note in comparison._other_notes)])


def _as_latex(comparison: Compared) -> str:
    blocks = [
        f"% {each.text}\n{latex_tabular(*_escaped(each.table, latex_text))}"
        for each in table_sections(comparison)
        if each.table
    ]
    notes = "\n".join(f"% {latex_text(note)}" for note in comparison._other_notes)
    return _joined([r"% Needs \usepackage{booktabs}.", *blocks, latex_footnotes(comparison._footnotes), notes])


def _as_csv(comparison: Compared) -> str:
    """One table, which `kind` divides into runs, pairs and notes. A number's caveats are in its own row."""
    rows: list[dict[str, object]] = []
    for run in comparison._runs:
        for score in (run.scores[key] for key in comparison._kinds if key in run.scores):
            rows.append(
                {"kind": "run", "run": run.name, "dataset": run.dataset, "protocol": run.protocol, "layer": run.layer}
                | _measured(score.kind, score.value, *(score.interval or (None, None)), score.mean, score.std)
                | {"repeats": run.repeats, "caveats": " ".join(run.caveats)}
            )
    for pair in comparison.pairs:
        caveats = dict.fromkeys(caveat for run in runs_of(comparison, pair) for caveat in run.caveats)
        rows.append(
            {"kind": "pair", "run": pair.first, "against": pair.second, "dataset": pair.dataset}
            | _measured(comparison._kinds[pair.score], pair.difference, *(pair.interval or ()))
            | {"verdict": pair.verdict, "differing_settings": ", ".join(pair.differing_settings)}
            | {"caveats": " ".join(caveats)}
        )
    rows += [{"kind": "note", "note": note} for note in comparison.notes]
    header = _CSV_COLUMNS + ("value", "unit") * any("unit" in row for row in rows)
    if comparison.caveats:
        header += ("caveats",)
    return csv_text([header, *([row.get(name, "") for name in header] for row in rows)])


def _measured(kind: Score, *values: float | None) -> dict[str, object]:
    names = ("percent" if kind.is_percent else "value", "low", "high", "mean", "sd")
    cells = {
        name: round(kind.scale * value, 6) for name, value in zip(names, values, strict=False) if value is not None
    }
    return {"score": kind.key, **cells, **({} if kind.is_percent else {"unit": kind.unit})}


def _as_html(comparison: Compared) -> str:
    from cmc_eval.report.page import render_page

    datasets = ", ".join(dict.fromkeys(run.dataset for run in comparison._runs))
    sections = [*table_sections(comparison), *curve_sections(comparison)]
    return render_page(
        "Comparison of runs", datasets, sections, caveats=comparison.caveats, notes=comparison._other_notes
    )


def _as_json(comparison: Compared) -> str:
    return json.dumps(comparison.to_dict(), indent=2, allow_nan=False) + "\n"


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


FORMATS: dict[str, Callable[[Compared], str]] = {
    "table": _as_table,
    "markdown": _as_markdown,
    "csv": _as_csv,
    "latex": _as_latex,
    "html": _as_html,
    "json": _as_json,
}
