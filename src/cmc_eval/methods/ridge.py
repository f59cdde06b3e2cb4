"""`ridge`: least squares with an L2 penalty on stored, standardised vectors. Classes and tags are 0 or 1."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.data.examples import Examples
from cmc_eval.methods.base import Ballot, Candidate, Plan
from cmc_eval.methods.design import Design
from cmc_eval.methods.logreg import LinearMethod
from cmc_eval.methods.running_sums import RunningSums
from cmc_eval.methods.strengths import Penalised
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.targets.base import Facts

_STRENGTHS = tuple(float(f"{10 ** (3 - step / 2):.3g}") for step in range(19))


class Ridge(Penalised, LinearMethod):
    name = "ridge"
    grid, untuned = _STRENGTHS, 1.0

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        for layer in tqdm(self.layers, desc="Fitting", unit="layer", delay=1):
            solve = self._solver(plan.fitting, layer)
            for l2 in self.strengths(plan):
                ballot.offer(solve(l2))

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        assert isinstance(best.head, LinearFit) and best.head.l2
        if plan.validation is None or plan.fitting is plan.train:
            return best
        return self._solver(plan.train, best.layer)(best.head.l2)

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        return super().describe(plan, selected) | self.describe_penalty(plan)

    def _solver(self, examples: Examples, layer: str) -> Callable[[float], Candidate]:
        design, truth, count = (
            Design(examples.features(layer), self.job.runtime.device),
            examples.clip_truth,
            len(self.target.names),
        )
        basis = None
        if design.rows < design.width:  # the solution lies among the rows, which are fewer
            basis = torch.linalg.qr(torch.cat([block for _, block in design.blocks()]).T.cpu().double()).Q
        sums = RunningSums(design.width if basis is None else design.rows)
        for rows, block in design.blocks():
            targets = truth[rows] if truth.ndim > 1 else truth[rows, None] == np.arange(count)
            features = block.cpu().double()
            sums.add(features if basis is None else features @ basis, torch.from_numpy(targets.astype(np.float64)))
        line_at = sums.solver(variance_floor=None)

        def solve(l2: float) -> Candidate:
            weight, exact_bias = line_at(l2)
            weight, bias = (
                each.float().to(design.device) for each in (weight if basis is None else weight @ basis.T, exact_bias)
            )
            fit = LinearFit(weight, bias, design.mean, design.scale, np.arange(count), l2)
            if self.target.problem_type != "regression":
                return self.candidate(layer, fit)
            # Float32 would round away what varies in numbers such as map coordinates and Unix times.
            centred, offset = replace(fit, bias=torch.zeros_like(bias)), exact_bias.numpy()
            return Candidate(
                layer, {"l2": l2}, lambda own: centred.decision_function(own.features(layer)) + offset, fit.cpu()
            )

        return solve
