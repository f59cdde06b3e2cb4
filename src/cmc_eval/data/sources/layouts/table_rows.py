"""From the rows of a folder's tables to its items: one for each file, with its truth and its split."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cmc_eval.data.request import RAW_TARGET
from cmc_eval.data.roles import MAP_ROLES
from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import listed_split_of, standard_split
from cmc_eval.data.truth import written_list
from cmc_eval.data.truth_columns import read_target_columns, refuse_rows_in_no_split
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import VIDEO_SUFFIXES, composed, list_files, suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES
from cmc_eval.findings import info, report

_OF_MEDIA = re.compile(r"[ _-]?(images?|imgs?|videos?)$|^(images?|imgs?|videos?)[ _-]", re.IGNORECASE)


def read_tables(tree: Tree, tables: Sequence[Document], examples: Sequence[Document]) -> Listing:
    _require_same_targets(tables)
    rows = [(table, row) for table in tables for row in range(len(table.sheet))]
    truth, number_names = _read_truth(tree, tables, rows)

    items: dict[str, Item] = {}
    first_tables: dict[str, Document] = {}
    places = {}
    own_ids = {}
    for number, (table, row) in enumerate(rows):
        path = table.paths[row]
        row_truth = {column: values[number] for column, values in truth.items()}
        if path in items:
            _merge(items[path], row_truth, table, row, first_tables[path])
        else:
            items[path] = Item(path, row_truth, table.splits[row])
            first_tables[path] = table
            places[path] = table.sheet.place(row)
            own_ids[path] = table.ids[row]

    listing = Listing(
        sorted(items.values(), key=lambda item: composed(item.path)),
        origin=some(tree.relative(table.path) for table in tables),
        used=[document.path for document in (*tables, *examples)],
        names=number_names,
        own_ids=own_ids,
    )
    split_by_folder(tree, listing)
    check_filled(listing, places)
    if tree.table:
        _report_unread_siblings(tree.table)
    else:
        _account_for_unlisted(tree, listing, tables, examples)
    return listing


def _require_same_targets(tables: Sequence[Document]) -> None:
    first = tables[0]
    for table in tables:
        if table.roles.doubt:
            raise InputError(table.roles.doubt)
        has_other_roles = table.roles.targets.keys() != first.roles.targets.keys()
        is_guess = table.roles.is_guess or first.roles.is_guess
        if has_other_roles or (is_guess and table.target_columns != first.target_columns):
            raise InputError(
                f"{first.path} and {table.path} give different targets. Name their columns alike, or keep one."
            )


def _read_truth(
    tree: Tree, tables: Sequence[Document], rows: Sequence[tuple[Document, int]]
) -> tuple[dict[str, list[Any]], Sequence[str]]:
    """Return each standard column's values for all the rows, and the names of the numbers if there are any."""

    def place(number: int) -> str:
        table, row = rows[number]
        return table.sheet.place(row)

    truth: dict[str, list[Any]] = {}
    number_names: Sequence[str] = ()
    for role in tables[0].roles.targets:
        if role in MAP_ROLES:
            truth[role] = [path for table in tables for path in table.files_in(table.roles.targets[role][0], role)]
        elif role == "captions":
            truth[role] = []
            for table, row in rows:
                cells = [table.sheet.columns[key][row] for key in table.roles.targets[role]]
                truth[role].append(_captions(cells, table.sheet.place(row)))
        else:
            columns = _joined_columns(tables, role)
            parsed = read_target_columns(columns, role, tree.request.target, place, is_guess=tables[0].roles.is_guess)
            truth |= parsed.columns
            number_names = parsed.names
    return truth, number_names


def _joined_columns(tables: Sequence[Document], role: str) -> dict[str, list[Any]]:
    """Return the cells of that role's columns over all the tables. A single column may have another name in each."""
    first = tables[0]
    keys = first.roles.targets[role]
    columns: dict[str, list[Any]] = {first.sheet.title(key): [] for key in keys}
    for table in tables:
        table_keys = table.roles.targets[role]
        if len(keys) > 1 and set(table_keys) != set(keys):
            raise InputError(f"{first.path} and {table.path} have different columns. Give them the same.")
        for key in keys:
            columns[first.sheet.title(key)] += table.sheet.columns[key if len(keys) > 1 else table_keys[0]]
    return columns


def _captions(cells: Sequence[Any], where: str) -> list[str]:
    entries = []
    for cell in cells:
        if isinstance(cell, str) and re.match(r"""\s*\[\s*['"]""", cell):
            cell = written_list(cell.strip())
        entries += cell if isinstance(cell, list) else [cell]
    captions = []
    for entry in entries:
        text = entry.get("raw", entry) if isinstance(entry, dict) else entry  # Karpathy's files keep it under "raw"
        if isinstance(text, dict | list):
            raise InputError(f"{where}: expected a caption, got {text!r:.60}.")
        if text is not None and str(text).strip():
            captions.append(str(text).strip())
    return captions


def _merge(item: Item, truth: dict[str, Any], table: Document, row: int, earlier: Document) -> None:
    """A file may have a row for each caption or tag."""
    where = table.sheet.place(row)
    if item.split != table.splits[row]:
        raise InputError(f"{where} puts {item.path} in a second split, after {item.split!r}. Keep it in one.")
    for column, value in truth.items():
        if column in ("captions", "tags") and table is earlier:
            item.truth[column] = [*(item.truth[column] or ()), *(value or ())]
        elif table is not earlier and (column == "captions" or value != item.truth[column]):
            raise InputError(f"Both {earlier.path} and {table.path} list {item.path}. Keep one of them in the folder.")
        elif value != item.truth[column]:
            raise InputError(f"{where} gives {item.path} a second {column}. Keep one or, for tags, give --target tags.")


def split_by_folder(tree: Tree, listing: Listing) -> None:
    """Give the items that have no split the one that their folder names."""
    open_items = [item for item in listing.items if not item.split]
    split_of_folder = {
        folder: _split_of_folder(tree, folder) for folder in {folder_of(item.path) for item in open_items}
    }
    splits = set(split_of_folder.values())
    # Beside bus/ and car/, train/ is a class. So one split's name alone on some of the files tells nothing.
    if len(splits - {""}) > 1 or ("" not in splits and not tree.table):
        for item in open_items:
            item.split = split_of_folder[folder_of(item.path)]
        if len(open_items) == len(listing.items):
            listing.origin = "the folders"


def _split_of_folder(tree: Tree, folder: str) -> str:
    for part in tree.relative(f"{folder}/").split("/"):
        split = standard_split(_OF_MEDIA.sub("", part))
        if split:
            return split
    return ""


def check_filled(listing: Listing, places: Mapping[str, str]) -> None:
    """Note where each item is listed, and refuse one that lacks a split or a caption."""
    items = listing.items
    listing.places = dict(places)
    refuse_rows_in_no_split([item.split for item in items], lambda row: places[items[row].path])
    if "captions" not in items[0].truth:
        return
    for item in items:
        if not item.truth["captions"]:
            raise InputError(
                f"{places[item.path]}: {item.path} has no caption. Add one, or remove the row and the image."
            )
        if suffix(item.path) in VIDEO_SUFFIXES:
            raise InputError(f"{item.path} is a video. Captions are for images; videos go in a folder per class.")


def _account_for_unlisted(
    tree: Tree, listing: Listing, tables: Sequence[Document], examples: Sequence[Document]
) -> None:
    """A folder that is partly listed has lost rows. One of test images that nobody labels is an unlabelled split."""
    columns = list(listing.items[0].truth)
    listed = {item.path for item in listing.items}
    listed_folders = set(map(folder_of, listed))
    listed.update(item.truth[role] for item in listing.items for role in MAP_ROLES if role in columns)
    unlisted = [path for path in tree.media if path not in listed]
    to_predict = {path for example in examples for path in example.paths}

    def is_test_image(path: str) -> bool:
        return path in to_predict or listed_split_of(tree.relative(folder_of(path) + "/")) == "test"

    may_be_withheld = any(column in ("label", "tags", "numbers", RAW_TARGET) for column in columns)
    withheld = []
    if may_be_withheld and all(item.split in ("", "train") for item in listing.items):
        withheld = [path for path in unlisted if is_test_image(path)]
    if withheld:
        for item in listing.items:
            item.split = "train"
        listing.items += [Item(path, dict.fromkeys(columns), "test") for path in withheld]
        unlisted = sorted(set(unlisted) - set(withheld))

    for example in examples:
        name = tree.relative(example.path)
        if any(example.withholds_target_of(table) for table in tables):
            report(info("table_without_truth", f"{name} lacks the target's column, so its files are unlabelled"))
        else:
            report(info("table_without_truth", f"{name} is taken for a sample answer, not for the truth"))
    lost = [path for path in unlisted if folder_of(path) in listed_folders and path not in to_predict]
    target = "caption" if "captions" in columns else "label"
    listing.lacking = dict.fromkeys(lost, f"no {target} in {some(table.path for table in tables)}")


def _report_unread_siblings(table: Path) -> None:
    split = listed_split_of(table.name)
    if not split:
        return
    siblings = [file.name for file in list_files(table.parent, SHEET_SUFFIXES)]
    others = [name for name in siblings if listed_split_of(name) not in (None, split)]
    if others:
        report(info("unused_files", f"{some(others)} beside it is not read; give their folder to use those splits"))
