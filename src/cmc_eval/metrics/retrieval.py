"""Image-text retrieval ranks, from a matrix of logits or from embeddings, tile by tile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from .inputs import as_array, as_class_ids, as_matrix
from .ranking import Rivals, class_rivals, count_per_row, match_rivals

# Equal embeddings must tie, but a matrix product rounds them differently in different places.
_COSINE_TIE = 1e-12
_TILE = (1024, 2048)  # images, texts
_CROWDED = 1 / 64  # with more near pairs, as from a collapsed model, a float64 product of the tile is cheaper
_PAIRS_AT_ONCE = 256
_QUERIES_AT_ONCE = 32


@contextmanager
def _short_buffers() -> Iterator[None]:
    """NumPy copies a broadcast operand for rows shorter than its buffer, which doubles the cost of a comparison."""
    before = np.setbufsize(512)
    try:
        yield
    finally:
        np.setbufsize(before)


@_short_buffers()
def embedding_rivals(
    image_embeddings: object, text_embeddings: object, image_ids: object = None, text_ids: object = None
) -> tuple[Rivals, Rivals]:
    """Return the rivals by cosine similarity, image to text and text to image. `.ranks()` gives each query's rank.

    Equal ids match; without ids, image i matches text i. One float32 product serves both directions, and the few
    similarities too near a match's for float32 to order are worked out again in float64.

    >>> to_text, to_image = embedding_rivals([[1, 0], [0, 1]], [[1, 0], [2, 1]])
    >>> to_text.ranks(), to_image.ranks()
    (array([0, 0]), array([0, 1]))
    """
    images, texts = as_embeddings(image_embeddings, "image"), as_embeddings(text_embeddings, "text")
    if images.shape[1] != texts.shape[1]:
        raise ValueError(
            f"Expected embeddings of one width, got {images.shape[1]} in `image_embeddings` "
            f"and {texts.shape[1]} in `text_embeddings`."
        )
    image_codes, text_codes = _match_codes(image_ids, text_ids, len(images), len(texts))
    image_side, text_side = _EmbeddingSet(images, image_codes), _EmbeddingSet(texts, text_codes)
    to_text, to_image = _RivalCounter(image_side, text_side), _RivalCounter(text_side, image_side)
    image_tiles = [(rows, image_side.normalized(rows, np.float32)) for rows in _spans(0, len(images), _TILE[0])]
    for columns in _spans(0, len(texts), _TILE[1]):
        text_tile = text_side.normalized(columns, np.float32)
        for rows, image_tile in image_tiles:
            similarities = image_tile @ text_tile.T
            to_text.count(similarities, rows, columns)
            to_image.count(similarities.T, columns, rows)
    return to_text.rivals, to_image.rivals


def logit_rivals(
    logits: object, image_ids: object = None, text_ids: object = None, *, name: str = "logits"
) -> tuple[Rivals, Rivals]:
    """Return the rivals, image to text and text to image, in a matrix with a row for each image."""
    logits = as_matrix(logits, name, "(images, texts)")
    image_codes, text_codes = _match_codes(image_ids, text_ids, *logits.shape)
    if image_ids is None:
        return class_rivals(logits, image_codes, name=name), class_rivals(logits.T, text_codes, name=name)
    return (
        match_rivals(logits, image_codes, text_codes, name=name),
        match_rivals(logits.T, text_codes, image_codes, name=name),
    )


def as_embeddings(value: object, side: str) -> np.ndarray:
    """Return a matrix of finite, non-zero vectors. `side` is "image" or "text"."""
    name = f"{side}_embeddings"
    embeddings = as_matrix(value, name, f"({side}s, dimensions)")
    largest, smallest = embeddings.max(axis=1), embeddings.min(axis=1)
    expectation = f"`{name}`: expected finite, non-zero vectors"
    is_finite = np.isfinite(largest) & np.isfinite(smallest)
    if not is_finite.all():
        raise ValueError(f"{expectation}, got NaN or infinity in row {is_finite.argmin()}.")
    is_zero = (largest == 0) & (smallest == 0)
    if is_zero.any():
        raise ValueError(f"{expectation}, got only zeros, which have no direction, in row {is_zero.argmax()}.")
    return embeddings


def as_ids(value: object, side: str, count: int) -> np.ndarray:
    """Return `count` ids, as strings or as int64. `side` is "image" or "text"."""
    name = f"{side}_ids"
    ids = as_array(value, name)
    if ids.dtype.kind not in "Uiu":
        ids = as_class_ids(ids, name)
    if ids.shape != (count,):
        raise ValueError(f"`{name}`: expected one id for each of {count} {side}s, got shape {ids.shape}.")
    return ids if ids.dtype.kind == "U" else ids.astype(np.int64)


def _match_codes(
    image_ids: object, text_ids: object, image_count: int, text_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return small integers, for the images and for the texts, that are equal where the ids are."""
    if image_ids is None and text_ids is None:
        if image_count != text_count:
            raise ValueError(
                f"Expected as many images as texts (a square matrix), got {image_count} images and {text_count} "
                "texts. Give `image_ids` and `text_ids` to say which match."
            )
        return np.arange(image_count), np.arange(text_count)
    if image_ids is None or text_ids is None:
        raise ValueError("Expected both `image_ids` and `text_ids`, got one. For pairs, give the same ids to both.")
    image_ids = as_ids(image_ids, "image", image_count)
    text_ids = as_ids(text_ids, "text", text_count)
    if image_ids.dtype.kind != text_ids.dtype.kind:
        raise ValueError("`image_ids` and `text_ids`: expected all integers or all strings, got some of each.")
    _, codes = np.unique(np.concatenate([image_ids, text_ids]), return_inverse=True)
    image_codes, text_codes = codes[:image_count], codes[image_count:]
    _require_matches(image_ids, np.isin(image_codes, text_codes), side="image", other_side="text")
    _require_matches(text_ids, np.isin(text_codes, image_codes), side="text", other_side="image")
    return image_codes, text_codes


def _require_matches(ids: np.ndarray, has_match: np.ndarray, *, side: str, other_side: str) -> None:
    if not has_match.all():
        row = int(has_match.argmin())
        raise ValueError(
            f"`{side}_ids`: expected a match for every {side}, got id {ids[row].item()!r} in row {row}, "
            f"which is not among `{other_side}_ids`."
        )


def _spans(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


class _EmbeddingSet:
    """The images or the texts."""

    def __init__(self, embeddings: np.ndarray, codes: np.ndarray) -> None:
        self.embeddings = embeddings
        self.codes = codes
        self.lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings, dtype=np.float64, casting="same_kind"))
        unusable = (self.lengths < 1e-150) | (self.lengths > 1e150)
        if unusable.any():
            raise ValueError(f"Expected embeddings whose length fits in float64, got row {unusable.argmax()}.")

    def normalized(self, rows: slice | np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Return those rows, scaled to length 1."""
        embeddings = self.embeddings[rows]
        return np.multiply(embeddings, 1 / self.lengths[rows, None], out=np.empty(embeddings.shape, dtype))


class _RivalCounter:
    """One direction: counts the wrong candidates that reach each query's best match."""

    def __init__(self, queries: _EmbeddingSet, candidates: _EmbeddingSet) -> None:
        self.queries = queries
        self.candidates = candidates
        self.rivals = Rivals.zeros(len(queries.codes))
        self.best, self.best_index = self._best_matches()
        float32_error = (queries.embeddings.shape[1] + 8) * 2.0**-24  # the bound for a product of unit vectors
        self.surely_above = (self.best + float32_error).astype(np.float32)[:, None]
        self.surely_below = (self.best - float32_error).astype(np.float32)[:, None]

    def count(self, similarities: np.ndarray, rows: slice, columns: slice) -> None:
        """Add the rivals in one tile of float32 similarities, of the queries `rows` and the candidates `columns`."""
        above = similarities > self.surely_above[rows]
        near = similarities >= self.surely_below[rows]
        near ^= above
        if np.count_nonzero(near) > near.size * _CROWDED:
            cosines = self.queries.normalized(rows) @ self.candidates.normalized(columns).T
            self._count_exact(cosines, np.arange(rows.start, rows.stop), np.arange(columns.start, columns.stop)[None])
            return
        self.rivals.above[rows] += count_per_row(above)
        order: Literal["C", "F"] = "C" if near.flags.c_contiguous else "F"
        near_rows, near_columns = np.unravel_index(np.flatnonzero(near.ravel(order)), near.shape, order)
        queries, candidates = near_rows + rows.start, near_columns + columns.start
        wrong = self.queries.codes[queries] != self.candidates.codes[candidates]
        queries, candidates = queries[wrong], candidates[wrong]
        self._count_exact(self._cosines(queries, candidates)[:, None], queries, candidates[:, None])

    def _count_exact(self, cosines: np.ndarray, queries: np.ndarray, candidates: np.ndarray) -> None:
        """Row i of `cosines` belongs to `queries[i]`; `candidates` broadcasts against it."""
        lead = cosines - self.best[queries, None]
        wrong = self.queries.codes[queries, None] != self.candidates.codes[candidates]
        equal = wrong & (np.abs(lead) <= _COSINE_TIE)
        above = wrong & (lead > _COSINE_TIE)
        equal_earlier = equal & (candidates < self.best_index[queries, None])
        np.add.at(self.rivals.above, queries, count_per_row(above))
        np.add.at(self.rivals.equal, queries, count_per_row(equal))
        np.add.at(self.rivals.equal_earlier, queries, count_per_row(equal_earlier))

    def _cosines(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the float64 cosine of each query with the candidate at the same index."""
        products = np.empty(len(queries))
        for span in _spans(0, len(queries), _PAIRS_AT_ONCE):
            left, right = self.queries.embeddings[queries[span]], self.candidates.embeddings[candidates[span]]
            products[span] = np.einsum("ij,ij->i", left, right, dtype=np.float64, casting="same_kind")
        return products / (self.queries.lengths[queries] * self.candidates.lengths[candidates])

    def _best_matches(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's highest cosine with a match, and the first match that has it."""
        best = np.full(len(self.queries.codes), -np.inf)
        best_index = np.zeros(len(best), np.int64)
        # Sorted by id, the matches of a few neighbouring queries are one short stretch of the candidates.
        query_order = np.argsort(self.queries.codes, kind="stable")
        candidate_order = np.argsort(self.candidates.codes, kind="stable")
        sorted_codes = self.candidates.codes[candidate_order]
        for span in _spans(0, len(best), _QUERIES_AT_ONCE):
            queries = query_order[span]
            codes = self.queries.codes[queries]
            query_vectors = self.queries.normalized(queries)
            start, stop = np.searchsorted(sorted_codes, [codes[0], codes[-1] + 1])
            for stretch in _spans(start, stop, _TILE[1]):
                candidates = candidate_order[stretch]
                cosines = query_vectors @ self.candidates.normalized(candidates).T
                cosines[codes[:, None] != sorted_codes[stretch]] = -np.inf
                top = cosines.max(axis=1)
                first = (cosines >= top[:, None] - _COSINE_TIE).argmax(axis=1)
                better = top > best[queries] + _COSINE_TIE
                best[queries[better]] = top[better]
                best_index[queries[better]] = candidates[first[better]]
        return best, best_index
