import numpy as np
import pytest
import torch

import cmc_eval
from cmc_eval import fit_linear_probe
from cmc_eval.core.runtime import products
from cmc_eval.methods import l2_search, solver
from tests.methods.test_logreg import blobs
from tests.tiny import tinted_data, tiny_encoder

ALL_OF_THEM = [*l2_search.L2_STRENGTHS[:-1], 1.001e-5]  # any other list is tried in full


def test_the_grid_ends_once_validation_has_clearly_turned_worse():
    features, labels = blobs(400, 100)
    early, whole = fit_linear_probe(features, labels), fit_linear_probe(features, labels, l2=ALL_OF_THEM)
    assert len(early.validation_accuracy) < len(whole.validation_accuracy) == 13
    assert early.l2 == whole.l2


@pytest.mark.parametrize("seed", range(4))
def test_a_level_stretch_does_not_end_it(seed):
    """The classes differ in a direction with a millionth of the variance, which only weak penalties let in."""
    rng = np.random.default_rng(seed)
    labels, loud = rng.integers(2, size=400), rng.normal(size=(400, 3))
    features = np.hstack([loud, loud + 0.002 * labels[:, None] + 0.0005 * rng.normal(size=(400, 3))])
    assert (fit_linear_probe(features[:300], labels[:300]).predict(features[300:]) == labels[300:]).mean() > 0.95


@pytest.mark.parametrize("seed", [1, 7, 8, 11])
def test_a_close_race_goes_as_it_does_with_every_fit_converged(monkeypatch, seed):
    features, labels = blobs(3000, 30, classes=8, seed=seed)
    parts = {"features": features[:1000], "labels": labels[:1000], "validation": (features[1000:], labels[1000:])}
    quick = fit_linear_probe(**parts)
    monkeypatch.setattr(l2_search, "_SEARCH_TOLERANCE", 1e-7)
    exact = fit_linear_probe(**parts).validation_accuracy
    assert exact[quick.l2] >= max(exact.values()) - 1.5 / 2000


def test_the_refit_from_the_sweeps_solution_is_the_one_from_nothing():
    features, labels = blobs(400, 60)
    warm = fit_linear_probe(features, labels)
    cold = fit_linear_probe(features, labels, l2=warm.l2)
    np.testing.assert_allclose(warm.predict_proba(features), cold.predict_proba(features), atol=5e-3)


@pytest.mark.parametrize("seed", range(3))
def test_after_a_sample_the_choice_beats_its_neighbours_on_all_rows(monkeypatch, seed):
    features, labels = blobs(6000, 200, classes=8, seed=seed)
    parts = {"features": features[:2000], "labels": labels[:2000], "validation": (features[2000:], labels[2000:])}
    whole = fit_linear_probe(**parts)
    monkeypatch.setattr(l2_search, "_MANY_LOGITS", 0)
    monkeypatch.setattr(solver, "_LOGITS_AT_ONCE_ON_CPU", 0)
    sampled = fit_linear_probe(**parts)
    tried = sorted(sampled.validation_accuracy)
    assert len(tried) < len(whole.validation_accuracy) and tried[0] < sampled.l2 < tried[-1]
    assert sampled.validation_accuracy[sampled.l2] == pytest.approx(whole.validation_accuracy[whole.l2], abs=0.005)


def test_a_fit_to_the_sample_is_never_a_runs_choice(monkeypatch):
    offered, offer, data = [], cmc_eval.Selection.offer, tinted_data(300, tint=10)
    monkeypatch.setattr(
        cmc_eval.Selection, "offer", lambda self, each: offered.append(each.model.mean) or offer(self, each)
    )
    cmc_eval.probe(tiny_encoder(), data)
    monkeypatch.setattr(l2_search, "_MANY_LOGITS", 0)
    monkeypatch.setattr(l2_search, "_SAMPLE_PER_CLASS", 5)
    cmc_eval.probe(tiny_encoder(), data)
    assert len(offered) == 2 and torch.equal(*offered)


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
def test_a_large_product_is_torchs(monkeypatch, transposed):
    monkeypatch.setattr(products, "multiplies_faster", products.prefers_onednn)
    left, right = (torch.randn(200, 201).T if each else torch.randn(201, 200) for each in transposed)
    left, right = left[:150, :170], right[:170, 3:]
    torch.testing.assert_close(products.product(left, right), left @ right, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not products.prefers_onednn(), reason="oneDNN has no kernels for this processor")
@pytest.mark.parametrize("part", [np.s_[::2], np.s_[:, ::2], np.s_[:, 1:], np.s_[:]])
@pytest.mark.parametrize("transposed", [False, True])
def test_no_slice_gets_onednns_slow_reference_kernel(monkeypatch, capfd, part, transposed):
    monkeypatch.setattr(products, "multiplies_faster", products.prefers_onednn)
    right = torch.randn(256, 256)[part].T if transposed else torch.randn(256, 256)[part]
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        result = products.product(right.T, right)
    kernels = [line for line in capfd.readouterr().out.splitlines() if ",exec,cpu," in line]
    assert kernels and not [line for line in kernels if ",ref:" in line]
    torch.testing.assert_close(result, right.T @ right, atol=1e-3, rtol=1e-4)
