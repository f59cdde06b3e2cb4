"""torch and torchvision datasets as `datasets` ones. Pictures that are not files already are kept in the cache."""

import copy
import os
import sys
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import xxhash
from PIL import Image
from tqdm.auto import tqdm

from cmc_eval.data.facts import DatasetFacts, attach_facts, describe
from cmc_eval.data.roles import is_usual_name
from cmc_eval.data.source import CacheDir, Row
from cmc_eval.data.sources.transforms import TransformedRows, is_applied, transform_to_apply
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.cells import file_cell
from cmc_eval.files.images import encode_image, encode_map, read_depth, read_image, read_mask
from cmc_eval.files.normals import encode_normals, read_normals


def is_torch_dataset(value: object) -> bool:
    torch = sys.modules.get("torch")  # whoever made one has imported it
    is_ours = isinstance(value, datasets.Dataset | datasets.IterableDataset)
    return torch is not None and isinstance(value, torch.utils.data.Dataset) and not is_ours


def as_rows(split: Any, name: str, transform: str | None, cache_dir: CacheDir) -> Any:
    """A split of either library as a `datasets` one, with its own transform applied or dropped as `transform` says."""
    if is_torch_dataset(split):
        return from_torch(split, cache_dir, transform)
    if isinstance(split, datasets.Dataset) and split.format["type"] == "custom":
        if is_applied("from with_transform", transform, f"the {name} split"):
            rows = from_torch(TransformedRows(split), cache_dir)
            attach_facts({name: rows}, describe({name: split}))
            return rows
        return split.with_format(None)
    return split


def from_torch(dataset: Any, cache_dir: CacheDir = None, transform: str | None = None) -> datasets.Dataset:
    """Items are (image, target) pairs, dicts or images alone."""
    import torch

    if not hasattr(dataset, "__len__") or not len(dataset):
        raise InputError(
            f"dataset: expected a {type(dataset).__name__} with a length above 0, whose items have numbers."
        )
    plain, folder = _with_own_transforms(dataset, transform), cache_root(cache_dir).absolute() / "pictures"
    rows = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # so that a random transform gives every run the same images
        for number in tqdm(range(len(plain)), f"Reading {type(dataset).__name__}", unit="item", delay=2, leave=False):
            try:
                fields = _fields(plain[number])
                rows.append({name: _stored(name, value, folder) for name, value in fields.items()})
            except InputError as error:
                raise InputError(f"Item {number} of the {type(dataset).__name__}: {error}") from error
            # The file's name may tell its patient, and a picture in the cache has another.
            if file := _file_of(plain, number) or getattr(fields.get("image"), "filename", None):
                rows[-1].setdefault("file_name", os.fspath(file))
    _name_vectors(rows)
    split = datasets.Dataset.from_list(rows)
    for name, value in rows[0].items():
        if isinstance(value, dict):
            split = split.cast_column(name, datasets.Image())
    names, labels = _class_names(plain), [row.get("label") for row in rows]
    if names and all(isinstance(label, int) and -1 <= label < len(names) for label in labels):
        split = split.cast_column("label", datasets.ClassLabel(names=names))
    attach_facts({"rows": split}, DatasetFacts(type(_parts(plain)[0]).__name__))
    return split


def _parts(dataset: Any) -> list[Any]:
    """Those behind a `Subset` or a `ConcatDataset`."""
    inner = (
        [dataset.dataset]
        if hasattr(dataset, "indices") and hasattr(dataset, "dataset")
        else getattr(dataset, "datasets", [])
    )
    return [part for each in inner for part in _parts(each)] or [dataset]


def _file_of(dataset: Any, number: int) -> str | None:
    """Of an item of an `ImageFolder`, also behind a `Subset` or a `ConcatDataset`."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _file_of(dataset.dataset, int(dataset.indices[number]))
    if hasattr(dataset, "cumulative_sizes"):
        part = bisect_right(dataset.cumulative_sizes, number)
        return _file_of(dataset.datasets[part], number - [0, *dataset.cumulative_sizes][part])
    vision = sys.modules.get("torchvision.datasets")
    return dataset.samples[number][0] if vision and isinstance(dataset, vision.DatasetFolder) else None


def _with_own_transforms(dataset: Any, choice: str | None) -> Any:
    """A copy that applies only the transforms that are to be. With none, an `ImageFolder` gives paths."""
    plain, vision = copy.copy(dataset), sys.modules.get("torchvision.datasets")
    if hasattr(plain, "indices") and hasattr(plain, "dataset"):
        plain.dataset = _with_own_transforms(plain.dataset, choice)
    elif isinstance(getattr(plain, "datasets", None), list):
        plain.datasets = [_with_own_transforms(part, choice) for part in plain.datasets]
    elif vision and isinstance(plain, vision.VisionDataset):
        owner = f"the {type(plain).__name__}"
        is_joint = plain.transforms is not None and not isinstance(plain.transforms, vision.vision.StandardTransform)
        joint = transform_to_apply(plain.transforms, choice, owner) if is_joint else None
        of_images = transform_to_apply(getattr(plain, "transform", None), choice, owner)
        # Not None, as a subclass may call them unasked.
        plain.transform = of_images or (lambda image: image)
        plain.transforms = joint or vision.vision.StandardTransform(of_images, getattr(plain, "target_transform", None))
        is_stock = type(plain).__getitem__.__module__.startswith("torchvision.")
        if is_stock and not of_images and getattr(plain, "loader", None) is vision.folder.default_loader:
            plain.loader = Path
    elif choice == "drop" and getattr(plain, "transform", None):
        transform_to_apply(plain.transform, choice, f"the {type(plain).__name__}")
        plain.transform = lambda image: image
    return plain


def require_one_numbering(splits: Iterable[object]) -> None:
    """Behind a `target_transform` labels have no names, by which splits with other classes could be matched."""
    parts = [part for split in splits if is_torch_dataset(split) for part in _parts(split)]
    numberings = {tuple(part.classes) for part in parts if hasattr(part, "classes")}
    if len(numberings) > 1 and any(getattr(part, "target_transform", None) for part in parts):
        raise InputError(
            "dataset: its splits have different classes, so one label would mean two. Remove the target_transform, or "
            "give them the same class folders."
        )


def _class_names(dataset: Any) -> list[str]:
    named = [
        [] if getattr(each, "target_transform", None) else getattr(each, "classes", []) for each in _parts(dataset)
    ]
    if any(list(names) != list(named[0]) for names in named):
        raise InputError(
            "dataset: its parts have different classes, so their labels would be mixed. Give them the same."
        )
    names = [name[0] if isinstance(name, tuple) else str(name) for name in named[0]]  # ImageNet's are tuples
    return names if len(set(names)) == len(names) else [f"{name} ({label})" for label, name in enumerate(names)]


def _fields(item: object) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if not isinstance(item, tuple | list):
        return {"image": item}
    if len(item) > 2:
        raise InputError(
            f"expected (image, target), got {len(item)} values. Return a dict, and name them with columns."
        )
    if len(item) == 1:
        return {"image": item[0]}
    image, target = item
    if isinstance(target, Mapping):
        raise InputError("expected a class, numbers, captions or a mask as the target, got a dict.")
    if _is_picture(target):
        if np.ndim(target) == 3 and 3 in np.shape(target)[::2] and (np.asarray(target) < 0).any():
            return {"image": image, "normals": target}
        return {"image": image, "depth" if _has_fractions(target) else "mask": target}
    is_texts = isinstance(target, list | tuple) and all(isinstance(each, str) and " " in each for each in target)
    return {"image": image, "captions" if is_texts and target else "label": target}


def _is_picture(value: object) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2


def _has_fractions(picture: object) -> bool:
    values = np.asarray(picture)
    if values.dtype.kind == "f" and values.max() <= 1 and np.allclose(values * 255, np.rint(values * 255), atol=1e-4):
        if values.max() > 0 and not np.isin(values, (0, 1)).all():
            raise InputError("its mask was scaled to fractions, as ToTensor does. Use PILToTensor, or no transform.")
        return False
    return values.dtype.kind == "f" and bool((values != np.rint(values)).any())


def _stored(name: str, value: Any, folder: Path) -> Any:
    is_image = is_usual_name("image", name)
    if is_image and isinstance(value, str | os.PathLike):
        return file_cell(Path(value).absolute())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "detach"):
        value = (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu().numpy()
    if not _is_picture(value):
        return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
    if is_usual_name("normals", name):
        content = encode_normals(read_normals(value))
    elif is_usual_name("mask", name) or is_usual_name("depth", name):
        content = encode_map(read_mask(value) if is_usual_name("mask", name) else read_depth(value))
    else:
        content = encode_image(read_image(value))
    digest = xxhash.xxh3_128_hexdigest(content)
    path = folder / digest[:2] / f"{digest}.{'png' if content[1:4] == b'PNG' else 'tiff'}"
    if not path.is_file() or path.read_bytes() != content:
        with staged(path) as draft:
            draft.write_bytes(content)
    return file_cell(path)


def _name_vectors(rows: list[Row]) -> None:
    """A vector of one value, or with one 1 among zeros, stands for a class, whose name the dataset may know."""
    vectors = [row.get("label") for row in rows]
    if not all(isinstance(each, list) and len(each) == len(vectors[0] or ()) for each in vectors):
        return
    values = np.array(vectors)
    if values.shape[1] == 1:
        found = values[:, 0].tolist()
    elif values.dtype.kind in "bif" and np.isin(values, (0, 1)).all():
        found = (values.argmax(axis=1) if (values.sum(axis=1) == 1).all() else values.astype(int)).tolist()
    else:
        found = values.astype(float).tolist() if values.dtype.kind == "f" else vectors
    for row, value in zip(rows, found, strict=True):
        row["label"] = value
