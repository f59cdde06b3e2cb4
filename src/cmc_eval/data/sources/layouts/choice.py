"""Weighs the layouts that fit a folder. One clear fit loads; doubt is refused, with the options that settle it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from cmc_eval.data.request import AbsentColumnError, ReadOptions
from cmc_eval.data.source import Source
from cmc_eval.data.sources.layouts import class_folders, paired_folders, tables
from cmc_eval.data.sources.layouts.assembly import assemble
from cmc_eval.data.sources.layouts.documents import Document, find_documents
from cmc_eval.data.sources.layouts.fit import Fit, Listing
from cmc_eval.data.sources.layouts.known.table import KNOWN_SETS, known_source
from cmc_eval.data.sources.layouts.lists import apply_documents
from cmc_eval.data.sources.layouts.pairing import paired_folders as find_pairs
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.sources.layouts.unit_folders import group_by_folders
from cmc_eval.data.splits import listed_split_of
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.files.column_names import column_key
from cmc_eval.files.listing import suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES

_GENERAL: dict[str, Callable[[Tree, Sequence[Document]], Fit | None]] = {
    "masks": paired_folders.fit,
    "table": tables.fit,
    **dict.fromkeys(("classes", "groups", "domains"), class_folders.fit),
}
LAYOUTS = (*_GENERAL, *KNOWN_SETS)
_UNREAD_TABLES = frozenset({".xlsx", ".xls", ".ods", ".mat", ".pkl", ".npz", ".parquet"})


def folder_source(folder: Path, request: ReadOptions | None = None, table: Path | None = None) -> Source:
    """`table` is one in `folder` that the user named."""
    tree = Tree(folder, request or ReadOptions(), table)
    asked = tree.request.layout
    if asked is not None and asked not in LAYOUTS:
        raise unknown_name("layout", asked, LAYOUTS)
    if asked not in _GENERAL and not table:
        published = known_source(tree)
        if published is not None:
            return published
    if tree.request.config is not None:
        raise InputError(f"{table or folder} has no configs, but {tree.request.config!r} was asked for.")
    documents = find_documents(tree) if table or tree.media else []
    name, fit = _choose(tree, documents)
    _refuse_unknown_columns(tree, documents, name)
    listing = fit.read()
    listing.is_table = name == "table"
    apply_documents(tree, listing, documents)
    if name in ("masks", "table"):
        group_by_folders(tree, listing)
    if asked is None and not table:
        _refuse_unexplained(tree, name, fit, listing, documents)
    source = assemble(tree, listing)
    return dataclasses.replace(source, facts=dataclasses.replace(source.facts, layout=name))


def _choose(tree: Tree, documents: Sequence[Document]) -> tuple[str, Fit]:
    request = tree.request
    place = tree.table or tree.root
    if request.layout is not None:
        fit = _GENERAL[request.layout](tree, documents) if request.layout in _GENERAL else None
        if fit is None:
            raise InputError(f"{place} does not fit --layout {request.layout}. Leave it out to see what does.")
        return request.layout, fit

    fits = {name: fit for name in ("masks", "table") if (fit := _GENERAL[name](tree, documents))}
    if not fits and tree.table:
        if request.target != "none":
            raise InputError(f"{place} has no column of labels or other targets. Add one, or give --target none.")
        return "table", tables.fit_without_truth(tree, documents[0])
    if not fits or any("classes" in fit.rivals for fit in fits.values()):
        fits["classes"] = class_folders.fit(tree, documents)  # type: ignore[assignment]
    if "masks" in fits and "table" in fits and _table_covers_masks(tree, documents, fits["table"], fits["masks"]):
        del fits["masks"]

    with_target = [name for name, fit in fits.items() if request.target in fit.targets]
    if len(with_target) == 1:
        return with_target[0], fits[with_target[0]]
    if len(fits) > 1:
        readings = "; or ".join(f"{fit.reading} (--layout {name})" for name, fit in fits.items())
        raise InputError(f"{place} can be read in more than one way: {readings}. Give one of those options.")
    return next(iter(fits.items()))


def _table_covers_masks(tree: Tree, documents: Sequence[Document], table: Fit, masks: Fit) -> bool:
    """Return whether the user named a table's column, or the table lists the very folders that pair up."""
    for role, names in tree.request.columns.items():
        keys = {column_key(name) for name in names}
        if role not in ("group", "split") and any(keys & document.sheet.columns.keys() for document in documents):
            return True
    return bool((set(table.explains) & set(masks.explains)) - {str(tree.root)})


def _refuse_unknown_columns(tree: Tree, documents: Sequence[Document], layout: str) -> None:
    known = {key for document in documents for key in document.sheet.columns}
    for role, names in tree.request.columns.items():
        if layout == "masks" and role not in ("group", "split") and any(map(tree.root.rglob, names)):
            continue  # it names a folder
        absent = [name for name in names if column_key(name) not in known]
        if absent and not known:
            raise AbsentColumnError(
                f"--columns names {absent[0]!r}, but {tree.root} has no table of its files.", absent[0]
            )
        if absent:
            raise AbsentColumnError.among(absent[0], sorted(known))


def _refuse_unexplained(tree: Tree, name: str, fit: Fit, listing: Listing, documents: Sequence[Document]) -> None:
    """Refuse a reading that leaves a table, a list or a paired folder unused, as that may say otherwise."""
    accounted_for = {*listing.used, *listing.harmless}
    is_settled = tree.request.target in fit.targets or bool(tree.request.columns)
    unexplained = []
    for document in documents:
        # A table of other targets is a reading that was weighed already.
        was_weighed = document.has_target and (is_settled or name != "table" or document.roles.is_guess)
        if document.path not in accounted_for and not was_weighed:
            unexplained.append(document.path)

    has_no_split = not any(item.split for item in listing.items)
    accounted_for.update(document.path for document in documents)
    for path in tree.others:
        if path not in accounted_for and _may_hold_splits_or_labels(path, name, has_no_split):
            unexplained.append(path)
    if name == "masks" and not is_settled:
        unexplained += _unused_pairs(tree, fit, listing)
    if unexplained:
        raise InputError(
            f"Reading {tree.root} with {fit.reading} leaves {some(map(tree.relative, unexplained))} unused, which may "
            f"say otherwise. To read it so all the same, give --layout {name}. A list of a split names one file on "
            "each line, and a table is CSV or JSON; --columns says which column is which."
        )


def _may_hold_splits_or_labels(path: str, layout: str, has_no_split: bool) -> bool:
    """For a file that could not be read as a table of the images."""
    name = Path(path).name.lower()
    if has_no_split and (listed_split_of(name) or "split" in name):
        return suffix(path) in _UNREAD_TABLES | SHEET_SUFFIXES
    return layout == "classes" and "label" in name and suffix(path) in _UNREAD_TABLES


def _unused_pairs(tree: Tree, fit: Fit, listing: Listing) -> list[str]:
    explained = {Path(path) for path in fit.explains}
    parents = {path.parent for path in explained if path != tree.root} & {tree.root, *explained}
    item_folders = {Path(folder_of(item.path)) for item in listing.items}
    unused = []
    for parent in sorted(parents):
        for folder in find_pairs(tree, tree.filled_folders(parent), known=explained):
            if folder not in explained and folder not in item_folders:
                unused.append(str(folder))
    return unused
