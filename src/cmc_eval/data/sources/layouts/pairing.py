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
_COUNTED_NAME = re.compile(r"(.*?)(\d{1,9}|(?<![a-z])[a-z]$)(\D*)")  # around a number, or a last single letter
_SAMPLE = 6
_MOST_VALUES_OF_A_MASK = 32
_MOST_VIEWS = 4  # more folders than this with the same names are classes, such as products from the same sides
_FEWEST_TELLING_NAMES = 8


def companions(tree: Tree) -> dict[str, dict[str, str]]:
    """Return, for each image that has any, its maps in the same folder by column: 1_mask.png for 1.jpg."""
    matches = []
    for path in tree.media:
        # A look at the letters before the suffix spares most paths the slower pattern.
        if path[-6:-4].isalpha() and (match := _COMPANION.fullmatch(path)):
            matches.append(match)
    if not matches:
        return {}
    images = {}
    for path in tree.media:
        if not _COMPANION.fullmatch(path):
            images[NAME_ENDING.sub("", path.rpartition(".")[0])] = path
    maps: dict[str, dict[str, str]] = defaultdict(dict)
    for match in matches:
        stem, ending = match.groups()
        if stem in images:
            maps[images[stem]][folder_role(ending) or "mask"] = match.string
    return dict(maps) if 4 * len(maps) >= len(images) else {}


def folders_with_maps(tree: Tree) -> dict[Path, list[Path]]:
    """Return each folder that holds images/ beside masks/ or the like, with those folders of maps."""
    roles_by_parent: dict[Path, dict[Path, str]] = defaultdict(dict)
    for folder in map(Path, set(map(folder_of, tree.files))):
        if role := folder_role(folder.name):
            roles_by_parent[folder.parent][folder] = role
    map_folders = {}
    for parent, roles in sorted(roles_by_parent.items()):
        folders = [folder for folder, role in roles.items() if role != "image"]
        if folders and "image" in roles.values():
            map_folders[parent] = folders
    return map_folders


def paired_folders(tree: Tree, folders: Sequence[Path], *, known: Collection[Path] = ()) -> list[Path]:
    """Return the folders whose files pair with another's one by one. Those that only number their files alike do not.

    With `known` folders, which hold images or their maps, the same names are evidence enough.
    """
    files = {folder: _files_by_name(tree, folder) for folder in folders}
    folders_by_names = defaultdict(list)
    for folder in folders:
        folders_by_names[frozenset(files[folder])].append(folder)
    for names, alike in folders_by_names.items():
        if len(alike) < 2:
            continue
        if known:
            if any(folder in known for folder in alike):
                return alike
        elif len(alike) <= _MOST_VIEWS and (_are_particular(names) or _contents_pair_up(alike, files)):
            return alike
    return []


def _files_by_name(tree: Tree, folder: Path) -> dict[str, str]:
    """Return a folder's files by the name that they would share with a partner: cat for Cat_mask.png."""
    start = len(str(folder)) + 1
    files = {}
    for path in tree.under(folder):
        stem = composed(path[start:]).rpartition(".")[0].casefold()
        files[NAME_ENDING.sub("", stem)] = path
    return files


def _are_particular(names: Collection[str]) -> bool:
    """Return whether the names are unlike 1, 2, 3 or img_a, img_b, which any two folders may share."""
    if len(names) < _FEWEST_TELLING_NAMES:
        return False
    counters = []
    patterns = set()
    for name in names:
        if match := _COUNTED_NAME.fullmatch(name.rpartition("/")[2]):
            before, counter, after = match.groups()
            counters.append(int(counter) if counter.isdecimal() else ord(counter))
            patterns.add(re.sub(r"\d+", "", before + after))
    if 2 * len(counters) < len(names) or len(patterns) > 3:
        return True
    return max(counters) - min(counters) > 200 * len(names)


def _contents_pair_up(folders: list[Path], files: dict[Path, dict[str, str]]) -> bool:
    """Return whether, in a sample, one folder holds another's maps, or each file resembles its namesake alone."""
    names = sorted(files[folders[0]])
    sampled_names = names[:: max(len(names) // _SAMPLE, 1)][:_SAMPLE]
    samples = []
    for folder in folders:
        paths = [files[folder][name] for name in sampled_names]
        if any(suffix(path) not in IMAGE_SUFFIXES for path in paths):
            return False
        try:
            samples.append([read_channels(path, "image") for path in paths])
        except InputError:
            return False  # whoever reads the rows names the file

    is_hinted = any(folder_role(folder.name) for folder in folders)
    for images, others in itertools.permutations(samples, 2):
        pairs = list(zip(images, others, strict=True))
        if any(image.shape[:2] != other.shape[:2] for image, other in pairs):
            continue
        if all(_is_map_of(image, other, is_hinted) for image, other in pairs) or _resemble(images, others):
            return True
    return False


def _is_map_of(image: np.ndarray, other: np.ndarray, is_hinted: bool) -> bool:
    """Return whether `other` looks like a mask or a depth map of `image`. `is_hinted` is by the folders' names."""
    has_one_channel = other.shape[2] == 1
    if has_one_channel and image.shape[2] >= 3:
        return _has_few_values(other) or is_hinted or other.dtype != np.uint8
    return _has_few_values(other) and (has_one_channel or is_hinted) and not _has_few_values(image)


def _has_few_values(pixels: np.ndarray) -> bool:
    return len(np.unique(pixels[..., 0])) <= _MOST_VALUES_OF_A_MASK


def _resemble(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    """Return whether each picture is like the one in its place in the other list, and unlike the rest."""
    count = len(first)
    if count < 3:
        return False
    thumbnails = np.array([_grey_thumbnail(pixels) for pixels in (*first, *second)])
    if not np.ptp(thumbnails, axis=1).all():  # a blank picture has no correlation
        return False
    correlations = np.corrcoef(thumbnails)[:count, count:]
    is_namesake = np.eye(count, dtype=bool)
    return bool(np.median(correlations[is_namesake]) > 0.8 and np.median(correlations[~is_namesake]) < 0.5)


def _grey_thumbnail(pixels: np.ndarray) -> np.ndarray:
    grey = Image.fromarray(pixels[..., :3].mean(axis=2, dtype=np.float32))
    return np.asarray(grey.resize((16, 16), Image.Resampling.BOX)).ravel()
