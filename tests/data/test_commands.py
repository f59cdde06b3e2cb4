import json
import runpy
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image

from cmc_eval import load_dataset
from cmc_eval.cli.main import main
from cmc_eval.cli.publishing import dataset_export as export
from cmc_eval.data.facts import describe
from cmc_eval.data.sources import builder
from tests.data.builders import contents, encoded, files_in, noise, video, write, write_nyu

SCRIPTS = Path(__file__).parents[2] / "loaders"
NAMES = [
    f"{split}/{name}/{number}.png" for split in ("train", "test") for name in ("$cat$", "dog") for number in (1, 2)
]


def run(*arguments):
    return main([str(argument) for argument in arguments])


def stock(folder, tmp_path):
    return datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "stock"))


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        ("stl10", "stl10_excerpt"),
        ("ucf101", "ucf101"),
        ("hmdb51", "hmdb51_rar"),
        ("imagenet", "imagenet"),
        ("nyu_depth_v2", None),
    ],
)
def test_each_script_writes_what_stock_datasets_reads_back(real_data, tmp_path, monkeypatch, name, shared):
    raw, out = real_data / shared if shared else tmp_path / "raw", tmp_path / "out"
    if not shared:
        write_nyu(raw, real_data)
    monkeypatch.setattr("sys.argv", ["script", "--data-dir", str(raw), "--allow-partial", "--out", str(out)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(SCRIPTS / name / f"{name}.py"), run_name="__main__")
    ours, theirs = load_dataset(name, data_dir=raw, allow_partial=True), stock(out, tmp_path)
    assert contents(theirs) == contents(ours)
    for split in ours:
        assert theirs[split].features == ours[split].features
        for column in theirs[split].features.keys() & {"image", "mask", "depth"}:
            np.testing.assert_array_equal(theirs[split][0][column], ours[split][0][column], strict=True)
    assert describe(theirs) == describe(ours)
    card = (out / "README.md").read_text()
    assert "## Citation" in card and "A partial copy" in card and str(raw) not in card


def test_an_export_of_several_shards_loads_with_its_facts(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "WRITE_BUFFER_BYTES", 1)
    monkeypatch.setattr(export, "SHARD_BYTES", 500)
    folder = write(tmp_path / "pets", NAMES)
    assert run("export-dataset", folder, "--out", tmp_path / "out") == 0
    assert len(list((tmp_path / "out" / "data").iterdir())) == 4
    assert contents(load_dataset(tmp_path / "out")) == contents(load_dataset(folder))
    assert describe(load_dataset(tmp_path / "out")) == describe(load_dataset(folder))
    assert run("export-dataset", tmp_path / "out", "--out", tmp_path / "again") == 0
    assert contents(stock(tmp_path / "again", tmp_path)) == contents(load_dataset(folder))


def test_an_export_loses_nothing(tmp_path, capsys):
    folder, out = write(tmp_path / "pets", NAMES), tmp_path / "out"
    assert run("export-dataset", folder, "--out", folder) == 2
    assert run("export-dataset", folder, "--out", out) == run("export-dataset", folder, "--out", out) == 0
    finished = files_in(out)
    write(folder, {"test/dog/2.png": b""})
    assert run("export-dataset", folder, "--out", out) == 2
    assert "test/dog/2.png" in capsys.readouterr().err
    assert files_in(out) == finished and len(files_in(folder)) == len(NAMES)


def test_a_sound_copy_passes_and_is_pictured(tmp_path, capsys):
    assert run("check-dataset", write(tmp_path / "pets", NAMES), "--samples", tmp_path / "samples.png") == 0
    printed = capsys.readouterr().out
    assert ["dog", "2", "2"] in [line.split() for line in printed.splitlines()]
    assert "official" not in printed
    assert np.asarray(Image.open(tmp_path / "samples.png").convert("L")).std() > 20


def test_every_fault_is_listed(tmp_path, capsys):
    damaged = {"train/dog/1.png": b"", "test/dog/2.png": encoded(noise(size=(64, 64)))[:-900]}
    write(write(tmp_path, NAMES), damaged | {"test/dog/1.png": encoded(noise(0))})
    assert run("check-dataset", tmp_path, "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert all(name in fault for name, fault in zip(damaged, found["undecodable"], strict=True))
    assert len(found["shared_items"]) == 1


def test_a_group_on_both_sides(tmp_path, capsys):
    write(tmp_path / "set", {"train/Run/v_Run_g01_c01.avi": video(3), "test/Run/v_Run_g01_c02.avi": video(4)})
    assert run("check-dataset", tmp_path / "set", "--samples", tmp_path / "samples.png") == 1
    assert "run_g01 is in test and train" in capsys.readouterr().out


def test_an_official_copy_is_checked_against_its_lists(real_data, capsys):
    assert run("check-dataset", "hmdb51", "--data-dir", real_data / "hmdb51", "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert (len(found["missing"]), found["undecodable"]) == (3570 + 1530 - 6, [])
    assert run("check-dataset", "hmdb51", "--data-dir", real_data / "hmdb51", "--allow-partial") == 0
    assert "Differences from the official counts: 2" in capsys.readouterr().out


def test_masks_are_counted_by_class(real_data, tmp_path, capsys):
    write_nyu(tmp_path, real_data)
    options = ["--config", "13", "--allow-partial", "--json", "--samples", tmp_path / "samples.jpg"]
    assert run("check-dataset", "nyu_depth_v2", "--data-dir", tmp_path, *options) == 0
    assert json.loads(capsys.readouterr().out)["classes"]["(unlabelled)"] == {"train": 2, "test": 2}
