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
    """The number and the words of each line that is not blank."""
    return [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def bad_line(path: Path, number: int, expected: str) -> InputError:
    return InputError(f"{path}, line {number}: expected {expected}. Restore the official file.")


def holds_clips(class_names: Sequence[str], lists: Mapping[str, Sequence[Clip]]) -> Callable[[Path], bool]:
    """Tells the folder that has the clips: flat, in a folder per class, or in an archive per class."""
    classes = {name.lower() for name in class_names}
    clips = {_key(clip.name) for split in lists.values() for clip in split}

    def has_clips(path: str) -> bool:
        return any(_key(file) in clips for file in walk_files(path, VIDEO_SUFFIXES))

    def is_in(folder: Path) -> bool:
        return any(
            (entry.name.lower() in classes and has_clips(entry.path))
            if entry.is_dir()
            else (_key(entry.name) in clips or entry.name.lower().removesuffix(".rar") in classes)
            for entry in entries(folder)
        )

    return is_in


def clip_source(
    facts: DatasetFacts, class_names: Sequence[str], lists: Mapping[str, Sequence[Clip]], folders: Iterable[Path]
) -> Source:
    on_disk: dict[str, str] = {}
    wanted = {_key(clip.name) for split in lists.values() for clip in split}
    for path in (path for folder in folders for path in walk_files(folder, VIDEO_SUFFIXES)):
        if _key(path) in wanted and on_disk.setdefault(_key(path), path) != path:
            raise InputError(f"{on_disk[_key(path)]} and {path} are the same clip. Give a data_dir with one copy.")
    splits = {}
    for split, listed in lists.items():
        present = [clip for clip in listed if _key(clip.name) in on_disk]
        splits[split] = listed_split(
            "video",
            [on_disk[_key(clip.name)] for clip in present],
            label=[clip.label for clip in present],
            group=[source_video(clip.name, class_names[clip.label]) or clip.name for clip in present],
        )
    missing = [clip.name for split in lists.values() for clip in split if _key(clip.name) not in on_disk]
    return Source(facts, labeled_features(class_names, "video", grouped=True), splits, missing)


def _key(path: str) -> str:
    # Copies differ in letter case (HandStandPushups), and some are transcoded to another container.
    return composed(path.replace("\\", "/").rpartition("/")[2].rpartition(".")[0]).lower()
