"""From a layout's items to a `Source`: one set of classes, units, and a seeded split where none is given."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import datasets

from cmc_eval.errors import InputError, some
from cmc_eval.files.cells import file_cell
from cmc_eval.files.listing import VIDEO_SUFFIXES, suffix
from cmc_eval.findings import caveat, info, report
from cmc_eval.loaders.content import file_keys
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.groups import notes_on_crossing, source_video
from cmc_eval.loaders.layouts.fit import Item, Listing
from cmc_eval.loaders.layouts.map_cells import map_cell
from cmc_eval.loaders.layouts.tree import Tree
from cmc_eval.loaders.roles import MAP_ROLES, ROLES
from cmc_eval.loaders.source import CAPTIONS, NUMBERS, UNLABELED, Row, Source, Split
from cmc_eval.loaders.splits import SEEDED, SEEDED_TEST, SEEDED_VALIDATION, name_splits, seeded_split

_MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "?"})


def assemble(tree: Tree, listing: Listing) -> Source:
    items, truth = listing.items, list(listing.items[0].truth)
    if listing.lacking:
        raise InputError(
            f"{some(listing.lacking)}: {next(iter(listing.lacking.values()))}. Add one, or remove the file."
        )
    media, maps = _media_column(items), [column for column in MAP_ROLES if column in truth]
    used = [*listing.used, *(item.path for item in items), *(item.truth[column] for item in items for column in maps)]
    tree.report_unused(used)
    names = list(listing.names) or _names_found(tree, items)
    unit = _with_groups(tree, listing, media)
    origin = _with_splits(tree, listing)
    by_split = defaultdict(list)
    for item in items:
        by_split[item.split].append(item)
    by_split = defaultdict(list, {split: by_split[split] for split in name_splits(by_split, str(tree.root))})
    for split, own in by_split.items() if "label" in truth and not listing.names else ():
        present = {item.truth["label"] for item in own}
        if present != {None} and (absent := [name for name in names if name not in present]):
            report(info("class_absent_from_split", f"the {split} split has no items of {some(absent)}"))
    for column, values in listing.unused_units.items() if not listing.unit.startswith("the column") else ():
        notes_on_crossing(column, {split: [values.get(item.path) for item in own] for split, own in by_split.items()})
    columns = [column for column in ROLES if column in (media, *truth, *["group"] * bool(unit))]
    features = datasets.Features({column: _feature(column, names) for column in columns})
    splits = {split: _split(own, media, columns[1:], names, listing.recode) for split, own in by_split.items()}
    named = {"number_names" if "numbers" in truth else "class_names": tuple(names)}
    facts = {"name": tree.name, "split_origin": origin, "unit": unit} | named | listing.facts
    return Source(DatasetFacts(**facts), features, splits)  # type: ignore[arg-type]


def _media_column(items: Sequence[Item]) -> str:
    videos = [item.path for item in items if suffix(item.path) in VIDEO_SUFFIXES]
    if videos and len(videos) < len(items):
        image = next(item.path for item in items if suffix(item.path) not in VIDEO_SUFFIXES)
        raise InputError(f"The dataset mixes videos, such as {videos[0]}, with images, such as {image}. Keep one kind.")
    return "video" if videos else "image"


def _names_found(tree: Tree, items: Sequence[Item]) -> list[str]:
    by_split: dict[str, set[str]] = defaultdict(set)
    for item in items:
        label = item.truth.get("label")
        by_split[item.split].update(item.truth.get("tags") or () if label is None else (label,))
    names = sorted(set().union(*by_split.values()))
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(name.casefold().strip(), name)
        if other != name and not any({name, other} <= split for split in by_split.values()):
            raise InputError(f"{tree.root} spells a class {other!r} in one split and {name!r} in another. Rename one.")
    counts = Counter(name.casefold() for name in names)
    if alike := [name for name in names if counts[name.casefold()] > 1]:
        report(caveat("x", f"these are separate classes, though only letter case tells them apart: {some(alike, 4)}"))
    if missing := [name for name in names if name in _MISSING]:
        report(
            caveat(
                "x", f"{some(map(repr, missing))} is read as a class or a tag. If it marks no value, remove its rows"
            )
        )
    return names


def _with_groups(tree: Tree, listing: Listing, media: str) -> str:
    """Gives every item a group if any has one, and says what they are."""
    if media == "image" and not any(item.group for item in listing.items):
        return ""
    for item in listing.items:
        named = source_video(item.path, item.truth.get("label") or "") if media == "video" else None
        item.group = item.group or named or tree.relative(item.path)
    return listing.unit or "the source video"


def _with_splits(tree: Tree, listing: Listing) -> str:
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
        keys=file_keys([item.path for item in pool], tree.request.cache_dir),
        labels=[item.truth.get("label") for item in pool],
    )
    for split, rows in parts.items():
        for row in rows:
            pool[row].split = held if split == "test" else split
    if "test" in parts:
        report(SEEDED_TEST if held == "test" else SEEDED_VALIDATION)
    elif listing.unit:
        report(
            caveat(
                "x",
                f"nothing is held out, as each class has one group, from {listing.unit}. If those are no clips or "
                "patients, rename them",
            )
        )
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
) -> Split:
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
    return Split(len(items), partial(_rows, media, paths, values, recode), lambda: files, values)


def _rows(
    media: str, paths: list[str], values: dict[str, list[Any]], recode: Callable[[Row], Row] | None
) -> Iterator[Row]:
    for index, path in enumerate(paths):
        row = {media: file_cell(path)}
        for column, each in values.items():
            row[column] = map_cell(column, each[index], path) if column in MAP_ROLES else each[index]
        yield recode(row) if recode else row
