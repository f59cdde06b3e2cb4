import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from cmc_eval import InputError, fit_linear_probe
from cmc_eval.data.draws import TooLittleDataError, split_for_validation
from cmc_eval.features.rows import row_blocks
from cmc_eval.methods import knn, nearest_rows


def blobs(count=300, width=20, classes=4, seed=0):
    """Correlated features of very different scales, with unequal, overlapping classes."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, count, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    latent = rng.normal(size=(count, 8)) + rng.normal(size=(classes, 8))[labels]
    features = latent @ rng.normal(size=(8, width)) + 0.5 * rng.normal(size=(count, width))
    return (features * rng.lognormal(size=width) + 50).astype(np.float32), labels


@pytest.mark.parametrize(("count", "width", "l2"), [(300, 20, 1.0), (300, 20, 1e-2), (300, 20, 1e-4), (60, 1100, 0.1)])
def test_it_finds_scikit_learns_solution(count, width, l2):
    features, labels = blobs(count, width)
    standard = StandardScaler().fit_transform(features.astype(np.float64))
    reference = LogisticRegression(C=1 / (l2 * count), tol=1e-10, max_iter=10000).fit(standard, labels)
    ours = fit_linear_probe(features, labels, l2=l2).predict_proba(features)
    np.testing.assert_allclose(ours, reference.predict_proba(standard), atol=5e-3)


@pytest.mark.parametrize("factor", [1e-3, 1e3, 1e-12])
def test_scale_and_a_constant_feature_change_nothing(factor):
    features, labels = blobs()
    plain = fit_linear_probe(features, labels)
    changed = np.hstack([features * factor, np.full((300, 1), 0.1, np.float32)])
    fit = fit_linear_probe(changed, labels)
    changed[:, -1] = 7  # what was constant in training cannot matter later
    assert np.isfinite(fit.predict_proba(changed)).all()
    np.testing.assert_array_equal(fit.predict(changed), plain.predict(features))


def test_collapsed_features_predict_the_commonest_class():
    assert fit_linear_probe(np.ones((30, 3)), [0] * 10 + [1] * 20).predict(np.ones((1, 3))) == [1]


def test_streaming_from_a_memory_map_gives_the_same_fit(tmp_path, monkeypatch):
    features, labels = blobs()
    held = fit_linear_probe(features, labels)
    np.save(tmp_path / "features.npy", features)
    monkeypatch.setattr(row_blocks, "__defaults__", (20 * 64,))
    streamed = fit_linear_probe(np.load(tmp_path / "features.npy", mmap_mode="r"), labels, max_memory=0)
    assert streamed.l2 == held.l2
    np.testing.assert_allclose(streamed.predict_proba(features), held.predict_proba(features), atol=5e-3)


def test_any_ids_and_containers_work_and_inputs_are_unchanged():
    features, labels = blobs()
    kept, expected = features.copy(), fit_linear_probe(features, labels).predict(features) * 10 + 3
    for given in (features, torch.from_numpy(features), features.tolist()):
        np.testing.assert_array_equal(fit_linear_probe(given, torch.tensor(labels) * 10 + 3).predict(given), expected)
    np.testing.assert_array_equal(features, kept)


def test_the_strength_is_the_best_on_the_given_validation_set():
    features, labels = blobs(400, 100)
    fit = fit_linear_probe(features[:80], labels[:80], validation=(features[80:], labels[80:]))
    assert list(fit.validation_accuracy)[:3] == [10, 3.16, 1]
    assert fit.validation_accuracy[fit.l2] == max(fit.validation_accuracy.values())
    assert (fit.predict(features[80:]) == labels[80:]).mean() == pytest.approx(
        fit.validation_accuracy[fit.l2], abs=0.01
    )


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        ([[0.0], [np.nan], [1.0]], [0, 1, 0], {"l2": 1}, "row 1"),
        ([[0.0], [1.0]], [0, 0], {"l2": 1}, "two classes"),
        ([[0.0], [1.0]], [0, 1], {}, "too small to validate"),
        ([[0.0], [1.0]], [0, 1], {"l2": 0}, "above 0"),
        ([[0.0], [1.0]], [0, -1], {}, "unlabelled"),
        ([[0.0], [1.0]], [0], {}, "one for each"),
        ([0.0, 1.0], [0, 1], {}, "shape"),
    ],
)
def test_bad_input(features, labels, options, message):
    with pytest.raises(InputError, match=message):
        fit_linear_probe(features, labels, **options)


@pytest.mark.parametrize("seed", range(10))
def test_validation_takes_whole_groups_and_never_a_whole_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(40, size=200)
    labels = np.where(rng.random(200) < 0.9, groups % 4, rng.integers(4, size=200))
    labels[5] = 4
    kept, held = split_for_validation(labels, groups, seed)
    assert sorted([*kept, *held]) == list(range(200))
    assert not set(groups[kept]) & set(groups[held])
    assert set(labels[kept]) == set(range(5))


def test_validation_is_a_stratified_fifth_of_at_most_50000():
    labels = np.repeat([0, 1, 2, 3], [100, 50, 2, 1])
    assert np.bincount(labels[split_for_validation(labels, None, 0)[1]]).tolist() == [20, 10, 1]
    assert 49_900 < len(split_for_validation(np.arange(400_000) % 7, None, 0)[1]) <= 50_000
    with pytest.raises(TooLittleDataError, match="--l2"):
        split_for_validation(labels, labels, 0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_knn_votes_as_scikit_learn_does(monkeypatch, device):
    features, labels = blobs()
    features -= 50
    monkeypatch.setattr(nearest_rows, "_MOST_BANK_ROWS", 16)  # blocks smaller than k
    found = nearest_rows.find_neighbours(features[:250], labels[:250], 4, features[250:], 100, torch.device(device))
    reference = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
    expected = reference.fit(features[:250], labels[:250]).predict_proba(features[250:])
    np.testing.assert_allclose(np.exp(knn.log_votes(found, 20)), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_search_is_exact_whatever_its_blocks(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    rows, k = int(rng.integers(1, 900)), int(rng.integers(1, 30))
    train, queries, labels = rng.normal(size=(rows, 6)), rng.normal(size=(37, 6)), rng.integers(7, size=rows)
    if seed % 2:  # the nearest then lie together, in the first block or in the last
        train = train[np.argsort(train @ queries[0] / np.linalg.norm(train, axis=1))[:: seed % 4 - 2]]
    monkeypatch.setattr(nearest_rows, "_MOST_BANK_ROWS", int(rng.integers(5, 600)))
    monkeypatch.setattr(nearest_rows, "_QUERY_VALUES", 6 * 20)
    monkeypatch.setattr(nearest_rows, "_SIMILARITIES_ON_CPU", 2000)
    found = nearest_rows.find_neighbours(train, labels, 8, queries, k, torch.device("cpu"))

    cosines = cosine_similarity(queries, train)
    order = np.argsort(-cosines, axis=1)[:, :k]
    np.testing.assert_allclose(found.similarities, np.take_along_axis(cosines, order, axis=1), atol=1e-6)
    np.testing.assert_array_equal(found.labels, labels[order])
    by_class = [cosines[:, labels == label].max(axis=1, initial=-2) for label in range(8)]
    np.testing.assert_allclose(found.nearest_by_class.T, by_class, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [20, 1100])
def test_the_solver_on_cuda_agrees_with_the_cpu(width):
    features, labels = blobs(width=width)
    fits = [fit_linear_probe(features, labels, l2=0.01, device=device) for device in ("cpu", "cuda")]
    np.testing.assert_allclose(*(fit.predict_proba(features) for fit in fits), atol=5e-3)
