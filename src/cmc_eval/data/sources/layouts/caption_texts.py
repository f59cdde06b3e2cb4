"""Images with their captions in a text file of the same name, one on each line."""

from functools import partial

from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.table_rows import check_filled, split_by_folder
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import suffix
from cmc_eval.files.tables import is_number
from cmc_eval.files.text import read_lines


def fit(tree: Tree) -> Fit | None:
    """Return the reading of the tree as captioned images, if any image has a text file beside it."""
    text_by_stem = {_without_suffix(path): path for path in tree.others if suffix(path) == ".txt"}
    if not text_by_stem:
        return None
    text_by_image = {}
    for image in tree.media:
        if text := text_by_stem.get(_without_suffix(image)):
            text_by_image[image] = text
    if not text_by_image:
        return None
    return Fit("captions from the text file beside each image", partial(_read, tree, text_by_image), ("captions",))


def _read(tree: Tree, text_by_image: dict[str, str]) -> Listing:
    texts = list(text_by_image.values())
    items = [Item(image, {"captions": read_lines(text)}) for image, text in text_by_image.items()]
    if all(_are_numbers(item.truth["captions"]) for item in items):
        raise InputError(f"{some(texts)} hold numbers, which are no captions. Give a table of labels or captions.")
    listing = Listing(items, used=texts)
    split_by_folder(tree, listing)
    check_filled(listing, text_by_image)
    captioned_folders = set(map(folder_of, text_by_image))
    for image in tree.media:
        if image not in text_by_image and folder_of(image) in captioned_folders:
            listing.lacking[image] = "no caption in a text file of the same name"
    return listing


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0]


def _are_numbers(lines: list[str]) -> bool:
    return all(is_number(word) for line in lines for word in line.split())
