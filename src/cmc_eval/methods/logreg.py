"""`logreg`: logistic regression on stored, standardised features; for tags, one for each."""

from dataclasses import replace
from functools import partial

from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.methods.l2_search import L2_STRENGTHS, LogisticFitter
from cmc_eval.methods.linear import LinearMethod
from cmc_eval.methods.penalty import L2Penalty
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.models.linear_fit import LinearFit
from cmc_eval.targets.base import ValidationScore


class LogisticRegression(L2Penalty, LinearMethod):
    name = "logreg"
    gives_probabilities = True
    takes_unknown_tags = True
    l2_grid = L2_STRENGTHS
    untuned_l2 = 0.01

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        fitter = LogisticFitter(train.runtime.device, balanced="class_weight" in self.options)
        strengths = self.strengths(train)
        for layer in tqdm(train.layers, desc="Fitting", unit="layer", delay=1):
            features = train.features[layer]
            if train.has_validation:
                search = fitter.search(features, train.truth, strengths, partial(self._score, selection, layer))
                selection.offer(replace(self.candidate(layer, search.fit), state=search, is_rough=True))
            else:
                selection.offer(self.candidate(layer, fitter.fit(features, train.truth, strengths[0])))

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        fitter = LogisticFitter(train.runtime.device, balanced="class_weight" in self.options)
        fit = fitter.fit(train.features[best.layer], train.truth, best.params["l2"], start_from=best.state)
        return self.candidate(best.layer, fit)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return self.describe_penalty(train)

    def _score(self, selection: Selection, layer: str, fit: LinearFit) -> ValidationScore | None:
        return selection.score(self.candidate(layer, fit))
