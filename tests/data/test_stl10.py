import dataclasses
import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import constants

from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.sources.official import stl10
from tests.data.builders import contents, files_in, tarred, write
from tests.data.file_server import serve

RECORD = 3 * 96 * 96


@pytest.fixture
def files(real_data):
    """The first three records of each official file."""
    whole = files_in(real_data / "stl10_excerpt")
    kept = {"X.bin": 3 * RECORD, "y.bin": 3}
    return {name: content[: kept.get(name[-5:])] for name, content in whole.items()}


def load(data_dir, config=None, **options):
    return load_dataset("stl10", config, data_dir=data_dir, allow_partial=True, **options)


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_binary_files_load_upright(real_data, split):
    ours = load(real_data / "stl10_excerpt")[split]
    theirs = load_dataset(real_data / "stl10_parquet")[split].select(range(100))
    assert ours.features == theirs.features
    assert ours["label"][:] == theirs["label"][:]
    binary, jpeg = (np.stack(each["image"][:]).astype(float) for each in (ours, theirs))
    assert np.abs(binary - jpeg).mean() < 6
    assert np.abs(binary.transpose(0, 2, 1, 3) - jpeg).mean() > 40


def test_a_partial_copy_needs_consent_and_says_so(real_data):
    with pytest.raises(InputError, match=r"train has 100 items, not 5,000.*--allow-partial"):
        load_dataset("stl10", data_dir=real_data / "stl10_excerpt")
    assert describe(load(real_data / "stl10_excerpt")).partial


@pytest.mark.parametrize("fold", [0, "fold9"])
def test_folds(real_data, fold):
    folder = real_data / "stl10_excerpt" / "stl10_binary"
    indices = np.loadtxt(folder / "fold_indices.txt", dtype=int)[int(str(fold)[-1])]
    whole, subset = contents(load(folder)), contents(load(folder, fold))
    assert subset == {"train": [whole["train"][index] for index in indices[indices < 100]], "test": whole["test"]}


def test_the_unlabeled_split(tmp_path, files):
    data = load(write(tmp_path, files | {"stl10_binary/unlabeled_X.bin": files["stl10_binary/test_X.bin"]}))
    assert [is_unlabeled(split) for split in data.values()] == [False, False, True]
    np.testing.assert_array_equal(data["unlabeled"][2]["image"], data["test"][2]["image"])


def test_archives_and_streaming_give_the_same_rows(tmp_path, files):
    expected = contents(load(write(tmp_path / "plain", files)))
    packed = write(tmp_path / "packed", {"stl10_binary.tar.gz": tarred(files, "w:gz")})
    assert contents(load(packed)) == contents(load(packed / "stl10_binary.tar.gz")) == expected
    assert contents(load(packed, streaming=True)) == expected


def test_download(tmp_path, files, monkeypatch):
    archive = tarred(files, "w:gz")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with serve({"stl10_binary.tar.gz": archive}) as host:
        known = {"sha256": hashlib.sha256(archive).hexdigest(), "size": len(archive)}
        remote = dataclasses.replace(stl10.ARCHIVE, url=f"{host.url}/stl10_binary.tar.gz", **known)
        monkeypatch.setattr(stl10, "ARCHIVE", remote)
        for _ in range(2):
            assert contents(load(None, cache_dir=tmp_path / "cache")) == contents(load(write(tmp_path / "raw", files)))
    assert len(host.requests) == 1


def test_a_changed_file_is_never_served_from_the_cache(tmp_path, files):
    first = load(write(tmp_path, files))["train"]
    assert load(tmp_path)["train"].cache_files == first.cache_files
    labels = tmp_path / "stl10_binary" / "train_y.bin"
    before = labels.stat()
    labels.write_bytes(bytes([10, 9, 8]))
    os.utime(labels, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(tmp_path)["train"]["label"][:] == [9, 8, 7] != first["label"][:]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train_X.bin", bytes(3 * RECORD - 1), "train_X.bin is truncated"),
        ("test_X.bin", bytes(2 * RECORD), "3 labels, but test_X.bin has 2 images"),
        ("test_y.bin", bytes([0, 1, 2]), "label 0"),
        ("test_y.bin", None, "test_y.bin"),
        ("test_X.bin", None, "test_X.bin is missing"),
        ("train_X.bin", None, "Found no stl10_binary/train_X.bin"),
    ],
    ids=range(6),
)
def test_damage_is_named(tmp_path, files, name, content, message):
    files[f"stl10_binary/{name}"] = content
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, {name: content for name, content in files.items() if content is not None}))


def test_another_copy_beside_the_given_one_is_not_used(tmp_path, files):
    write(tmp_path / "stl10_other", files)
    (tmp_path / "stl10").mkdir()
    with pytest.raises(InputError, match="Found no"):
        load(tmp_path / "stl10")


def test_loading_does_not_import_torch(tmp_path, files):
    script = (
        "import sys, cmc_eval, cmc_eval.data.sources.official.imagenet as imagenet; imagenet.classes();"
        "cmc_eval.load_dataset('stl10', data_dir=sys.argv[1], allow_partial=True); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, write(tmp_path, files)]).returncode == 0
