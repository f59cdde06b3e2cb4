"""Flickr8k, with its own lists. Flickr30k has none, and reads as any table of captions."""

from collections import defaultdict
from pathlib import Path

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, fields
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.files.listing import without_caption_number
from cmc_eval.files.text import read_lines

_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "validation": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


def _find(tree: Tree) -> Path | None:
    texts = tree.home_of(_LISTS["test"])
    return tree.root if texts and (texts / "Flickr8k.token.txt").exists() else None


def _read(tree: Tree, home: Path, config: str) -> Listing:
    """Its 91 images that no list names, and the captions of one that it lacks, are in no split."""
    texts, captions = tree.home_of(_LISTS["test"]) or home, defaultdict(list)
    for name, caption in fields(texts / "Flickr8k.token.txt", 2):
        captions[without_caption_number(name)].append(caption)
    places, known = {Path(path).name: path for path in tree.media}, dict(captions)
    items = [
        Item(places.get(name, str(home / name)), {"captions": known[name]}, split)
        for split, file in _LISTS.items()
        for name in (read_lines(texts / file) if (texts / file).exists() else ())
    ]
    return Listing(items, "Flickr8k's lists")


SETS = {"flickr8k": KnownSet("Flickr8k", _find, _read, [{"train": 6000, "validation": 1000, "test": 1000}])}
