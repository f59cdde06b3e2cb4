"""scikit-learn's classifiers and regressors as a protocol. They get the features as they are, and save no probe."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.errors import InputError, explained
from cmc_eval.methods.base import Method
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.targets.base import Target
from cmc_eval.targets.outputs import IMPOSSIBLE_LOGIT

_LEAST_PROBABILITY = 1e-300


class Estimators(Method[Target[np.ndarray]]):
    """Each estimator is a candidate. They are cloned, so the caller's stay unfitted."""

    takes_unknown_tags = True

    def __init__(self, estimators: Sequence[Any], target: Target[np.ndarray], options: Options) -> None:
        super().__init__(target, options)
        for estimator in estimators:
            _require_right_kind(estimator, target.kind)
        self.estimators = estimators
        self.name = "+".join(dict.fromkeys(_final_step_name(estimator) for estimator in estimators))
        self.gives_probabilities = all(hasattr(estimator, "predict_proba") for estimator in estimators)

    @property
    def how_to_skip_validation(self) -> str | None:
        return "Give one estimator" if len(self.estimators) > 1 else None

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        # Without validation, as in a small fraction of the labels, the first is the untuned one.
        estimators = self.estimators if train.has_validation else self.estimators[:1]
        for layer in train.layers:
            for estimator in estimators:
                selection.offer(self._candidate(estimator, train, layer))

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        return self._candidate(best.state, train, best.layer)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {"estimators": [_as_text(estimator) for estimator in self.estimators], "standardized": False}

    def _candidate(self, estimator: Any, train: TrainingSet, layer: str) -> Candidate:
        features = train.features[layer][:]
        if self.target.kind == "class":
            predict = partial(self._class_logits, _fitted(estimator, features, train.truth, train.seed))
        elif self.target.kind == "tags":
            classifiers = [_fitted_for_tag(estimator, features, has_tag, train.seed) for has_tag in train.truth.T]
            predict = partial(self._tag_logits, classifiers)
        else:
            truth = train.truth[:, 0] if train.truth.shape[1] == 1 else train.truth
            predict = _fitted(estimator, features, truth, train.seed).predict

        def predict_from_layer(features: LayerFeatures) -> np.ndarray:
            with explained(f"{_as_text(estimator):.80} cannot predict"):
                return predict(features[layer][:])

        return Candidate(layer, {"estimator": _as_text(estimator)}, predict_from_layer, state=estimator)

    def _class_logits(self, classifier: Any, features: np.ndarray) -> np.ndarray:
        """The highest is always that of the class which `predict` gives, so that top-1 is scikit-learn's accuracy."""
        logits = np.full((len(features), len(self.target.names)), IMPOSSIBLE_LOGIT, np.float64)
        logits[:, classifier.classes_] = _scores_by_class(classifier, features)
        predicted = classifier.predict(features)
        overruled = np.flatnonzero(logits.argmax(axis=1) != predicted)
        highest = logits[overruled].max(axis=1)
        if not np.allclose(logits[overruled, predicted[overruled]], highest):
            self._refuse_scores_that_need("probabilities", classifier)
            self._keep_only_answers(classifier)
        logits[overruled, predicted[overruled]] = highest + 1e-6 * np.maximum(np.abs(highest), 1)
        return logits

    def _tag_logits(self, classifiers: Sequence[Any], features: np.ndarray) -> np.ndarray:
        logits = np.empty((len(features), len(classifiers)))
        for tag, classifier in enumerate(classifiers):
            if isinstance(classifier, bool):
                logits[:, tag] = -IMPOSSIBLE_LOGIT if classifier else IMPOSSIBLE_LOGIT
                continue
            scores = _scores_by_class(classifier, features)
            logits[:, tag] = scores[:, 1] - scores[:, 0]
            if not np.array_equal(logits[:, tag] > 0, classifier.predict(features)):
                self._refuse_scores_that_need("prediction", classifier)
        return logits

    def _keep_only_answers(self, classifier: Any) -> None:
        """Its logits are bent to agree with its answers, so the run goes without AUROC and the like."""
        self.target.output_kind = "answers"
        if len(self.estimators) > 1 and self.target.selection_score.optional:
            raise InputError(
                f"{_as_text(classifier):.80} does not always predict the class that it scores highest, so it cannot "
                f"be compared by {self.target.selection_score.key}. Give select='top1_accuracy'."
            )

    def _refuse_scores_that_need(self, needs: str, classifier: Any) -> None:
        """One array of logits cannot give both, where a classifier's answers are not those of its highest scores."""
        for score in self.target.scores:
            if score.function is not None and score.needs == needs:
                raise InputError(
                    f"{_as_text(classifier):.80} does not always predict the class that it scores highest, so "
                    f"{score.key} cannot be given beside the other scores. Leave it out, or give another estimator."
                )


def _require_right_kind(estimator: Any, kind: str) -> None:
    needed = "regressor" if kind == "number" else "classifier"
    with explained(f"protocol: {estimator!r:.60} is no scikit-learn estimator", "Derive it from BaseEstimator."):
        is_right = is_regressor(estimator) if kind == "number" else is_classifier(estimator)
    if not is_right:
        raise InputError(f"protocol: this run's target needs a {needed}, and {_as_text(estimator):.80} is none.")


def _fitted(estimator: Any, features: np.ndarray, truth: np.ndarray, seed: int) -> Any:
    """Return a fitted clone. A `random_state` that was left open becomes the run's seed."""
    fitted = clone(estimator)
    for name, value in fitted.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            fitted.set_params(**{name: seed})
    fix = "For several numbers, wrap it in MultiOutputRegressor." if truth.ndim > 1 else ""
    with explained(f"{_as_text(estimator):.80} cannot be fitted", fix):
        # A copy, as an estimator may be set to work in place, and the next one is given the same array.
        return fitted.fit(features.copy(), truth)


def _fitted_for_tag(estimator: Any, features: np.ndarray, has_tag: np.ndarray, seed: int) -> Any:
    """Return a classifier, or the constant answer where all the items agree."""
    is_known = ~np.isnan(has_tag)
    features, has_tag = features[is_known], has_tag[is_known] == 1
    if has_tag.all() or not has_tag.any():
        return bool(has_tag.any())
    return _fitted(estimator, features, has_tag, seed)


def _scores_by_class(classifier: Any, features: np.ndarray) -> np.ndarray:
    """Return a column for each of `classifier.classes_`: its log probability, or else whatever ranks it."""
    if hasattr(classifier, "predict_proba"):
        probabilities = np.asarray(classifier.predict_proba(features), np.float64)
        return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    if not hasattr(classifier, "decision_function"):
        return (classifier.predict(features)[:, None] == classifier.classes_).astype(np.float64)
    scores = classifier.decision_function(features)
    return scores if scores.ndim > 1 else np.stack([np.zeros_like(scores), scores], axis=1)


def _final_step_name(estimator: Any) -> str:
    return type(estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator).__name__


def _as_text(estimator: Any) -> str:
    """Return its repr on one line, without the addresses that differ from one run to the next."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(estimator).split()))
