"""The metrics by name. Each name is also a module here (its evaluate entry script) and a card in `cards/`."""

from typing import Any

from .contrastive import ContrastiveScorer
from .iou_scorer import IouScorer
from .scorer import Scorer
from .topk_scorer import TopkScorer

NAMESPACE = "cmc"
SCORERS: dict[str, Scorer] = {
    "clip_diagonal_accuracy": ContrastiveScorer(),
    "mean_iou": IouScorer(),
    "topk_accuracy": TopkScorer(),
}


def metric_name(name: str) -> str:
    """Return the bare name, from `<name>` or `cmc/<name>`."""
    bare = str(name).removeprefix(f"{NAMESPACE}/")
    if bare not in SCORERS:
        raise ValueError(f"Unknown metric {name!r}. Choose from: {', '.join(SCORERS)}.")
    return bare


def make_scorer(name: str, **options: Any) -> Scorer:
    return SCORERS[metric_name(name)].with_options(options)
