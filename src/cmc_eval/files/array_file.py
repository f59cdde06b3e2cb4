"""What a file of scores, labels or masks holds, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.column_names import REFERENCE_NAMES as REFERENCE_NAMES
from cmc_eval.files.column_names import column_key, find_columns


@dataclass(frozen=True, eq=False)
class NamedArray:
    """An array or a column. Text, image bytes and arrays of several sizes have the dtype `object`.

    It equals only itself, as two columns may have the same name and values.
    """

    name: str  # empty where the file gives none
    values: np.ndarray

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object and isinstance(self.values.flat[0], str)

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "fiu"


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    arrays: list[NamedArray]
    is_table: bool = False  # the arrays are the columns of one set of rows
    lines: Sequence[int] | None = None  # each row's line in a text file
    index: np.ndarray | None = None  # pandas' row numbers

    @property
    def names(self) -> list[str]:
        return [array.name for array in self.arrays if array.name]

    @property
    def is_text_without_header(self) -> bool:
        return bool(self.lines) and self.is_table and not self.names

    def find(self, names: Sequence[str], *, key: str | None = None) -> NamedArray | None:
        """Return the array called `key`, which must exist; or else the one with the earliest of `names`, if any."""
        matches = self._matching(names if key is None else [key])
        if matches:
            self._refuse_namesakes(matches[0], matches)
            return matches[0]
        if key is not None:
            raise InputError(f"{self.path}: {unknown_name('array or column', key, self.names)}")
        return None

    def find_all(self, names: Sequence[str]) -> list[NamedArray]:
        """Return every array that has one of `names`, in the order of those names."""
        matches = self._matching(names)
        for match in matches:
            self._refuse_namesakes(match, matches)
        return matches

    def without(self, *unwanted: NamedArray | None) -> list[NamedArray]:
        left_out = set(unwanted)
        return [array for array in self.arrays if array not in left_out]

    def place(self, row: int) -> str:
        """Return a row's name, for messages."""
        return f"{self.path}, line {self.lines[row]}" if self.lines else f"{self.path}, row {row}"

    def cannot_choose(self, what: str, usual_name: str) -> InputError:
        contents = ", ".join(f"{name!r:.40}" for name in self.names[:8]) or f"{len(self.arrays)} unnamed columns"
        return InputError(f"Cannot tell the {what} in {self.path}, which holds {contents}. Name them {usual_name!r}.")

    def _matching(self, names: Sequence[str]) -> list[NamedArray]:
        positions = find_columns([array.name for array in self.arrays], names)
        return [self.arrays[position] for position in positions]

    def _refuse_namesakes(self, array: NamedArray, others: list[NamedArray]) -> None:
        key = column_key(array.name)
        count = len(find_columns([other.name for other in others], [key]))
        if count > 1:
            raise InputError(f"{self.path} has {count} columns named {key!r:.60}. Rename or remove one.")
