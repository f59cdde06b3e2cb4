"""Whether a place can be written, and how much room it has."""

import math
import os
import shutil
from pathlib import Path

from tqdm.auto import tqdm


def nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, and else the deepest folder above it that does."""
    for candidate in (path, *path.absolute().parents):
        if candidate.exists():
            return candidate
    return Path(path.absolute().anchor)  # a drive that is not there


def is_writable(path: Path) -> bool:
    """Return whether `path` can be changed, or made where it does not exist."""
    return os.access(nearest_existing(path), os.W_OK)


def free_bytes(path: Path) -> float:
    """Return the room on the disk of `path`: infinite where it does not say, as some on networks report 0."""
    return shutil.disk_usage(nearest_existing(path)).free or math.inf


def shown_size(size: float) -> str:
    """Return a number of bytes as a message shows it, such as 1.50GB."""
    return str(tqdm.format_sizeof(size, "B"))
