"""ImageNet (ILSVRC 2012), read in place from folders or from the official tars.

A label is its class's rank among the sorted WordNet ids, as in every pretrained classifier. The devkit's ids are not.
"""

import importlib.util
import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import CacheDir, Source, SourceSplit, labeled_features, listed_split
from cmc_eval.data.sources.official.matlab import matlab_variables
from cmc_eval.data.sources.official.raw_files import DatasetPart, RawFiles, holds, shallowest
from cmc_eval.data.sources.official.tar_index import images_in_tar
from cmc_eval.errors import InputError
from cmc_eval.files.listing import IMAGE_SUFFIXES, entries, list_files, walk_files
from cmc_eval.files.tables import read_table
from cmc_eval.files.text import read_text

CONFIGS = ("ilsvrc2012",)
DEFAULT_CONFIG = "ilsvrc2012"
_SPLIT_NAME = {
    "train": re.compile(r"(ilsvrc2012_img_)?train(ing)?(\.tar)?", re.IGNORECASE),
    "validation": re.compile(r"(ilsvrc2012_img_)?val(id|idation)?(\.tar)?", re.IGNORECASE),
}
_WNID = re.compile(r"(?:^|[/\\])(n\d{8})(?=[/\\_])")
_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_KAGGLE_SOLUTION = "LOC_val_solution.csv"
# Two pairs of classes have the same first name.
_DISTINCT_NAMES = {"n02012849": "crane bird", "n03126707": "construction crane", "n03710721": "tank suit"}


def source(raw: RawFiles, config: str) -> Source:
    if raw.data_dir is None:
        raise InputError(
            "ImageNet's terms do not allow a download without an account. Get it from image-net.org or Kaggle, "
            "and pass its folder as data_dir (--data-dir)."
        )
    flat_wnids = cache(partial(_validation_wnids, raw.data_dir, raw.cache_dir))  # read only if a flat val/ needs it
    locations = {split: _find_split(raw.data_dir, split) for split in _SPLIT_NAME}
    splits = {split: _read_split(path, raw.cache_dir, flat_wnids) for split, path in locations.items() if path}
    if not splits:
        raise InputError(
            f"Found no train/, val/, ILSVRC2012_img_train.tar or ILSVRC2012_img_val.tar in {raw.data_dir}."
        )
    facts = DatasetFacts("imagenet", config, official_sizes=(("train", 1_281_167), ("validation", 50_000)))
    return Source(facts, labeled_features(list(classes().values())), splits)


@cache
def classes() -> dict[str, str]:
    """Return each class's name by its WordNet id, in the order of the labels."""
    lines = _timm_table("imagenet_synset_to_lemma.txt").splitlines()
    lemmas = dict(line.split("\t") for line in lines if line)
    wnids = sorted(_timm_table("imagenet_synsets.txt").split())
    return {wnid: _DISTINCT_NAMES.get(wnid, lemmas[wnid].partition(",")[0]) for wnid in wnids}


def subset_wnids(kind: str) -> list[str]:
    """Return the 200 classes of ImageNet-A or -R, whose letter is `kind`."""
    return sorted(_timm_table(f"imagenet_{kind}_synsets.txt").split())


def _timm_table(name: str) -> str:
    """Return one of timm's tables. It is read as a file, because importing timm loads torch."""
    timm = importlib.util.find_spec("timm")
    assert timm is not None and timm.origin is not None
    return read_text(Path(timm.origin).parent / "data" / "_info" / name)


def _find_split(data_dir: Path, split: str) -> Path | None:
    """Return the split's folder or tar, if `data_dir` is it or holds it."""
    if any(pattern.fullmatch(data_dir.name) for pattern in _SPLIT_NAME.values()):
        return data_dir if _SPLIT_NAME[split].fullmatch(data_dir.name) else None
    if not data_dir.is_dir():
        return None
    parent = shallowest(data_dir, lambda folder: bool(_copies_of_split(folder, split)), f"ImageNet's {split} split")
    return _copies_of_split(parent, split)[0] if parent else None


def _copies_of_split(folder: Path, split: str) -> list[Path]:
    """Return what is named like the split, directly in `folder`: an unpacked folder before its tar."""
    if folder.parent.name == "Annotations" or re.fullmatch(r"n\d{8}", folder.name):  # Kaggle's boxes; a class
        return []
    named = [Path(entry.path) for entry in entries(folder) if _SPLIT_NAME[split].fullmatch(entry.name)]
    return sorted(filter(_has_imagenet, named), key=Path.is_file)


def _has_imagenet(location: Path) -> bool:
    """Other datasets beside it have a train/ too."""
    return location.is_file() or any(re.match(r"n\d{8}|ILSVRC2012_", entry.name) for entry in entries(location))


def _read_split(location: Path, cache_dir: CacheDir, flat_wnids: Callable[[], dict[str, str]]) -> SourceSplit:
    images = _list_images(location, cache_dir)
    images.sort(key=lambda image: os.path.basename(image[0]))  # noqa: PTH119 - the same order from every layout
    label_of_wnid = {wnid: label for label, wnid in enumerate(classes())}
    labels = []
    for name, path in images:
        match = _WNID.search(name)
        wnid = match[1] if match else flat_wnids().get(Path(name).stem)
        if wnid not in label_of_wnid:
            cause = f"{wnid} is not one of ImageNet's 1,000 classes" if wnid else "the official tables do not list it"
            raise InputError(f"{path} has no label: {cause}. Remove it, or load the folder by its path.")
        labels.append(label_of_wnid[wnid])
    return listed_split("image", [path for _, path in images], label=labels)


def _list_images(location: Path, cache_dir: CacheDir) -> list[tuple[str, str]]:
    """Return each image's name within the split, and a path that reads it. A folder may still hold tars."""
    if location.is_file():
        return images_in_tar(location, cache_dir)
    start = len(str(location)) + 1
    images = [(path[start:], path) for path in walk_files(location, IMAGE_SUFFIXES)]
    for tar in list_files(location, frozenset({".tar"})):
        is_one_class = tar.name.startswith("n")
        is_unpacked = tar.with_suffix("").is_dir() or (bool(images) and not is_one_class)
        if not is_unpacked:
            images += images_in_tar(tar, cache_dir)
    return images


def _validation_wnids(data_dir: Path, cache_dir: CacheDir) -> dict[str, str]:
    """Return the class of each image of a flat val/, by the image's name without its suffix."""
    kaggle_folder = _find_kaggle_solution(data_dir)
    if kaggle_folder is None:
        return _wnids_from_devkit(data_dir, cache_dir)
    rows = read_table(kaggle_folder / _KAGGLE_SOLUTION, column_names=["ImageId"]).rows
    return {row[0]: row[-1].partition(" ")[0] for row in rows}


def _find_kaggle_solution(data_dir: Path) -> Path | None:
    """Return the folder of Kaggle's table, which is above ILSVRC/Data/CLS-LOC/val."""
    for folder in [data_dir, *data_dir.parents[:4]]:
        if (folder / _KAGGLE_SOLUTION).exists():
            return folder
    return shallowest(data_dir, holds(_KAGGLE_SOLUTION), _KAGGLE_SOLUTION) if data_dir.is_dir() else None


def _wnids_from_devkit(data_dir: Path, cache_dir: CacheDir) -> dict[str, str]:
    # Not the given path itself where that is a tar of images, which would be unpacked to search it.
    raw = RawFiles("imagenet", data_dir.parent if data_dir.is_file() else data_dir, cache_dir)
    description = f"labels for a flat val/ (ILSVRC2012_devkit_t12, or Kaggle's {_KAGGLE_SOLUTION})"
    devkit = raw.find(DatasetPart(description, holds(_GROUND_TRUTH), r"devkit(_t12)?($|\.)", may_lie_beside=True))
    with matlab_variables(devkit / "meta.mat") as stored:
        wnids = {str(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in stored["synsets"]}
    numbers = read_text(devkit / _GROUND_TRUTH).split()
    if len(numbers) != 50_000 or not all(wnids.get(number) in classes() for number in numbers):
        raise InputError(f"Expected 50,000 ids from 1 to 1,000 in {devkit / _GROUND_TRUTH}. Restore the official file.")
    return {f"ILSVRC2012_val_{line:08d}": wnids[number] for line, number in enumerate(numbers, 1)}
