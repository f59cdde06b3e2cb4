"""What tables and lists add to the items of any layout: their splits and their groups."""

from collections.abc import Sequence

from cmc_eval.data.sources.layouts.documents import Document
from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.splits import may_be_split_column
from cmc_eval.errors import InputError, some
from cmc_eval.files.column_names import column_key
from cmc_eval.findings import caveat, report


def apply_documents(tree: Tree, listing: Listing, documents: Sequence[Document]) -> None:
    """The documents that this uses go into `listing.used`, and those that say nothing into `listing.harmless`."""
    if not documents:
        return
    items = {item.path: item for item in listing.items}
    for document in documents:
        _take_group_columns(listing, document)
    lists = [document for document in documents if document.path not in listing.used and any(document.splits)]
    if _take_splits(tree, listing, items, _without_trainval(lists)):
        listing.used += [document.path for document in lists]

    for document in documents:
        if any(document.splits):
            continue
        _report_unread_split_columns(document)
        if document.has_target:
            continue
        # A bare list of some of the files may be a split that we cannot name.
        is_bare_list = len(document.sheet.columns) == 1
        if not is_bare_list or set(document.paths) >= items.keys():
            listing.harmless.append(document.path)


def _without_trainval(lists: Sequence[Document]) -> Sequence[Document]:
    """trainval.txt repeats train.txt and val.txt, where those are there."""
    others = []
    for document in lists:
        if not (document.named_split and "trainval" in document.path.lower().replace("_", "")):
            others.append(document)
    return others if any(document.named_split == "train" for document in others) else lists


def _report_unread_split_columns(document: Document) -> None:
    for key, cells in document.sheet.columns.items():
        if may_be_split_column(key, cells):
            message = (
                f"the column {document.sheet.title(key)!r} is not used. If it gives the splits, write its values as "
                "train, validation and test"
            )
            report(caveat("split_column_unread", message))


def _take_group_columns(listing: Listing, document: Document) -> None:
    roles = document.roles
    sheet = document.sheet
    titles = {column_key(title): title for title in listing.group_columns}  # train.csv and test.csv may differ in case
    for key in roles.groups:
        by_path = listing.group_columns.setdefault(titles.get(key, sheet.title(key)), {})
        by_path.update(zip(document.paths, sheet.texts(key), strict=True))
    if roles.groups and not any(document.splits) and not roles.targets:
        listing.used.append(document.path)


def _take_splits(tree: Tree, listing: Listing, items: dict[str, Item], lists: Sequence[Document]) -> bool:
    """Return False, and change nothing, where the lists settle no split or contradict the folders."""
    listed = _split_of_each_path(lists)
    named_splits = {split for path, split in listed.items() if path in items}
    if not named_splits or (named_splits == {"train"} and not any(item.split for item in items.values())):
        return False
    for path, item in items.items():
        if listed.get(path) == "train" and item.split not in ("", "train"):
            return False

    kept = []
    for item in listing.items:
        if item.path in listed and item.split in ("", "train"):
            item.split = listed[item.path]
        elif item.path not in listed and (item.split or "train") in named_splits:
            continue  # a finding names it
        item.split = item.split or "train"
        kept.append(item)
    listing.items = kept
    listing.origin = some(tree.relative(document.path) for document in lists)
    listing.lacking = {path: what for path, what in listing.lacking.items() if listed.get(path, "test") != "test"}
    return True


def _split_of_each_path(lists: Sequence[Document]) -> dict[str, str]:
    listed: dict[str, str] = {}
    for document in lists:
        for row, (path, split) in enumerate(zip(document.paths, document.splits, strict=True)):
            where = document.sheet.place(row)
            if not split:
                raise InputError(f"{where} is in no split, though other rows are. Give it one.")
            if listed.setdefault(path, split) != split:
                raise InputError(f"{where} puts {path} in a second split, after {listed[path]!r}. Keep it in one.")
    return listed
