"""The candidates that a method offers, and the selection of each layer's best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cmc_eval.core.record_parts import Params
from cmc_eval.methods.training_set import LayerFeatures
from cmc_eval.targets.base import ValidationScore


@dataclass(frozen=True)
class Candidate:
    """A fitted predictor.

    Attributes:
        layer: The layer that it reads.
        params: The hyperparameters that tell it from the layer's other candidates, as JSON values.
        predict: From features by layer, gives the prediction that the target scores.
        model: What the method's `build_probe` and `describe` need of it.
        state: What the method's `refit` needs of it.
        is_rough: Whether it was fitted only well enough to be compared, and so is refitted on the same items too.
    """

    layer: str
    params: Params
    predict: Callable[[LayerFeatures], Any]
    model: Any = None
    state: Any = None
    is_rough: bool = False

    def __getstate__(self) -> dict[str, object]:
        """Other processes are told what was selected, and are never asked to predict or to refit."""
        return vars(self) | {"predict": None, "state": None}


ScoreCandidates = Callable[[Sequence[Candidate]], Sequence[ValidationScore | None]]


class Selection:
    """Keeps each layer's best candidate on validation: the first of equals or, with no validation, the last.

    The engine does the scoring, so a method learns its candidates' scores and never the truth behind them.
    """

    def __init__(self, score_candidates: ScoreCandidates | None) -> None:
        self._score_candidates = score_candidates
        self._best_scores: dict[str, ValidationScore] = {}
        self.best: dict[str, Candidate] = {}
        self.diverged: set[str] = set()

    def score(self, candidate: Candidate) -> ValidationScore | None:
        """Return a candidate's score without offering it. None stands for one that diverged, or for no validation."""
        return None if self._score_candidates is None else self._score_candidates([candidate])[0]

    def offer(self, *candidates: Candidate) -> Sequence[ValidationScore | None]:
        """Have the candidates scored, and keep any that is its layer's best so far. Returns what `score` would."""
        if self._score_candidates is None:
            self.best.update({candidate.layer: candidate for candidate in candidates})
            return [None] * len(candidates)
        scores = self._score_candidates(candidates)
        for candidate, score in zip(candidates, scores, strict=True):
            layer = candidate.layer
            if score is None:
                rate = candidate.params.get("learning_rate")
                self.diverged.add(f"{layer} at rate {rate:g}" if rate else layer)
            elif layer not in self.best or score > self._best_scores[layer]:
                self.best[layer] = candidate
                self._best_scores[layer] = score
        return scores
