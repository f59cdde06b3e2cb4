"""--fractions, --folds, --select and --test-set."""

import datasets
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cmc_eval import InputError, Result, compare, load_dataset, probe
from cmc_eval.cli.main import main
from cmc_eval.engine.folds import plan_fits
from cmc_eval.engine.run import prepare_run
from tests import mask_scenes, other_targets
from tests.data.builders import write
from tests.planted import planted
from tests.tiny import save_tiny_vit, tinted_data, tinted_split, tiny_encoder, write_class_folders

pytestmark = pytest.mark.usefixtures("undrawn_charts")

RNG = np.random.default_rng(0)
LABELS = RNG.choice(4, 600, p=[0.5, 0.3, 0.1, 0.1])
FEATURES = RNG.normal(size=(600, 8)) + 1.2 * np.eye(8)[LABELS]


def repetitions_of(encoder, data, **options):
    return plan_fits(prepare_run("probe", encoder, data, options))[0]


def named(rows, names):
    return rows.cast_column("label", datasets.ClassLabel(names=list(names)))


def test_fractions_are_nested_and_stratified_and_hold_their_own_validation():
    encoder, data = planted(FEATURES, LABELS, train=range(400), validation=range(400, 450), test=range(450, 600))
    folds = [fold for [fold] in repetitions_of(encoder, data, fractions=[0.5, 0.1, 0.25])[1:]]
    for fold, larger, share in zip(folds, [*folds[1:], None], (0.1, 0.25, 0.5), strict=True):
        assert np.abs(np.bincount(fold.train.truth) - share * np.bincount(LABELS[:400])).max() <= 0.5
        assert fold.validation.split.name == "train" and {*fold.fitting.rows, *fold.validation.rows} == {
            *fold.train.rows
        }
        assert larger is None or {*fold.train.rows} < {*larger.train.rows}


def test_a_fraction_scores_as_a_run_on_its_items_and_changes_no_other_score(tmp_path):
    encoder, data = planted(FEATURES, LABELS, train=range(400), test=range(400, 600))
    result, plain = probe(encoder, data, fractions=[0.1, 0.5], out=tmp_path), probe(encoder, data)
    rows = repetitions_of(encoder, data, fractions=[0.1])[1][0].train.rows
    alone, first = probe(encoder, data | {"train": data["train"].select(rows)}), result.details["fractions"][0]
    assert (first["fraction"], first["train_size"], first["scores"]) == (0.1, len(rows), alone.scores)
    assert (result.scores, result.layers) == (plain.scores, plain.layers) and "10%" in str(Result.load(tmp_path))
    assert "Fractions of the labels" in (tmp_path / "report.html").read_text()


def test_folds_are_scikit_learns_cross_validation_in_whole_units():
    encoder, data = planted(FEATURES, LABELS, train=range(200))
    groups = [f"p{row % 50}" for row in range(200)]
    result = probe(encoder, {"train": data["train"].add_column("group", groups)}, folds=4, l2=0.02)
    folds = result.outcomes["fold"]
    assert np.ptp(np.bincount(folds)) <= 8
    assert all(len(set(folds[row::50])) == 1 for row in range(50)) and result.dataset["test_size"] == 200
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.02 * 150)))
    expected = cross_val_predict(peer, FEATURES[:200], LABELS[:200], cv=PredefinedSplit(folds))
    assert (result.outcomes["prediction"] == expected).mean() > 0.98
    assert result.scores["top1_accuracy"] == (result.outcomes["prediction"] == LABELS[:200]).mean()


def test_no_fold_chooses_on_the_items_that_it_scores_and_runs_are_paired(tmp_path):
    write_class_folders(tmp_path, {"": tinted_split(60, 0, 15)})
    [folds] = repetitions_of(tiny_encoder(), tmp_path, folds=3)
    for fold in folds:
        assert sorted([*fold.fitting.rows, *fold.validation.rows, *fold.test.rows]) == list(range(60))
    runs = [probe(tiny_encoder(seed), tmp_path, folds=3, layers="all") for seed in (0, 1)]
    assert len(compare(runs).pairs) == 1 and "60 items in 3 folds" in runs[0].dataset["read"]
    assert not any("seeded" in note for note in runs[0].notes)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (mask_scenes.scene_data, mask_scenes.QUICK | {"epochs": 1}),
        (other_targets.depth_data, {"depth_scale": 0.001}),
        (other_targets.tag_data, {}),
        (other_targets.number_data, {}),
    ],
    ids=["masks", "depth", "tags", "numbers"],
)
def test_they_work_for_every_target(data, options):
    data, encoder = dict(data(40)), mask_scenes.tiny_encoder()
    folded, kind = (
        probe(encoder, data, folds=2, **options),
        probe(encoder, data, fractions=[0.6], test_sets={"again": data["test"]}, **options),
    )
    main_score = next(iter(folded.scores))
    assert folded.dataset["test_size"] == 40 + len(data["test"]) and kind.details["fractions"][0]["train_size"] == 24
    assert (folded.scores[main_score] < folded.details["baseline"][main_score]) == (main_score == "rmse")
    assert kind.details["test_sets"]["again"]["scores"] == kind.scores


def test_select_names_the_score_that_chooses():
    encoder, data = planted(FEATURES, LABELS, train=range(300), validation=range(300, 500), test=range(500, 600))
    by_k = {}
    for key in ("top1_accuracy", "mean_per_class_accuracy"):
        result = probe(encoder, data, protocol="knn", select=key)
        by_k[key] = result.layers[0]["validation"]
        assert result.protocol["select"] == key
    top1, balanced = by_k.values()
    assert top1["top1_accuracy"] >= balanced["top1_accuracy"]
    assert balanced["mean_per_class_accuracy"] > top1["mean_per_class_accuracy"]
    assert "validation per-class accuracy" in str(result)


def test_a_test_set_is_matched_by_name_and_chooses_among_its_own_classes(tmp_path):
    encoder, data = planted(FEATURES, LABELS, train=range(300), test=range(300, 400), rest=range(400, 600))
    data = {name: named(rows, ["tench", "Sea_Lion", "hen", "jay"]) for name, rows in data.items()}
    rest = data.pop("rest").filter(lambda label: label in (0, 1), input_columns="label")
    other = rest.remove_columns("label").add_column(
        "label", [["n01440764", "sea lion"][label] for label in rest["label"]]
    )
    result, plain = probe(encoder, data, test_sets={"other": other}, out=tmp_path), probe(encoder, data)
    logits = result.probe(encoder.preprocess(rest["image"][:])).logits
    found = result.details["test_sets"]["other"]
    assert found["scores"]["top1_accuracy"] == (logits[:, :2].argmax(1).numpy() == rest["label"][:]).mean()
    assert found["scores"]["top1_accuracy"] > (logits.argmax(1).numpy() == rest["label"][:]).mean()
    assert found["classes"] == 2 and (result.scores, result.layers) == (plain.scores, plain.layers)
    assert Result.load(tmp_path) == result and "among 2 classes" in str(result)


def test_all_of_a_folder_with_no_split_is_scored_from_flags_and_suites(tmp_path, capsys):
    save_tiny_vit(tmp_path / "vit")
    write_class_folders(tmp_path / "tints", tinted_data(30, 9))
    write_class_folders(tmp_path / "faint", {"": tinted_split(21, 5, 20)})
    flags = [
        "--encoder",
        tmp_path / "vit",
        "--dataset",
        tmp_path / "tints",
        "--out",
        tmp_path / "run",
        "--fractions",
        "0.5",
    ]
    assert main(["probe", *map(str, flags), "--test-set", f"faint={tmp_path / 'faint'}"]) == 0
    found = Result.load(tmp_path / "run").details["test_sets"]["faint"]
    assert found["size"] == 21
    write(
        tmp_path,
        {
            "suite.yaml": "encoders: vit\ndatasets: tints\n"
            "options:\n  fractions: [0.5]\n  test_sets:\n    faint: faint\n"
        },
    )
    assert main(["suite", str(tmp_path / "suite.yaml"), "--out", str(tmp_path / "out"), "--paper"]) == 0
    assert Result.load(tmp_path / "out/tints/vit").details["test_sets"]["faint"] == found
    assert "tints to faint" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fractions": [0.01]}, "--fractions 0.01 leaves no item of 'red', which has 10"),
        ({"fractions": [10]}, "such as 0.01 for 1%"),
        ({"folds": 99}, "needs as many independent items"),
        ({"folds": 3, "shots": 2}, "--shots does not apply with --folds"),
        ({"select": "top1"}, "Choose from: top1_accuracy"),
        (
            {"test_sets": {"x": named(tinted_split(6, 2), ["red", "gren", "blue"])}},
            "--test-set x: Unknown class 'gren'. Did you mean 'green'",
        ),
        ({"test_sets": {"x": named(tinted_split(6, 2), "012")}}, "Unknown class '0'"),
        ({"test_sets": {"x": "./nowhere"}}, "--test-set x: The dataset folder"),
        ({"test_sets": ["x"]}, "expected a dict"),
    ],
)
def test_bad_input_is_named_before_the_encoder_is_loaded(options, message):
    with pytest.raises(InputError, match=message):
        probe("no/such/encoder", tinted_data(30, 6), **options)


@pytest.mark.slow
def test_the_shifted_reference(real_data):
    options = {"image_size": 96, "shots": 100, "seeds": 1, "test_sets": {"cifar": real_data / "cifar10_shift"}}
    whole = load_dataset(real_data / "stl10_parquet")
    data = {"train": whole["train"].select(range(1300)), "test": whole["test"].select(range(50))}
    found = probe("timm/resnet18.a1_in1k", data, **options).details["test_sets"]["cifar"]
    assert (found["size"], found["classes"]) == (450, 9) and 0.42 < found["scores"]["top1_accuracy"] < 0.6


def test_a_test_table_may_call_its_file_column_otherwise(tmp_path):
    write_class_folders(tmp_path / "images", tinted_data())
    files = sorted((tmp_path / "images").rglob("*.png"))
    rows = "".join(f"{file.relative_to(tmp_path)},{file.parent.name}\n" for file in files)
    (tmp_path / "own.csv").write_text(f"scan,label\n{rows}")
    (tmp_path / "other.csv").write_text(f"file,label\n{rows}")
    sets = {"same": tmp_path / "own.csv", "other": tmp_path / "other.csv"}
    result = probe(tiny_encoder(), tmp_path / "own.csv", columns={"image": "scan"}, test_sets=sets, l2=0.1)
    same, other = result.details["test_sets"].values()
    assert same["scores"] == other["scores"]
    assert [note.split()[3] for note in result.notes if "no column 'scan'" in note] == ["other"]
