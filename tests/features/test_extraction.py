import errno
import itertools
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import torch
from torch import nn

from cmc_eval import FrozenEncoder, InputError, load_dataset, probe
from cmc_eval.cli.main import main
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.encoders.readers import StackReader
from cmc_eval.features import forecast
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.store import ShardFolder
from tests.data.builders import write
from tests.tiny import TinyNet, save_tiny_vit, tinted_data, tinted_split, tiny_encoder, write_class_folders

DATA = tinted_split(70, 0)  # three shards


def extract(
    cache, encoder=None, data=DATA, layers=("late",), pooling="default", last_blocks=1, device="cpu", **machine
):
    """The features, and how many items the encoder ran on."""
    encoder, runtime = encoder or tiny_encoder(), Runtime.choose(device, cache_dir=cache, **machine)
    with runtime.hosting(encoder):
        extractor = Extractor(
            encoder, Readout(layers, pooling, last_blocks), StackReader(encoder.preprocessing), runtime
        )
        found = extractor.extract(data, "train")
    return np.hstack([each[:] for each in found.values()]), extractor.items_encoded


@pytest.mark.parametrize("machine", [{}, {"batch_size": 5}, {"workers": 2, "batch_size": 8}])
def test_features_are_those_of_a_plain_loop(tmp_path, machine):
    encoder = tiny_encoder()
    plain = [torch.cat(list(encoder(encoder.preprocess(row["image"]), "all").values()), 1) for row in DATA]
    np.testing.assert_allclose(extract(tmp_path, layers=("early", "late"), **machine)[0], torch.cat(plain), atol=1e-5)


def test_the_same_request_does_not_run_the_encoder(tmp_path):
    assert extract(tmp_path, layers=("early", "late"))[1] == 70
    assert extract(tmp_path, data=tinted_split(70, 0))[1] == 0


@pytest.mark.parametrize("pooling", ["default", "tokens", None])
def test_only_new_items_are_encoded_wherever_the_others_moved(tmp_path, pooling):
    before, _ = extract(tmp_path, pooling=pooling)
    order = np.random.default_rng(0).permutation(71)
    grown = datasets.concatenate_datasets([DATA, tinted_split(1, 9)]).select(order)
    after, encoded = extract(tmp_path, data=grown, pooling=pooling)
    assert encoded == 1
    np.testing.assert_array_equal(after[order < 70], before[order[order < 70]])
    np.testing.assert_allclose(after, extract(tmp_path / "fresh", data=grown, pooling=pooling)[0], atol=1e-5)


def test_layers_that_hold_different_items_are_each_completed(tmp_path):
    extract(tmp_path, data=DATA.select(range(0, 70, 2)), layers=("early",))
    extract(tmp_path, data=DATA.select(range(0, 70, 3)), layers=("late",))
    both, encoded = extract(tmp_path, layers=("early", "late"))
    assert encoded == 70 - len(range(0, 70, 6))
    np.testing.assert_allclose(both, extract(tmp_path / "fresh", layers=("early", "late"))[0], atol=1e-5)


def test_a_corrected_label_encodes_nothing(tmp_path):
    root = write_class_folders(tmp_path / "data", tinted_data(30, 3))
    extract(tmp_path, data=load_dataset(root)["train"])
    (root / "train/red/0.png").rename(root / "train/blue/moved.png")
    assert extract(tmp_path, data=load_dataset(root)["train"])[1] == 0


def test_features_that_cannot_fit_are_refused_before_any_is_written(tmp_path, monkeypatch):
    size, usage = extract(tmp_path / "roomy")[0].nbytes, shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size // 3))
    with pytest.raises(InputError, match=r"features of train need about .* free.*--storage fp16.*--cache-dir"):
        extract(tmp_path)
    assert not list(tmp_path.glob("features/*/*.npy"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size))
    assert extract(tmp_path)[1] == 70


def changed_buffer():
    module = TinyNet()
    module.late[2].running_mean += 1
    return FrozenEncoder.from_module(module, ["early", "late"], image_size=16)


def changed_code():
    module = TinyNet()
    module.act = nn.Tanh()
    return FrozenEncoder.from_module(module, ["early", "late"], image_size=16)


@pytest.mark.parametrize(
    "change",
    [
        lambda: {"encoder": tiny_encoder(seed=1)},
        lambda: {"encoder": changed_buffer()},
        lambda: {"encoder": changed_code()},
        lambda: {"encoder": tiny_encoder(image_size=12)},
        lambda: {"encoder": tiny_encoder(mean=(0, 0, 0))},
        lambda: {"encoder": tiny_encoder(interpolation="nearest")},
        lambda: {"layers": ("early",)},
        lambda: {"pooling": "grid"},
        lambda: {"last_blocks": 2},
        lambda: {"precision": "bf16"},
        lambda: {"data": tinted_split(70, 1)},
        lambda: {"data": DATA.shuffle(seed=0)},
    ],
)
def test_the_cache_is_never_stale(tmp_path, change):
    before, _ = extract(tmp_path / "shared")
    after, _ = extract(tmp_path / "shared", **change())
    assert not np.array_equal(after, before)
    np.testing.assert_array_equal(after, extract(tmp_path / "fresh", **change())[0])


def test_a_changed_config_with_the_same_weights_is_another_encoder(tmp_path):
    config = save_tiny_vit(tmp_path / "vit") / "config.json"
    before, _ = extract(tmp_path, FrozenEncoder.from_pretrained(config.parent), layers=("block2",))
    config.write_text(config.read_text().replace('"gelu"', '"relu"'))
    after, _ = extract(tmp_path, FrozenEncoder.from_pretrained(config.parent), layers=("block2",))
    assert not np.allclose(before, after)


def test_a_file_changed_in_place_is_encoded_again(tmp_path):
    root = write_class_folders(tmp_path / "data", tinted_data(6, 3))
    data = load_dataset(root)["train"]
    before, _ = extract(tmp_path, data=data)
    file = root / "train" / "red" / "0.png"
    times = file.stat()
    DATA[50]["image"].save(file)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (extract(tmp_path, data=data)[0] != before).any(axis=1).sum() == 1


def test_a_full_disk_is_explained_and_the_next_run_resumes(tmp_path, monkeypatch):
    calls = []

    def fills_up(descriptor):
        calls.append(descriptor)
        if len(calls) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        with pytest.raises(InputError, match=r"disk is full.*--cache-dir"):
            extract(tmp_path)
    assert sorted(path.suffix for path in tmp_path.glob("features/*/*")) == [".json", ".npy"]
    resumed, encoded = extract(tmp_path)
    assert encoded == 70 - 32
    np.testing.assert_array_equal(resumed, extract(tmp_path / "fresh")[0])


def test_a_truncated_shard_is_rebuilt(tmp_path):
    before, _ = extract(tmp_path)
    shard = max(tmp_path.glob("features/*/*.npy"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-4])
    after, encoded = extract(tmp_path)
    assert encoded == 32
    np.testing.assert_array_equal(after, before)


def test_two_runs_share_a_cache(tmp_path, monkeypatch):
    both_writing, write = threading.Barrier(2, timeout=30), ShardFolder.write
    monkeypatch.setattr(ShardFolder, "write", lambda *args: (both_writing.wait(), write(*args)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda encoder: extract(tmp_path, encoder)[0], [tiny_encoder(), tiny_encoder()])
    np.testing.assert_array_equal(first, second)
    assert len(list(tmp_path.glob("features/*/*"))) == 4


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")])
def test_running_out_of_memory_halves_the_batch(tmp_path, caplog, error):
    class Cramped(TinyNet):
        def forward(self, images):
            if len(images) > 9:
                raise error
            return super().forward(images)

    encoder = FrozenEncoder.from_module(Cramped(), "late", image_size=16)
    np.testing.assert_allclose(extract(tmp_path, encoder)[0], extract(tmp_path / "roomy")[0], atol=1e-6)
    assert "8 images at a time" in caplog.text


@pytest.mark.parametrize("workers", [0, 1])
def test_a_corrupt_image_is_named(tmp_path, workers):
    cells = [{"bytes": b"not a picture", "path": "broken.jpg"}]
    data = datasets.Dataset.from_dict({"image": cells}, datasets.Features(image=datasets.Image()))
    with pytest.raises(InputError, match=r"^In train: Row 0: .*broken\.jpg"):
        extract(tmp_path, data=data, workers=workers)


class AlwaysDrops(nn.Module):
    def forward(self, images):
        return nn.functional.dropout(images, training=True)


@pytest.mark.parametrize("module", [AlwaysDrops(), nn.BatchNorm2d(3, track_running_stats=False)])
def test_features_that_depend_on_chance_or_the_batch_are_refused(tmp_path, module):
    with pytest.raises(InputError, match="same image different features"):
        extract(tmp_path, FrozenEncoder.from_module(module, image_size=16), layers=("output",))


def test_features_that_are_not_finite_are_refused_and_not_stored(tmp_path):
    module = TinyNet()
    module.late[2].running_var[0] = -1
    with pytest.raises(InputError, match="NaN or infinity for row 0"):
        extract(tmp_path, FrozenEncoder.from_module(module, "late", image_size=16))
    assert not list(tmp_path.glob("features/*/*.npy"))


def test_the_cache_command_lists_and_clears_only_ours(tmp_path, capsys):
    extract(tmp_path, layers=("early", "late"))
    (tmp_path / "features" / "mine").mkdir()
    assert main(["cache", "--cache-dir", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("module:TinyNet") == 2
    main(["cache", "--cache-dir", str(tmp_path), "--clear", "--encoder", "another"])
    assert extract(tmp_path)[1] == 0
    main(["cache", "--cache-dir", str(tmp_path), "--clear"])
    assert [path.name for path in (tmp_path / "features").iterdir()] == ["mine"]


def test_pruning_takes_what_was_used_longest_ago(tmp_path):
    extract(tmp_path, layers=("early", "late"))
    for file in tmp_path.glob("features/*/*"):
        os.utime(file, (1, 1))
    extract(tmp_path, layers=("early",))
    total = sum(file.stat().st_size for file in tmp_path.glob("features/*/*"))
    assert main(["cache", "--cache-dir", str(tmp_path), "--prune", str((total - 1) / 1e9)]) == 0
    assert (extract(tmp_path, layers=("early",))[1], extract(tmp_path, layers=("late",))[1]) == (0, 70)


def test_archives_and_downloads_are_listed_and_go_only_with_all(tmp_path, capsys):
    cache = tmp_path / "cache"
    archive = shutil.make_archive(tmp_path / "tints", "zip", write_class_folders(tmp_path / "data", tinted_data(6, 3)))
    before, _ = extract(cache, data=load_dataset(archive, cache_dir=cache)["train"])
    mine = ["datasets/mine/a.txt", "pictures/me.png", "downloads/mine.zip", "unpacked/mine/a.txt"]
    write(cache, dict.fromkeys([*mine, "downloads/stl10/stl10_binary.tar.gz"], "text"))
    for flags in (["--clear"], []):
        capsys.readouterr()
        main(["cache", "--cache-dir", str(cache), *flags])
    listed = capsys.readouterr().out
    assert all(word in listed for word in ("unpacked archive", "tints", "download", "listed split"))
    main(["cache", "--cache-dir", str(cache), "--clear", "--all"])
    left = [path for path in cache.rglob("*") if path.is_file() and path.suffix not in (".lock", ".seal")]
    assert sorted(left) == sorted(cache / name for name in mine)
    np.testing.assert_array_equal(extract(cache, data=load_dataset(archive, cache_dir=cache)["train"])[0], before)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 5e-3), ("fp16", 1e-2), ("bf16", 5e-2)])
def test_cuda_agrees_with_the_cpu(tmp_path, precision, tolerance):
    on_gpu, _ = extract(tmp_path, device="cuda", precision=precision, batch_size=8)
    np.testing.assert_allclose(on_gpu, extract(tmp_path)[0], atol=tolerance)


def test_half_storage_halves_the_cache_and_is_on_record(tmp_path):
    runs = {
        storage: probe(
            tiny_encoder(), tinted_data(), pooling="grid", l2=1, storage=storage, cache_dir=tmp_path / storage
        )
        for storage in ("fp32", "fp16")
    }
    full, half = (sum(file.stat().st_size for file in tmp_path.glob(f"{each}/features/*/*.npy")) for each in runs)
    assert half < 0.55 * full and runs["fp16"].device["storage"] == "fp16"
    np.testing.assert_allclose(*(run.outcomes["confidence"] for run in runs.values()), atol=1e-3)
    again = probe(tiny_encoder(), tinted_data(), pooling="grid", l2=1, cache_dir=tmp_path / "fp16")
    np.testing.assert_equal(again.outcomes, runs["fp32"].outcomes)


@pytest.mark.parametrize("factor", [1e7, 1e-7])
def test_half_storage_refuses_values_that_it_would_spoil(tmp_path, factor):
    module = TinyNet()
    module.late[2].weight.data *= factor
    with pytest.raises(InputError, match=r"too large or too small for 16 bits\. Use --storage fp32"):
        probe(FrozenEncoder.from_module(module, image_size=16), tinted_data(), storage="fp16", cache_dir=tmp_path)


def test_a_long_extraction_states_its_disk_and_time(tmp_path, monkeypatch, caplog):
    clock = itertools.count(0, 240)  # it is read after the first batch and the fifth: 4 minutes for 32 items
    monkeypatch.setattr(forecast, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    caplog.set_level(logging.INFO, forecast.__name__)
    extract(tmp_path, batch_size=8)
    assert f"train will take about 4.48kB in {tmp_path}, and 4 min more" in caplog.text
