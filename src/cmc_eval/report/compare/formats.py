"""A comparison as text in each format."""

import json
from collections.abc import Callable

from cmc_eval.core.record_parts import PublishedRecord
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Table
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
from cmc_eval.report.compare.pairs import Pair
from cmc_eval.report.compare.runs import ComparedRun, MeasuredScore
from cmc_eval.report.compare.tables import ComparedRuns, curve_sections, table_sections
from cmc_eval.report.summary import printable, table_text

_CSV_COLUMNS = (
    "kind",
    "run",
    "against",
    "dataset",
    "protocol",
    "layer",
    "score",
    "percent",
    "low",
    "high",
    "mean",
    "sd",
    "repeats",
    "verdict",
    "differing_settings",
    "note",
)


def _as_table(comparison: ComparedRuns) -> str:
    paragraphs = [f"{printable(caption)}\n{table_text(table)}" for caption, table in _captioned_tables(comparison)]
    closing_lines = [f"CAVEAT: {caveat}" for caveat in comparison.caveats]
    closing_lines += [f"Note: {note}" for note in comparison.notes_without_caveats]
    paragraphs.append("\n".join(map(printable, closing_lines)))
    return join_paragraphs(paragraphs)


def _as_markdown(comparison: ComparedRuns) -> str:
    paragraphs = []
    for caption, table in _captioned_tables(comparison):
        header, rows = _escaped(table, markdown_text)
        paragraphs += [markdown_text(caption), markdown_table(header, rows)]
    paragraphs += [f"**Caveat:** {markdown_text(caveat)}" for caveat in comparison.caveats]
    paragraphs.append("\n".join(f"- {markdown_text(note)}" for note in comparison.notes_without_caveats))
    return join_paragraphs(paragraphs)


def _as_latex(comparison: ComparedRuns) -> str:
    paragraphs = [LATEX_REQUIREMENT]
    for caption, table in _captioned_tables(comparison):
        header, rows = _escaped(table, latex_text)
        paragraphs.append(f"% {printable(caption)}\n{latex_table(header, rows)}")
    footnotes = [latex_footnote(latex_text(f"[{footnote.mark}]"), footnote.text) for footnote in comparison.footnotes]
    paragraphs.append("\n".join(footnotes))
    paragraphs.append("\n".join(f"% {latex_text(note)}" for note in comparison.notes_without_caveats))
    return join_paragraphs(paragraphs)


def _as_csv(comparison: ComparedRuns) -> str:
    """Return one table, which `kind` divides by what a row is about. A number's caveats are in its own row."""
    rows = []
    for run in comparison.runs:
        rows += [_csv_row_of_score(run, score) for score in comparison.shown_scores(run)]
        rows += [_csv_row_of_published(run, published) for published in run.published]
    rows += [_csv_row_of_pair(comparison, pair) for pair in comparison.pairs]
    rows += [{"kind": "note", "note": note} for note in comparison.notes]

    header = list(_CSV_COLUMNS)
    if any("unit" in row for row in rows):
        header += ["value", "unit"]
    if comparison.caveats:
        header.append("caveats")
    cells = [[row.get(column, "") for column in header] for row in rows]
    return csv_text([header, *cells])


def _as_html(comparison: ComparedRuns) -> str:
    from cmc_eval.report.page import render_page  # matplotlib takes a while to import

    datasets = dict.fromkeys(run.dataset for run in comparison.runs)
    return render_page(
        "Comparison of runs",
        ", ".join(datasets),
        [*table_sections(comparison), *curve_sections(comparison)],
        caveats=comparison.caveats,
        notes=comparison.notes_without_caveats,
    )


def _as_json(comparison: ComparedRuns) -> str:
    return json.dumps(comparison.to_dict(), indent=2, allow_nan=False) + "\n"


def _captioned_tables(comparison: ComparedRuns) -> list[tuple[str, Table]]:
    return [(section.text, section.table) for section in table_sections(comparison) if section.table]


def _escaped(table: Table, escape: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
    """Return the table's header and its rows, with every cell escaped."""
    header = [escape(cell) for cell in table.header]
    rows = [[escape(cell) for cell in row] for row in table.rows]
    return header, rows


def _csv_row_of_score(run: ComparedRun, score: MeasuredScore) -> dict[str, object]:
    return {
        "kind": "run",
        "run": run.name,
        "dataset": run.dataset,
        "protocol": run.protocol,
        "layer": run.layer,
        **_csv_numbers(score.kind, score.value, score.interval, score.mean, score.std),
        "repeats": run.repeats,
        "caveats": " ".join(run.caveats),
    }


def _csv_row_of_published(run: ComparedRun, published: PublishedRecord) -> dict[str, object]:
    numbers = _csv_numbers(run.scores[published["score"]].kind, published["value"], interval=None)
    return {"kind": "published", "run": run.name, "dataset": run.dataset, **numbers, "note": published["source"]}


def _csv_row_of_pair(comparison: ComparedRuns, pair: Pair) -> dict[str, object]:
    caveats = dict.fromkeys(caveat for run in comparison.runs_of(pair) for caveat in run.caveats)
    return {
        "kind": "pair",
        "run": pair.first,
        "against": pair.second,
        "dataset": pair.dataset,
        **_csv_numbers(comparison.kind_of(pair), pair.difference, pair.interval),
        "verdict": pair.verdict,
        "differing_settings": ", ".join(pair.differing_settings),
        "caveats": " ".join(caveats),
    }


def _csv_numbers(
    kind: Score,
    value: float,
    interval: tuple[float, float] | None,
    mean: float | None = None,
    std: float | None = None,
) -> dict[str, object]:
    """Return the cells that hold a score's key and its numbers, by column."""
    low, high = interval or (None, None)
    value_column = "percent" if kind.is_percent else "value"
    numbers = {value_column: value, "low": low, "high": high, "mean": mean, "sd": std}
    cells: dict[str, object] = {"score": kind.key}
    for column, number in numbers.items():
        if number is not None:
            cells[column] = round(kind.scale * number, 6)
    if not kind.is_percent:
        cells["unit"] = kind.unit
    return cells


FORMATS: dict[str, Callable[[ComparedRuns], str]] = {
    "table": _as_table,
    "markdown": _as_markdown,
    "csv": _as_csv,
    "latex": _as_latex,
    "html": _as_html,
    "json": _as_json,
}
