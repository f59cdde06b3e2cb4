"""The L2 strengths that a penalised method tries."""

from collections.abc import Sequence

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.methods.training_set import TrainingSet


class L2Penalty:
    """For a method that chooses its strength from `l2_grid` on validation, and takes `untuned_l2` without that."""

    tunes_penalty = True
    options: Options
    l2_grid: Sequence[float]
    untuned_l2: float

    @property
    def how_to_skip_validation(self) -> str | None:
        if "l2" in self.options or "shots" in self.options:
            return None
        return "Fix the L2 strength with --l2"

    def strengths(self, train: TrainingSet) -> list[float]:
        stated = self.options.get("l2")
        if stated:
            return [stated]
        return list(self.l2_grid) if train.has_validation else [self.untuned_l2]

    def describe_penalty(self, train: TrainingSet) -> Params:
        return {"l2_strengths": self.strengths(train), "standardized": True}
