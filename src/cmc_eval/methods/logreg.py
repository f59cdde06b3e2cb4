"""`logreg`: logistic regression on stored, standardised features; for tags, one for each."""

from functools import partial
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from cmc_eval.methods.base import Ballot, Candidate, Method, Plan
from cmc_eval.methods.strengths import Penalised
from cmc_eval.methods.sweep import L2_STRENGTHS, Choice, Fitter
from cmc_eval.models.linear_fit import LinearFit, over_all_classes
from cmc_eval.models.registration import register_models
from cmc_eval.targets.base import Facts, Merit, VectorTarget

if TYPE_CHECKING:
    from cmc_eval.models.linear_probe import LinearProbe


class LinearMethod(Method[VectorTarget]):
    """One whose heads are `LinearFit`s, and which saves a `LinearProbe`."""

    def new_probe(self, layers: tuple[str, ...], rates: list[float] | None = None, seed: int = 0) -> "LinearProbe":
        from cmc_eval.models.linear_probe import LinearProbe  # transformers takes seconds to import

        register_models()
        readout = self.extractor.readout
        probe = LinearProbe.from_encoder(
            self.encoder,
            self.target.names,
            layers=layers,
            learning_rates=rates,
            pooling=readout.pooling or "default",
            last_blocks=readout.last_blocks,
            seed=seed,
            problem_type=self.target.problem_type,
        )
        probe.config.update(self.supply.sampling)
        return probe

    def candidate(self, layer: str, fit: LinearFit) -> Candidate:
        fit = over_all_classes(fit, len(self.target.names))
        return Candidate(
            layer, {"l2": fit.l2}, lambda examples: fit.decision_function(examples.features(layer)), fit.cpu()
        )

    def probe(self, selected: Candidate) -> "LinearProbe | None":
        if self.job.arrays:
            return None  # there is no encoder to put it on
        probe = self.new_probe((selected.layer,))
        probe.heads[0].restore(selected.head)
        return probe.eval()


class LogisticRegression(Penalised, LinearMethod):
    name = "logreg"
    grid, untuned = L2_STRENGTHS, 0.01

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        fitter, strengths = Fitter(self.job.runtime.device), self.strengths(plan)
        self._choices: dict[str, Choice] = {}
        for layer in tqdm(self.layers, desc="Fitting", unit="layer", delay=1):
            features, labels = plan.fitting.features(layer), plan.fitting.clip_truth
            if plan.validation is None:
                ballot.offer(self.candidate(layer, fitter.fit(features, labels, strengths[0])))
            else:
                self._choices[layer] = fitter.sweep(features, labels, strengths, partial(self._merit, ballot, layer))
                ballot.offer(self.candidate(layer, self._choices[layer].fit))

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        assert isinstance(best.head, LinearFit) and best.head.l2
        if plan.validation is None:
            return best
        fitter, near = Fitter(self.job.runtime.device), self._choices.pop(best.layer, None)
        fit = fitter.fit(plan.train.features(best.layer), plan.train.clip_truth, best.head.l2, near)
        return self.candidate(best.layer, fit)

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        return super().describe(plan, selected) | self.describe_penalty(plan)

    def _merit(self, ballot: Ballot, layer: str, fit: LinearFit) -> Merit | None:
        return ballot.judge(self.candidate(layer, fit))[0]
