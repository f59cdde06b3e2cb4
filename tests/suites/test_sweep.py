import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from cmc_eval import Finding, InputError, Result, probe, sweep
from cmc_eval.cli.main import main
from cmc_eval.core.score import Score
from cmc_eval.report.sweep import Sweep
from cmc_eval.suites import batch
from cmc_eval.version import __version__
from tests.data.builders import files_in, write
from tests.pretraining.tiny_runs import tiny_data, tiny_run
from tests.tiny import save_tiny_vit, tinted_data, write_class_folders

V1 = Path(__file__).parents[1] / "released" / "v1"


def write_checkpoints(root):
    """Only epoch 2 can see: the others' patch embedding is blind to all or most of the colour."""
    weights = load_file(save_tiny_vit(root / "vit") / "model.safetensors")
    key = next(name for name in weights if name.endswith("projection.weight"))
    (root / "checkpoints").mkdir()
    for epoch, kernel in (
        (10, weights[key].mean(1, keepdim=True).expand_as(weights[key])),
        (2, weights[key]),
        (1, 0 * weights[key]),
    ):
        torch.save(weights | {key: kernel.contiguous()}, root / "checkpoints" / f"epoch{epoch}.pth")
    return root / "vit", root / "checkpoints"


def test_validation_chooses_where_test_prefers_another(tmp_path, undrawn_charts):
    (encoder, folder), data = write_checkpoints(tmp_path), tinted_data(90, 30)
    best, rival = str(folder / "epoch2.pth"), str(folder / "epoch10.pth")
    found = sweep(encoder, folder, data, out=tmp_path / "a")
    assert [Path(name).stem for name in found.runs] == ["epoch1", "epoch2", "epoch10"] and found.selected == best
    labels, feature = found.runs[rival].outcomes["prediction"].tolist(), data["test"].features["label"]
    data["test"] = data["test"].remove_columns("label").add_column("label", labels, feature=feature)
    found = sweep(encoder, folder, data, out=tmp_path / "a")
    assert found.runs[rival].scores["top1_accuracy"] == 1 > found.runs[best].scores["top1_accuracy"]
    assert found.selected == best == json.loads((tmp_path / "a/sweep.json").read_text())["selected"]


def test_only_new_or_changed_checkpoints_run_again_and_a_broken_one_is_named(tmp_path, monkeypatch, capsys):
    (encoder, folder), ran, evaluate = write_checkpoints(tmp_path), [], batch.execute
    monkeypatch.setattr(batch, "execute", lambda *given: ran.append(given[1].name) or evaluate(*given))
    data, files = write_class_folders(tmp_path / "tints", tinted_data(30, 9)), sorted(folder.iterdir())

    def run(*weights):
        ran.clear()
        return main(
            [
                "sweep",
                *map(str, ["--encoder", encoder, "--dataset", data, "--out", tmp_path / "out", "--weights", *weights]),
            ]
        ), [*ran]

    assert run(*files[:2]) == (0, ["epoch1", "epoch10"]) and run(*files) == (0, ["epoch2"]) and run(folder) == (0, [])
    assert not (tmp_path / "out/previous").exists()
    finished = files_in(tmp_path / "out")
    files[0].write_bytes(files[0].read_bytes()[:999])
    assert run(folder) == (1, []) and "epoch1.pth is not a whole PyTorch checkpoint" in capsys.readouterr().out
    broken = write(tmp_path, {"broken.pth": "no weights"}) / "broken.pth"
    assert run(broken)[0] == 1 and run(files[1], tmp_path / "mistyped.pth")[0] == 2
    assert files_in(tmp_path / "out") == finished
    shutil.rmtree(tmp_path / "out/epoch1")
    assert run(folder) == (1, []) and (tmp_path / "out/previous/1/sweep.json").read_bytes() == finished["sweep.json"]
    record = json.loads((tmp_path / "out/sweep.json").read_text())
    assert (len(record["runs"]), list(record["failures"]), record["selected"]) == (2, [str(files[0])], str(files[2]))
    assert "data:image/svg" in (tmp_path / "out/report.html").read_text()


def test_a_pretraining_folder_with_no_labels(tmp_path):
    tiny_run(tmp_path / "cmc", save_every=2)
    found = sweep(tmp_path / "cmc", tmp_path / "cmc", tiny_data(), target="none", out=tmp_path / "out")
    assert len(found.runs) == 3 and found.runs[found.selected].scores["rankme"] == max(
        run.scores["rankme"] for run in found.runs.values()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 2}, "chooses on validation, and this run has none"),
        ({"folds": 2}, "would also be scored"),
        ({"l2": -1}, "--l2 must be"),
    ],
)
def test_what_could_not_choose_fairly_is_refused_at_once(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        sweep("vit", V1 / "checkpoints", tinted_data(30, 9), out=tmp_path, **options)


def test_a_trainers_folders_take_the_encoders_processor_and_run_again_when_it_changes(tmp_path):
    encoder, data = save_tiny_vit(tmp_path / "vit"), tinted_data(30, 9)
    (save_tiny_vit(tmp_path / "run/checkpoint-1") / "preprocessor_config.json").unlink()
    for deviation in (0.5, 0.25):
        settings = json.loads((encoder / "preprocessor_config.json").read_text()) | {"image_std": [deviation] * 3}
        (encoder / "preprocessor_config.json").write_text(json.dumps(settings))
        [run] = sweep(encoder, tmp_path / "run", data, out=tmp_path / "out").runs.values()
        assert run.encoder["preprocessing"]["std"] == [deviation] * 3


def sweep_released_data(out, weights=V1 / "checkpoints"):
    return sweep(V1 / "run/probe/encoder", weights, V1 / "data/tints", out=out)


def test_a_sweep_of_the_first_release_is_run_again_and_kept(tmp_path, undrawn_charts):
    out = shutil.copytree(V1 / "sweep", tmp_path / "sweep")
    found = sweep_released_data(out)
    assert not found.failures and [run.versions["cmc-eval"] for run in found.runs.values()] == [__version__] * 2
    for name, content in files_in(V1 / "sweep").items():
        run, _, part = name.partition("/") if "/" in name else ("", "", name)
        assert (out / run / "previous/1" / part).read_bytes() == content
    again = files_in(out)
    sweep_released_data(out)
    assert files_in(out) == again


def test_a_second_sweep_into_the_folder_is_refused_while_the_first_runs(tmp_path, monkeypatch, undrawn_charts):
    evaluate, refusals = batch.execute, []

    def evaluate_while_another_starts(*given):
        monkeypatch.setattr(batch, "execute", evaluate)
        with pytest.raises(InputError, match="Another cmc-eval command is writing") as refusal:
            sweep_released_data(tmp_path)
        refusals.append(refusal)
        return evaluate(*given)

    monkeypatch.setattr(batch, "execute", evaluate_while_another_starts)
    assert not sweep_released_data(tmp_path, V1 / "checkpoints/epoch1.safetensors").failures and refusals


def test_a_run_that_another_command_saved_meanwhile_is_not_taken_for_the_sweeps(tmp_path, monkeypatch, undrawn_charts):
    evaluate, weights = batch.execute, V1 / "checkpoints/epoch1.safetensors"

    def evaluate_and_be_overtaken(*given):
        result = evaluate(*given)
        probe(V1 / "run/probe/encoder", V1 / "data/tints", protocol="ridge", out=given[1])
        return result

    with monkeypatch.context() as patch:
        patch.setattr(batch, "execute", evaluate_and_be_overtaken)
        found = sweep_released_data(tmp_path, weights)
    for swept in (found, sweep_released_data(tmp_path, weights)):
        assert swept.runs[str(weights)].protocol["name"] == "logreg"


@pytest.mark.parametrize("name", ["report.html", "sweep.json", "run"])
def test_a_folder_that_is_not_a_sweeps_is_refused(tmp_path, name):
    out = shutil.copytree(V1 / "run", tmp_path / "out") if name == "run" else write(tmp_path, {name: "{}"})
    before = files_in(out)
    with pytest.raises(InputError, match="hoose another"):
        sweep_released_data(out)
    assert files_in(out) == before


def test_each_runs_caveats_stand_beside_its_score(tmp_path, undrawn_charts):
    """The run with the caveat is not the selected one."""
    first, second = (Result.load(V1 / "sweep" / name) for name in ("epoch1", "epoch2"))
    caveat = Finding("ignored_weights", "caveat", "Two tensors are left out.")
    runs = {"first": replace(first, findings=[caveat]), "second": replace(second, findings=[])}
    found = Sweep(runs, {}, Score.fraction("top1_accuracy"))
    found.save(tmp_path)
    assert [line.split()[-1] for line in str(found).splitlines()[:3]] == ["caveats", "1", "-"]
    for text in (str(found), (tmp_path / "report.html").read_text()):
        assert re.search(r"Caveat.*1\W+Two tensors are left out", text)
    stored = json.loads((tmp_path / "sweep.json").read_text())["runs"]
    assert [run["caveats"] for run in stored] == [[caveat.to_dict()], []]
