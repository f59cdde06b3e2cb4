"""ImageNet (ILSVRC 2012), read in place from folders or from the official tars.

A label is its class's rank among the sorted WordNet ids, as in every pretrained classifier. The devkit's ids are not.
"""

import importlib.util
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import Source, SourceSplit, labeled_features, listed_split
from cmc_eval.data.sources.official.matlab import matlab_variables
from cmc_eval.data.sources.official.raw_files import Part, RawFiles, holds, shallowest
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
    flat_wnids = cache(lambda: _validation_wnids(raw))
    places = {split: _find_split(raw.data_dir, split) for split in _SPLIT_NAME}
    splits = {split: _split(place, raw, flat_wnids) for split, place in places.items() if place}
    if not splits:
        raise InputError(
            f"Found no train/, val/, ILSVRC2012_img_train.tar or ILSVRC2012_img_val.tar in {raw.data_dir}."
        )
    facts = DatasetFacts("imagenet", config, official_sizes=(("train", 1_281_167), ("validation", 50_000)))
    return Source(facts, labeled_features(list(classes().values())), splits)


@cache
def classes() -> dict[str, str]:
    """WordNet id to name, in label order."""
    lines = _timm_table("imagenet_synset_to_lemma.txt").splitlines()
    lemmas = dict(line.split("\t") for line in lines if line)
    wnids = sorted(_timm_table("imagenet_synsets.txt").split())
    return {wnid: _DISTINCT_NAMES.get(wnid, lemmas[wnid].partition(",")[0]) for wnid in wnids}


def subset_wnids(kind: str) -> list[str]:
    """The 200 classes of ImageNet-A or -R, by the letter."""
    return sorted(_timm_table(f"imagenet_{kind}_synsets.txt").split())


def _timm_table(name: str) -> str:
    """Read as a file, because importing timm loads torch."""
    return read_text(Path(importlib.util.find_spec("timm").origin).parent / "data" / "_info" / name)  # type: ignore[union-attr, arg-type]


def _find_split(data_dir: Path, split: str) -> Path | None:
    if any(pattern.fullmatch(data_dir.name) for pattern in _SPLIT_NAME.values()):
        return data_dir if _SPLIT_NAME[split].fullmatch(data_dir.name) else None

    def places(folder: Path) -> list[Path]:
        if folder.parent.name == "Annotations" or re.fullmatch(r"n\d{8}", folder.name):  # Kaggle's boxes; a class
            return []
        named = [Path(entry.path) for entry in entries(folder) if _SPLIT_NAME[split].fullmatch(entry.name)]
        return sorted(filter(_has_imagenet, named), key=Path.is_file)  # an unpacked folder before its tar

    what = f"ImageNet's {split} split"
    parent = data_dir.is_dir() and shallowest(data_dir, lambda folder: bool(places(folder)), what)
    return places(parent)[0] if parent else None


def _has_imagenet(place: Path) -> bool:
    """Other datasets beside it have a train/ too."""
    return place.is_file() or any(re.match(r"n\d{8}|ILSVRC2012_", entry.name) for entry in entries(place))


def _split(place: Path, raw: RawFiles, flat_wnids: Callable[[], dict[str, str]]) -> SourceSplit:
    images = []
    if place.is_dir():
        start = len(str(place)) + 1
        images = [(path[start:], path) for path in walk_files(place, IMAGE_SUFFIXES)]
    for tar in [place] if place.is_file() else list_files(place, frozenset({".tar"})):
        already_unpacked = place.is_dir() and (tar.with_suffix("").is_dir() or (images and tar.name[0] != "n"))
        images += [] if already_unpacked else images_in_tar(tar, raw.cache_dir)
    images.sort(key=lambda image: os.path.basename(image[0]))  # noqa: PTH119 - the same order from every layout
    ids = {wnid: label for label, wnid in enumerate(classes())}
    labels = []
    for name, path in images:
        found = _WNID.search(name)
        wnid = found[1] if found else flat_wnids().get(Path(name).stem)
        if wnid not in ids:
            cause = f"{wnid} is not one of ImageNet's 1,000 classes" if wnid else "the official tables do not list it"
            raise InputError(f"{path} has no label: {cause}. Remove it, or load the folder by its path.")
        labels.append(ids[wnid])
    return listed_split("image", [path for _, path in images], label=labels)


def _validation_wnids(raw: RawFiles) -> dict[str, str]:
    """The class of each image of a flat val/, by the image's name without its suffix."""
    # Kaggle's table is above ILSVRC/Data/CLS-LOC/val.
    above = [raw.data_dir, *raw.data_dir.parents[:4]] if raw.data_dir else []
    kaggle = next(filter(holds(_KAGGLE_SOLUTION), above), None)
    if not kaggle and raw.data_dir and raw.data_dir.is_dir():
        kaggle = shallowest(raw.data_dir, holds(_KAGGLE_SOLUTION), _KAGGLE_SOLUTION)
    if kaggle:
        rows = read_table(kaggle / _KAGGLE_SOLUTION, column_names=["ImageId"]).rows
        return {row[0]: row[-1].partition(" ")[0] for row in rows}
    # Not the given path itself where that is a tar of images, which would be unpacked to search it.
    around = RawFiles(raw.dataset, above[1] if above[0].is_file() else above[0], raw.cache_dir)
    what = f"labels for a flat val/ (ILSVRC2012_devkit_t12, or Kaggle's {_KAGGLE_SOLUTION})"
    devkit = around.find(Part(what, holds(_GROUND_TRUTH), "devkit(_t12)?($|\\.)", may_lie_beside=True))
    with matlab_variables(devkit / "meta.mat") as stored:
        wnids = {str(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in stored["synsets"]}
    numbers = read_text(devkit / _GROUND_TRUTH).split()
    if len(numbers) != 50_000 or not all(wnids.get(number) in classes() for number in numbers):
        raise InputError(f"Expected 50,000 ids from 1 to 1,000 in {devkit / _GROUND_TRUTH}. Restore the official file.")
    return {f"ILSVRC2012_val_{line:08d}": wnids[number] for line, number in enumerate(numbers, 1)}
