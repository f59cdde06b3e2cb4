"""Pairs of nearly equal thumbnails, by a forest of random projection trees.

A tree halves the rows along random directions, and rows are compared only within a leaf. Nearly equal rows share a
leaf in most trees. Unlike a k-d tree's, the cost is N log N whatever the pictures show. All sums are of whole numbers
and exact, so every machine finds the same pairs.
"""

from collections.abc import Iterator

import numpy as np

from cmc_eval.data.content import as_keys
from cmc_eval.data.likeness import search_radius

_TREES = 8
_LEAF_SIZE = 256
_NEIGHBOURS = 3


def near_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """Return (pairs, 2) numbers of thumbnails that may show one picture: a few for each, however many are alike."""
    if len(thumbnails) < 2:
        return np.empty((0, 2), np.int64)
    # Equal thumbnails are searched as one, or they would fill each other's lists of neighbours.
    _, distinct_rows, distinct_of_row = np.unique(as_keys(thumbnails), return_index=True, return_inverse=True)
    equal_pairs = np.stack([distinct_rows[distinct_of_row], np.arange(len(thumbnails))], axis=1)

    rng = np.random.RandomState(0)  # its draws are the same in every version of NumPy
    links = np.empty((0, 3), np.int64)
    tree_count = _TREES if len(distinct_rows) > _LEAF_SIZE else 1
    for _ in range(tree_count):
        tree_links = [_links_within(leaf, thumbnails) for leaf in _leaves(distinct_rows, thumbnails, rng)]
        links = _nearest_of_each_row(np.concatenate([links, *tree_links]))

    pairs = np.concatenate([equal_pairs, links[:, [0, 2]]])
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _leaves(rows: np.ndarray, thumbnails: np.ndarray, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    # From one row to another is a direction in which these rows differ much more than copies do.
    start, end = thumbnails[rows[rng.randint(len(rows), size=2)]].astype(np.int32)
    positions = np.einsum("nd,d->n", thumbnails[rows], end - start)
    for half in np.array_split(rows[np.argsort(positions, kind="stable")], 2):
        yield from _leaves(half, thumbnails, rng)


def _links_within(leaf: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Return rows of (row, squared distance, neighbour), for each row's nearest that may be its copies."""
    points = thumbnails[leaf].astype(np.float32) - 128  # so that no sum passes float32's whole numbers
    products = (points @ points.T).astype(np.int64)
    squared_lengths = products.diagonal()
    distances = squared_lengths[:, None] + squared_lengths - 2 * products
    ranks = distances * len(leaf) + np.arange(len(leaf))  # without ties
    count = min(_NEIGHBOURS + 1, len(leaf))
    nearest = np.argpartition(ranks, count - 1, axis=1)[:, :count].ravel()
    queries = np.arange(len(leaf)).repeat(count)
    nearest_distances = distances[queries, nearest]
    is_in_reach = nearest_distances <= search_radius(thumbnails[leaf])[queries] ** 2
    links = np.stack([leaf[queries], nearest_distances, leaf[nearest]], axis=1)
    return links[is_in_reach & (queries != nearest)]


def _nearest_of_each_row(links: np.ndarray) -> np.ndarray:
    """Return the links to each row's few nearest neighbours."""
    links = links[np.lexsort(links.T[::-1])]  # by row, then by distance
    links = links[np.diff(links, axis=0, prepend=-1).any(axis=1)]  # several trees find the same link
    ranks = np.arange(len(links)) - np.searchsorted(links[:, 0], links[:, 0])
    return links[ranks < _NEIGHBOURS]
