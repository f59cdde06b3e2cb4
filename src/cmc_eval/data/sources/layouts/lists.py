"""What tables and lists add to the items of any layout: their splits and their groups."""

from collections.abc import Sequence

from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.splits import may_be_split_column
from cmc_eval.errors import InputError, some
from cmc_eval.files.tables import column_key
from cmc_eval.findings import caveat, report


def apply_documents(tree: Tree, listing: Listing, documents: Sequence[Document]) -> None:
    """Those that it uses go into `listing.used`."""
    if not documents:
        return
    items = {item.path: item for item in listing.items}
    for document in documents:
        _take_group_columns(listing, document)
    lists = [each for each in documents if each.path not in listing.used and any(each.splits)]
    # trainval.txt repeats train.txt and val.txt.
    whole = [each for each in lists if each.own_split and "trainval" in each.path.lower().replace("_", "")]
    spare = whole if any(each.own_split == "train" and each not in whole for each in lists) else []
    if _take_splits(tree, listing, items, [each for each in lists if each not in spare]):
        listing.used += [each.path for each in lists]
    for document in documents:
        if not any(document.splits):
            _report_unread_split_columns(document)
        if not (document.roles.targets or document.roles.doubt or any(document.splits)):
            is_plain_list = len(document.sheet.columns) == 1
            if not is_plain_list or set(document.paths) >= items.keys():  # one that says nothing about any file
                listing.harmless.append(document.path)


def _report_unread_split_columns(document: Document) -> None:
    for key, cells in document.sheet.columns.items():
        if may_be_split_column(key, cells):
            message = (
                f"the column {document.sheet.title(key)!r} is not used. If it gives the splits, write its values as "
                "train, validation and test"
            )
            report(caveat("split_column_unread", message))


def _take_group_columns(listing: Listing, document: Document) -> None:
    roles, sheet = document.roles, document.sheet
    titles = {column_key(title): title for title in listing.group_columns}  # train.csv and test.csv may differ in case
    for key in roles.groups:
        by_path = listing.group_columns.setdefault(titles.get(key, sheet.title(key)), {})
        by_path.update(zip(document.paths, sheet.texts(key), strict=True))
    if roles.groups and not any(document.splits) and not roles.targets:
        listing.used.append(document.path)


def _take_splits(tree: Tree, listing: Listing, items: dict[str, Item], lists: Sequence[Document]) -> bool:
    """False where the lists do not settle every item's split, or contradict the folders."""
    listed: dict[str, str] = {}
    for document in lists:
        for row, (path, split) in enumerate(zip(document.paths, document.splits, strict=True)):
            where = document.sheet.place(row)
            if not split:
                raise InputError(f"{where} is in no split, though other rows are. Give it one.")
            if listed.setdefault(path, split) != split:
                raise InputError(f"{where} puts {path} in a second split, after {listed[path]!r}. Keep it in one.")
    named = {split for path, split in listed.items() if path in items}
    if not named or (named == {"train"} and not any(item.split for item in items.values())):
        return False
    if any(listed.get(path) == "train" != item.split != "" for path, item in items.items()):
        return False
    kept = []
    for item in listing.items:
        if item.path in listed and item.split in ("", "train"):
            item.split = listed[item.path]
        elif item.path not in listed and (item.split or "train") in named:
            continue  # a finding names it
        item.split = item.split or "train"
        kept.append(item)
    listing.items, listing.origin = kept, some(tree.relative(each.path) for each in lists)
    listing.lacking = {path: what for path, what in listing.lacking.items() if listed.get(path, "test") != "test"}
    return True
