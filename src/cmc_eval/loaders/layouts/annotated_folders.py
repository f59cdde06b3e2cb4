"""Images with a file of captions or labels, or with a text file of captions beside each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import datasets

from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import MEDIA_SUFFIXES, VIDEO_SUFFIXES, composed, suffix
from cmc_eval.files.text import read_lines
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.layouts.annotations import TABLE_SUFFIXES, Annotation, read_annotations, without_caption_number
from cmc_eval.loaders.layouts.class_folders import Item, labeled_source
from cmc_eval.loaders.layouts.tree import Tree, is_paperwork
from cmc_eval.loaders.source import CAPTIONS, UNLABELED, Source, listed_split
from cmc_eval.loaders.splits import name_splits, split_in, standard_split

_MEDIA_FOLDER = re.compile(r"images?|imgs?|videos?|data", re.IGNORECASE)

Annotated = dict[str, dict[str, list[Annotation]]]  # by split, then by file


def annotated_source(tree: Tree) -> Source | None:
    """None when no file in the folder gives captions or labels."""
    media = tree.under(tree.root, MEDIA_SUFFIXES)
    tables = dict(_tables(tree, media)) if media else {}
    if not tables:
        return None
    by_split = _match(tree, media, tables)
    kinds = {rows[0].captions is None: table for table, rows in tables.items()}
    if len(kinds) > 1:
        raise InputError(f"{kinds[True]} gives labels and {kinds[False]} captions. Keep one of them in the folder.")
    annotated = {path for files in by_split.values() for path in files}
    # A folder of which no file is listed is reported as unused. One that is partly listed has lost rows.
    folders = {Path(path).parent for path in annotated}
    if left_out := [path for path in media if path not in annotated and Path(path).parent in folders]:
        target = "label" if True in kinds else "caption"
        raise InputError(f"{some(left_out)}: no {target} in {some(tables)}. Add one, or remove the file.")
    if True in kinds:
        items = {split: _labeled_items(split, files) for split, files in by_split.items()}
        return labeled_source(tree, items, also_used=list(tables))
    return _captioned_source(tree, by_split, list(tables))


def _tables(tree: Tree, media: list[str]) -> Iterator[tuple[str, list[Annotation]]]:
    files = [path for path in tree.under(tree.root, TABLE_SUFFIXES) if not is_paperwork(path)]
    if not files:
        return
    stems = {path.rpartition(".")[0]: path for path in media}
    folders = {Path(path).parent for path in media} - {tree.root}
    classes = {
        each.name for each in folders if not standard_split(each.name) and not _MEDIA_FOLDER.fullmatch(each.name)
    }
    for path in files:
        name = Path(path).name.lower()
        if (described := stems.get(path.rpartition(".")[0])) is not None:
            if suffix(path) == ".txt" and len(classes) < 2:
                captions = read_lines(path)
                yield path, [Annotation(path, Path(described).name, captions, None, None, None)]
        # Among class folders, a table counts only if its name says what it is.
        elif "caption" in name or name in ("metadata.csv", "metadata.jsonl") or len(classes) < 2:
            if rows := read_annotations(Path(path)):
                yield path, rows
            elif "caption" in name:
                raise InputError(f"{path} has no columns of file names and captions. Name them image and caption.")
            elif name in ("labels.csv", "labels.tsv") and len(classes) < 2:
                raise InputError(f"{path} has no columns of file names and labels. Name them image and label.")


def _match(tree: Tree, media: list[str], tables: dict[str, list[Annotation]]) -> Annotated:
    by_stem = defaultdict(list)
    for path in media:
        by_stem[composed(Path(path).stem).casefold()].append(path)
    by_split: Annotated = defaultdict(lambda: defaultdict(list))
    origins: dict[str, tuple[str, str]] = {}
    for table, rows in tables.items():
        for row in rows:
            path = _file_named(tree, row, table, by_stem)
            split = _split_of(tree, row, table, path)
            first_table, first_split = origins.setdefault(path, (table, split))
            if first_split != split:
                raise InputError(f"{row.where} puts {path} in a second split, after {first_split!r}. Keep it in one.")
            if first_table != table:
                raise InputError(f"Both {first_table} and {table} list {path}. Keep one of them in the folder.")
            by_split[split][path].append(row)
    if "" in by_split and len(by_split) > 1:
        row = next(iter(by_split[""].values()))[0]
        raise InputError(f"{row.where} is in no split, though other rows are. Give it one.")
    return {
        split: dict(sorted(by_split[split].items(), key=lambda pair: composed(pair[0])))
        for split in name_splits(by_split, str(tree.root))
    }


def _file_named(tree: Tree, row: Annotation, table: str, by_stem: dict[str, list[str]]) -> str:
    """Only files found in the folder can match, so a row cannot point outside it."""
    written = composed(without_caption_number(row.file)).replace("\\", "/").casefold()
    if suffix(written) not in MEDIA_SUFFIXES:
        written += "."  # an id with no suffix matches any
    parts = [part for part in written.split("/") if part not in ("", ".")] or ["."]
    stem, _, ending = parts[-1].rpartition(".")
    candidates = [path for path in by_stem.get(stem, ()) if not ending or suffix(path) == f".{ending}"]
    beside = composed(str(Path(table).parent.joinpath(*parts[:-1]))).casefold()
    split = standard_split(row.split or "") or split_in(tree.relative(table))

    def closeness(path: str) -> tuple[bool, int, bool]:
        folder = composed(str(Path(path).parent)).casefold()
        shared = os.path.commonprefix([folder.split(os.sep)[::-1], parts[-2::-1]])  # noqa: PTH206, RUF071
        return folder == beside, len(shared), split_in(tree.relative(path).rpartition("/")[0]) == split

    ranked = sorted(candidates, key=closeness, reverse=True) if len(candidates) > 1 else candidates
    if not ranked:
        raise InputError(f"{row.where} names {row.file!r}, which is not in {tree.root}. Add it, or remove the row.")
    if len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1]):
        raise InputError(f"{row.where}: {row.file!r} could be {ranked[0]} or {ranked[1]}. Give its folder and suffix.")
    return ranked[0]


def _split_of(tree: Tree, row: Annotation, table: str, path: str) -> str:
    if row.split == "restval":  # the Karpathy splits train on these
        return "train"
    if row.split is not None:
        if split := standard_split(row.split):
            return split
        raise InputError(f"{row.where} has the split {row.split!r}. Use train, validation or test.")
    own_file = table.rpartition(".")[0] == path.rpartition(".")[0]
    in_folder = next(filter(None, map(standard_split, tree.relative(path).split("/")[:1])), None)
    return (None if own_file else split_in(tree.relative(table))) or in_folder or ""


def _labeled_items(split: str, files: dict[str, list[Annotation]]) -> list[Item]:
    labels = {row.label for each in files.values() for row in each}
    if split not in ("", "train") and labels <= {None, str(UNLABELED)}:  # withheld
        return [Item(path, None, each[0].group) for path, each in files.items()]
    return [_labeled(path, each) for path, each in files.items()]


def _labeled(path: str, rows: list[Annotation]) -> Item:
    if rows[0].label is None:
        raise InputError(f"{rows[0].where} has no label. Fill it in, or remove the row and its file.")
    if other := [row for row in rows if row.label != rows[0].label]:
        raise InputError(f"{other[0].where} gives {path} a second label. Keep one.")
    return Item(path, composed(rows[0].label), rows[0].group)


def _captioned_source(tree: Tree, by_split: Annotated, tables: list[str]) -> Source:
    splits = {}
    for split, files in by_split.items():
        captions = [[text for row in rows for text in row.captions or ()] for rows in files.values()]
        for (path, rows), texts in zip(files.items(), captions, strict=True):
            if suffix(path) in VIDEO_SUFFIXES:
                raise InputError(f"{path} is a video. Captions are for images; videos go in a folder per class.")
            if not texts:
                raise InputError(f"{rows[0].where}: {path} has no caption. Add one, or remove the row and the image.")
        splits[split or "test"] = listed_split("image", list(files), captions=captions)
    notes = tree.notes_on_unused([*tables, *(path for files in by_split.values() for path in files)])
    features = datasets.Features({"image": datasets.Image(), "captions": CAPTIONS})
    return Source(DatasetFacts(tree.name, notes=tuple(notes)), features, splits)
