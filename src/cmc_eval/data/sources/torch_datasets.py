"""torch and torchvision datasets as `datasets` ones."""

import copy
import os
import sys
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import datasets
from tqdm.auto import tqdm

from cmc_eval.data.facts import DatasetFacts, attach_facts, describe
from cmc_eval.data.source import CacheDir, Row
from cmc_eval.data.sources.torch_items import NoPhotoError, as_cell, simplify_label_vectors, values_by_column
from cmc_eval.data.sources.transforms import TransformedRows, is_applied, transform_to_apply
from cmc_eval.errors import InputError
from cmc_eval.files.cache_root import cache_root


def is_torch_dataset(value: object) -> bool:
    torch = sys.modules.get("torch")  # whoever made one has imported it
    is_hugging_face = isinstance(value, datasets.Dataset | datasets.IterableDataset)
    return torch is not None and isinstance(value, torch.utils.data.Dataset) and not is_hugging_face


def as_rows(split: Any, name: str, transform: str | None, cache_dir: CacheDir) -> Any:
    """Return a split of either library as a `datasets` one. `transform` says whether its own is applied or dropped."""
    if is_torch_dataset(split):
        return from_torch(split, cache_dir, transform)
    if not isinstance(split, datasets.Dataset) or split.format["type"] != "custom":
        return split
    if not is_applied("from with_transform", transform, f"the {name} split"):
        return split.with_format(None)
    transformed = from_torch(TransformedRows(split), cache_dir)
    attach_facts({name: transformed}, describe({name: split}))
    return transformed


def from_torch(dataset: Any, cache_dir: CacheDir = None, transform: str | None = None) -> datasets.Dataset:
    """Return the rows of a dataset whose items are (image, target) pairs, dicts or images alone."""
    if not hasattr(dataset, "__len__") or not len(dataset):
        raise InputError(
            f"dataset: expected a {type(dataset).__name__} with a length above 0, whose items have numbers."
        )
    dataset = _with_chosen_transforms(dataset, transform)
    picture_folder = cache_root(cache_dir).absolute() / "pictures"
    try:
        rows = _read_rows(dataset, picture_folder, are_photos=True)
    except NoPhotoError:
        rows = _read_rows(dataset, picture_folder, are_photos=False)
    simplify_label_vectors(rows)

    split = datasets.Dataset.from_list(rows)
    for column, cell in rows[0].items():
        if isinstance(cell, dict):
            split = split.cast_column(column, datasets.Image())
    names = _class_names(dataset)
    labels = [row.get("label") for row in rows]
    if names and all(isinstance(label, int) and -1 <= label < len(names) for label in labels):
        split = split.cast_column("label", datasets.ClassLabel(names=names))
    first_part = _parts(dataset)[0]
    attach_facts({"rows": split}, DatasetFacts(type(first_part).__name__))
    return split


def require_one_numbering(splits: Iterable[object]) -> None:
    """Behind a `target_transform` labels have no names, by which splits with other classes could be matched."""
    parts = []
    for split in filter(is_torch_dataset, splits):
        parts += _parts(split)
    numberings = {tuple(part.classes) for part in parts if hasattr(part, "classes")}
    if len(numberings) > 1 and any(getattr(part, "target_transform", None) for part in parts):
        raise InputError(
            "dataset: its splits have different classes, so one label would mean two. Remove the target_transform, or "
            "give them the same class folders."
        )


def _read_rows(dataset: Any, picture_folder: Path, *, are_photos: bool) -> list[Row]:
    import torch

    kind = type(dataset).__name__
    rows = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # so that a random transform gives every run the same images
        for number in tqdm(range(len(dataset)), f"Reading {kind}", unit="item", delay=2, leave=False):
            try:
                values = values_by_column(dataset[number])
                row = {
                    column: as_cell(column, value, picture_folder, are_photos=are_photos)
                    for column, value in values.items()
                }
            except InputError as error:
                raise InputError(f"Item {number} of the {kind}: {error}") from error
            # The file's name may tell its patient, and a picture in the cache has another.
            file = _file_of(dataset, number) or getattr(values.get("image"), "filename", None)
            if file:
                row.setdefault("file_name", os.fspath(file))
            rows.append(row)
    return rows


def _is_subset(dataset: object) -> bool:
    return hasattr(dataset, "indices") and hasattr(dataset, "dataset")


def _parts(dataset: Any) -> list[Any]:
    """Return the datasets behind a `Subset` or a `ConcatDataset`, and any other by itself."""
    if _is_subset(dataset):
        return _parts(dataset.dataset)
    parts = []
    for inner in getattr(dataset, "datasets", []):
        parts += _parts(inner)
    return parts or [dataset]


def _file_of(dataset: Any, number: int) -> str | None:
    """Return the file of an item of an `ImageFolder`, also behind a `Subset` or a `ConcatDataset`."""
    if _is_subset(dataset):
        return _file_of(dataset.dataset, int(dataset.indices[number]))
    if hasattr(dataset, "cumulative_sizes"):
        part = bisect_right(dataset.cumulative_sizes, number)
        starts = [0, *dataset.cumulative_sizes]
        return _file_of(dataset.datasets[part], number - starts[part])
    vision = sys.modules.get("torchvision.datasets")
    if vision and isinstance(dataset, vision.DatasetFolder):
        return dataset.samples[number][0]
    return None


def _with_chosen_transforms(original: Any, choice: str | None) -> Any:
    """Return a copy of a dataset that applies only the transforms that are to be applied."""
    dataset = copy.copy(original)
    vision = sys.modules.get("torchvision.datasets")
    if _is_subset(dataset):
        dataset.dataset = _with_chosen_transforms(dataset.dataset, choice)
    elif isinstance(getattr(dataset, "datasets", None), list):
        dataset.datasets = [_with_chosen_transforms(part, choice) for part in dataset.datasets]
    elif vision and isinstance(dataset, vision.VisionDataset):
        _set_torchvision_transforms(dataset, choice, vision)
    elif choice == "drop" and getattr(dataset, "transform", None):
        transform_to_apply(dataset.transform, choice, f"the {type(dataset).__name__}")  # reports what is dropped
        dataset.transform = _unchanged
    return dataset


def _set_torchvision_transforms(dataset: Any, choice: str | None, vision: ModuleType) -> None:
    """With no transform left, an `ImageFolder` is also made to give paths, so that its files are read in place."""
    owner = f"the {type(dataset).__name__}"
    joint_transform = None
    if not isinstance(dataset.transforms, vision.vision.StandardTransform):
        joint_transform = transform_to_apply(dataset.transforms, choice, owner)
    image_transform = transform_to_apply(getattr(dataset, "transform", None), choice, owner)
    target_transform = getattr(dataset, "target_transform", None)

    # Not None, as a subclass may call them unasked.
    dataset.transform = image_transform or _unchanged
    dataset.transforms = joint_transform or vision.vision.StandardTransform(image_transform, target_transform)

    is_stock = type(dataset).__getitem__.__module__.startswith("torchvision.")
    if is_stock and not image_transform and getattr(dataset, "loader", None) is vision.folder.default_loader:
        dataset.loader = Path


def _unchanged(image: object) -> object:
    return image


def _class_names(dataset: Any) -> list[str]:
    """Return a distinct name for each label, or no names where the dataset has none or changes its labels."""
    classes_by_part = []
    for part in _parts(dataset):
        changes_labels = getattr(part, "target_transform", None)
        classes_by_part.append([] if changes_labels else list(getattr(part, "classes", [])))
    classes = classes_by_part[0]
    if any(other != classes for other in classes_by_part):
        raise InputError(
            "dataset: its parts have different classes, so their labels would be mixed. Give them the same."
        )
    names = [name[0] if isinstance(name, tuple) else str(name) for name in classes]  # ImageNet's are tuples
    if len(set(names)) < len(names):
        return [f"{name} ({label})" for label, name in enumerate(names)]
    return names
