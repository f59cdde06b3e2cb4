"""From a layout's items to a `Source`: one set of classes, units, and a seeded split where none is given."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import datasets

from cmc_eval.data.content import as_keys
from cmc_eval.data.copies import copy_keys_of_files
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.groups import SOURCE_VIDEO, GroupEvidence, Groups, settle_groups
from cmc_eval.data.roles import MAP_ROLES, ROLES
from cmc_eval.data.source import CAPTIONS, NUMBERS, UNLABELED, Row, Source, SourceSplit
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.map_cells import map_cell
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.spellings import usual_spellings
from cmc_eval.data.splits import SEEDED, SEEDED_TEST, SEEDED_VALIDATION, name_splits, seeded_split
from cmc_eval.errors import InputError, some
from cmc_eval.files.cells import file_cell
from cmc_eval.files.listing import VIDEO_SUFFIXES, suffix
from cmc_eval.findings import info, report


def assemble(tree: Tree, listing: Listing) -> Source:
    items, truth = listing.items, list(listing.items[0].truth)
    if listing.lacking:
        raise InputError(
            f"{some(listing.lacking)}: {next(iter(listing.lacking.values()))}. Add one, or remove the file."
        )
    media, maps = _media_column(items), [column for column in MAP_ROLES if column in truth]
    used = [*listing.used, *(item.path for item in items), *(item.truth[column] for item in items for column in maps)]
    tree.report_unused(used)
    names = list(listing.names) or _names_found(items)
    unit = _with_groups(tree, listing, media)
    origin = _with_splits(tree, listing, media, unit)
    by_split = defaultdict(list)
    for item in items:
        by_split[item.split].append(item)
    by_split = defaultdict(list, {split: by_split[split] for split in name_splits(by_split, str(tree.root))})
    for split, own in by_split.items() if "label" in truth and not listing.names else ():
        present = {item.truth["label"] for item in own}
        if present != {None} and (absent := [name for name in names if name not in present]):
            report(info("class_absent_from_split", f"the {split} split has no items of {some(absent)}"))
    columns = [column for column in ROLES if column in (media, *truth, *["group"] * bool(unit))]
    features = datasets.Features({column: _feature(column, names) for column in columns})
    splits = {split: _split(own, media, columns[1:], names, listing.recode) for split, own in by_split.items()}
    named = {"number_names" if "numbers" in truth else "class_names": tuple(names)}
    facts = (
        {"name": tree.name, "split_origin": origin, "unit": unit, "has_settled_groups": True} | named | listing.facts
    )
    return Source(DatasetFacts(**facts), features, splits)  # type: ignore[arg-type]


def _media_column(items: Sequence[Item]) -> str:
    videos = [item.path for item in items if suffix(item.path) in VIDEO_SUFFIXES]
    if videos and len(videos) < len(items):
        image = next(item.path for item in items if suffix(item.path) not in VIDEO_SUFFIXES)
        raise InputError(f"The dataset mixes videos, such as {videos[0]}, with images, such as {image}. Keep one kind.")
    return "video" if videos else "image"


def _names_found(items: Sequence[Item]) -> list[str]:
    """Of the classes or tags. The folders train/cat and test/Cat are one class."""
    usual = usual_spellings(item.truth["label"] for item in items if item.truth.get("label") is not None)
    names: set[str] = set()
    for item in items:
        if (label := item.truth.get("label")) is None:
            names.update(item.truth.get("tags") or ())
        else:
            item.truth["label"] = usual.get(label, label)
            names.add(item.truth["label"])
    return sorted(names)


def _with_groups(tree: Tree, listing: Listing, media: str) -> str:
    """Gives every item a group if any has one, and says where they come from."""
    items = listing.items
    folders = [item.group or "" for item in items]
    evidence = GroupEvidence(
        paths=[tree.relative(item.path) for item in items],
        class_names=[item.truth.get("label") or "" for item in items],
        columns={name: [cells.get(item.path) for item in items] for name, cells in listing.group_columns.items()},
        folders=Groups(folders, listing.unit) if any(folders) else None,
        is_video=media == "video",
        reads_names=not listing.is_official,
    )
    groups = settle_groups(evidence, tree.request)
    if groups is None and media == "video" and not tree.request.has_independent_rows:
        groups = Groups([""] * len(items), SOURCE_VIDEO)
    for row, item in enumerate(items):
        item.group = None if groups is None else groups.values[row] or evidence.paths[row]
    return "" if groups is None else groups.origin


def _with_splits(tree: Tree, listing: Listing, media: str, unit: str) -> str:
    """Holds out a part where nothing else could be scored, and says where the splits come from."""
    items, given = listing.items, {item.split for item in listing.items}
    if "captions" in items[0].truth:
        for item in items:
            item.split = item.split or "test"
        return listing.origin if given != {""} else "no list: all is test"
    labelled = {item.split for item in items if None not in item.truth.values()}
    is_competition = listing.is_table and labelled == {"train"} and (given > labelled or tree.table is not None)
    if given != {""} and not is_competition:
        return listing.origin
    pool, held = [item for item in items if item.split in labelled], "validation" if "test" in given else "test"
    parts = seeded_split(
        [item.group or tree.relative(item.path) for item in pool],
        keys=as_keys(copy_keys_of_files([item.path for item in pool], media == "video", tree.request.cache_dir)),
        labels=[item.truth.get("label") for item in pool],
    )
    for split, rows in parts.items():
        for row in rows:
            pool[row].split = held if split == "test" else split
    if "test" in parts:
        report(SEEDED_TEST if held == "test" else SEEDED_VALIDATION)
    elif unit:
        report(info("nothing_held_out", f"nothing is held out, as each class has one group, from {unit}"))
    return SEEDED if held == "test" else f"{listing.origin}, and for validation {SEEDED}"


def _feature(column: str, names: list[str]) -> object:
    if column in ("label", "tags"):
        classes = datasets.ClassLabel(names=names)
        return classes if column == "label" else datasets.List(classes)
    # Decoding a `Video` would need torchcodec and a system FFmpeg.
    plain = {"video": datasets.Video(decode=False), "group": datasets.Value("string")}
    return (plain | {"captions": CAPTIONS, "numbers": NUMBERS}).get(column, datasets.Image())


def _split(
    items: list[Item], media: str, columns: list[str], names: list[str], recode: Callable[[Row], Row] | None
) -> SourceSplit:
    ids = {None: UNLABELED} | {name: index for index, name in enumerate(names)}
    values: dict[str, list[Any]] = {
        column: [item.group if column == "group" else item.truth[column] for item in items] for column in columns
    }
    if "label" in values:
        values["label"] = [ids[name] for name in values["label"]]
    if "tags" in values:
        values["tags"] = [tags and sorted({ids[name] for name in tags}) for tags in values["tags"]]
    paths = [item.path for item in items]
    files = [*paths, *(path for column in MAP_ROLES for path in values.get(column, ()))]
    return SourceSplit(len(items), partial(_rows, media, paths, values, recode), lambda: files, values)


def _rows(
    media: str, paths: list[str], values: dict[str, list[Any]], recode: Callable[[Row], Row] | None
) -> Iterator[Row]:
    for index, path in enumerate(paths):
        row = {media: file_cell(path)}
        for column, each in values.items():
            row[column] = map_cell(column, each[index], path) if column in MAP_ROLES else each[index]
        yield recode(row) if recode else row
