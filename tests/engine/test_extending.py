"""make_score, scikit-learn estimators as protocols, and references to the user's own code."""

import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cmc_eval import InputError, Result, compare, make_score, probe
from cmc_eval.cli.main import main
from tests import mask_scenes, other_targets
from tests.planted import planted
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder, write_class_folders

pytestmark = pytest.mark.usefixtures("undrawn_charts")

RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, 400, p=[0.5, 0.3, 0.2])
FEATURES = (RNG.normal(size=(400, 6)) + 1.2 * np.eye(6)[LABELS]).astype(np.float32)
KAPPA = make_score("kappa", metrics.cohen_kappa_score, bounds=(-1, 1))


def run(labels=LABELS, features=FEATURES, **options):
    return probe(*planted(features, labels, train=range(200), test=range(200, 400)), **options)


@pytest.mark.parametrize(
    "estimator",
    [make_pipeline(StandardScaler(), LogisticRegression()), SVC(), RandomForestClassifier(10, random_state=0)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_scores_as_it_does_by_itself(estimator):
    result = run(protocol=estimator, scores=[KAPPA])
    assert not hasattr(estimator, "n_features_in_")
    predicted = estimator.fit(FEATURES[:200], LABELS[:200]).predict(FEATURES[200:])
    assert result.scores["top1_accuracy"] == pytest.approx(metrics.accuracy_score(LABELS[200:], predicted))
    assert result.scores["kappa"] == pytest.approx(metrics.cohen_kappa_score(LABELS[200:], predicted))


def test_validation_chooses_among_a_list_and_regressors_and_tags_work_too():
    assert run(protocol=[SVC(gamma=1e4), SVC()]).protocol["estimator"] == "SVC()"
    numbers = probe(tiny_encoder(), other_targets.number_data(), protocol=Ridge(1e-4))
    assert numbers.scores["r2"] == pytest.approx(
        metrics.r2_score(numbers.outcomes["truth"], numbers.outcomes["prediction"])
    )
    tags = probe(tiny_encoder(), other_targets.tag_data(), protocol=RidgeClassifier(1e-4))
    assert tags.intervals["mean_average_precision"][0] > tags.details["baseline"]["mean_average_precision"]


def test_a_score_gets_probabilities_an_interval_a_baseline_and_a_paired_test(tmp_path):
    labels = (LABELS > 0).astype(int)
    area = make_score("area", metrics.roc_auc_score, needs="probabilities", unit="%")
    result = run(labels, protocol=LogisticRegression(), scores=[area], select="area", out=tmp_path)
    probabilities = LogisticRegression().fit(FEATURES[:200], labels[:200]).predict_proba(FEATURES[200:])[:, 1]
    assert result.scores["area"] == pytest.approx(metrics.roc_auc_score(labels[200:], probabilities))
    assert result.details["baseline"]["area"] == 0.5 and result.protocol["select"] == "area"
    peer = [
        metrics.roc_auc_score(labels[200:][rows], probabilities[rows]) for rows in RNG.integers(200, size=(300, 200))
    ]
    assert 0.9 < np.ptp(result.intervals["area"]) / np.ptp(np.quantile(peer, [0.025, 0.975])) < 1.5
    noise = run(labels, RNG.normal(size=FEATURES.shape), scores=[area])
    assert compare({"noise": noise, "signal": Result.load(tmp_path)}, scores="area").pairs[0].better == "signal"


def test_a_lower_is_better_score_selects_its_least():
    errors = make_score("errors", metrics.zero_one_loss, higher_is_better=False, unit="%")
    assert run(protocol=[SVC(gamma=1e4), SVC()], scores=errors, select="errors").protocol["estimator"] == "SVC()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": [metrics.f1_score]}, "expected what cmc_eval.make_score gives"),
        ({"scores": [make_score("f1", metrics.f1_score)]}, "The score f1 fails on the items of test: Target is multi"),
        ({"scores": [make_score("nan", lambda *_: np.nan)]}, "The score nan is nan"),
        ({"scores": [make_score("p", lambda *_: 87, unit="%")]}, "outside its bounds"),
        ({"scores": [make_score("top1_accuracy", metrics.accuracy_score)]}, "two scores with the key"),
        ({"scores": "kapa"}, "Unknown score 'kapa'"),
        ({"protocol": "ridge", "scores": make_score("p", max, needs="probabilities")}, "needs probabilities"),
        ({"protocol": Ridge()}, "needs a classifier"),
        ({"protocol": SVC(), "l2": 1}, "--l2 does not apply to a scikit-learn estimator"),
        ({"protocol": "no_such_module:thing"}, "Cannot import no_such_module:thing"),
        ({"protocol": "sklearn.metrics:f1_score"}, "is a function that needs arguments"),
        ({"target": "sklearn.svm:SVC"}, "a subclass of cmc_eval.Target"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        run(**options)


def test_masks_take_no_score_function():
    with pytest.raises(InputError, match="--scores applies to classes, tags and numbers"):
        probe(tiny_encoder(), mask_scenes.scene_data(4), num_labels=4, scores=KAPPA)


LAB = """
from pathlib import Path
from sklearn.metrics import cohen_kappa_score
from sklearn.svm import SVC
import cmc_eval
from tests.tiny import tinted_data as data, tiny_encoder as encoder

Path("imported").touch()
candidates = [SVC(C=0.01), SVC(C=100)]
kappa = cmc_eval.make_score("kappa", cohen_kappa_score)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_lab.py").write_text(LAB)
    yield
    sys.modules.pop("my_lab", None)


def test_the_command_takes_references_to_a_module_in_the_folder(lab):
    flags = ["--encoder", "my_lab:encoder", "--dataset", "my_lab:data", "--protocol", "my_lab:candidates"]
    assert main(["probe", *flags, "--scores", "my_lab:kappa", "--out", "run"]) == 0
    direct = probe(tiny_encoder(), tinted_data(), protocol=[SVC(C=0.01), SVC(C=100)], scores=KAPPA)
    assert Result.load("run").scores == direct.scores


@pytest.mark.parametrize(
    "text",
    [
        "encoders: my_lab:encoder\ndatasets: tints",
        "encoders: random:my_lab:encoder\ndatasets: tints",
        "encoders: vit\ndatasets: my_lab:data",
        "encoders: vit\ndatasets: tints\noptions: {protocol: 'my_lab:candidates'}",
        "encoders: vit\ndatasets: tints\noptions: {scores: ['my_lab:kappa']}",
        "encoders: vit\ndatasets: tints\noptions: {target: 'my_lab:Target'}",
        "encoders: vit\ndatasets: tints\noptions: {test_sets: {other: 'my_lab:data'}}",
    ],
)
def test_a_suite_file_cannot_name_code_to_import(lab, text, capsys):
    save_tiny_vit(Path("vit"))
    write_class_folders(Path("tints"), tinted_data(6, 3))
    Path("suite.yaml").write_text(text)
    assert main(["suite", "suite.yaml", "--out", "out"]) == 2
    assert "names code to import" in capsys.readouterr().err and not Path("imported").exists()
