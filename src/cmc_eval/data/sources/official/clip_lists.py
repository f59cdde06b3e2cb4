"""What UCF-101 and HMDB-51 share: official lists of clips, matched by name with the files on disk."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.group_names import source_video
from cmc_eval.data.source import Source, labeled_features, listed_split
from cmc_eval.errors import InputError
from cmc_eval.files.listing import VIDEO_SUFFIXES, composed, entries, walk_files
from cmc_eval.files.text import read_text

CONFIGS = ("split1", "split2", "split3")


class Clip(NamedTuple):
    name: str
    label: int


def list_lines(path: Path) -> list[tuple[int, list[str]]]:
    """Return the number and the words of each line that is not blank."""
    return [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def bad_line(path: Path, number: int, expected: str) -> InputError:
    return InputError(f"{path}, line {number}: expected {expected}. Restore the official file.")


def holds_clips(class_names: Sequence[str], lists: Mapping[str, Sequence[Clip]]) -> Callable[[Path], bool]:
    """Return a test for the folder that has the clips: flat, in a folder per class, or in an archive per class."""
    classes = {name.lower() for name in class_names}
    listed_keys = _listed_keys(lists)

    def has_listed_clips(folder: str) -> bool:
        return any(_clip_key(path) in listed_keys for path in walk_files(folder, VIDEO_SUFFIXES))

    def is_in(folder: Path) -> bool:
        for entry in entries(folder):
            name = entry.name.lower()
            if entry.is_dir():
                if name in classes and has_listed_clips(entry.path):
                    return True
            elif _clip_key(entry.name) in listed_keys or name.removesuffix(".rar") in classes:
                return True
        return False

    return is_in


def clip_source(
    facts: DatasetFacts, class_names: Sequence[str], lists: Mapping[str, Sequence[Clip]], folders: Iterable[Path]
) -> Source:
    """Return the clips of each split's list that are in `folders`, and the names of those that are missing."""
    paths = _paths_by_key(folders, _listed_keys(lists))
    splits = {}
    missing = []
    for split, clips in lists.items():
        present = [clip for clip in clips if _clip_key(clip.name) in paths]
        missing += [clip.name for clip in clips if _clip_key(clip.name) not in paths]
        splits[split] = listed_split(
            "video",
            [paths[_clip_key(clip.name)] for clip in present],
            label=[clip.label for clip in present],
            group=[source_video(clip.name, class_names[clip.label]) or clip.name for clip in present],
        )
    return Source(facts, labeled_features(class_names, "video", grouped=True), splits, missing)


def _listed_keys(lists: Mapping[str, Sequence[Clip]]) -> set[str]:
    return {_clip_key(clip.name) for clips in lists.values() for clip in clips}


def _paths_by_key(folders: Iterable[Path], listed_keys: set[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for folder in folders:
        for path in walk_files(folder, VIDEO_SUFFIXES):
            key = _clip_key(path)
            if key not in listed_keys:
                continue
            if key in paths and paths[key] != path:
                raise InputError(f"{paths[key]} and {path} are the same clip. Give a data_dir with one copy.")
            paths[key] = path
    return paths


def _clip_key(path: str) -> str:
    # Copies differ in letter case (HandStandPushups), and some are transcoded to another container.
    name = path.replace("\\", "/").rpartition("/")[2]
    return composed(name.rpartition(".")[0]).lower()
