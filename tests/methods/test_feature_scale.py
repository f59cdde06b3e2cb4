"""Very large, very small or far-off features give the plain features' score, or are refused."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from cmc_eval import InputError, ProbeMonitor, fit_linear_probe, probe
from cmc_eval.methods import solver
from cmc_eval.methods.nearest_rows import find_neighbours
from cmc_eval.methods.running_sums import RunningSums
from cmc_eval.models.maps.heads import Standardiser
from tests.planted import planted

pytestmark = pytest.mark.usefixtures("undrawn_charts")

LABELS = np.arange(120) % 3
FEATURES = np.random.default_rng(0).normal(size=(120, 6)) + 2 * np.eye(3, 6)[LABELS]
SCALED = [{"protocol": "logreg"}, {"protocol": "ridge"}, {"protocol": "knn"}, {"target": "none"}]
MIEB = {"protocol": "mieb", "seeds": 2}


def from_an_encoder(features, **options):
    return probe(*planted(features, LABELS, train=range(75), test=range(75, 120)), **options)


def from_arrays(folder, features, **options):
    for split, rows in (("train", slice(75)), ("test", slice(75, 120))):
        (folder / split).mkdir(exist_ok=True)
        np.save(folder / split / "layer.npy", features[rows])
        np.save(folder / split / "labels.npy", LABELS[rows])
    return probe("precomputed", folder, **options)


@pytest.mark.parametrize("options", SCALED, ids=str)
def test_the_scale_changes_no_score(tmp_path, options):
    plain = from_an_encoder(FEATURES, **options).scores
    assert plain.get("top1_accuracy", 1) > 0.75
    assert from_an_encoder(FEATURES * 1e20, **options).scores == pytest.approx(plain)
    assert from_an_encoder(FEATURES * 1e-25, **options).scores == pytest.approx(plain)
    assert from_arrays(tmp_path, FEATURES * 1e-25, **options).scores == pytest.approx(plain)


@pytest.mark.parametrize("options", [*SCALED, MIEB], ids=str)
def test_an_offset_that_rounds_the_differences_away_is_refused(tmp_path, options):
    with pytest.raises(InputError, match="float32"):
        from_an_encoder(FEATURES + 1e9, **options)
    with pytest.raises(InputError, match="float32"):
        from_arrays(tmp_path, FEATURES + 1e9, **options)


@pytest.mark.parametrize("features", [FEATURES * 1e20, FEATURES * 1e-25, FEATURES + 1e5], ids=["large", "small", "far"])
def test_mieb_refuses_what_its_solver_cannot_fit_unscaled(features):
    with pytest.raises(InputError, match="--protocol logreg"):
        from_an_encoder(features, **MIEB)


def test_a_collapsed_encoder_is_still_scored():
    assert from_an_encoder(np.ones((120, 6))).scores["top1_accuracy"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, np.ndarray.tolist])
def test_fit_linear_probe(convert):
    plain = fit_linear_probe(FEATURES, LABELS, l2=0.01).predict_proba(FEATURES)
    for features in map(convert, (FEATURES * 1e20, FEATURES * 1e-25)):
        np.testing.assert_allclose(fit_linear_probe(features, LABELS, l2=0.01).predict_proba(features), plain, 0, 1e-3)
    for features in map(convert, (FEATURES + 1e9, FEATURES + 1e9 * np.eye(1, 6), FEATURES * 1e-60, FEATURES * 1e60)):
        with pytest.raises(InputError, match="float32"):
            fit_linear_probe(features, LABELS, l2=0.01)


def test_neighbours_of_features_that_all_point_one_way_are_exact():
    features = (FEATURES + 1e4).astype(np.float32)
    search = NearestNeighbors(n_neighbors=3, metric="cosine").fit(features[:75].astype(np.float64))
    expected = search.kneighbors(features[75:].astype(np.float64), return_distance=False)
    found = find_neighbours(features[:75], np.arange(75), 75, features[75:], 3, torch.device("cpu"))
    np.testing.assert_array_equal(found.labels, expected)


@pytest.mark.parametrize("factor", [1e20, 1e-25])
def test_heads_on_maps_and_tokens_take_any_scale(factor):
    def standardised_and_fitted(features):
        grid = features.T[..., None]
        standardiser = Standardiser(6)
        standardiser.calibrate([Standardiser.moments_of(grid)])
        sums = RunningSums(6)
        sums.add(features, torch.from_numpy(LABELS).float()[:, None])
        weight, bias = sums.solver()(0.1)
        return standardiser(grid), (features.double() @ weight.T + bias).float()

    plain = torch.from_numpy(FEATURES).float()
    torch.testing.assert_close(standardised_and_fitted(plain * factor), standardised_and_fitted(plain))


def test_the_monitor():
    def monitored(features):
        encoder, data = planted(features, LABELS, train=range(120))
        monitor = ProbeMonitor(data, encoder=lambda _: encoder)
        return monitor(torch.nn.Identity()), [finding.code for finding in monitor.findings]

    plain, _ = monitored(FEATURES)
    assert monitored(FEATURES * 1e20)[0] == pytest.approx(plain, rel=1e-5)
    scores, codes = monitored(FEATURES + 1e9)
    assert np.isnan(list(scores.values())).all() and codes == ["features_beyond_float32"]


def test_a_solver_that_stops_early_leaves_a_caveat(monkeypatch):
    def levels(findings):
        return {finding.level for finding in findings if finding.code == "not_converged"}

    assert not levels(from_an_encoder(FEATURES).findings)
    monkeypatch.setattr(solver, "_MAX_STEPS", 1)
    assert levels(from_an_encoder(FEATURES, l2=0.01).findings) == {"caveat"}
    assert levels(fit_linear_probe(FEATURES, LABELS, l2=0.01).findings) == {"caveat"}
