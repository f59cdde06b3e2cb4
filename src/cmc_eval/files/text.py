"""Bytes to text, in the encodings that editors and spreadsheets save."""

import logging
import os
from pathlib import Path

from charset_normalizer import from_bytes

from cmc_eval.errors import InputError

logger = logging.getLogger(__name__)


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, from UTF-8, UTF-16 or Windows-1252, without a byte-order mark. Line ends are kept."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return decode_text(data, str(path))


def decode_text(data: bytes, name: str) -> str:
    """As `read_text`, for bytes from elsewhere. `name` is what errors call them."""
    if b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        encodings = ["utf_16", "utf_16_le", "utf_16_be"]
    else:
        try:
            return data.decode("utf-8-sig")  # valid UTF-8 is never left to a guess
        except UnicodeDecodeError:
            encodings = ["cp1252"]
    match = from_bytes(data, cp_isolation=encodings, threshold=1, preemptive_behaviour=False).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text.")
    if match.encoding == "cp1252":
        logger.warning("%s is not UTF-8, so it is read as Windows-1252. If letters look wrong, save it as UTF-8.", name)
    return str(match)
