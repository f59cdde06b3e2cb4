"""UCF-101, from the official lists and clips."""

from pathlib import Path

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import Source
from cmc_eval.data.sources.official import clip_lists
from cmc_eval.data.sources.official.clip_lists import Clip, bad_line, clip_source, holds_clips, list_lines
from cmc_eval.data.sources.official.raw_files import DatasetPart, RawFiles, holds
from cmc_eval.errors import InputError
from cmc_eval.files.download import Remote

CONFIGS = clip_lists.CONFIGS
DEFAULT_CONFIG = "split1"
LISTS = Remote(
    "https://www.crcv.ucf.edu/data/UCF101/UCF101TrainTestSplits-RecognitionTask.zip",
    "5c0d1a53b8ed364a2ac830a73f405e51bece7d98ce1254fd19ed4a36b224bd27",
    has_broken_chain=True,
)
# Unlike the official RAR, this copy has a published checksum and needs no other tool.
VIDEOS = Remote(
    "https://storage.googleapis.com/thumos14_files/UCF101_videos.zip",
    "dabf56f573cd19c79e096563529fec8126a2a34e18e10c72eb621dd687532b0d",
)
_SIZES = {"split1": (9_537, 3_783), "split2": (9_586, 3_734), "split3": (9_624, 3_696)}
_CLASSES = 101


def source(raw: RawFiles, config: str) -> Source:
    folder = raw.find(
        DatasetPart("ucfTrainTestlist/classInd.txt", holds("classInd.txt"), "ucf", LISTS, may_lie_beside=True)
    )
    names = _class_names(folder / "classInd.txt")
    lists = {split: _clips(folder / f"{split}list0{config[-1]}.txt", names) for split in ("train", "test")}
    videos = raw.find(DatasetPart("UCF-101 clips", holds_clips(names, lists), "ucf", VIDEOS))
    facts = DatasetFacts("ucf101", config, official_sizes=tuple(zip(lists, _SIZES[config], strict=True)))
    return clip_source(facts, names, lists, [videos])


def _class_names(path: Path) -> list[str]:
    """Return the names in the file's order, which is not Python's sorted order."""
    lines = list_lines(path)
    for index, (number, words) in enumerate(lines, 1):
        if len(words) != 2 or words[0] != str(index):
            raise bad_line(path, number, f"{index} and a class name")
    names = [words[1] for _, words in lines]
    if len(set(names)) != _CLASSES or len(names) != _CLASSES:
        raise InputError(f"{path} names {len(set(names))} classes, not {_CLASSES}. Restore the official file.")
    return names


def _clips(path: Path, names: list[str]) -> list[Clip]:
    labels = {name.lower(): label for label, name in enumerate(names)}
    clips = []
    for number, (clip, *rest) in list_lines(path):
        label = labels.get(clip.partition("/")[0].lower())
        if label is None or rest not in ([], [str(label + 1)]):  # test lines have no number
            raise bad_line(path, number, "Class/clip.avi, then that class's number in classInd.txt or nothing")
        clips.append(Clip(clip, label))
    return clips
