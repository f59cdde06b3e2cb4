"""All that the cache holds, to list, clear or prune."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cmc_eval.cmc.views.stored_flow import FLOW_FOLDER
from cmc_eval.data.sources.official.catalog import OFFICIAL
from cmc_eval.features.store import FEATURES_FOLDER, RECIPE_FILE
from cmc_eval.files.atomic import remove_leftovers
from cmc_eval.files.ownership import NOTES_FOLDER

FEATURES, FLOW, DOWNLOAD = "features", "optical flow", "download"
_SHORT, _LONG = "[0-9a-f]" * 16, "[0-9a-f]" * 32
# Only names of these forms count, so that clearing a mistaken --cache-dir removes nothing else.
_FOLDERS = {
    "unpacked archive": f"unpacked/{_SHORT}",
    "index of an archive": f"tar_indexes/{_SHORT}",
    "listed split": f"datasets/{_LONG}",
    "loaded table": f"tables/{_SHORT}",
    "unfinished training": f"training/{_LONG}",
}
_FILES = {
    FLOW: f"{FLOW_FOLDER}/??/{_LONG}.npz",
    "pictures of torch datasets": f"pictures/??/{_LONG}.*",
    "digests of files": "file_digests.sqlite",
    "thumbnails that find copies": "copies.sqlite",
    "hashes of written tables and pictures": f"{NOTES_FOLDER}/{_LONG}",
}


@dataclass(frozen=True)
class Kept:
    kind: str
    paths: Sequence[Path]
    label: dict[str, str]
    size: int
    last_used: float  # for all but features, when it was last written

    @classmethod
    def at(cls, kind: str, paths: Sequence[Path], label: dict[str, str] | None = None) -> "Kept":
        files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
        stamps = [file.lstat() for file in files]
        last_used = max((stamp.st_mtime for stamp in stamps), default=0.0)
        return cls(kind, paths, label or {}, sum(stamp.st_size for stamp in stamps), last_used)

    def remove(self) -> None:
        for path in self.paths:
            if path.is_dir() and not path.is_symlink():
                # Renamed first, as half of an unpacked archive would pass for all of it.
                shutil.rmtree(path.rename(path.with_name(f".{path.name}.removed")))
            else:
                path.unlink(missing_ok=True)


def kept_in(root: Path) -> Iterator[Kept]:
    for recipe in sorted(root.glob(f"{FEATURES_FOLDER}/{_LONG}/{RECIPE_FILE}")):
        yield Kept.at(FEATURES, [recipe.parent], json.loads(recipe.read_bytes()))
    for kind, pattern in _FOLDERS.items():
        for folder in sorted(root.glob(pattern)):
            names = sorted(each.name for each in folder.glob("[!.]*")) if kind == "unpacked archive" else ()
            yield Kept.at(kind, [folder], {"name": ", ".join(names)})
        yield from (Kept.at("half removed", [each]) for each in root.glob(pattern.replace("/", "/.") + ".removed"))
    for kind, pattern in _FILES.items():
        if files := list(root.glob(pattern)):
            yield Kept.at(kind, files)
    for name in OFFICIAL:
        if (folder := root / "downloads" / name).is_dir():
            yield Kept.at(DOWNLOAD, [folder], {"name": name})


def remove_all_leftovers(root: Path) -> None:
    """Remove the drafts that killed processes left anywhere in the cache."""
    patterns = [f"{FEATURES_FOLDER}/{_LONG}", f"{FLOW_FOLDER}/??", "pictures/??", *_FOLDERS.values()]
    for pattern in patterns:
        for folder in root.glob(pattern):
            remove_leftovers(folder)


def beyond(kept: Sequence[Kept], size: float) -> list[Kept]:
    """What must go, the longest unused first, for the rest to fit `size` bytes."""
    excess, going = sum(each.size for each in kept) - size, []
    for each in sorted(kept, key=lambda each: each.last_used):
        if excess > 0:
            going.append(each)
            excess -= each.size
    return going
