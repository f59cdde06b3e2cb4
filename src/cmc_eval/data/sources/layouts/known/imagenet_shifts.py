"""ImageNet-V2, -R, -A and -Sketch: test sets, labelled with ImageNet's 1,000 classes."""

import re
from functools import partial
from pathlib import Path

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.sources.official.imagenet import classes, subset_wnids
from cmc_eval.files.listing import list_folders

_NAMES = {"v2": r"imagenet.?v2.*", "r": r"imagenet.?r(endition)?", "a": "imagenet.?a", "sketch": "(imagenet.?)?sketch"}


def _wnids(kind: str, folders: list[Path]) -> list[str | None]:
    """V2's folders are named by the label itself, which is not their place in text order."""
    known = (
        dict(zip(map(str, range(1000)), classes(), strict=True)) if kind == "v2" else {each: each for each in classes()}
    )
    return [known.get(folder.name) for folder in folders]


def _find(kind: str, tree: Tree) -> Path | None:
    folders = list_folders(tree.root)
    if not folders or not all(re.fullmatch(r"n\d{8}|\d{1,3}", each.name) for each in folders):
        return None
    wnids = _wnids(kind, folders)
    is_named = any(re.fullmatch(_NAMES[kind], name.lower()) for name in (tree.name, tree.root.name))
    has_its_classes = kind in ("r", "a") and wnids == subset_wnids(kind)
    return tree.root if all(wnids) and (is_named or has_its_classes or tree.request.layout) else None


def _read(kind: str, tree: Tree, home: Path, config: str) -> Listing:
    folders = list_folders(home)
    wnids = dict(sorted(zip(map(str, _wnids(kind, folders)), folders, strict=True)))
    items = [Item(path, {"label": classes()[wnid]}, "test") for wnid, own in wnids.items() for path in tree.under(own)]
    among = {*subset_wnids(kind), *wnids} if kind in ("r", "a") else ()
    facts = {"class_subset": tuple(label for label, wnid in enumerate(classes()) if wnid in among)}
    return Listing(items, "the set, which is all test", names=[*classes().values()], facts=facts)


SETS = {
    f"imagenet_{kind}": KnownSet(
        f"ImageNet-{kind.title()}", partial(_find, kind), partial(_read, kind), [{"test": size}]
    )
    for kind, size in (("v2", 10_000), ("r", 30_000), ("a", 7500), ("sketch", 50_889))
}
