"""From the rows of a folder's tables to its items: one for each file, with its truth and its split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmc_eval.data.roles import MAP_ROLES
from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.splits import listed_split_of, standard_split
from cmc_eval.data.truth import read_truth, written_list
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import VIDEO_SUFFIXES, composed, list_files, suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES
from cmc_eval.findings import info, report

_OF_MEDIA = re.compile(r"[ _-]?(images?|imgs?|videos?)$|^(images?|imgs?|videos?)[ _-]", re.IGNORECASE)


def read_tables(tree: Tree, tables: Sequence[Document], examples: Sequence[Document]) -> Listing:
    for table in tables:
        if table.roles.doubt:
            raise InputError(table.roles.doubt)
        is_guess = table.roles.is_guess or tables[0].roles.is_guess
        if table.roles.targets.keys() != tables[0].roles.targets.keys() or (
            is_guess and table.target_columns != tables[0].target_columns
        ):
            raise InputError(
                f"{tables[0].path} and {table.path} give different targets. Name their columns alike, or keep one."
            )
    rows = [(table, row) for table in tables for row in range(len(table.sheet))]
    listing = Listing(
        [], some(tree.relative(each.path) for each in tables), [each.path for each in (*tables, *examples)]
    )
    truth = _truth(tree, tables, rows, listing)
    items: dict[str, Item] = {}
    first: dict[str, tuple[Document, int]] = {}
    for number, (table, row) in enumerate(rows):
        path, own = table.paths[row], {column: values[number] for column, values in truth.items()}
        item = items.setdefault(path, Item(path, own, table.splits[row]))
        if first.setdefault(path, (table, row)) != (table, row):
            _merge(item, own, table, row, first[path][0])
    listing.items = sorted(items.values(), key=lambda item: composed(item.path))
    split_by_folder(tree, listing)
    check_filled(listing, {path: table.sheet.place(row) for path, (table, row) in first.items()})
    if tree.table:
        _report_unread_siblings(tree.table)
    else:
        _account_for_unlisted(tree, listing, tables, examples)
    return listing


def _truth(
    tree: Tree, tables: Sequence[Document], rows: list[tuple[Document, int]], listing: Listing
) -> dict[str, list[Any]]:
    def place(number: int) -> str:
        return rows[number][0].sheet.place(rows[number][1])

    truth: dict[str, list[Any]] = {}
    for role, keys in tables[0].roles.targets.items():
        if role in MAP_ROLES:
            truth[role] = [path for each in tables for path in each.files_in(each.roles.targets[role][0], role)]
        elif role == "captions":
            cells = ([table.sheet.columns[key][row] for key in table.roles.targets[role]] for table, row in rows)
            truth[role] = [_captions(own, place(number)) for number, own in enumerate(cells)]
        else:
            if len(keys) > 1 and (
                other := next((each for each in tables if set(each.roles.targets[role]) != set(keys)), None)
            ):
                raise InputError(f"{tables[0].path} and {other.path} have different columns. Give them the same.")
            columns = {
                tables[0].sheet.title(key): [
                    cell
                    for each in tables
                    for cell in each.sheet.columns[key if len(keys) > 1 else each.roles.targets[role][0]]
                ]
                for key in keys
            }
            found = read_truth(columns, role, tree.request.target, place)
            truth[found.column], listing.names = found.values, found.names
            if tables[0].roles.is_guess:
                report(
                    info(
                        "target_guessed",
                        f"the {found.column.removesuffix('s')}s are taken from {some(map(repr, columns))}",
                    )
                )
    return truth


def _captions(cells: list[Any], where: str) -> list[str]:
    lists = [
        written_list(cell.strip()) if isinstance(cell, str) and re.match(r"""\s*\[\s*['"]""", cell) else cell
        for cell in cells
    ]
    entries = [each for cell in lists for each in (cell if isinstance(cell, list) else [cell])]
    texts = [each.get("raw", each) if isinstance(each, dict) else each for each in entries]
    if odd := [each for each in texts if isinstance(each, dict | list)]:
        raise InputError(f"{where}: expected a caption, got {odd[0]!r:.60}.")
    return [text for each in texts if each is not None and (text := str(each).strip())]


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
    """Beside bus/ and car/, train/ is a class; so one split's name alone on some of the files tells nothing."""
    open_items = [item for item in listing.items if not item.split]
    folders = {
        folder: tree.relative(f"{folder}/").split("/") for folder in {folder_of(item.path) for item in open_items}
    }
    splits = {
        folder: next(filter(None, (standard_split(_OF_MEDIA.sub("", part)) for part in parts)), "")
        for folder, parts in folders.items()
    }
    found = set(splits.values())
    if len(found - {""}) > 1 or ("" not in found and not tree.table):
        for item in open_items:
            item.split = splits[folder_of(item.path)]
        listing.origin = "the folders" if len(open_items) == len(listing.items) else listing.origin


def check_filled(listing: Listing, places: dict[str, str]) -> None:
    """A split other than train may withhold all of its truth."""
    by_split = defaultdict(list)
    for item in listing.items:
        by_split[item.split].append(item)
    if "" in by_split and len(by_split) > 1:
        raise InputError(f"{places[by_split[''][0].path]} is in no split, though other rows are. Give it one.")
    for split, items in by_split.items():
        for column in items[0].truth:
            is_withheld = split not in ("", "train") and all(item.truth[column] in (None, "-1", []) for item in items)
            for item in items:
                if column == "captions" and not item.truth[column]:
                    raise InputError(
                        f"{places[item.path]}: {item.path} has no caption. Add one, or remove the row and the image."
                    )
                if column == "captions" and suffix(item.path) in VIDEO_SUFFIXES:
                    raise InputError(
                        f"{item.path} is a video. Captions are for images; videos go in a folder per class."
                    )
                if is_withheld:
                    item.truth[column] = None
                elif item.truth[column] is None:
                    raise InputError(
                        f"{places[item.path]} has no {column}. Fill it in, or remove the row and its file."
                    )


def _account_for_unlisted(
    tree: Tree, listing: Listing, tables: Sequence[Document], examples: Sequence[Document]
) -> None:
    """A folder that is partly listed has lost rows. One of test images that nobody labels is an unlabelled split."""
    columns = listing.items[0].truth
    maps = (item.truth[role] for item in listing.items for role in MAP_ROLES if role in columns)
    listed, folders = {*(item.path for item in listing.items), *maps}, {folder_of(item.path) for item in listing.items}
    to_predict = {path for each in examples for path in each.paths}
    rest = [path for path in tree.media if path not in listed]
    if columns.keys() & {"label", "tags", "numbers"} and {item.split for item in listing.items} <= {"", "train"}:
        withheld = [
            path
            for path in rest
            if path in to_predict or listed_split_of(tree.relative(folder_of(path) + "/")) == "test"
        ]
        for item in listing.items if withheld else ():
            item.split = "train"
        listing.items += [Item(path, dict.fromkeys(columns), "test") for path in withheld]
        rest = sorted(set(rest) - set(withheld))
    for example in examples:
        name = tree.relative(example.path)
        if any(example.withholds_target_of(table) for table in tables):
            report(info("table_without_truth", f"{name} lacks the target's column, so its files are unlabelled"))
        else:
            report(info("table_without_truth", f"{name} is taken for a sample answer, not for the truth"))
    if left_out := [path for path in rest if folder_of(path) in folders and path not in to_predict]:
        target = "caption" if "captions" in columns else "label"
        listing.lacking = dict.fromkeys(left_out, f"no {target} in {some(each.path for each in tables)}")


def _report_unread_siblings(table: Path) -> None:
    own = listed_split_of(table.name)
    others = [
        each.name for each in list_files(table.parent, SHEET_SUFFIXES) if listed_split_of(each.name) not in (None, own)
    ]
    if own and others:
        report(info("unused_files", f"{some(others)} beside it is not read; give their folder to use those splits"))
