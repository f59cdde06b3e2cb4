"""JSON and JSON Lines, whichever the file turns out to hold."""

import io
import json
import os
from typing import Any, NamedTuple

from cmc_eval.errors import InputError
from cmc_eval.files.listing import suffix
from cmc_eval.files.text import read_text


class ParsedJson(NamedTuple):
    content: Any  # for JSON Lines, a list of the lines' values
    lines: list[int] | None = None  # for JSON Lines, the line of each value


def read_json(path: str | os.PathLike[str], **decoder_options: Any) -> ParsedJson:
    """Return the file's content. `decoder_options` are those of `json.loads`."""
    text = read_text(path)
    if suffix(path) != ".jsonl":
        try:
            return ParsedJson(json.loads(text, **decoder_options))
        except (ValueError, RecursionError) as error:
            # `Dataset.to_json` writes lines, whatever the file is called.
            if not _ends_after_first_line(error):
                raise _unreadable(path, error) from None

    values = []
    lines = []
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        try:
            values.append(json.loads(line.rstrip(), **decoder_options))
        except (ValueError, RecursionError) as error:
            raise _unreadable(path, error, lines_above=number - 1) from None
        lines.append(number)
    return ParsedJson(values, lines)


def _ends_after_first_line(error: Exception) -> bool:
    """Return whether the fault is only that more follows a whole value on one line."""
    if not isinstance(error, json.JSONDecodeError) or error.msg != "Extra data":
        return False
    first_value = error.doc[: error.pos].strip()
    return "\n" not in first_value


def _unreadable(path: str | os.PathLike[str], error: Exception, lines_above: int = 0) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        line = lines_above + error.lineno
        return InputError(f"{path}, line {line} is not valid JSON: {error.msg} (column {error.colno}).")
    return InputError(f"Cannot read {path} as JSON: {error}.")
