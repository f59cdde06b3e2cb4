"""`mieb`: the sampler and the classifier of the Massive Image Embedding Benchmark, exactly."""

import warnings
from functools import partial

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from cmc_eval.data.draws import members_of
from cmc_eval.data.examples import Examples
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.methods.base import Ballot, Candidate, Plan
from cmc_eval.methods.logreg import LinearMethod
from cmc_eval.models.linear_fit import LinearFit, over_all_classes
from cmc_eval.targets.base import Facts

_SHOTS, _SAMPLER_SEED = 16, 42
_CLASSIFIER = {"C": 1.0, "max_iter": 100}
# Beyond these, scikit-learn's solver stalls at its first steps, whatever the features tell of the classes.
_LEAST_SPREAD = 1e-3
_GREATEST_SPREAD = 1e12
_GREATEST_OFFSET = 300  # in spreads


class Mieb(LinearMethod):
    name = "mieb"

    @property
    def shots(self) -> int:
        return self.options.get("shots") or _SHOTS

    def draws(self, train: Examples, seeds: range) -> list[np.ndarray]:
        """One list is shuffled again for each draw, by a generator that starts anew. A small class gives all it has."""
        order, draws = np.arange(len(train)), []
        for _ in seeds:
            np.random.RandomState(_SAMPLER_SEED).shuffle(order)
            firsts = [places[: self.shots] for places in members_of(train.truth[order], len(self.target.names))]
            draws.append(order[np.sort(np.concatenate(firsts))])
        return draws

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        for layer in self.layers:
            features = plan.train.features(layer)[:]
            _refuse_extreme_scale(features, layer)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it stops at 100 steps
                model = LogisticRegression(**_CLASSIFIER).fit(features, plan.train.clip_truth)
            weight, bias = torch.from_numpy(model.coef_).float(), torch.from_numpy(model.intercept_).float()
            if len(weight) == 1:  # of two classes, scikit-learn scores the second against the first
                weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
            fit = LinearFit(weight, bias, torch.zeros(weight.shape[1]), torch.ones(weight.shape[1]), model.classes_)
            whole = over_all_classes(fit, len(self.target.names))
            ballot.offer(Candidate(layer, {}, partial(self._predict, model, layer), whole))

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        return super().describe(plan, selected) | {"sampler_seed": _SAMPLER_SEED, **_CLASSIFIER, "standardized": False}

    def _predict(self, model: LogisticRegression, layer: str, examples: Examples) -> np.ndarray:
        """By scikit-learn's own arithmetic, so that no near tie falls the other way."""
        scores = model.decision_function(examples.features(layer)[:])
        logits = np.full((len(scores), len(self.target.names)), -1e30, scores.dtype)
        logits[:, model.classes_] = scores if scores.ndim > 1 else np.stack([0 * scores, scores], axis=1)
        return logits


def _refuse_extreme_scale(features: np.ndarray | torch.Tensor, layer: str) -> None:
    """The protocol forbids standardising, so such features cannot be put right."""
    refuse_lost_variation(features)
    values = np.asarray(features, np.float64)
    spread = values.std(axis=0).max()
    offset = np.abs(values.mean(axis=0)).max()
    if spread > 0 and not (_LEAST_SPREAD <= spread <= _GREATEST_SPREAD and offset <= _GREATEST_OFFSET * spread):
        raise InputError(
            f"The features of {layer} vary by {spread:.2g} around values of up to {offset:.2g}. --protocol mieb takes "
            "them unscaled, and its solver cannot fit those. Use --protocol logreg --shots 16, which standardises."
        )
