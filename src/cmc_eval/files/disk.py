"""Whether a place can be written, and how much room it has."""

import math
import os
import shutil
from pathlib import Path

from tqdm.auto import tqdm


def nearest_existing(path: Path) -> Path:
    """`path`, or else the deepest folder above it that exists."""
    return next(place for place in (path, *path.absolute().parents) if place.exists())


def is_writable(path: Path) -> bool:
    """Whether `path` can be changed, or made where it does not exist."""
    return os.access(nearest_existing(path), os.W_OK)


def free_bytes(path: Path) -> float:
    """Infinite where the file system does not say: some on networks report 0."""
    return shutil.disk_usage(nearest_existing(path)).free or math.inf


def shown_size(size: float) -> str:
    return str(tqdm.format_sizeof(size, "B"))
