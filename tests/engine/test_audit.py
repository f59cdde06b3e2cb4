"""Near-duplicates and suspect labels."""

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity

import cmc_eval
from benchmarks import audit as benchmark
from cmc_eval.audits import near_duplicates
from cmc_eval.cli.main import main
from cmc_eval.features.rows import Rows
from tests.applied import blobs, read_rows, write_features, write_rows, write_tiles
from tests.tiny import save_tiny_vit, tinted_data, write_class_folders


def test_pairs_are_each_items_nearest_whatever_the_blocks(monkeypatch):
    features = np.random.default_rng(0).normal(5, 1, (70, 8)).astype(np.float32)
    train, test = np.arange(45), np.arange(45, 70)
    similarities = cosine_similarity(features - features.mean(axis=0)) - 3 * np.eye(70)
    expected = set()
    for rows, others in ((train, train), (test, train), (test, test)):
        expected |= {frozenset((row, others[similarities[row, others].argmax()])) for row in rows}

    monkeypatch.setattr(near_duplicates, "_ROWS_AT_ONCE", 16)
    pairs = near_duplicates.find_near_pairs(Rows(features, np.arange(70)), [train, test], torch.device("cpu"))
    assert len(pairs.rows) == len(expected)
    assert set(map(frozenset, zip(pairs.rows, pairs.other_rows, strict=True))) == expected
    assert pairs.similarities == pytest.approx(similarities[pairs.rows, pairs.other_rows], abs=1e-5)
    assert (np.diff(pairs.similarities) <= 0).all()


def test_planted_faults_come_first(tmp_path):
    (train, labels), (test, test_labels) = (blobs(seed, 200, (0.4, 0.3, 0.3), signal=8) for seed in range(2))
    test[7], test_labels[7] = train[50] + 0.001, labels[50]
    given = np.where(np.arange(200) < 5, (labels + 1) % 3, labels)
    folder = write_features(tmp_path, {"train": (train, {"label": given}), "test": (test, {"label": test_labels})})
    result = cmc_eval.audit("precomputed", folder)
    assert result.near_duplicates.iloc[0, :4].tolist() == ["test7", "test", "train50", "train"]
    found = result.label_suspects.sort_values("id")
    assert found["id"].tolist() == [f"train{row}" for row in range(5)]
    assert found["suggested"].tolist() == list(map(str, labels[:5]))


def test_the_command_writes_tables_and_pictures_and_leaves_the_data(tmp_path, capsys):
    table = write_tiles(tmp_path / "data")
    rows = read_rows(table)
    rows[0]["label"] = "well"
    write_rows(table, rows)
    before = {path: path.read_bytes() for path in table.parent.rglob("*.*")}
    command = [
        "check-dataset",
        str(table),
        "--encoder",
        str(save_tiny_vit(tmp_path / "vit")),
        "--out",
        str(tmp_path / "out"),
    ]
    assert main(command) == 0 and main(command) == 0
    assert {path: path.read_bytes() for path in table.parent.rglob("*.*")} == before

    suspects = read_rows(tmp_path / "out" / "label_suspects.csv")
    assert list(suspects[0]) == ["id", "split", "label", "suggested", "score"]
    assert ("'=0+1", "well", "ill") in [(row["id"], row["label"], row["suggested"]) for row in suspects]
    duplicates = read_rows(tmp_path / "out" / "near_duplicates.csv")
    assert list(duplicates[0]) == ["id", "split", "other_id", "other_split", "similarity"]
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/jpeg") > 48

    write_rows(tmp_path / "out" / "label_suspects.csv", suspects[:1])
    assert main(command) == 2 and "was edited" in capsys.readouterr().err


def test_bad_commands(tmp_path, capsys):
    folder = str(write_class_folders(tmp_path / "data", tinted_data(6, 3)))
    for arguments, message in (
        (["--out", "x"], "--out does not apply without --encoder"),
        (["--encoder", "x"], "Give --out DIR"),
        (["--encoder", "x", "--out", f"{folder}/audit"], "inside the dataset"),
    ):
        assert main(["check-dataset", folder, *arguments]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_known_twins_and_flipped_labels_are_found(real_data):
    assert benchmark.share_of_twins_found(real_data) >= 0.8
    assert benchmark.share_of_flips_found(real_data) >= 0.8
