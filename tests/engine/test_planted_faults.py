"""cmc_eval.testing passes sound methods and targets, and names the fault that is planted in others."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import mean_absolute_error

import cmc_eval
from cmc_eval import Candidate, Method, Outcome, Score, ScoreStatistics, Target, make_score
from cmc_eval.methods.logreg import LogisticRegression
from cmc_eval.testing import check_method, check_target
from tests.tiny import tinted_data

pytestmark = pytest.mark.usefixtures("undrawn_charts")


class Sound(Method):
    name = "sound"

    def fit(self, train, selection):
        for layer in train.layers:
            classifier = RidgeClassifier().fit(*self.rows(train, layer))
            selection.offer(Candidate(layer, {}, self.predictor(classifier, layer, selection)))

    def rows(self, train, layer):
        return train.features[layer], train.truth

    def predictor(self, classifier, layer, selection):
        return lambda features: classifier.decision_function(features[layer])


class Unseeded(Sound):
    def rows(self, train, layer):
        drawn = np.random.default_rng().integers(len(train), size=len(train))
        return train.features[layer][drawn], train.truth[drawn]


class Remembering(Sound):
    """In cross-validation it would have learnt each fold's test items in the folds before."""

    def rows(self, train, layer):
        seen = vars(self).setdefault("seen", {}).setdefault(layer, [])
        seen.append((train.features[layer][:], train.truth))
        return np.concatenate([features for features, _ in seen]), np.concatenate([truth for _, truth in seen])


class CentredOnTest(Sound):
    def predictor(self, classifier, layer, selection):
        return lambda features: classifier.decision_function(features[layer][:] - features[layer][:].mean(axis=0))


class TunedOnValidation(Sound):
    """It climbs the validation score, so its one candidate has been fitted to those items."""

    refits = False

    def fit(self, train, selection):
        for layer in train.layers:
            classifier = RidgeClassifier().fit(*self.rows(train, layer))
            offset = np.zeros(3)

            def predict(features, classifier=classifier, layer=layer, offset=offset):
                return classifier.decision_function(features[layer]) + offset

            candidate = Candidate(layer, {}, predict)
            score = selection.score(candidate)
            offset[0] = score.score if score else 0
            selection.offer(candidate)


class ClassesTurned(Sound):
    def predictor(self, classifier, layer, selection):
        return lambda features: np.roll(classifier.decision_function(features[layer]), 1, axis=1)


class SavesAnotherProbe(LogisticRegression):
    def build_probe(self, request, best):
        return super().build_probe(request, replace(best, model=replace(best.model, weight=-best.model.weight)))


@pytest.mark.parametrize("method", [Sound, [RidgeClassifier(1), RidgeClassifier(100)], Ridge()], ids=str)
def test_a_sound_method_passes(method):
    check_method(method)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Unseeded, "Two runs with one seed differ"),
        (Remembering, "when it follows another fit"),
        (CentredOnTest, "depends on the other test items"),
        (TunedOnValidation, "validation truth changes the candidate"),
        (ClassesTurned, "no better than a constant answer"),
        (SavesAnotherProbe, "saved probe gives another top1_accuracy"),
    ],
)
def test_a_method_with_a_fault_is_rejected(method, message):
    with pytest.raises(AssertionError, match=message):
        check_method(method)


def test_an_engine_that_hands_over_the_validation_items_is_rejected(monkeypatch):
    from cmc_eval.engine import fitting

    training_set = fitting.fold_training_set
    monkeypatch.setattr(fitting, "fold_training_set", lambda run, fold, _: training_set(run, fold, fold.train))
    with pytest.raises(AssertionError, match="both trains and validates"):
        check_method(Sound)


class Steps(Target):
    name = "steps"
    kind = "number"
    column = "step"
    scores = (make_score("mae", mean_absolute_error, higher_is_better=False),)

    def parse(self, cell):
        return float(cell)

    def baseline(self, train, examples):
        return np.full(len(examples), np.median(train.truth))


class WrongDirection(Steps):
    scores = (make_score("mae", mean_absolute_error),)


class PeekingBaseline(Steps):
    def baseline(self, train, examples):
        return np.full(len(examples), examples.truth.mean())


class OrderedScore(Steps):
    scores = (Score("mae", "MAE", "", higher_is_better=False, bounds=(0, np.inf)),)

    def evaluate(self, examples, prediction, train):
        errors = np.abs(prediction - examples.truth)[:, 0]
        return Outcome({"mae": ScoreStatistics.of_items(errors, weights=np.arange(1, len(errors) + 1))})


def steps_data():
    return {name: rows.add_column("step", rows["label"][:]) for name, rows in tinted_data(60, 24).items()}


def test_a_sound_target_passes():
    check_target(Steps, steps_data())


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (WrongDirection, "Check its higher_is_better"),
        (PeekingBaseline, "baseline looks at the truth"),
        (OrderedScore, "changes with the order of the items"),
    ],
)
def test_a_target_with_a_fault_is_rejected(target, message):
    with pytest.raises(AssertionError, match=message):
        check_target(target, steps_data())


def test_a_method_for_maps_needs_a_dataset():
    with pytest.raises(cmc_eval.InputError, match="Give some"):
        check_method("bins")
