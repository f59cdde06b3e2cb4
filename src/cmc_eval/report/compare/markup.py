"""Text and tables in Markdown, LaTeX and CSV. Names come from users, so each format makes them inert."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

from tabulate import tabulate

from cmc_eval.files.inert import inert_cell
from cmc_eval.report.summary import printable

Alignment = Literal["left", "right"]

LATEX_REQUIREMENT = r"% Needs \usepackage{booktabs}."
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.")  # the last two would start a link
_LATEX_ESCAPES = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: "{" + char + "}" for char in "[]*"},  # after a row's \\, these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def markdown_text(text: str) -> str:
    """Return the text, escaped so that Markdown shows it as it is."""
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", printable(text))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], alignment: Alignment = "left") -> str:
    """Return a table of cells that are escaped already. `alignment` is that of every column but the first."""
    alignments = ["left"] + [alignment] * (len(header) - 1)
    return tabulate(rows, header, tablefmt="pipe", colalign=alignments, disable_numparse=True)


def latex_text(text: str) -> str:
    """Return the text, escaped so that LaTeX prints it as it is."""
    return "".join(_LATEX_ESCAPES.get(char, char) for char in printable(text))


def latex_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    alignment: Alignment = "left",
    subheader: Sequence[str] | None = None,
) -> str:
    """Return a booktabs table of cells that are escaped already. `alignment` is that of every column but the first."""
    # Not by tabulate: its booktabs format would escape the cells' bold and marks, and its raw one has no such rules.
    column_types = "l" + alignment[0] * (len(header) - 1)
    lines = [r"\begin{tabular}{" + column_types + "}", r"\toprule", _latex_row(header)]
    if subheader is not None:
        lines.append(_latex_row(subheader))
    lines.append(r"\midrule")
    lines += [_latex_row(row) for row in rows]
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def latex_footnote(mark: str, text: str) -> str:
    """Return a line to print under a table. `text` may quote any name of the user's, and still compiles in pdflatex."""
    escaped = "".join(_known_to_pdflatex(char) for char in latex_text(text))
    escaped = escaped.replace("--", "-{}-")  # a flag's hyphens would become a dash
    return rf"\par\noindent{{\footnotesize {mark} {escaped}\par}}"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as CSV in which a spreadsheet finds no formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for row in rows:
        writer.writerow([inert_cell(printable(cell)) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue()


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    """Return those that are not empty, with a blank line between them and a line end after the last."""
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph) + "\n"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _known_to_pdflatex(char: str) -> str:
    """Return the character, or its code point if pdflatex cannot print it."""
    is_accented_latin = char < "\u0100" and unicodedata.normalize("NFD", char)[0].isascii()
    if char.isascii() or is_accented_latin or char in "²°ßøØæÆ":
        return char
    return f"(U+{ord(char):04X})"
