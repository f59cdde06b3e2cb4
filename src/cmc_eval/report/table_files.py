"""Writes a comparison or a paper's table over an earlier one of ours, and never over the user's own file."""

import re
from pathlib import Path

from cmc_eval.files.ownership import replace_own_file, require_replaceable

# How each format begins. A file that begins otherwise is the user's.
_BEGINNINGS = (
    r"% Needs \\usepackage\{booktabs\}\.(?s:(?!.*\\(caption|label|begin\{table)))",  # we write none of those
    r"Test scores( in percent|, with 95% intervals)?\.\s",
    r"kind,run,against,",
    r"encoder,.* bold\b",
    r"\{\s+\"(runs|rows)\": \[",
    r"(?s:<!doctype html>.*default-src 'none'.*<title>(Comparison of runs|Results)</title>)",
)


def write_table(path: Path, text: str) -> None:
    replace_own_file(path, text.encode(), _looks_like_a_table)


def require_table_replaceable(path: Path) -> None:
    """Refuse now what `write_table` would refuse."""
    require_replaceable(path, _looks_like_a_table)


def _looks_like_a_table(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        start = file.read(1 << 16)
    return any(re.match(beginning, start) for beginning in _BEGINNINGS)
