"""HMDB-51, from the official lists and clips."""

from pathlib import Path

from huggingface_hub import hf_hub_url

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import Source
from cmc_eval.data.sources.official import clip_lists
from cmc_eval.data.sources.official.clip_lists import Clip, bad_line, clip_source, holds_clips, list_lines
from cmc_eval.data.sources.official.raw_files import DatasetPart, RawFiles, holds
from cmc_eval.errors import InputError
from cmc_eval.files.archives import list_archives, unpacked
from cmc_eval.files.download import Remote
from cmc_eval.files.listing import list_files

CONFIGS = clip_lists.CONFIGS
DEFAULT_CONFIG = "split1"
LISTS = Remote(
    hf_hub_url("Serrelab/hmdb51", "test_train_splits.rar", repo_type="dataset"),
    "229c94f845720d01eb3946d39f39292ea962d50a18136484aa47c1eba251d2b7",
)
VIDEOS = Remote(
    hf_hub_url("Serrelab/hmdb51", "hmdb51_org.rar", repo_type="dataset"),
    "9e714a0d8b76104d76e932764a7ca636f929fff66279cda3f2e326fa912a328e",
)
_SPLIT_OF_TAG = {"1": "train", "2": "test", "0": None}
_CLASSES = 51


def source(raw: RawFiles, config: str) -> Source:
    ending = f"_test_{config}.txt"
    first_list = holds(f"brush_hair{ending}")
    folder = raw.find(
        DatasetPart("testTrainMulti_7030_splits/", first_list, "train.*splits|hmdb", LISTS, may_lie_beside=True)
    )
    names = sorted(file.name.removesuffix(ending) for file in list_files(folder) if file.name.endswith(ending))
    if len(names) != _CLASSES:  # with one missing, every later label would be wrong
        raise InputError(f"{folder} has {len(names)} lists named *{ending}, not {_CLASSES}. Restore the official ones.")
    lists: dict[str, list[Clip]] = {"train": [], "test": []}
    for label, name in enumerate(names):
        for clip, split in _clips_with_splits(folder / f"{name}{ending}"):
            lists[split].append(Clip(clip, label))

    videos = raw.find(DatasetPart("HMDB-51 clips", holds_clips(names, lists), "hmdb", VIDEOS))
    clip_folders = [videos]
    for archive in list_archives(videos):
        is_unpacked = (videos / archive.stem).is_dir()
        if archive.stem in names and not is_unpacked:
            clip_folders.append(unpacked(archive, raw.cache_dir))
    facts = DatasetFacts("hmdb51", config, official_sizes=(("train", 3_570), ("test", 1_530)))
    return clip_source(facts, names, lists, clip_folders)


def _clips_with_splits(path: Path) -> list[tuple[str, str]]:
    """Return the name and the split of each clip that a class's list puts in one."""
    clips = []
    for number, words in list_lines(path):
        if len(words) != 2 or words[1] not in _SPLIT_OF_TAG:
            raise bad_line(path, number, "a clip's name, then 0, 1 or 2")
        name, tag = words
        if split := _SPLIT_OF_TAG[tag]:
            clips.append((name, split))
    return clips
