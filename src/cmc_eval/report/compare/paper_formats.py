"""PaperTable: the paper's table as text in each format."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from cmc_eval.core.sections import Section, Table
from cmc_eval.errors import unknown_name
from cmc_eval.report.compare.formats import (
    csv_text,
    latex_footnotes,
    latex_tabular,
    latex_text,
    markdown_grid,
    markdown_text,
    save_rendered,
)
from cmc_eval.report.compare.paper import Grid
from cmc_eval.report.summary import printable, table_text


class PaperTable:
    """Encoders as rows and datasets as columns. `methods` is a paragraph that states the protocol."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.methods, self.notes = grid, grid.methods, grid.notes

    def __str__(self) -> str:
        return self.render().rstrip()

    __repr__ = __str__

    def render(self, format: str = "table") -> str:
        """As `table`, `markdown`, `csv`, `latex`, `html` or `json`."""
        if format not in _FORMATS:
            raise unknown_name("format", format, _FORMATS)
        return _FORMATS[format](self._grid)

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Write one file. Its suffix tells the format: .txt, .md, .csv, .tex, .html or .json."""
        save_rendered(self.render, Path(path), format)


def _rows(grid: Grid, text: Callable[[str], str], bold: str, marked: str = " [%s]") -> list[list[str]]:
    rows = []
    for row in grid.rows:
        cells = [text(row)]
        for column in grid.columns:
            if (cell := column.cells.get(row)) is None:
                cells.append("-")
                continue
            shown = text(grid.shown(column, cell))
            shown = bold % shown if cell.is_best else shown
            cells.append(shown + marked % ",".join(cell.marks) if cell.marks else shown)
        rows.append(cells)
    return rows


def _as_table(grid: Grid) -> str:
    table = table_text(Table(grid.header, _rows(grid, str, "%s *")))
    lines = [
        grid.caption.replace("Bold", "*"),
        table,
        *(f"CAVEAT: {printable(footnote)}" for footnote in grid.footnotes),
        "",
        printable(grid.methods),
        *(f"Note: {printable(note)}" for note in grid.notes),
    ]
    return "\n".join(lines) + "\n"


def _as_markdown(grid: Grid) -> str:
    rows = _rows(grid, markdown_text, "**%s**", "<sup>%s</sup>")
    table = markdown_grid([*map(markdown_text, grid.header)], rows, "--:")
    footnotes = [f"<sup>{footnote.mark}</sup> {markdown_text(footnote.text)}" for footnote in grid.footnotes]
    notes = "\n".join(f"- {markdown_text(note)}" for note in grid.notes)
    return "\n\n".join(filter(None, [grid.caption, table, *footnotes, markdown_text(grid.methods), notes])) + "\n"


def _as_latex(grid: Grid) -> str:
    mark = r"\textsuperscript{%s}"
    table = latex_tabular([*map(latex_text, grid.header)], _rows(grid, latex_text, r"\textbf{%s}", mark), "r")
    comments = [f"% {latex_text(text)}" for text in (grid.caption, grid.methods, *grid.notes)]
    parts = [r"% Needs \usepackage{booktabs}.", table, latex_footnotes(grid.footnotes, mark), *comments]
    return "\n".join(filter(None, parts)) + "\n"


def _as_csv(grid: Grid) -> str:
    """Numbers alone, with a column that says which are bold, and one with their footnotes if the table has any."""
    parts = ["", " low", " high", " bold"] if grid.with_intervals else ["", " bold"]
    if grid.footnotes:
        parts.append(" caveats")
    rows: list[list[object]] = [["encoder", *(column.title + part for column in grid.columns for part in parts)]]
    for row in grid.rows:
        rows.append([row])
        for column in grid.columns:
            values: dict[str, object] = {}
            if cell := column.cells.get(row):
                numbers = zip(("", " low", " high"), (cell.value, *(cell.interval or ())), strict=False)
                values = {part: round(column.kind.scale * number, 6) for part, number in numbers}
                values[" bold"] = cell.is_best
                values[" caveats"] = " ".join(str(note) for note in grid.footnotes if note.mark in cell.marks)
            rows[-1] += [values.get(part, "") for part in parts]
    return csv_text(rows)


def paper_sections(grid: Grid, title: str = "Scores") -> list[Section]:
    bold = {
        (at, place)
        for at, row in enumerate(grid.rows)
        for place, column in enumerate(grid.columns, 1)
        if row in column.cells and column.cells[row].is_best
    }
    table = Table(grid.header, _rows(grid, str, "%s"), bold=bold)
    footnotes = [str(footnote) for footnote in grid.footnotes]
    return [Section(title, grid.caption, table=table, caveats=footnotes), Section("Methods", grid.methods)]


def _as_html(grid: Grid) -> str:
    from cmc_eval.report.page import render_page

    return render_page("Results", "", paper_sections(grid), notes=grid.notes)


def _as_json(grid: Grid) -> str:
    columns = [
        {
            "title": column.title,
            "score": column.kind.key,
            "cells": {row: cell._asdict() for row, cell in column.cells.items()},
        }
        for column in grid.columns
    ]
    footnotes = {footnote.mark: footnote.text for footnote in grid.footnotes}
    table = {
        "rows": grid.rows,
        "columns": columns,
        "footnotes": footnotes,
        "methods": grid.methods,
        "notes": grid.notes,
    }
    return json.dumps(table, indent=2) + "\n"


_FORMATS: dict[str, Callable[[Grid], str]] = {
    "table": _as_table,
    "markdown": _as_markdown,
    "csv": _as_csv,
    "latex": _as_latex,
    "html": _as_html,
    "json": _as_json,
}
