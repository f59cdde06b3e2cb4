"""Top-k accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .inputs import as_label_vector, as_numbers, check_same_length
from .ranking import Rivals, as_cutoffs, check_tie_rule, class_rivals, hit_rate
from .scorer import Reduced, Scorer

_CLASS_IDS = "class ids"


@dataclass(frozen=True, kw_only=True)
class TopkScorer(Scorer):
    k: int | Sequence[int] | None = None  # 1 and 5 for scores, 1 for class ids
    ties: str = "first"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tie_rule(self.ties)
        if self.k is not None:
            object.__setattr__(self, "k", as_cutoffs(self.k))

    def reduce(self, batch: Mapping[str, Any]) -> list[Reduced]:
        predictions = as_numbers(batch.get("predictions"), "predictions")
        references = as_label_vector(batch.get("references"), "references")
        is_empty = predictions.shape[:1] == (0,) and len(references) == 0
        if is_empty:
            return []
        if predictions.ndim == 1:
            rivals = _rivals_of_class_ids(predictions, references)
            form = _CLASS_IDS
        elif predictions.shape[1:] == (1,):
            raise ValueError(
                f"`predictions`: expected scores of at least two classes, or class ids of shape (N,), got shape "
                f"{predictions.shape}. Flatten class ids; for one binary logit x, give the two columns (0, x)."
            )
        else:
            rivals = class_rivals(predictions, references)
            form = f"scores of {predictions.shape[1]} classes"
        return [{"form": np.array(form), "rivals": np.array(rivals, np.int32)}]

    def _summarise(self, parts: Sequence[Reduced]) -> dict[str, Any]:
        only_top1 = parts[0]["form"] == _CLASS_IDS
        default_cutoffs = (1,) if only_top1 else (1, 5)
        cutoffs = as_cutoffs(self.k or default_cutoffs)
        if only_top1 and cutoffs != (1,):
            raise ValueError(f"`k`: class ids give top-1 alone, got k={self.k}. Give scores, shape (rows, classes).")
        rivals = Rivals.joined(part["rivals"] for part in parts)
        ranks = rivals.ranks(self.ties)
        scores = {f"top{k}_accuracy": self.scale * hit_rate(ranks, k) for k in cutoffs}
        return {**scores, "n": len(ranks), "tied": int(rivals.tied.sum())}


def _rivals_of_class_ids(predictions: np.ndarray, references: np.ndarray) -> Rivals:
    predictions = as_label_vector(predictions, "predictions")
    check_same_length(predictions=predictions, references=references)
    for name, ids in (("predictions", predictions), ("references", references)):
        if ids.min() < 0:
            raise ValueError(f"`{name}`: expected class ids of 0 or more, got {ids.min()} in row {ids.argmin()}.")
    rivals = Rivals.zeros(len(references))
    rivals.above[:] = predictions != references
    return rivals
