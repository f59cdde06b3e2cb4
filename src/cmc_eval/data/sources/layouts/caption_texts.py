"""Images with their captions in a text file of the same name, one on each line."""

from cmc_eval.data.sources.layouts.fit import Fit, Item, Listing
from cmc_eval.data.sources.layouts.table_rows import check_filled, split_by_folder
from cmc_eval.data.sources.layouts.tree import Tree, folder_of
from cmc_eval.errors import InputError, some
from cmc_eval.files.listing import suffix
from cmc_eval.files.tables import is_number
from cmc_eval.files.text import read_lines


def fit(tree: Tree) -> Fit | None:
    texts = {path.rpartition(".")[0]: path for path in tree.others if suffix(path) == ".txt"}
    pairs = {path: texts[stem] for path in tree.media if (stem := path.rpartition(".")[0]) in texts} if texts else {}
    if not pairs:
        return None

    def read() -> Listing:
        listing = Listing(
            [Item(path, {"captions": read_lines(text)}) for path, text in pairs.items()], used=[*pairs.values()]
        )
        if all(is_number(word) for item in listing.items for line in item.truth["captions"] for word in line.split()):
            raise InputError(
                f"{some(pairs.values())} hold numbers, which are no captions. Give a table of labels or captions."
            )
        split_by_folder(tree, listing)
        check_filled(listing, pairs)
        folders = set(map(folder_of, pairs))
        left_out = [path for path in tree.media if path not in pairs and folder_of(path) in folders]
        listing.lacking = dict.fromkeys(left_out, "no caption in a text file of the same name")
        return listing

    return Fit("captions from the text file beside each image", read, ("captions",))
