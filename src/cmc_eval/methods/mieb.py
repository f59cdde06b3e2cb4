"""`mieb`: the sampler and the classifier of the Massive Image Embedding Benchmark, exactly."""

import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from cmc_eval.core.record_parts import Params
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.methods.feature_request import FeatureRequest, request_as_mieb
from cmc_eval.methods.linear import LinearMethod
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.models.linear_fit import LinearFit, over_all_classes

_SHOTS = 16
_SAMPLER_SEED = 42
_CLASSIFIER = {"C": 1.0, "max_iter": 100}
# Beyond these, scikit-learn's solver stalls at its first steps, whatever the features tell of the classes.
_LEAST_SPREAD = 1e-3
_GREATEST_SPREAD = 1e12
_GREATEST_OFFSET = 300  # in spreads


class Mieb(LinearMethod):
    name = "mieb"
    gives_probabilities = True
    is_published_protocol = True

    @property
    def shots(self) -> int:
        return self.options.get("shots") or _SHOTS

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        return request_as_mieb(encoder, self.target.dataset, self.options)

    def draw_shots(
        self, class_members: Sequence[tuple[str, np.ndarray]], groups: np.ndarray, seeds: range
    ) -> list[np.ndarray]:
        """One list is shuffled again for each draw, by a generator that starts anew. A small class gives all it has."""
        order = np.arange(len(groups))
        draws = []
        for _ in seeds:
            np.random.RandomState(_SAMPLER_SEED).shuffle(order)
            place_of_item = np.argsort(order)
            first_places = [np.sort(place_of_item[members])[: self.shots] for _, members in class_members]
            draws.append(order[np.sort(np.concatenate(first_places))])
        return draws

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        for layer in train.layers:
            features = train.features[layer][:]
            _refuse_extreme_scale(features, layer)
            # It stops at 100 steps, short of the solution, so the rounding of sums shared among threads would show.
            with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                classifier = linear_model.LogisticRegression(**_CLASSIFIER).fit(features, train.truth)
            fit = over_all_classes(_as_linear_fit(classifier), len(self.target.names))
            selection.offer(Candidate(layer, {}, partial(self._predict, classifier, layer), fit))

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {"sampler_seed": _SAMPLER_SEED, **_CLASSIFIER, "standardized": False}

    def _predict(self, classifier: linear_model.LogisticRegression, layer: str, features: LayerFeatures) -> np.ndarray:
        """By scikit-learn's own arithmetic, so that no near tie falls the other way."""
        with threadpool_limits(1):
            scores = classifier.decision_function(features[layer][:])
        if scores.ndim == 1:
            scores = np.stack([np.zeros_like(scores), scores], axis=1)
        logits = np.full((len(scores), len(self.target.names)), -1e30, scores.dtype)
        logits[:, classifier.classes_] = scores
        return logits


def _as_linear_fit(classifier: linear_model.LogisticRegression) -> LinearFit:
    weight = torch.from_numpy(classifier.coef_).float()
    bias = torch.from_numpy(classifier.intercept_).float()
    if len(weight) == 1:  # of two classes, scikit-learn scores the second against the first
        weight = torch.cat([torch.zeros_like(weight), weight])
        bias = torch.cat([torch.zeros_like(bias), bias])
    width = weight.shape[1]
    return LinearFit(weight, bias, torch.zeros(width), torch.ones(width), classifier.classes_)


def _refuse_extreme_scale(features: np.ndarray, layer: str) -> None:
    """The protocol forbids standardising, so such features cannot be put right."""
    refuse_lost_variation(features)
    values = np.asarray(features, np.float64)
    spread = values.std(axis=0).max()
    offset = np.abs(values.mean(axis=0)).max()
    is_workable = _LEAST_SPREAD <= spread <= _GREATEST_SPREAD and offset <= _GREATEST_OFFSET * spread
    if spread > 0 and not is_workable:
        raise InputError(
            f"The features of {layer} vary by {spread:.2g} around values of up to {offset:.2g}. --protocol mieb takes "
            "them unscaled, and its solver cannot fit those. Use --protocol logreg --shots 16, which standardises."
        )
