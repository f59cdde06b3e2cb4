"""The L2 strengths that a method tries."""

from collections.abc import Sequence

from cmc_eval.core.options.groups import Options
from cmc_eval.methods.base import Plan
from cmc_eval.targets.base import Facts


class Penalised:
    """A method that chooses its strength on validation from `grid`, and takes `untuned` where there is none."""

    options: Options
    grid: Sequence[float]
    untuned: float

    @property
    def fix(self) -> str | None:
        return None if self.options.keys() & {"l2", "shots"} else "Fix the L2 strength with --l2"

    def strengths(self, plan: Plan) -> list[float]:
        fixed = self.options.get("l2") or (self.untuned if plan.validation is None else None)
        return [fixed] if fixed else list(self.grid)

    def describe_penalty(self, plan: Plan) -> Facts:
        return {"l2_strengths": self.strengths(plan), "standardized": True}
