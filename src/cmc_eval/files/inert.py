"""Users' text in a CSV file. Spreadsheets run a cell that starts like a formula, and a semicolon may start a cell."""

import re

_FORMULA = r"""(?='*[\s"]*[=+\-@])"""


def inert_cell(value: object) -> object:
    """Return text with an apostrophe wherever a formula could start, and any other value as it is."""
    return re.sub(f"(^|;){_FORMULA}", r"\1'", value) if isinstance(value, str) else value


def from_inert_cell(cell: object) -> object:
    """Return the value that `inert_cell` was given."""
    return re.sub(f"(^|;)'{_FORMULA}", r"\1", cell) if isinstance(cell, str) else cell
