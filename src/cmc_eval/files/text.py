"""Bytes to text, in the encodings that editors and spreadsheets save."""

import os
from pathlib import Path

import chardet

from cmc_eval.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the file's text, from UTF-8, UTF-16 or Windows-1252, without a byte-order mark. Line ends are kept."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    text = _decode(data)
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text.")
    return text


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """Return the lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _decode(data: bytes) -> str | None:
    try:
        # The line ends keep a last letter of Windows-1252 from passing for the start of one in UTF-8.
        guess = chardet.detect(data + b"\n\n", max_bytes=len(data) + 2, include_encodings=_ENCODINGS)
        return data.decode(guess["encoding"] or "utf-8")
    except UnicodeError:
        return None
