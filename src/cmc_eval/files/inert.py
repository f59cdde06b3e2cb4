"""Users' text in a CSV file. Spreadsheets run a cell that starts like a formula, and a semicolon may start a cell."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"""(?='*[\s"]*[=+\-@])"""


def inert_cell(value: object) -> object:
    """Return text with an apostrophe wherever a formula could start, and any other value as it is."""
    return re.sub(f"(^|;){_FORMULA}", r"\1'", value) if isinstance(value, str) else value


def from_inert_cell(cell: object) -> object:
    """Return the value that `inert_cell` was given."""
    return re.sub(f"(^|;)'{_FORMULA}", r"\1", cell) if isinstance(cell, str) else cell


def table_as_csv(table: "pd.DataFrame") -> bytes:
    """Return the table as UTF-8, with every text and title inert."""
    text_columns = table.select_dtypes(exclude="number").columns
    inert_table = table.assign(**{name: table[name].map(inert_cell) for name in text_columns})
    # With this line ending, a cell that holds either of its characters is quoted.
    return inert_table.to_csv(index=False, header=list(map(inert_cell, table.columns)), lineterminator="\r\n").encode()
