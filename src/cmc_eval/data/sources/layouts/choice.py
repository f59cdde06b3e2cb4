"""Weighs the layouts that fit a folder. One clear fit loads; doubt is refused, with the options that settle it."""

import dataclasses
import re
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
from cmc_eval.files.listing import suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES
from cmc_eval.files.tables import column_key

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
    if asked not in _GENERAL and not table and (source := known_source(tree)):
        return source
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
    request, place = tree.request, tree.table or tree.root
    if request.layout is not None:
        if request.layout not in _GENERAL or (fit := _GENERAL[request.layout](tree, documents)) is None:
            raise InputError(f"{place} does not fit --layout {request.layout}. Leave it out to see what does.")
        return request.layout, fit
    fits = {name: fit for name in ("masks", "table") if (fit := _GENERAL[name](tree, documents))}
    if not fits and tree.table:
        if request.target != "none":
            raise InputError(f"{place} has no column of labels or other targets. Add one, or give --target none.")
        return "table", tables.fit_without_truth(tree, documents[0])
    if not fits or any("classes" in fit.rivals for fit in fits.values()):
        fits["classes"] = class_folders.fit(tree, documents)  # type: ignore[assignment]
    if fits.keys() >= {"masks", "table"}:
        stated = [
            column_key(name)
            for role, names in request.columns.items()
            for name in names
            if role not in ("group", "split")
        ]
        is_stated = any(key in each.sheet.columns for each in documents for key in stated)
        if is_stated or set(fits["table"].explains) & set(fits["masks"].explains) - {str(tree.root)}:
            del fits["masks"]
    if len(able := [name for name, fit in fits.items() if request.target in fit.targets]) == 1:
        return able[0], fits[able[0]]
    if len(fits) > 1:
        readings = "; or ".join(f"{fit.reading} (--layout {name})" for name, fit in fits.items())
        raise InputError(f"{place} can be read in more than one way: {readings}. Give one of those options.")
    return next(iter(fits.items()))


def _refuse_unknown_columns(tree: Tree, documents: Sequence[Document], layout: str) -> None:
    known = {key for each in documents for key in each.sheet.columns}
    for role, names in tree.request.columns.items():
        if layout == "masks" and role not in ("group", "split") and any(map(tree.root.rglob, names)):
            continue
        if absent := [name for name in names if column_key(name) not in known]:
            if not known:
                cause = f"--columns names {absent[0]!r}, but {tree.root} has no table of its files."
                raise AbsentColumnError(cause, absent[0])
            raise AbsentColumnError.among(absent[0], sorted(known))


def _refuse_unexplained(tree: Tree, name: str, fit: Fit, listing: Listing, documents: Sequence[Document]) -> None:
    accounted = {*listing.used, *listing.harmless}
    is_settled = tree.request.target in fit.targets or bool(tree.request.columns)
    # A table of other targets is a reading that was weighed already.
    weighed = [
        each.path
        for each in documents
        if (each.roles.targets or each.roles.doubt) and (is_settled or name != "table" or each.roles.is_guess)
    ]
    left = [each.path for each in documents if each.path not in (*accounted, *weighed)]
    is_seeded, read = not any(item.split for item in listing.items), {each.path for each in documents}
    for path in tree.others:
        own = Path(path).name.lower()
        if path not in accounted and path not in read:
            is_list = is_seeded and bool(listed_split_of(own) or "split" in own)
            is_unread = suffix(path) in _UNREAD_TABLES and (is_list or (name == "classes" and re.search("label", own)))
            left += [path] * bool(is_unread or (is_list and suffix(path) in SHEET_SUFFIXES))
    if name == "masks" and not is_settled:
        left += _unused_pairs(tree, fit, listing)
    if left:
        raise InputError(
            f"Reading {tree.root} with {fit.reading} leaves {some(map(tree.relative, left))} unused, which may say "
            f"otherwise. To read it so all the same, give --layout {name}. A list of a split names one file on each "
            "line, and a table is CSV or JSON; --columns says which column is which."
        )


def _unused_pairs(tree: Tree, fit: Fit, listing: Listing) -> list[str]:
    known = {Path(each) for each in fit.explains}
    parents = {each.parent for each in known if each != tree.root} & {tree.root, *known}
    holders = {Path(folder_of(item.path)) for item in listing.items}
    found = (find_pairs(tree, tree.filled_folders(parent), known=known) for parent in sorted(parents))
    return [str(each) for own in found for each in own if each not in known and each not in holders]
