"""Flickr8k, with its own lists. Flickr30k has none, and reads as any table of captions."""

from pathlib import Path

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, read_fields
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.files.listing import without_caption_number
from cmc_eval.files.text import read_lines

_CAPTIONS = "Flickr8k.token.txt"
_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "validation": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


def _find(tree: Tree) -> Path | None:
    text_folder = tree.folder_with(_LISTS["test"])
    return tree.root if text_folder and (text_folder / _CAPTIONS).exists() else None


def _read(tree: Tree, root: Path, config: str) -> Listing:
    """Its 91 images that no list names, and the captions of one that it lacks, are in no split."""
    text_folder = tree.folder_with(_LISTS["test"]) or root
    captions: dict[str, list[str]] = {}
    for name, caption in read_fields(text_folder / _CAPTIONS, 2):
        captions.setdefault(without_caption_number(name), []).append(caption)
    paths = {Path(path).name: path for path in tree.media}
    items = []
    for split, list_name in _LISTS.items():
        if not (text_folder / list_name).exists():
            continue
        for name in read_lines(text_folder / list_name):
            items.append(Item(paths.get(name, str(root / name)), {"captions": captions[name]}, split))
    return Listing(items, "Flickr8k's lists")


SETS = {"flickr8k": KnownSet("Flickr8k", _find, _read, [{"train": 6000, "validation": 1000, "test": 1000}])}
