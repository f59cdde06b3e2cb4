"""A folder as a zip, for a visitor to download."""

import zipfile
from pathlib import Path


def zipped(folder: Path, name: str) -> Path:
    """Return a zip beside the folder. It is not compressed: weights and pictures hardly shrink."""
    target = folder.with_name(name)
    with zipfile.ZipFile(target, "w") as archive:
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                archive.write(file, file.relative_to(folder))
    return target
