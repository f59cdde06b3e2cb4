"""NYU-Depth-V2's 1,449 labelled frames, from the official MATLAB files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import h5py
import numpy as np
from PIL import Image

from cmc_eval.data.facts import DatasetFacts, Intrinsics
from cmc_eval.data.source import Row, Source, SourceSplit
from cmc_eval.data.sources.official.matlab import matlab_variables
from cmc_eval.data.sources.official.raw_files import DatasetPart, RawFiles, holds
from cmc_eval.errors import explained
from cmc_eval.files.download import Remote
from cmc_eval.files.images import encode_image
from cmc_eval.files.maps import encode_map

CONFIGS = (
    "13classes",
    "40classes",
    "894classes",
    "raw_depth",
)  # the last has 40 classes, and depth that is not in-painted
DEFAULT_CONFIG = "40classes"
FRAMES = Remote(
    "https://horatio.cs.nyu.edu/mit/silberman/nyu_depth_v2/nyu_depth_v2_labeled.mat",
    "2d724b0c0ab358aa1ce5df855e5bd14a2279ab7202efe22f32a30d612dcb86aa",
    2_972_037_809,
)
SPLITS = Remote(
    "https://horatio.cs.nyu.edu/mit/silberman/indoor_seg_sup/splits.mat",
    "6e081404491a8bfba2f066beaa9713ef6046f9007aa5f799f2a350506a580cee",
)
MAP_TO_40 = Remote(
    "https://raw.githubusercontent.com/ankurhanda/nyuv2-meta-data/master/classMapping40.mat",
    "ff177194cce9a2163517f1e1e6f1c64c50987162f542dedddc04bbf6ebe6d851",
)
MAP_TO_13 = Remote(
    "https://raw.githubusercontent.com/ankurhanda/nyuv2-meta-data/master/class13Mapping.mat",
    "4e79ab24c345896c19abc62476b2c3520f3e2db00f71f868c5027208af48a3de",
)
RGB_CAMERA = Intrinsics(fx=518.8579, fy=519.4696, cx=325.5824, cy=253.7362, width=640, height=480)
_RAW_CLASSES = 894


def source(raw: RawFiles, config: str) -> Source:
    names, class_of_raw = _classes(raw, config)
    ignore_index = 255 if len(names) < 255 else 65535
    lookup = np.array([ignore_index, *(class_of_raw - 1)], np.uint16)  # raw label 0 is unlabelled
    with matlab_variables(_find(raw, SPLITS)) as stored:
        numbers = {split: [int(number) - 1 for number in stored[f"{split}Ndxs"]] for split in ("train", "test")}
    frames = _find(raw, FRAMES)
    depths = "rawDepths" if config == "raw_depth" else "depths"
    with _opened(frames, depths) as file:
        count = len(file["images"])
    splits = {}
    missing = []
    for split, listed in numbers.items():
        present = [number for number in listed if 0 <= number < count]
        missing += [f"frame {number + 1}" for number in listed if not 0 <= number < count]
        rows = partial(_rows, frames, present, lookup, depths)
        settings = (present, lookup.tolist(), depths)
        splits[split] = SourceSplit(len(present), rows, files=lambda: [frames], settings=settings)
    facts = DatasetFacts(
        "nyu_depth_v2",
        config,
        class_names=tuple(names),
        ignore_index=ignore_index,
        depth_scale=1.0,
        intrinsics=RGB_CAMERA,
        official_sizes=(("train", 795), ("test", 654)),
    )
    features = datasets.Features({column: datasets.Image() for column in ("image", "mask", "depth")})
    return Source(facts, features, splits, missing)


def _find(raw: RawFiles, remote: Remote) -> Path:
    part = DatasetPart(remote.name, holds(remote.name), "nyu", remote, may_lie_beside=remote is not FRAMES)
    return raw.find(part) / remote.name


def _classes(raw: RawFiles, config: str) -> tuple[list[str], np.ndarray]:
    """Return the class names, and the one-based class of each of the raw labels 1 to 894."""
    with matlab_variables(_find(raw, MAP_TO_40)) as stored:
        if config == "894classes":
            return [str(name) for name in stored["allClassName"].reshape(_RAW_CLASSES)], np.arange(1, _RAW_CLASSES + 1)
        names = stored["className"].reshape(40)
        classes = stored["mapClass"].reshape(_RAW_CLASSES).astype(int)
    if config == "13classes":
        with matlab_variables(_find(raw, MAP_TO_13)) as stored:  # it maps the 40 classes, not the raw labels
            mapping = stored["classMapping13"]
            names = mapping["classNames"].reshape(13)
            classes = mapping["labels13"].reshape(40).astype(int)[classes - 1]
    return [str(name) for name in names], classes


@contextmanager
def _opened(path: Path, depths: str) -> Iterator[h5py.File]:
    naming_the_file = explained(f"{path} is truncated or is not the official file", "Get it again.")
    with naming_the_file, h5py.File(path, "r", locking=False) as file:  # locks fail on many network file systems
        count, channels, *size = file["images"].shape
        if channels != 3 or not file[depths].shape == file["labels"].shape == (count, *size):
            raise ValueError("its arrays do not have the official shapes")
        yield file


def _rows(path: Path, numbers: list[int], lookup: np.ndarray, depths: str) -> Iterator[Row]:
    with _opened(path, depths) as file:
        for number in numbers:
            # MATLAB is column-major, so h5py sees every frame transposed.
            image, labels, depth = (file[name][number].T for name in ("images", "labels", depths))
            yield {
                "image": {"bytes": encode_image(Image.fromarray(image)), "path": f"{number + 1:04d}.png"},
                "mask": {"bytes": encode_map(lookup[labels]), "path": f"{number + 1:04d}_mask.png"},
                "depth": {"bytes": encode_map(depth.astype(np.float32)), "path": f"{number + 1:04d}_depth.tiff"},
            }
