"""Tells files that are other views of the same pictures, such as their masks, from more pictures."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cmc_eval.data.roles import folder_role
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.errors import InputError
from cmc_eval.files.images import read_channels
from cmc_eval.files.listing import IMAGE_SUFFIXES, composed, suffix

NAME_ENDING = re.compile(r"[_.-](masks?|labels?|seg|segmentation|gt|depth|normals?|image|img|rgb)$")
_COMPANION = re.compile(r"(.+)[_.-](mask|label|seg|segmentation|gt|depth|normals?)\.\w+", re.IGNORECASE)
_SAMPLE = 6
_MOST_VALUES_OF_A_MASK = 32
_MOST_VIEWS = 4  # more folders than this with the same names are classes, such as products from the same sides
_FEWEST_TELLING_NAMES = 8


def companions(tree: Tree) -> dict[str, dict[str, str]]:
    """For each image that has any, its maps in the same folder: 1_mask.png for 1.jpg."""
    found = [match for path in tree.media if path[-6:-4].isalpha() and (match := _COMPANION.fullmatch(path))]
    images = (
        {NAME_ENDING.sub("", path.rpartition(".")[0]): path for path in tree.media if not _COMPANION.fullmatch(path)}
        if found
        else {}
    )
    maps: dict[str, dict[str, str]] = defaultdict(dict)
    for match in found:
        if match[1] in images:
            maps[images[match[1]]][folder_role(match[2]) or "mask"] = match[0]
    return dict(maps) if 4 * len(maps) >= len(images) else {}


def paired_folders(tree: Tree, folders: Sequence[Path], *, known: Collection[Path] = ()) -> list[Path]:
    """Those whose files pair with another's one by one. Folders that only number their files alike do not.

    With `known` folders, which hold images or their maps, the same names are evidence enough.
    """
    by_names = defaultdict(list)
    for folder in folders:
        start = len(str(folder)) + 1
        stems = {
            NAME_ENDING.sub("", composed(path[start:]).rpartition(".")[0].casefold()): path
            for path in tree.under(folder)
        }
        by_names[frozenset(stems)].append((folder, stems))
    for names, alike in by_names.items():
        if len(alike) < 2:
            continue
        own = [folder for folder, _ in alike]
        if known:
            is_paired = any(folder in known for folder in own)
        else:
            some = sorted(names)[:: max(len(names) // _SAMPLE, 1)][:_SAMPLE]
            samples = [[stems[name] for name in some] for _, stems in alike[:_MOST_VIEWS]]
            is_hinted = any(folder_role(folder.name) for folder in own)
            is_paired = len(own) <= _MOST_VIEWS and (_are_particular(names) or _look_paired(samples, is_hinted))
        if is_paired:
            return own
    return []


def _are_particular(names: Collection[str]) -> bool:
    """Unlike 1, 2, 3 or img_a, img_b, which any two folders may share."""
    if len(names) < _FEWEST_TELLING_NAMES:
        return False
    found = [re.fullmatch(r"(.*?)(\d{1,9}|(?<![a-z])[a-z]$)(\D*)", name.rpartition("/")[2]) for name in names]
    numbers = [int(each[2]) if each[2].isdecimal() else ord(each[2]) for each in found if each]
    patterns = {re.sub(r"\d+", "", each[1] + each[3]) for each in found if each}
    return 2 * len(numbers) < len(names) or len(patterns) > 3 or max(numbers) - min(numbers) > 200 * len(names)


def _look_paired(samples: list[list[str]], is_hinted: bool) -> bool:
    """One folder holds photographs and another their maps, or each file resembles its namesake alone."""
    if any(suffix(path) not in IMAGE_SUFFIXES for paths in samples for path in paths):
        return False
    try:
        stored = [[read_channels(path, "image") for path in paths] for paths in samples]
    except InputError:
        return False  # whoever reads the rows names the file
    for first, second in itertools.permutations(stored, 2):
        if any(one.shape[:2] != other.shape[:2] for one, other in zip(first, second, strict=True)):
            continue
        if all(_is_map_of(*pair, is_hinted) for pair in zip(first, second, strict=True)) or _resemble(first, second):
            return True
    return False


def _is_map_of(image: np.ndarray, other: np.ndarray, is_hinted: bool) -> bool:
    is_flat, has_one_channel = len(np.unique(other[..., 0])) <= _MOST_VALUES_OF_A_MASK, other.shape[2] == 1
    if has_one_channel and image.shape[2] >= 3:
        return is_flat or is_hinted or other.dtype != np.uint8
    return is_flat and (has_one_channel or is_hinted) and len(np.unique(image[..., 0])) > _MOST_VALUES_OF_A_MASK


def _resemble(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    greys = (Image.fromarray(each[..., :3].mean(axis=2, dtype=np.float32)) for each in (*first, *second))
    small = np.array([each.resize((16, 16), Image.Resampling.BOX) for each in greys]).reshape(2 * len(first), -1)
    if len(first) < 3 or not np.ptp(small, axis=1).all():
        return False
    likeness = np.corrcoef(small)[: len(first), len(first) :]
    return bool(np.median(likeness.diagonal()) > 0.8 and np.median(likeness[~np.eye(len(first), dtype=bool)]) < 0.5)


def folders_with_maps(tree: Tree) -> dict[Path, list[Path]]:
    """Each folder that holds images/ beside masks/ or the like, and those folders of maps."""
    by_parent: dict[Path, dict[Path, str]] = {}
    for folder in map(Path, set(map(folder_of, tree.files))):
        if role := folder_role(folder.name):
            by_parent.setdefault(folder.parent, {})[folder] = role
    return {
        parent: maps
        for parent, roles in sorted(by_parent.items())
        if "image" in roles.values() and (maps := [folder for folder, role in roles.items() if role != "image"])
    }
