"""What describes a published dataset, and the steps that their readers share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cmc_eval.data.source import Source
from cmc_eval.data.sources.layouts.fit import Listing
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.errors import InputError, some
from cmc_eval.files.text import read_lines


@dataclass(frozen=True)
class KnownSet:
    title: str
    find: Callable[[Tree], Path | None]  # the set's root folder, if the tree holds it
    read: Callable[[Tree, Path, str], Listing | Source]  # from that folder and a config
    sizes: Sequence[Mapping[str, int]]  # of the splits, in each official edition
    configs: Sequence[str] = ()  # the default first


def marked_by(marker: str, *beside: str) -> Callable[[Tree], Path | None]:
    """Return a `find` for the folder that has the file `marker`, and the files or folders `beside` too."""

    def find(tree: Tree) -> Path | None:
        root = tree.folder_with(marker)
        if root and all((root / name).exists() for name in beside):
            return root
        return None

    return find


def read_fields(path: Path, count: int) -> list[list[str]]:
    """Return the lines of an official list, each cut at its first spaces into `count` parts."""
    rows = [line.split(maxsplit=count - 1) for line in read_lines(path) if not line.startswith("#")]
    for row in rows:
        if len(row) < count:
            raise InputError(f"{path}: expected {count} values in {' '.join(row)!r:.60}. Restore the official file.")
    return rows


def require_files(tree: Tree, paths: Iterable[str]) -> None:
    present = set(tree.files)
    missing = [path for path in paths if path not in present]
    if missing:
        raise InputError(f"The official lists name files that are missing: {some(missing)}. Unpack the dataset again.")
