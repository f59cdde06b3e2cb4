"""All that the cache holds, to list, clear or prune."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cmc_eval.data.sources.official.catalog import OFFICIAL
from cmc_eval.features.store import FEATURES_FOLDER, FLOW_FOLDER, RECIPE_FILE
from cmc_eval.files.atomic import remove_leftovers
from cmc_eval.files.ownership import NOTES_FOLDER

FEATURES = "features"
FLOW = "optical flow"
DOWNLOAD = "download"
_ARCHIVE = "unpacked archive"

# Only names of these forms count, so that clearing a mistaken --cache-dir removes nothing else.
_SHORT_HASH = "[0-9a-f]" * 16
_LONG_HASH = "[0-9a-f]" * 32
# Each such folder is an item of its own.
_FOLDER_PATTERNS = {
    _ARCHIVE: f"unpacked/{_SHORT_HASH}",
    "index of an archive": f"tar_indexes/{_SHORT_HASH}",
    "listed split": f"datasets/{_LONG_HASH}",
    "loaded table": f"tables/{_SHORT_HASH}",
    "unfinished training": f"training/{_LONG_HASH}",
}
# All such files of one kind are one item.
_FILE_PATTERNS = {
    FLOW: f"{FLOW_FOLDER}/??/{_LONG_HASH}.npz",
    "pictures of torch datasets": f"pictures/??/{_LONG_HASH}.*",
    "digests of files": "file_digests.sqlite",
    "digests of pixels": "pixel_digests.sqlite",
    "thumbnails that find copies": "copies.sqlite",
    "hashes of written tables and pictures": f"{NOTES_FOLDER}/{_LONG_HASH}",
}


@dataclass(frozen=True)
class CachedItem:
    """Files or a folder that are listed as one, and removed together."""

    kind: str
    paths: Sequence[Path]
    label: dict[str, str]
    size: int  # in bytes
    last_used: float  # for all but features, when it was last written

    @classmethod
    def measure(cls, kind: str, paths: Sequence[Path], label: dict[str, str] | None = None) -> Self:
        """Return the item at `paths`, with the size and the latest time of its files."""
        contents: list[Path] = []
        for path in paths:
            contents += path.rglob("*") if path.is_dir() else [path]
        file_stats = [path.lstat() for path in contents if path.is_file()]
        size = sum(stat.st_size for stat in file_stats)
        last_used = max((stat.st_mtime for stat in file_stats), default=0.0)
        return cls(kind, paths, label or {}, size, last_used)

    def remove(self) -> None:
        for path in self.paths:
            if path.is_dir() and not path.is_symlink():
                # Renamed first, as half of an unpacked archive would pass for all of it.
                renamed = path.rename(path.with_name(f".{path.name}.removed"))
                shutil.rmtree(renamed)
            else:
                path.unlink(missing_ok=True)


def cached_items(root: Path) -> Iterator[CachedItem]:
    """Yield every item of the cache at `root`."""
    for recipe in sorted(root.glob(f"{FEATURES_FOLDER}/{_LONG_HASH}/{RECIPE_FILE}")):
        yield CachedItem.measure(FEATURES, [recipe.parent], json.loads(recipe.read_bytes()))

    for kind, pattern in _FOLDER_PATTERNS.items():
        for folder in sorted(root.glob(pattern)):
            names = sorted(path.name for path in folder.glob("[!.]*")) if kind == _ARCHIVE else []
            yield CachedItem.measure(kind, [folder], {"name": ", ".join(names)})
        parent, _, name = pattern.partition("/")
        for folder in root.glob(f"{parent}/.{name}.removed"):
            yield CachedItem.measure("half removed", [folder])

    for kind, pattern in _FILE_PATTERNS.items():
        files = list(root.glob(pattern))
        if files:
            yield CachedItem.measure(kind, files)

    for name in OFFICIAL:
        folder = root / "downloads" / name
        if folder.is_dir():
            yield CachedItem.measure(DOWNLOAD, [folder], {"name": name})


def remove_all_leftovers(root: Path) -> None:
    """Remove the drafts that killed processes left anywhere in the cache."""
    patterns = [f"{FEATURES_FOLDER}/{_LONG_HASH}", f"{FLOW_FOLDER}/??", "pictures/??", *_FOLDER_PATTERNS.values()]
    for pattern in patterns:
        for folder in root.glob(pattern):
            remove_leftovers(folder)


def items_to_prune(items: Sequence[CachedItem], size: float) -> list[CachedItem]:
    """Return the items that must go, the longest unused first, for the rest to fit `size` bytes."""
    excess = sum(item.size for item in items) - size
    to_remove = []
    for item in sorted(items, key=lambda item: item.last_used):
        if excess <= 0:
            break
        to_remove.append(item)
        excess -= item.size
    return to_remove
