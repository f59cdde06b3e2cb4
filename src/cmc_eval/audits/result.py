"""Audit: the two ranked tables, and the folder that holds them with their report."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cmc_eval.core.sections import Section, Table
from cmc_eval.files.inert import table_as_csv
from cmc_eval.files.ownership import replace_own_file, require_replaceable
from cmc_eval.findings import Finding
from cmc_eval.report.page import render_page
from cmc_eval.report.run_folder import REPORT, require_output_folder
from cmc_eval.report.summary import table_text

NEAR_DUPLICATES = "near_duplicates.csv"
LABEL_SUSPECTS = "label_suspects.csv"

_MARKS = (b"id,split,other_id,other_split,similarity", b"id,split,label,suggested,score", b"<title>Audit of ")
_PRINTED_ROWS = 5


@dataclass
class Audit:
    """Both tables have the likeliest rows first. They say where to look, and a person decides."""

    dataset: str
    subject: str  # what was looked at, and with which features
    near_duplicates: pd.DataFrame = field(repr=False)
    label_suspects: pd.DataFrame = field(repr=False)
    findings: list[Finding] = field(repr=False)
    sections: list[Section] = field(repr=False)  # the report's pictures

    def __str__(self) -> str:
        parts = []
        for title, table in (("Most alike", self.near_duplicates), ("Most suspect labels", self.label_suspects)):
            first_rows = table.head(_PRINTED_ROWS).to_numpy()
            rows = [[*cells, f"{value:.4f}"] for *cells, value in first_rows]
            parts.append(f"{title}:\n{table_text(Table(list(table.columns), rows))}" if rows else f"{title}: none")
        return "\n\n".join(parts)

    def files(self) -> dict[str, bytes]:
        """Return the two tables and the report, by the names that `save` gives them."""
        messages = [finding.message for finding in self.findings]
        page = render_page(f"Audit of {self.dataset}", self.subject, self.sections, notes=messages)
        return {
            NEAR_DUPLICATES: table_as_csv(self.near_duplicates),
            LABEL_SUSPECTS: table_as_csv(self.label_suspects),
            REPORT: page.encode(),
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        require_audit_folder(Path(folder))
        for name, content in self.files().items():
            replace_own_file(Path(folder, name), content, _looks_like_ours)


def require_audit_folder(folder: Path) -> None:
    """Refuse a folder in which an audit would replace a run's report, or a table that the user has worked in."""
    require_output_folder(folder)
    for name in (NEAR_DUPLICATES, LABEL_SUSPECTS, REPORT):
        require_replaceable(folder / name, _looks_like_ours)


def _looks_like_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1024)
    return any(mark in start for mark in _MARKS)
