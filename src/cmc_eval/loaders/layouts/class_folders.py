"""Images or videos in a folder per class, with or without a folder per split above."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import MEDIA_SUFFIXES, VIDEO_SUFFIXES, composed, list_files, list_folders, suffix
from cmc_eval.loaders.content import file_keys
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.groups import source_video
from cmc_eval.loaders.layouts.tree import Tree
from cmc_eval.loaders.source import UNLABELED, Source, labeled_features, listed_split
from cmc_eval.loaders.splits import SEEDED_NOTE, seeded_split, split_folders, split_in, standard_split


class Item(NamedTuple):
    path: str
    class_name: str | None
    group: str | None = None


def class_folder_source(tree: Tree) -> Source:
    kinds = {suffix(path) for path in tree.files}
    if not kinds & (MEDIA_SUFFIXES):
        raise InputError(
            f"{tree.root} holds no images, videos or Parquet files. For the raw files of an official dataset, give its "
            "name, and this folder as data_dir (--data-dir)."
        )
    root = _below_wrappers(tree, tree.root)
    is_unlabeled = standard_split(tree.name) == "unlabeled"
    folders = {"unlabeled": tree.root} if is_unlabeled else split_folders(root) or {"": root}
    items = {split: _items(tree, split, folder) for split, folder in folders.items()}
    return labeled_source(tree, items)


def labeled_source(tree: Tree, items: dict[str, list[Item]], *, also_used: Sequence[str] = ()) -> Source:
    """`items` maps each split to its files; the split "" is divided here."""
    column = _media_column([item.path for split in items.values() for item in split])
    names = _class_names(tree.root, items)
    ids = {None: UNLABELED} | {name: index for index, name in enumerate(names)}
    notes = tree.notes_on_unused([*also_used, *(item.path for split in items.values() for item in split)])

    spellings = Counter(name.casefold() for name in names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        notes.append(f"these are separate classes, though only letter case tells them apart: {some(alike, 4)}")

    def group(item: Item) -> str:
        named = source_video(item.path, item.class_name or "") if column == "video" else None
        return item.group or named or tree.relative(item.path)

    if "" in items:
        whole = items[""]
        keys = file_keys([item.path for item in whole], tree.cache_dir)
        parts = seeded_split([*map(group, whole)], keys=keys, labels=[ids[item.class_name] for item in whole])
        items = {split: [whole[row] for row in rows] for split, rows in parts.items()}
        notes += [SEEDED_NOTE] if "test" in items else []
    grouped = column == "video" or any(item.group for split in items.values() for item in split)
    splits = {}
    for split, listed in items.items():
        present = {item.class_name for item in listed}
        if present != {None} and (absent := [name for name in names if name not in present]):
            notes.append(f"the {split} split has no items of {some(absent)}")
        values: dict[str, list] = {"label": [ids[item.class_name] for item in listed]}
        if grouped:
            values["group"] = [group(item) for item in listed]
        splits[split] = listed_split(column, [item.path for item in listed], **values)
    return Source(DatasetFacts(tree.name, notes=tuple(notes)), labeled_features(names, column, grouped=grouped), splits)


def _items(tree: Tree, split: str, folder: Path) -> list[Item]:
    if split == "unlabeled":
        items = [Item(path, None) for path in tree.under(folder, MEDIA_SUFFIXES)]
    else:
        folder = _below_wrappers(tree, folder)
        classes = _filled_folders(tree, folder)
        _refuse_splits_as_classes(classes)
        items = [Item(path, composed(each.name)) for each in classes for path in tree.under(each, MEDIA_SUFFIXES)]
        loose = list_files(folder, MEDIA_SUFFIXES)
        if not items and loose and split in ("", "train"):
            raise InputError(
                f"{folder} holds files but no class folders, so there is one class only. Make a folder per class, "
                "or add masks/ or a captions file. For pre-training without labels, name the folder 'unlabeled'."
            )
        if items and loose and split:
            raise InputError(f"{some(loose)} lies in no class folder. Move it into one, or remove it.")
        items = items or [Item(str(path), None) for path in loose]
    if not items:
        raise InputError(f"{folder} holds no images or videos. Fill it or remove it.")
    return items


def _filled_folders(tree: Tree, folder: Path) -> list[Path]:
    return [each for each in list_folders(folder) if tree.under(each, MEDIA_SUFFIXES)]


def _below_wrappers(tree: Tree, folder: Path) -> Path:
    """Unpacking train.zip into train/ gives train/train/, and a wrapping folder may have strays beside it."""
    while len(inner := _filled_folders(tree, folder)) == 1:
        repeats = inner[0].name.lower() in (folder.name.lower(), "images", "videos")
        wraps = folder == tree.root and len(_filled_folders(tree, inner[0])) > 1
        if not (repeats or wraps) or (folder == tree.root and standard_split(inner[0].name)):
            break
        if not wraps and list_files(folder, MEDIA_SUFFIXES):
            break
        folder = inner[0]
    return folder


def _refuse_splits_as_classes(classes: list[Path]) -> None:
    """Taken for classes, splits would give a score and no error."""
    for each in classes:
        if inner := [part.name for part in list_folders(each) if standard_split(part.name)]:
            raise InputError(f"{each} holds the split {inner[0]!r}. Put splits above classes: train/{each.name}/...")
    named = {split_in(each.name): each for each in classes if list_folders(each)}
    if "train" in named and (other := named.get("test") or named.get("validation")):
        raise InputError(f"{named['train']} and {other} look like splits. Name them train, and test or validation.")


def _media_column(paths: Sequence[str]) -> str:
    videos = [path for path in paths if suffix(path) in VIDEO_SUFFIXES]
    if videos and len(videos) < len(paths):
        image = next(path for path in paths if suffix(path) not in VIDEO_SUFFIXES)
        raise InputError(f"The dataset mixes videos, such as {videos[0]}, with images, such as {image}. Keep one kind.")
    return "video" if videos else "image"


def _class_names(root: Path, items: dict[str, list[Item]]) -> list[str]:
    by_split = [{item.class_name for item in split if item.class_name is not None} for split in items.values()]
    names = sorted(set().union(*by_split))
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(name.casefold().strip(), name)
        if other != name and not any({name, other} <= split for split in by_split):
            raise InputError(f"{root} spells a class {other!r} in one split and {name!r} in another. Rename one.")
    return names
