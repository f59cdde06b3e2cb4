"""MATLAB files older than version 7.3, which hold the small tables of NYU-Depth-V2 and ImageNet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scipy.io import loadmat

from cmc_eval.errors import explained


@contextmanager
def matlab_variables(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's variables. A fault in reading them, or in the block that takes them apart, names the file."""
    with explained(f"{path} is not the official file", "Get it again."):
        yield loadmat(path, simplify_cells=True)
