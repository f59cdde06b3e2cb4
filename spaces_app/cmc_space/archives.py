"""Zips in, within the limits, and zips out."""

import zipfile
from pathlib import Path

from cmc_eval.files.archives import unpack
from cmc_eval.files.listing import walk_files
from cmc_space import limits


def unpacked_upload(archive: Path, parent: Path) -> Path:
    """The folder is named after the archive, and never starts with a dot."""
    folder = parent / (archive.stem.strip(". ") or "upload")
    return unpack(archive, folder, max_bytes=limits.UNPACKED_BYTES, max_files=limits.FILES)


def zipped(folder: Path, name: str) -> Path:
    """A zip beside the folder. Not compressed: weights and pictures hardly shrink."""
    with zipfile.ZipFile(folder.with_name(name), "w") as archive:
        for file in walk_files(folder):
            archive.write(file, Path(file).relative_to(folder))
    return folder.with_name(name)
