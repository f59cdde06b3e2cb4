"""Bags: each group of a split, such as a slide or a patient, as one example."""

import numpy as np
import xxhash

from cmc_eval.data.content import as_digest_array, as_keys
from cmc_eval.data.draws import members_of
from cmc_eval.data.examples import Examples, Split
from cmc_eval.errors import InputError

MOST_ITEMS_IN_A_BAG = 10_000


class BagSplit(Split):
    """A split whose rows are bags, in the order of their names. Its `dataset` has each bag's first item."""

    def __init__(self, items: Examples, names: np.ndarray, members: list[np.ndarray]) -> None:
        """`members` are each bag's indices in `items`."""
        first_items = np.array([indices[0] for indices in members])
        self.items = items
        self.members = members
        self.name = items.split.name
        self.dataset = items.take(first_items).as_dataset()
        self.runtime = items.split.runtime
        self.is_further_set = items.split.is_further_set
        self.group_names = names
        self.ids = names.tolist()
        self.digests = self.input_digests = self.digests_of_bags(items.split.digests)

        # Bags that share a picture are one group, as their items would be.
        _, first_bags, group_of_bag = np.unique(items.groups[first_items], return_index=True, return_inverse=True)
        self.copy_keys = self.digests_of_bags(items.split.copy_keys)[first_bags[group_of_bag]]

    def name_of(self, row: int) -> str:
        return self.ids[row]

    def items_of(self, rows: np.ndarray) -> Examples:
        """Return the items of these bags."""
        return self.items.take(np.concatenate([np.arange(0), *(self.members[row] for row in rows)]))

    def digests_of_bags(self, item_digests: np.ndarray) -> np.ndarray:
        """Return a hash of each bag, whatever the order of its items, from one for every row of the items' split."""
        keys = as_keys(item_digests[self.items.rows])
        return as_digest_array(xxhash.xxh3_128_digest(np.sort(keys[indices]).tobytes()) for indices in self.members)


def as_bags(items: Examples) -> Examples:
    """Return a bag for each group of the items, with the truth that they share."""
    if items.group_names is None:
        raise InputError(
            f"--bags needs groups, and {items.split.name} has none. Name their column with --columns group=NAME, or "
            "find them in the files' paths with --group-pattern."
        )
    names, bag_of_item = np.unique(items.group_names, return_inverse=True)
    members = members_of(bag_of_item, len(names))
    for name, indices in zip(names.tolist(), members, strict=True):
        _check_bag(name, items.take(indices))
    return BagSplit(items, names, members).all_rows(items.truth[[indices[0] for indices in members]])


def items_in(examples: Examples) -> Examples:
    """Return the items that the examples hold if they are bags, and else the examples."""
    return examples.split.items_of(examples.rows) if isinstance(examples.split, BagSplit) else examples


def _check_bag(name: str, bag: Examples) -> None:
    if len(bag) > MOST_ITEMS_IN_A_BAG:
        raise InputError(
            f"The bag {name!r} has {len(bag):,} items, and the most is {MOST_ITEMS_IN_A_BAG:,}. Keep a sample of them."
        )
    truth = bag.truth.reshape(len(bag), -1)
    differs = ~np.isclose(truth, truth[0], rtol=0, atol=0, equal_nan=True).all(axis=1)
    if differs.any():
        first, other = bag.take(np.array([0, differs.argmax()])).ids
        raise InputError(
            f"The bag {name!r} has two labels: {first} and {other} differ. Give every item the label of its bag, or "
            "leave out --bags to score each item."
        )
