"""`table`: which of a folder's tables hold the truth about its files, and whether its folders say otherwise."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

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
    classes = _class_like_folders(tree) if not tree.table else set()
    if not tables:
        return caption_texts.fit(tree) if len(classes) < 2 and not tree.table else None
    is_stated = bool(tree.request.layout or tree.request.columns.keys() - {"group", "split"})
    rivals = []
    if (
        len(classes) > 1
        and not is_stated
        and not any(Path(each.path).stem == "metadata" for each in tables if not each.roles.is_guess)
    ):
        agreement = _agreement_with_folders(tree, tables)
        if agreement == "same":
            return None  # the folders say it all, and the table adds its splits and groups to them
        is_vouched = all(says_what_it_is(each.path) and Path(each.path).stem != "metadata" for each in tables)
        rivals = ["classes"] if agreement == "conflict" or not is_vouched else []
    roles = {role for each in tables for role in each.roles.targets}
    targets = [*roles, *["class", "tags", "number"] * (not roles & set(MAP_ROLES))]
    maps = [folder_of(path) for each in tables for path in _map_paths(each)]
    explains = {
        *(each.path for each in (*tables, *examples)),
        *(str(above) for each in set(maps) for above in (each, *Path(each).parents)),
    }
    columns = some(dict.fromkeys(key for each in tables for key in each.target_columns))
    reading = f"{columns or 'a column'} of {some(tree.relative(each.path) for each in tables)}"
    return Fit(reading, partial(read_tables, tree, tables, examples), targets, explains, rivals)


def fit_without_truth(tree: Tree, table: Document) -> Fit:
    splits = dict(zip(table.paths, table.splits, strict=True))
    items = [Item(path, {"label": None}, split or "train") for path, split in splits.items()]
    return Fit("its files alone", lambda: Listing(items, tree.relative(table.path), [table.path]), ("none",))


def _truth_and_examples(documents: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """A competition's sample answer looks like a table of labels, and is none."""
    tables = [each for each in documents if each.roles.targets or each.roles.doubt]
    if any(not each.roles.is_guess for each in tables):
        guesses = [each for each in tables if each.roles.is_guess and not says_what_it_is(each.path)]
        tables = [each for each in tables if each not in guesses or _EXAMPLE.search(Path(each.path).stem.lower())]

    def variety(table: Document) -> int:
        return len(set(zip(*(map(str, table.sheet.columns[key]) for key in table.target_columns), strict=True)))

    def is_example(table: Document) -> bool:
        name = Path(table.path).stem.lower()
        if len(tables) < 2 or "captions" in table.roles.targets or table.own_split == "train":
            return False
        if "submi" in name or (_EXAMPLE.search(name) and not table.own_split):
            return True
        return len(table.sheet) > 3 and variety(table) == 1 and any(variety(each) > 1 for each in tables)

    examples = [each for each in tables if is_example(each)]
    truths = [each for each in tables if each not in examples]
    examples += [each for each in truths if any(each.withholds_target_of(other) for other in truths)]
    return [each for each in tables if each not in examples], examples


def _class_like_folders(tree: Tree) -> set[str]:
    names = {Path(folder).name for folder in set(map(folder_of, tree.media)) - {str(tree.root)}}
    return {name for name in names if not only_holds_files(name)}


def _agreement_with_folders(tree: Tree, tables: Sequence[Document]) -> str:
    """ "same" where the labels are the class folders', "conflict" where they are only mostly, else "other"."""
    pairs = Counter(
        (tuple(tree.relative(path).casefold().split("/")[:-1]), composed(str(cell)).strip().casefold())
        for table in tables
        if len(keys := table.roles.targets.get("", [])) == 1
        for path, cell in zip(table.paths, table.sheet.columns[keys[0]], strict=True)
    )
    tops = {
        (next((name for name in folders if not standard_split(name) and not folder_role(name)), ""), label)
        for folders, label in pairs
    }
    if pairs and len(tops) == len({top for top, _ in tops}) == len({label for _, label in tops}):
        is_renaming = not all(label.isdecimal() or top == label for top, label in tops)
        return "other" if is_renaming and all(says_what_it_is(each.path) for each in tables) else "same"
    named = sum(rows for (folders, label), rows in pairs.items() if label in folders)
    return "conflict" if pairs.total() / 2 < named < pairs.total() else "other"


def _map_paths(table: Document) -> list[str]:
    targets = table.roles.targets
    return [path for role in MAP_ROLES if role in targets for path in table.files_in(targets[role][0], role)]
