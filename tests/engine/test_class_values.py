"""Scores among many classes are made a block of items at a time. These sets are larger than a block."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from cmc_eval.targets import probability_scores
from cmc_eval.targets.class_values import ClassValues, item_blocks
from cmc_eval.targets.classes import evaluate_logits

ITEMS, CLASSES = 701, 400


def overconfident_logits(clips=1):
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=ITEMS)
    logits = rng.standard_normal((ITEMS, clips, CLASSES), np.float32)
    logits[np.arange(ITEMS), :, labels] += 2
    assert len(item_blocks(ITEMS, CLASSES)) > 2
    return 8 * logits.reshape(-1, CLASSES), labels


@pytest.mark.parametrize("clips", [1, 3])
@pytest.mark.parametrize("as_probabilities", [False, True])
def test_every_part_is_that_of_the_whole_table(clips, as_probabilities):
    logits, labels = overconfident_logits(clips)
    rows = softmax(logits.astype(float), axis=1) if as_probabilities else logits.astype(float)
    table = rows.reshape(ITEMS, clips, CLASSES).mean(axis=1)
    values = ClassValues(logits, ITEMS, softmax=as_probabilities)
    np.testing.assert_allclose(values.whole(), table, rtol=1e-12)
    np.testing.assert_allclose(values.of_class(7), table[:, 7], rtol=1e-12)
    np.testing.assert_allclose(values.of_own_class(labels), table[np.arange(ITEMS), labels], rtol=1e-12)
    np.testing.assert_allclose(values.highest(), table.max(axis=1), rtol=1e-12)
    np.testing.assert_array_equal(values.best_class(), table.argmax(axis=1))


def test_confidence_and_likelihood_are_those_of_a_plain_softmax():
    logits, labels = overconfident_logits()
    outcome = evaluate_logits(logits, labels)
    np.testing.assert_allclose(outcome.items["confidence"], softmax(logits, axis=1).max(axis=1), rtol=1e-5)
    assert outcome.tiebreak == pytest.approx(log_softmax(logits, axis=1)[np.arange(ITEMS), labels].mean(), rel=1e-5)


@pytest.mark.parametrize("stride", [1, 5, 400])
def test_the_temperature_is_the_best_of_a_fine_grid(monkeypatch, stride):
    logits, labels = overconfident_logits()
    monkeypatch.setattr(probability_scores, "_MOST_VALUES_TO_FIT_ON", logits.size // stride)
    temperature = probability_scores.fit_temperature(ClassValues(logits, ITEMS, softmax=True), labels)

    def loss(temperature):
        log_probabilities = log_softmax(logits.astype(float) / temperature, axis=1)
        return -log_probabilities[np.arange(ITEMS), labels][::stride].mean()

    assert loss(temperature) <= min(map(loss, np.geomspace(1, 30, 40))) + 1e-9
