"""`table`: which of a folder's tables hold the truth about its files, and whether its folders say otherwise."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cmc_eval.data.column_roles import BY_VALUES
from cmc_eval.data.roles import MAP_ROLES, folder_role
from cmc_eval.data.sources.layouts import caption_texts
from cmc_eval.data.sources.layouts.documents import Document, says_what_it_is
from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.table_rows import read_tables
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.data.sources.layouts.unit_folders import only_holds_files
from cmc_eval.data.splits import standard_split
from cmc_eval.errors import some
from cmc_eval.files.listing import composed

_EXAMPLE = re.compile(r"submi|(^|[^a-z])(sample|example|template|dummy|placeholder|predictions?)([^a-z]|$)")


def fit(tree: Tree, documents: Sequence[Document]) -> Fit | None:
    tables, examples = _truth_and_examples(documents)
    has_class_folders = not tree.table and len(_class_like_folders(tree)) > 1
    if not tables:
        return None if has_class_folders or tree.table else caption_texts.fit(tree)

    is_stated = bool(tree.request.layout or tree.request.columns.keys() - {"group", "split"})
    has_metadata = any(_is_metadata(table) and not table.roles.is_guess for table in tables)
    rivals = []
    if has_class_folders and not is_stated and not has_metadata:
        agreement = _agreement_with_folders(tree, tables)
        if agreement == "same":
            return None  # the folders say it all, and the table adds its splits and groups to them
        is_vouched = all(says_what_it_is(table.path) and not _is_metadata(table) for table in tables)
        if agreement == "conflict" or not is_vouched:
            rivals = ["classes"]

    targets = {role for table in tables for role in table.roles.targets}
    if not targets & set(MAP_ROLES):
        targets |= {"class", "tags", "number"}
    explains = {document.path for document in (*tables, *examples)}
    for folder in {folder_of(path) for table in tables for path in _map_paths(table)}:
        explains.update([folder, *map(str, Path(folder).parents)])
    columns = some(dict.fromkeys(key for table in tables for key in table.target_columns))
    reading = f"{columns or 'a column'} of {some(tree.relative(table.path) for table in tables)}"
    return Fit(reading, partial(read_tables, tree, tables, examples), targets, explains, rivals)


def fit_without_truth(tree: Tree, table: Document) -> Fit:
    splits = dict(zip(table.paths, table.splits, strict=True))
    items = [Item(path, {"label": None}, split or "train") for path, split in splits.items()]
    return Fit("its files alone", lambda: Listing(items, tree.relative(table.path), [table.path]), ("none",))


def _is_metadata(table: Document) -> bool:
    return Path(table.path).stem == "metadata"


def _truth_and_examples(documents: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """Return the tables of the truth, and those that only look like one, such as a competition's sample answer."""
    tables = [document for document in documents if document.has_target]
    if not all(table.roles.is_guess for table in tables):
        tables = [table for table in tables if _matters_beside_a_named_target(table)]
    examples = [table for table in tables if _is_example(table, tables)]
    others = [table for table in tables if table not in examples]
    examples += [table for table in others if any(table.withholds_target_of(other) for other in others)]
    return [table for table in tables if table not in examples], examples


def _matters_beside_a_named_target(table: Document) -> bool:
    is_named_as_example = _EXAMPLE.search(Path(table.path).stem.lower()) is not None
    return not table.roles.is_guess or says_what_it_is(table.path) or is_named_as_example


def _is_example(table: Document, tables: Sequence[Document]) -> bool:
    if len(tables) < 2 or "captions" in table.roles.targets or table.named_split == "train":
        return False
    name = Path(table.path).stem.lower()
    if "submi" in name or (_EXAMPLE.search(name) and not table.named_split):
        return True
    gives_one_answer = len(table.sheet) > 3 and _distinct_answers(table) == 1
    return gives_one_answer and any(_distinct_answers(other) > 1 for other in tables)


def _distinct_answers(table: Document) -> int:
    columns = [map(str, table.sheet.columns[key]) for key in table.target_columns]
    return len(set(zip(*columns, strict=True)))


def _class_like_folders(tree: Tree) -> set[str]:
    names = {Path(folder).name for folder in set(map(folder_of, tree.media)) - {str(tree.root)}}
    return {name for name in names if not only_holds_files(name)}


def _agreement_with_folders(tree: Tree, tables: Sequence[Document]) -> str:
    """Return "same" where the labels are the class folders', "conflict" where they only mostly are, else "other"."""
    row_counts: Counter[tuple[tuple[str, ...], str]] = Counter()  # by a file's folders and its label
    for table in tables:
        keys = table.roles.targets.get(BY_VALUES, [])
        if len(keys) != 1:
            continue
        for path, cell in zip(table.paths, table.sheet.columns[keys[0]], strict=True):
            folders = tuple(tree.relative(path).casefold().split("/")[:-1])
            row_counts[folders, composed(str(cell)).strip().casefold()] += 1

    pairs = {(_class_folder(folders), label) for folders, label in row_counts}
    is_one_to_one = len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs})
    if pairs and is_one_to_one:
        is_renaming = not all(label.isdecimal() or folder == label for folder, label in pairs)
        return "other" if is_renaming and all(says_what_it_is(table.path) for table in tables) else "same"
    agreeing = sum(count for (folders, label), count in row_counts.items() if label in folders)
    return "conflict" if row_counts.total() / 2 < agreeing < row_counts.total() else "other"


def _class_folder(folders: Sequence[str]) -> str:
    """Return the outermost of a file's folders that could be its class's."""
    for name in folders:
        if not standard_split(name) and not folder_role(name):
            return name
    return ""


def _map_paths(table: Document) -> list[str]:
    paths = []
    for role, keys in table.roles.targets.items():
        if role in MAP_ROLES:
            paths += table.files_in(keys[0], role)
    return paths
