"""`logreg`: logistic regression on cached, standardised features."""

from typing import Any

from tqdm.auto import tqdm

from cmc_eval.features.extraction import Extractor
from cmc_eval.probes.logreg import L2_STRENGTHS, Fitter, LinearFit, over_all_classes
from cmc_eval.probes.predictions import Predictions
from cmc_eval.probes.validation import TooLittleDataError
from cmc_eval.tasks.classification.examples import Examples
from cmc_eval.tasks.classification.protocols.base import LayerFit, Plan, Protocol
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import ProbeOptions

FEW_SHOT_L2 = 0.01


class LogisticRegression(Protocol):
    name = "logreg"

    def __init__(self, job: Job[ProbeOptions]) -> None:
        super().__init__(job)
        fixed = job.options.l2 or (FEW_SHOT_L2 if job.options.shots else None)
        self.strengths = [fixed] if fixed else list(L2_STRENGTHS)

    def plan(self, train: Examples, validation: Examples | None, seed: int) -> Plan:
        try:
            return super().plan(train, validation, seed)
        except TooLittleDataError:
            if self.options.l2 is None:
                raise
            return Plan(train, seed)

    def fit(self, plan: Plan, extractor: Extractor) -> dict[str, LayerFit]:
        layers = tqdm(extractor.readout.layers, desc="Fitting", unit="layer", delay=1)
        return {layer: self._fit_layer(plan, layer) for layer in layers}

    def _fit_layer(self, plan: Plan, layer: str) -> LayerFit:
        fitter, l2, validated = Fitter(self.job.runtime.device), self.strengths[0], None
        if plan.fitting is not None and (held := plan.validation) is not None:

            def judge(fit: LinearFit) -> Predictions:
                logits = over_all_classes(fit, self.classes).decision_function(held.features(layer))
                return Predictions.of(logits, held.labels, fit.classes)

            l2, judged = fitter.choose_strength(
                plan.fitting.features(layer), plan.fitting.clip_labels, self.strengths, judge
            )
            validated = judged[l2]
        fit = over_all_classes(fitter.fit(plan.train.features(layer), plan.train.clip_labels, l2), self.classes)
        return LayerFit(fit.decision_function, validated, {"l2": l2}, fit)

    def describe(self, extractor: Extractor) -> dict[str, Any]:
        return {"l2_strengths": self.strengths, "standardized": True}
