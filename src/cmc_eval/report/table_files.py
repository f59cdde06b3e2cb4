"""Writes a comparison or a paper's table over an earlier one of ours, and never over the user's own file."""

import re
from collections.abc import Callable
from pathlib import Path

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.ownership import replace_own_file, require_replaceable

_FORMAT_OF_SUFFIX = {
    ".txt": "table",
    ".md": "markdown",
    ".csv": "csv",
    ".tex": "latex",
    ".html": "html",
    ".json": "json",
}
# How each format begins. A file that begins otherwise is the user's.
_BEGINNINGS = (
    r"% Needs \\usepackage\{booktabs\}\.(?s:(?!.*\\(caption|label|begin\{table)))",  # we write none of those
    r"Test scores( in percent|, with 95% intervals)?\.\s",
    r"kind,run,against,",
    r"encoder,.* bold\b",
    r"\{\s+\"(runs|rows)\": \[",
    r"(?s:<!doctype html>.*default-src 'none'.*<title>(Comparison of runs|Results)</title>)",
)


def format_name(name_or_suffix: str) -> str:
    """Return a format's name, given that name or the suffix of its files."""
    name = _FORMAT_OF_SUFFIX.get(name_or_suffix, name_or_suffix)
    if name not in _FORMAT_OF_SUFFIX.values():
        raise unknown_name("format", name_or_suffix, _FORMAT_OF_SUFFIX.values())
    return name


def save_rendered(render: Callable[[str], str], path: Path, format: str | None) -> None:
    """Write what `render` gives for `format`, or else for the format that the file's suffix stands for."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'comparison.html'}.")
    suffix = path.suffix.lower()
    if not format and suffix not in _FORMAT_OF_SUFFIX:
        raise InputError(f"Cannot tell the format of {path}. End its name in one of {', '.join(_FORMAT_OF_SUFFIX)}.")
    write_table(path, render(format or suffix))


def write_table(path: Path, text: str) -> None:
    replace_own_file(path, text.encode(), _looks_like_a_table)


def require_table_replaceable(path: Path) -> None:
    """Refuse now what `write_table` would refuse."""
    require_replaceable(path, _looks_like_a_table)


def _looks_like_a_table(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        start = file.read(1 << 16)
    return any(re.match(beginning, start) for beginning in _BEGINNINGS)
