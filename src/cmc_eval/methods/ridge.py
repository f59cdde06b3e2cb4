"""`ridge`: least squares with an L2 penalty on stored, standardised vectors. Classes and tags are 0 or 1."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.errors import InputError
from cmc_eval.methods.linear import LinearMethod
from cmc_eval.methods.penalty import L2Penalty
from cmc_eval.methods.running_sums import RunningSums
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.standardised import StandardisedFeatures
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.methods.weights import loss_weights
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.targets.base import Target

_TARGETS_AT_ONCE = 1 << 20


class Ridge(L2Penalty, LinearMethod):
    name = "ridge"
    l2_grid = tuple(float(f"{10 ** (3 - step / 2):.3g}") for step in range(19))
    untuned_l2 = 1.0
    tag_threshold = 0.5
    takes_unknown_tags = True

    def __init__(self, target: Target[np.ndarray], options: Options) -> None:
        super().__init__(target, options)
        if target.kind == "number":
            refuse(options, ["class_weight"], "to numbers")

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        for layer in tqdm(train.layers, desc="Fitting", unit="layer", delay=1):
            candidate_at = self._solver(train, layer)
            for l2 in self.strengths(train):
                selection.offer(candidate_at(l2))

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        return self._solver(train, best.layer)(best.params["l2"])

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return self.describe_penalty(train)

    def _solver(self, train: TrainingSet, layer: str) -> Callable[[float], Candidate]:
        """Return a function that gives the candidate at any strength. The features are read once."""
        features = StandardisedFeatures(train.features[layer], train.runtime.device)
        outputs = np.arange(len(self.target.names))
        basis = None
        if features.rows < features.width:  # the solution lies among the rows, which are fewer
            all_rows = torch.cat([block for _, block in features.blocks()])
            basis = torch.linalg.qr(all_rows.T.cpu().double()).Q

        # Tags whose rows weigh differently are separate problems. All else is one.
        weights = loss_weights(train.truth, balanced="class_weight" in self.options)
        problem_count = 1 if weights is None else weights.shape[1]
        all_sums = [RunningSums(features.width if basis is None else features.rows) for _ in range(problem_count)]
        for rows, block in features.short_blocks(max(_TARGETS_AT_ONCE // len(outputs), 256)):
            inputs = block.cpu().double()
            if basis is not None:
                inputs = inputs @ basis
            truth = train.truth[rows, None] == outputs if self.target.kind == "class" else train.truth[rows]
            targets = torch.from_numpy(np.nan_to_num(truth.astype(np.float64)))
            for problem, its_targets in enumerate(targets.tensor_split(problem_count, dim=1)):
                row_weights = None if weights is None else torch.from_numpy(weights[rows, problem])
                all_sums[problem].add(inputs, its_targets, row_weights)
        for name, sums in zip(self.target.names, all_sums, strict=False):
            if not sums.weight:
                raise InputError(f"The tag {name!r} is unknown for every item of a fit. Fill it in, or remove it.")
        solvers = [sums.solver(variance_floor=None) for sums in all_sums]

        def candidate_at(l2: float) -> Candidate:
            solutions = [solve(l2) for solve in solvers]
            weight = torch.cat([solution.weight for solution in solutions])
            bias = torch.cat([solution.bias for solution in solutions])
            if basis is not None:
                weight = weight @ basis.T
            device = features.device
            fit = LinearFit(
                weight.float().to(device), bias.float().to(device), features.mean, features.scale, outputs, l2
            )
            if self.target.kind == "number":
                return _regression_candidate(layer, fit, bias.numpy())
            return self.candidate(layer, fit)

        return candidate_at


def _regression_candidate(layer: str, fit: LinearFit, exact_bias: np.ndarray) -> Candidate:
    """The bias is added in float64. Float32 would round away what varies in map coordinates or Unix times."""
    centred = replace(fit, bias=torch.zeros_like(fit.bias))
    return Candidate(
        layer, {"l2": fit.l2}, lambda features: centred.decision_function(features[layer]) + exact_bias, fit.cpu()
    )
