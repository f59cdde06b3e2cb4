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
_SUBSETS = ("r", "a")  # these have 200 of the classes, and are scored among those


def _wnids(kind: str, folders: list[Path]) -> list[str | None]:
    """Return each folder's WordNet id, or None for one that is no class's."""
    if kind == "v2":  # its folders are named by the label itself, which is not their place in text order
        wnid_by_name = {str(label): wnid for label, wnid in enumerate(classes())}
    else:
        wnid_by_name = {wnid: wnid for wnid in classes()}
    return [wnid_by_name.get(folder.name) for folder in folders]


def _find(kind: str, tree: Tree) -> Path | None:
    folders = list_folders(tree.root)
    if not folders or not all(re.fullmatch(r"n\d{8}|\d{1,3}", folder.name) for folder in folders):
        return None
    wnids = _wnids(kind, folders)
    if not all(wnids):
        return None
    is_named = any(re.fullmatch(_NAMES[kind], name.lower()) for name in (tree.name, tree.root.name))
    has_its_classes = kind in _SUBSETS and wnids == subset_wnids(kind)
    return tree.root if is_named or has_its_classes or tree.request.layout else None


def _read(kind: str, tree: Tree, root: Path, config: str) -> Listing:
    folders = list_folders(root)
    folder_by_wnid = dict(zip(_wnids(kind, folders), folders, strict=True))
    items = []
    for wnid, name in classes().items():
        if wnid in folder_by_wnid:
            items += [Item(path, {"label": name}, "test") for path in tree.under(folder_by_wnid[wnid])]
    class_subset: tuple[int, ...] = ()
    if kind in _SUBSETS:
        subset = {*subset_wnids(kind), *folder_by_wnid}
        class_subset = tuple(label for label, wnid in enumerate(classes()) if wnid in subset)
    names = list(classes().values())
    return Listing(items, "the set, which is all test", names=names, facts={"class_subset": class_subset})


def _known_set(kind: str, size: int) -> KnownSet:
    return KnownSet(f"ImageNet-{kind.title()}", partial(_find, kind), partial(_read, kind), [{"test": size}])


SETS = {
    "imagenet_v2": _known_set("v2", 10_000),
    "imagenet_r": _known_set("r", 30_000),
    "imagenet_a": _known_set("a", 7500),
    "imagenet_sketch": _known_set("sketch", 50_889),
}
