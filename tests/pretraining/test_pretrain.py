import json
import math

import datasets
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from cmc_eval import CMCModel, FrozenEncoder, InputError
from cmc_eval.cli.main import build_parser, main
from cmc_eval.cmc.encoder.view_reader import ViewReader
from cmc_eval.cmc.pretraining.loss import MemoryBank
from cmc_eval.core.options.groups import DatasetOptions
from cmc_eval.core.options.option import declared
from cmc_eval.data.content import item_digests, undecoded
from tests.pretraining.tiny_runs import Interrupt, pictures, tiny_config, tiny_data, tiny_run
from tests.torchrun import run_on_two_processes


def same_weights(first, second):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(torch.equal(ours[key], theirs[key]) for key in ours)


def logged(folder, key):
    return [line[key] for line in json.loads((folder / "training_log.json").read_text()) if key in line]


@pytest.mark.parametrize("negatives", ["batch", "bank"])
def test_the_views_learn_to_find_each_other(tmp_path, negatives):
    tiny_run(tmp_path, epochs=40, log_every=15, negatives=negatives, min_crop_area=0.9, temperature=0.2)
    loss, accuracy = logged(tmp_path, "loss"), logged(tmp_path, "diagonal_accuracy")
    assert loss[-1] < 0.8 * loss[0]
    assert accuracy[-1] > max(accuracy[0], 2.5 / 8)  # chance is 1 in 8


@pytest.mark.parametrize(("negatives", "save_every", "workers"), [("bank", 4, 0), ("bank", 3, 1), ("batch", 2, 0)])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, negatives, save_every, workers):
    tiny_run(tmp_path / "unbroken", negatives=negatives)
    with pytest.raises(KeyboardInterrupt):
        tiny_run(tmp_path / "resumed", negatives=negatives, save_every=save_every, callbacks=[Interrupt(5)])
    (tmp_path / "resumed/checkpoint-5").mkdir()  # as if killed while saving
    (tmp_path / "resumed/checkpoint-5/trainer_state.json").write_text('{"global_')
    # A run that started over would meet this interruption.
    tiny_run(tmp_path / "resumed", negatives=negatives, resume=True, workers=workers, callbacks=[Interrupt(1)])
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")


def test_a_run_that_a_callback_stops_does_not_pass_for_finished(tmp_path):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **unused):
            control.should_training_stop = True

    tiny_run(tmp_path, callbacks=[Stop()])
    assert not (tmp_path / "config.json").exists()


def test_a_second_run_into_the_folder_of_a_running_one_is_refused(tmp_path):
    class Rival(TrainerCallback):
        def on_train_begin(self, *given, **unused):
            with pytest.raises(InputError, match="Another pre-training run is writing"):
                tiny_run(tmp_path, seed=1)

    tiny_run(tmp_path, epochs=1, callbacks=[Rival()])
    assert CMCModel.from_pretrained(tmp_path).config.pretraining["seed"] == 0


def test_it_takes_the_dataset_options_of_probe(tmp_path):
    flags = [
        build_parser().parse_args([*given.split(), "--dataset", "d", "--out", "o"])
        for given in ("probe --encoder e", "pretrain --views L,ab")
    ]
    assert all(vars(each).keys() >= declared(DatasetOptions).keys() for each in flags)
    rows = pictures(27, 0).rename_column("image", "left")
    rows.add_column("right", undecoded(pictures(27, 1))["image"][:], feature=datasets.Image()).to_parquet(
        tmp_path / "train.parquet"
    )
    with pytest.raises(InputError, match="--columns image=left"):
        tiny_run(tmp_path / "run", data=tmp_path / "train.parquet")
    model = tiny_run(tmp_path / "run", data=tmp_path / "train.parquet", columns={"image": "right"}, epochs=1)
    np.testing.assert_array_equal(model.seen_items, item_digests(pictures(27, 1), "image"))


def test_a_folder_in_use_is_never_overwritten(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        tiny_run(tmp_path / "run", save_every=1, callbacks=[Interrupt(2)])
    assert FrozenEncoder.from_pretrained(tmp_path / "run/checkpoint-1").views == ("L", "ab")
    for options, message in [
        ({}, "--resume"),
        ({"resume": True, "epochs": 4}, "epochs was 3 and is now 4"),
        ({"resume": True, "data": datasets.DatasetDict(train=pictures(27, 5))}, "dataset_fingerprint was"),
    ]:
        with pytest.raises(InputError, match=message):
            tiny_run(tmp_path / "run", **options)
    with pytest.raises(InputError, match="not a pre-training run's"):
        tiny_run(tmp_path, resume=True)
    tiny_run(tmp_path / "run", resume=True)
    written = (tmp_path / "run/model.safetensors").stat().st_mtime_ns
    tiny_run(tmp_path / "run", resume=True)
    assert (tmp_path / "run/model.safetensors").stat().st_mtime_ns == written


def test_each_epoch_reads_train_and_unlabeled_once_in_a_new_order_and_never_test(tmp_path, monkeypatch):
    read, draw = [], ViewReader.draw

    def recording(self, row, *others):
        read.append(row["image"]["bytes"])
        return draw(self, row, *others)

    monkeypatch.setattr(ViewReader, "draw", recording)
    data = tiny_data(train=10)
    data["unlabeled"] = pictures(6, 2).remove_columns("label")
    model = tiny_run(tmp_path, data=data, epochs=2)
    allowed = [cell["bytes"] for name in ("train", "unlabeled") for cell in data[name].data["image"].to_pylist()]
    assert sorted(read[:16]) == sorted(read[16:]) == sorted(allowed)
    assert read[:16] != read[16:]
    assert model.config.num_seen_items == 16


@pytest.mark.parametrize(("core", "pairs"), [(None, {"L-ab", "L-RGB", "ab-RGB"}), ("ab", {"L-ab", "ab-RGB"})])
def test_core_view_and_full_graph_contrast_their_pairs(tmp_path, core, pairs):
    tiny_run(tmp_path, config=tiny_config(views="L,ab,RGB"), core_view=core, epochs=1, log_every=1, temperature=1e4)
    first = json.loads((tmp_path / "training_log.json").read_text())[0]
    assert {key.partition("/")[2] for key in first if "/" in key} == pairs
    assert first["loss"] == pytest.approx(2 * len(pairs) * math.log(8), rel=1e-3)  # so hot that all scores are equal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": ["test"]}, "never reads it"),
        ({"splits": "val", "data": datasets.DatasetDict(train=pictures(8, 0), val=pictures(8, 1))}, "never reads it"),
        ({"splits": ["unlabeled"]}, "Unknown split 'unlabeled'"),
        ({"config": tiny_config(views="L")}, "two or more views"),
        ({"config": tiny_config(views="L,depth")}, "depth column"),
        ({"core_view": "depth"}, "Unknown core view"),
        ({"batch_size": 28}, "only 27 items"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"negatives": "queue"}, "batch, bank"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"precision": "fp16"}, "no fp16 on a CPU"),
        ({"report_to": "a diary"}, "Install it"),
        ({"save_every": 0}, "at least 1"),
        ({"learning_rate": 1e30, "log_every": 3}, "diverged"),
        ({"learning_rate": 1e30}, "diverged"),
        ({"config": tiny_config(image_size=32), "crop": "patch", "workers": 1}, r"^Row \d+ of train: A picture of"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_model(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tiny_run(tmp_path, **options)
    assert not (tmp_path / "config.json").exists()


@pytest.mark.slow
def test_two_processes_share_their_negatives_and_their_bank_and_resume(tmp_path):
    run_on_two_processes("tests.pretraining.two_processes", tmp_path)

    assert torch.equal(*(torch.load(tmp_path / f"batch.{rank}.pt", weights_only=True) for rank in (0, 1)))
    # So hot that all scores are equal: the loss counts the candidates. 27 items give 3 whole batches of 8.
    assert logged(tmp_path / "batch", "loss") == pytest.approx([2 * math.log(8)] * 9, rel=0.01)
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")
    assert (
        len(logged(tmp_path / "unbroken", "loss")),
        len(logged(tmp_path / "unbroken", "probe/conv5/top1_accuracy")),
    ) == (4, 2)
    bank = load_file(tmp_path / "resumed/checkpoint-9/memory_bank.safetensors")["memory"]
    assert (bank != MemoryBank(27, 2, 16, negatives=2).memory).flatten(1).any(1).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("negatives", "precision"), [("batch", "fp32"), ("bank", "bf16"), ("batch", "fp16")])
def test_a_gpu_starts_from_the_loss_of_the_cpu_and_lowers_it(tmp_path, negatives, precision):
    options = {"negatives": negatives, "epochs": 40, "log_every": 1, "min_crop_area": 0.9, "temperature": 0.2}
    tiny_run(tmp_path / "cpu", **options)
    assert tiny_run(tmp_path / "gpu", device="cuda", precision=precision, workers=1, **options).device.type == "cuda"
    on_cpu, on_gpu = logged(tmp_path / "cpu", "loss"), logged(tmp_path / "gpu", "loss")
    assert on_gpu[0] == pytest.approx(on_cpu[0], rel=0.02)
    assert np.mean(on_gpu[-10:]) < 0.8 * np.mean(on_gpu[:10])


def test_the_command_reads_the_official_unlabeled_split(tmp_path, capsys):
    official = tmp_path / "stl10_binary"
    official.mkdir()
    for name, count in {"train": 10, "test": 10, "unlabeled": 12}.items():
        (official / f"{name}_X.bin").write_bytes(np.random.default_rng(count).bytes(count * 3 * 96 * 96))
        (official / f"{name}_y.bin").write_bytes(bytes(range(1, 11)))
    data = ["--dataset", "stl10", "--data-dir", str(official), "--allow-partial", "--splits", "unlabeled"]
    networks = ["--views", "Y,DbDr", "--arch", "resnet18", "--width", "0.06", "--image-size", "32"]
    training = ["--epochs", "1", "--batch-size", "4", "--log-every", "1", "--device", "cpu"]
    assert main(["pretrain", *data, *networks, *training, "--out", str(tmp_path / "model")]) == 0
    printed = capsys.readouterr()
    assert "diagonal_accuracy" in printed.err
    assert len(printed.out.splitlines()) == 1
    assert CMCModel.from_pretrained(tmp_path / "model").seen_items.shape == (12, 16)
