"""PaperTable: the paper's table as text in each format."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cmc_eval.core.sections import Section, Table
from cmc_eval.report.compare.columns import PaperColumn
from cmc_eval.report.compare.markup import (
    LATEX_REQUIREMENT,
    csv_text,
    join_paragraphs,
    latex_footnote,
    latex_table,
    latex_text,
    markdown_table,
    markdown_text,
)
from cmc_eval.report.compare.paper import PaperGrid
from cmc_eval.report.summary import printable, table_text
from cmc_eval.report.table_files import format_name, save_rendered

_BRACKETS = " [%s]"
_MARKDOWN_SUPERSCRIPT = "<sup>%s</sup>"
_LATEX_SUPERSCRIPT = r"\textsuperscript{%s}"


class PaperTable:
    """Encoders as rows and datasets as columns. `methods` is a paragraph that states the protocol."""

    def __init__(self, grid: PaperGrid) -> None:
        self._grid = grid
        self.methods = grid.methods
        self.notes = grid.notes
        self.notes_on_settings = grid.notes_on_settings  # those of `notes` that its comparison gives in more detail

    def __str__(self) -> str:
        return self.render().rstrip()

    __repr__ = __str__

    def render(self, format: str = "table") -> str:
        """Return the text as `table`, `markdown`, `csv`, `latex`, `html` or `json`, and write nothing.

        A suffix that `save` knows, such as `.tex`, may stand for its format.
        """
        return _FORMATS[format_name(format)](self._grid)

    def sections(self, title: str = "Scores") -> list[Section]:
        """Return the table and the methods paragraph, for a page of your own."""
        return _sections(self._grid, title)

    def leaderboard(self) -> Section:
        """Return the table with each row's plausible ranks, the best row first, for a page of your own."""
        return _leaderboard_section(self._grid)

    def save(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Write one file. Its suffix tells the format: .txt, .md, .csv, .tex, .html or .json."""
        save_rendered(self.render, Path(path), format)


def _sections(grid: PaperGrid, title: str) -> list[Section]:
    """Return the table and the methods paragraph, for a page."""
    bold_cells = set()
    for row_index, row in enumerate(grid.rows):
        for column_index, column in enumerate(grid.columns, start=1):  # after the column of names
            if row in column.cells and column.cells[row].is_best:
                bold_cells.add((row_index, column_index))
    table = Table(grid.header, _text_rows(grid, escape=str, bold="%s", marks=_BRACKETS), bold=bold_cells)
    return [_scores_section(grid, title, grid.caption, table), Section("Methods", grid.methods)]


def _scores_section(grid: PaperGrid, title: str, caption: str, table: Table) -> Section:
    return Section(title, caption, table=table, caveats=[str(footnote) for footnote in grid.footnotes])


def _text_rows(
    grid: PaperGrid, *, escape: Callable[[str], str], bold: str, marks: str, with_intervals: bool = True
) -> list[list[str]]:
    """Return the table's rows as text. `bold` and `marks` are templates, for a bold number and for its footnotes."""
    rows = []
    for row in grid.rows:
        texts = [escape(row)]
        for column in grid.columns:
            cell = column.cells.get(row)
            if cell is None:
                texts.append("-")
                continue
            interval = grid.interval_text(column, cell) if with_intervals else ""
            text = escape(f"{grid.cell_text(column, cell)} {interval}".rstrip())
            if cell.is_best:
                text = bold % text
            if cell.marks:
                text += marks % ",".join(cell.marks)
            texts.append(text)
        rows.append(texts)
    return rows


def _as_table(grid: PaperGrid) -> str:
    rows = _text_rows(grid, escape=str, bold="%s *", marks=_BRACKETS)
    lines = [grid.caption.replace("Bold", "*"), table_text(Table(grid.header, rows))]
    lines += [f"CAVEAT: {printable(footnote)}" for footnote in grid.footnotes]
    lines += ["", printable(grid.methods)]
    lines += [f"Note: {printable(note)}" for note in grid.notes]
    return "\n".join(lines) + "\n"


def _as_markdown(grid: PaperGrid) -> str:
    header = [markdown_text(title) for title in grid.header]
    rows = _text_rows(grid, escape=markdown_text, bold="**%s**", marks=_MARKDOWN_SUPERSCRIPT)
    paragraphs = [grid.caption, markdown_table(header, rows, "right")]
    for footnote in grid.footnotes:
        paragraphs.append(f"{_MARKDOWN_SUPERSCRIPT % footnote.mark} {markdown_text(footnote.text)}")
    paragraphs.append(markdown_text(grid.methods))
    paragraphs.append("\n".join(f"- {markdown_text(note)}" for note in grid.notes))
    return join_paragraphs(paragraphs)


def _as_latex(grid: PaperGrid) -> str:
    """Intervals get a line of their own, and a title's score too, so that the table fits one column of a page."""
    datasets, _, scores = zip(*(title.partition(", ") for title in grid.header), strict=True)
    header = [latex_text(dataset) for dataset in datasets]
    subheader = [latex_text(score) for score in scores] if any(scores) else None
    numbers = _text_rows(grid, escape=latex_text, bold=r"\textbf{%s}", marks=_LATEX_SUPERSCRIPT, with_intervals=False)
    rows = []
    for row, texts in zip(grid.rows, numbers, strict=True):
        rows.append(texts)
        intervals = [grid.interval_text(column, column.cells.get(row)) for column in grid.columns]
        if any(intervals):
            rows.append(["", *(rf"{{\scriptsize {latex_text(text)}}}" if text else "" for text in intervals)])
    table = latex_table(header, rows, "right", subheader)
    if len(rows) > len(numbers):
        table = "\\begingroup\\small\\setlength{\\tabcolsep}{3pt}\n" + table + "\n\\endgroup"
    lines = [LATEX_REQUIREMENT, table]
    lines += [latex_footnote(_LATEX_SUPERSCRIPT % footnote.mark, footnote.text) for footnote in grid.footnotes]
    lines += [f"% {latex_text(text)}" for text in (grid.caption, grid.methods, *grid.notes)]
    return "\n".join(lines) + "\n"


def _as_csv(grid: PaperGrid) -> str:
    """Return numbers alone, with a column that says which are bold, and one for the footnotes if there are any."""
    title_endings = [""]
    if grid.with_intervals:
        title_endings += [" low", " high"]
    if grid.spread_sentence:
        title_endings += [" mean", " sd"]
    title_endings.append(" bold")
    if grid.footnotes:
        title_endings.append(" caveats")

    header: list[object] = ["encoder"]
    for column in grid.columns:
        header += [column.title + ending for ending in title_endings]
    csv_rows = [header]
    for row in grid.rows:
        csv_row: list[object] = [row]
        for column in grid.columns:
            values = _csv_values(grid, column, row)
            csv_row += [values.get(ending, "") for ending in title_endings]
        csv_rows.append(csv_row)
    return csv_text(csv_rows)


def _csv_values(grid: PaperGrid, column: PaperColumn, row: str) -> dict[str, object]:
    """Return what the CSV holds for one cell, by the ending of each column's title."""
    cell = column.cells.get(row)
    if cell is None:
        return {}
    scale = column.kind.scale
    values: dict[str, object] = {"": round(scale * cell.value, 6), " bold": cell.is_best}
    if cell.interval:
        low, high = cell.interval
        values[" low"] = round(scale * low, 6)
        values[" high"] = round(scale * high, 6)
    if cell.mean is not None and cell.std is not None:
        values[" mean"] = round(scale * cell.mean, 6)
        values[" sd"] = round(scale * cell.std, 6)
    values[" caveats"] = " ".join(str(footnote) for footnote in grid.footnotes if footnote.mark in cell.marks)
    return values


def _as_html(grid: PaperGrid) -> str:
    from cmc_eval.report.page import render_page  # matplotlib takes a while to import

    leaderboard = _leaderboard_section(grid)
    leaderboard = replace(leaderboard, text=f"{leaderboard.text} Choose a heading to sort by it.")
    return render_page("Results", "", [leaderboard, Section("Methods", grid.methods)], notes=grid.notes)


def _leaderboard_section(grid: PaperGrid) -> Section:
    ranked = grid.ranking_column
    best_first = sorted(ranked.cells, key=lambda row: -ranked.kind.sign * ranked.cells[row].value)
    grid = replace(grid, rows=[*best_first, *(row for row in grid.rows if row not in ranked.cells)])
    ranks = (
        f"Rank: the range that is plausible by {ranked.title}. A row lies behind all that really beat it, "
        "and ahead of all that it really beats."
    )
    return _scores_section(grid, "Scores", f"{grid.caption} {ranks}", _leaderboard(grid))


def _leaderboard(grid: PaperGrid) -> Table:
    """Return the table with each row's plausible ranks, and with what every cell sorts by: the best comes first."""
    numbers = _text_rows(grid, escape=str, bold="%s", marks=_BRACKETS, with_intervals=False)
    rows, bold_cells, sort_keys, subtexts = [], set(), {}, {}
    for row_index, (row, texts) in enumerate(zip(grid.rows, numbers, strict=True)):
        ranked = grid.ranking_column.cells.get(row)
        rows.append(["-" if ranked is None else " to ".join(map(str, dict.fromkeys(ranked.ranks))), *texts])
        for column_index, column in [(0, grid.ranking_column), *enumerate(grid.columns, start=2)]:
            if (cell := column.cells.get(row)) is not None:
                sort_keys[row_index, column_index] = -column.kind.sign * cell.value
                if column_index:
                    subtexts[row_index, column_index] = grid.interval_text(column, cell)
                if column_index and cell.is_best:
                    bold_cells.add((row_index, column_index))
    return Table(["Rank", *grid.header], rows, bold=bold_cells, sort_keys=sort_keys, subtexts=subtexts)


def _as_json(grid: PaperGrid) -> str:
    columns = []
    for column in grid.columns:
        cells = {row: cell._asdict() for row, cell in column.cells.items()}
        columns.append({"title": column.title, "score": column.kind.key, "cells": cells})
    table = {
        "rows": grid.rows,
        "columns": columns,
        "footnotes": {footnote.mark: footnote.text for footnote in grid.footnotes},
        "methods": grid.methods,
        "notes": grid.notes,
    }
    return json.dumps(table, indent=2) + "\n"


_FORMATS: dict[str, Callable[[PaperGrid], str]] = {
    "table": _as_table,
    "markdown": _as_markdown,
    "csv": _as_csv,
    "latex": _as_latex,
    "html": _as_html,
    "json": _as_json,
}
