"""Data and settings on which a careless evaluation gives a wrong number with no error."""

import os
import threading

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from cmc_eval import InputError, Result, fit_linear_probe, load_dataset, probe
from cmc_eval.cli.main import main
from tests import mask_scenes
from tests.data.builders import contents
from tests.planted import planted
from tests.tiny import tinted_data, tinted_split, tiny_encoder, write_class_folders

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def noted(result, text):
    return any(text in note for note in result.notes)


def test_a_validation_split_that_repeats_test_chooses_nothing():
    data = tinted_data(90, 45, tint=10)
    result = probe(tiny_encoder(), {**data, "validation": data["test"]}, layers="all")
    assert "validation_overlap" in [finding.code for finding in result.findings]
    assert result.protocol["validation"]["source"] == "part of train"
    assert result.layers == probe(tiny_encoder(), data, layers="all").layers


@pytest.mark.parametrize("protocol", ["logreg", "knn"])
def test_copies_in_train_do_not_validate_each_other(protocol):
    rng = np.random.default_rng(0)
    encoder, data = planted(
        rng.normal(size=(120, 128)), rng.integers(4, size=120), train=[*range(100)] * 3, test=range(100, 120)
    )
    assert probe(encoder, data, protocol=protocol).layers[0]["validation"]["top1_accuracy"] < 0.5


def test_the_grid_of_strengths_grows_when_its_weakest_wins():
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=6000)
    shared = 300 * rng.normal(size=(6000, 4)) @ rng.normal(size=(4, 64))
    features = shared + 0.4 * rng.normal(size=(5, 64))[labels] + rng.normal(size=(6000, 64))
    result = probe(*planted(features, labels, train=range(3000), test=range(3000, 6000)))
    peer = LogisticRegression(solver="newton-cholesky", C=0.01).fit(features[:3000], labels[:3000])
    expected = peer.score(features[3000:], labels[3000:])
    assert result.protocol["l2"] < 1e-5 and result.scores["top1_accuracy"] > expected - 0.01
    weakest = fit_linear_probe(features[:3000], labels[:3000], l2=1e-5)
    assert (weakest.predict(features[3000:]) == labels[3000:]).mean() < expected - 0.03


def test_knns_top5_does_not_depend_on_how_classes_are_numbered():
    rng = np.random.default_rng(0)
    labels = np.arange(12 * 34) % 12
    cluster = np.where((np.arange(len(labels)) >= 384), (labels + 1) % 12, labels)
    centres = rng.normal(size=(12, 16))
    features = centres[cluster] + 0.01 * rng.normal(size=(len(labels), 16))
    rows = {"train": range(360), "test": range(360, 408)}
    first, second = (probe(*planted(features, each, **rows), protocol="knn").scores for each in (labels, 11 - labels))
    unit = centres / np.linalg.norm(centres, axis=1, keepdims=True)
    nearest = np.argsort(-unit @ unit.T)[cluster[360:], :5]
    assert first == second and first["top1_accuracy"] == 0.5
    assert first["top5_accuracy"] == (nearest == labels[360:, None]).any(axis=1).mean() < 1


def test_a_constant_encoder_is_no_better_than_the_baseline():
    labels = (np.arange(300) % 10 == 0).astype(int)
    result = probe(*planted(np.ones((300, 4)), labels, train=range(200), test=range(200, 300)))
    assert result.scores["top1_accuracy"] == result.details["baseline"]["top1_accuracy"] == 0.9
    assert result.scores["mean_per_class_accuracy"] == pytest.approx(0.5)
    assert noted(result, "no better than the baseline")


def test_a_good_encoder_gets_no_such_note_and_its_per_class_accuracy_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 400, p=[0.6, 0.3, 0.1])
    features = 2 * np.eye(3)[labels] + rng.normal(size=(400, 3))
    result = probe(*planted(features, labels, train=range(200), test=range(200, 400)))
    expected = balanced_accuracy_score(labels[200:], result.outcomes["prediction"])
    assert result.scores["mean_per_class_accuracy"] == pytest.approx(expected) and not noted(result, "baseline")


def test_classes_that_are_absent_from_the_test_masks_leave_the_score_in_its_interval():
    result = probe(mask_scenes.tiny_encoder(), mask_scenes.scene_data(), **mask_scenes.QUICK | {"num_labels": 30})
    low, high = result.intervals["mean_iou"]
    assert low < result.scores["mean_iou"] < high
    assert {"untested_classes", "no_interval"} & {finding.code for finding in result.caveats} == {"untested_classes"}


def test_seeds_that_change_nothing_say_so():
    data = {**tinted_data(60, 30, tint=10), "validation": tinted_split(30, 2, 10)}
    result = probe(tiny_encoder(), data, seeds=3)
    assert noted(result, "Nothing varies over the 3 seeds") and "±" not in str(result)
    assert not noted(probe(tiny_encoder(), tinted_data(60, 30, tint=10), shots=2), "Nothing varies")


def test_a_users_file_in_the_probes_folder_outlives_later_runs(tmp_path):
    probe(tiny_encoder(), tinted_data(30, 9), l2=1, out=tmp_path)
    (tmp_path / "probe/notes.txt").write_text("mine")
    for options in ({"l2": 1}, {"l2": 2}, {"protocol": "knn"}):
        probe(tiny_encoder(), tinted_data(30, 9), out=tmp_path, **options)
        assert (tmp_path / "probe/notes.txt").read_text() == "mine"


def test_numpy_numbers_are_saved(tmp_path):
    encoder = tiny_encoder(mean=np.float32([0.5] * 3), std=np.float32([0.25] * 3), image_size=np.int64(16))
    probe(encoder, tinted_data(30, 9), l2=np.float32(0.5), seed=np.int64(1), out=tmp_path)
    saved = Result.load(tmp_path)
    assert (saved.encoder["preprocessing"]["std"], saved.protocol["l2"]) == ([0.25] * 3, 0.5)


@pytest.mark.parametrize("command", ["probe --encoder nowhere", "retrieve --encoder nowhere", "pretrain --views L,ab"])
def test_a_huge_image_size_is_refused_before_anything_loads(command, tmp_path, capsys):
    assert main([*command.split(), "--dataset", "nowhere", "--image-size", "100000", "--out", str(tmp_path)]) == 2
    assert "--image-size must be at most 8,192" in capsys.readouterr().err


def test_of_two_saves_into_one_folder_one_wins_whole(tmp_path):
    runs = [probe(tiny_encoder(), tinted_data(30, 9, tint=10), l2=l2) for l2 in (10, 0.001)]
    for attempt in range(3):
        folder = tmp_path / str(attempt)
        threads = [threading.Thread(target=run.save, args=[folder]) for run in runs]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        saved = [Result.load(each) for each in (folder, folder / "previous/1")]
        assert sorted(each.protocol["l2"] for each in saved) == [0.001, 10]
        for each in saved:
            np.testing.assert_equal(each.outcomes, runs[each.protocol["l2"] < 1].outcomes)
            assert f"L2 {each.protocol['l2']}" in (each.folder / "report.html").read_text()


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "changed": lambda content: content[:-200] + bytes(byte ^ 64 for byte in content[-200:-100]) + content[-100:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["folder", "parquet"])
def test_a_damaged_cache_is_built_again(tmp_path, kind, damage):
    source, cache = tmp_path / "tints", tmp_path / "cache"
    if kind == "folder":
        write_class_folders(source, tinted_data(30, 9))
    else:
        for name, split in tinted_data(30, 9).items():
            split.to_parquet(source / f"{name}.parquet")
    rows, first = contents(load_dataset(source, cache_dir=cache)), probe(tiny_encoder(), source, cache_dir=cache)
    files = [path for path in cache.rglob("*") if path.suffix in (".arrow", ".npy") or path.name == "dataset_info.json"]
    stamps = [path.stat().st_mtime_ns for path in files]
    probe(tiny_encoder(), source, cache_dir=cache)
    assert len(files) > 4 and stamps == [path.stat().st_mtime_ns for path in files]
    for path in files:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    np.testing.assert_equal(probe(tiny_encoder(), source, cache_dir=cache).outcomes, first.outcomes)
    assert contents(load_dataset(source, cache_dir=cache)) == rows


def test_a_named_pipe_among_the_images_is_refused(tmp_path):
    write_class_folders(tmp_path, tinted_data(6, 3))
    os.mkfifo(tmp_path / "train/red/pipe.png")
    with pytest.raises(InputError, match=r"pipe\.png is a pipe"):
        probe(tiny_encoder(), tmp_path)
