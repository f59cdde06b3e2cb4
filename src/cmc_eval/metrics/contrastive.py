"""How often images pick their own text, and texts their own image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .inputs import as_label_vector, is_integer
from .ranking import Rivals, as_cutoffs, check_tie_rule, hit_rate
from .retrieval import as_embeddings, as_ids, embedding_rivals, logit_rivals
from .scorer import Reduced, Scorer

_LOGITS = "logits"


def contrastive_accuracy(
    logits: object, *, image_ids: object = None, text_ids: object = None, ties: str = "first", decimals: int | None = 4
) -> float:
    """Return the share of rows (images) whose highest logit is their own column (text).

    The match is on the diagonal, or wherever `image_ids` and `text_ids` are equal. Ties go to the smallest index,
    or against the match with `ties="worst"`.

    >>> contrastive_accuracy([[2.0, 1.0], [0.5, 3.0]])
    1.0
    """
    scorer = ContrastiveScorer(ties=ties, decimals=decimals)
    return scorer.score(logits=logits, image_ids=image_ids, text_ids=text_ids)["clip_diagonal_accuracy"]


@dataclass(frozen=True, kw_only=True)
class ContrastiveScorer(Scorer):
    inputs: ClassVar[tuple[str, ...]] = (
        *Scorer.inputs,
        "logits",
        "image_embeddings",
        "text_embeddings",
        "image_ids",
        "text_ids",
    )
    k: int | Sequence[int] | None = None
    ties: str = "first"
    decimals: int | None = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tie_rule(self.ties)
        if self.k is not None:
            object.__setattr__(self, "k", as_cutoffs(self.k))
        if not (self.decimals is None or (is_integer(self.decimals) and self.decimals >= 0)):
            raise ValueError(f"`decimals`: expected 0 or more, or None, got {self.decimals!r}.")

    def reduce(self, batch: Mapping[str, Any]) -> list[Reduced]:
        given = [name for name in self.inputs if batch.get(name) is not None and not name.endswith("_ids")]
        for name in ("logits", "predictions"):
            if set(given) - {"references"} == {name}:
                return [_reduce_logits(batch, name)]
        if given and all(name.endswith("_embeddings") for name in given):
            return [_keep_embeddings(batch)]
        given_in_words = " and ".join(f"`{name}`" for name in given) or "neither"
        raise ValueError(
            "Expected `logits` (or `predictions`), or else `image_embeddings` and `text_embeddings`, "
            f"got {given_in_words}."
        )

    def batch_of_one(self, item: Mapping[str, Any]) -> dict[str, Any]:
        if "logits" in item or "predictions" in item:
            raise ValueError("`add` takes one image's and one text's embedding. Give logits to `add_batch`.")
        return super().batch_of_one(item)

    def _summarise(self, parts: Sequence[Reduced]) -> dict[str, Any]:
        if parts[0]["form"] == _LOGITS:
            to_text = Rivals.joined(part["to_text"] for part in parts)
            to_image = Rivals.joined(part["to_image"] for part in parts)
        else:
            to_text, to_image = embedding_rivals(
                _joined(parts, "image_embeddings"),
                _joined(parts, "text_embeddings"),
                _joined(parts, "image_ids"),
                _joined(parts, "text_ids"),
            )
        image_ranks, text_ranks = to_text.ranks(self.ties), to_image.ranks(self.ties)
        result = {
            "clip_diagonal_accuracy": self._rounded(self.scale * hit_rate(image_ranks, 1)),
            "text_to_image_accuracy": self._rounded(self.scale * hit_rate(text_ranks, 1)),
        }
        if self.k is not None:
            for direction, ranks in (("image_to_text", image_ranks), ("text_to_image", text_ranks)):
                for k in as_cutoffs(self.k):
                    result[f"{direction}_recall_at_{k}"] = self.scale * hit_rate(ranks, k)
        return {**result, "n": len(image_ranks), "tied": int(to_text.tied.sum())}

    def _rounded(self, value: float) -> float:
        return value if self.decimals is None else round(value, self.decimals)


def _reduce_logits(batch: Mapping[str, Any], name: str) -> Reduced:
    to_text, to_image = logit_rivals(batch[name], batch.get("image_ids"), batch.get("text_ids"), name=name)
    # `evaluate.combine` hands one metric's references to all. They do no harm while they name the diagonal.
    if batch.get("references") is not None:
        references = as_label_vector(batch["references"], "references")
        if not np.array_equal(references, np.arange(len(to_text.above))):
            raise ValueError(
                "`references`: expected none, or the diagonal 0, 1, 2, ..., got other values. "
                "Give `image_ids` and `text_ids` to say which match."
            )
    return {"form": np.array(_LOGITS), "to_text": np.array(to_text, np.int32), "to_image": np.array(to_image, np.int32)}


def _keep_embeddings(batch: Mapping[str, Any]) -> Reduced:
    """Embeddings stay whole, since every later batch joins their gallery. With ids, a batch may hold one side."""
    kept: Reduced = {}
    forms = {}
    for side in ("image", "text"):
        embeddings = batch.get(f"{side}_embeddings")
        ids = batch.get(f"{side}_ids")
        if embeddings is None and ids is None:
            continue
        embeddings = as_embeddings(embeddings, side)
        kept[f"{side}_embeddings"] = embeddings.copy()  # the caller may reuse its array
        if ids is not None:
            ids = as_ids(ids, side, len(embeddings))
            kept[f"{side}_ids"] = ids.copy()
        forms[side] = _describe_embeddings(embeddings, ids)
    if len(set(forms.values())) > 1:
        raise ValueError(f"Expected both sides alike, got image {forms['image']} and text {forms['text']}.")

    image_count = len(kept.get("image_embeddings", ()))
    text_count = len(kept.get("text_embeddings", ()))
    has_ids = "image_ids" in kept or "text_ids" in kept
    if image_count != text_count and not has_ids:
        raise ValueError(
            f"Expected as many `image_embeddings` as `text_embeddings`, got {image_count} and {text_count}. "
            "Give `image_ids` and `text_ids` to say which match."
        )
    [form] = set(forms.values())
    return {"form": np.array(form), **kept}


def _describe_embeddings(embeddings: np.ndarray, ids: np.ndarray | None) -> str:
    """Return, in words, what must be the same on both sides and in every batch."""
    if ids is None:
        id_kind = "no"
    elif ids.dtype.kind == "U":
        id_kind = "string"
    else:
        id_kind = "integer"
    return f"embeddings of width {embeddings.shape[1]} with {id_kind} ids"


def _joined(parts: Sequence[Reduced], name: str) -> np.ndarray | None:
    """Return the parts' arrays of that name as one, or None if no part has one."""
    arrays = [part[name] for part in parts if name in part]
    if not arrays:
        return None
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)  # a single one is not copied again
