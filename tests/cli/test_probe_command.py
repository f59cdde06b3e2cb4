import json
import os
import subprocess
import sys

import pytest

from cmc_eval.cli.main import main
from tests.tiny import save_tiny_vit, tinted_data, write_class_folders


@pytest.fixture
def command(tmp_path):
    encoder, data = save_tiny_vit(tmp_path / "vit"), write_class_folders(tmp_path / "data", tinted_data(30, 9))
    return ["probe", "--encoder", str(encoder), "--dataset", str(data), "--out", str(tmp_path / "run")]


def test_results_go_to_stdout_and_a_repeat_reads_the_cache(command, tmp_path, capsys):
    command += ["--layers", "all", "--cache-dir", str(tmp_path / "cache")]
    assert main(command) == 0
    first = capsys.readouterr()
    assert "block1" in first.out and "100.00 [66.4, 100.0]" in first.out
    assert "Encoding train" in first.err and "Encoding" not in first.out
    record = json.loads((tmp_path / "run" / "result.json").read_text())
    assert (record["format_version"], record["task"], record["dataset"]["train_size"]) == (2, "classification", 30)
    assert main(command) == 0
    again = capsys.readouterr()
    assert again.out == first.out and "Encoding" not in again.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dataset", "stl1O"], "stl10"),
        (["--dataset", "./no/such/folder"], "no/such/folder"),
        (["--encoder", "./no/such/folder"], "does not exist"),
        (["--layers", "block3"], "block1, block2"),
        (["--weights", "missing.pth"], "missing.pth does not exist"),
        (["--image-size", "0"], "at least 1"),
        (["--protocol", "cmc", "--learning-rates", "fast"], "--learning-rates"),
    ],
)
def test_bad_input_exits_2_with_one_line(command, capsys, flags, message):
    assert main([*command, *flags]) == 2
    output = capsys.readouterr()
    assert message in output.err.splitlines()[-1] and not output.out


def test_a_corrupt_image_is_named(command, tmp_path, capsys):
    picture = tmp_path / "data" / "test" / "red" / "0.png"
    picture.write_bytes(picture.read_bytes()[:200])
    assert main(command) == 2
    assert str(picture) in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_ctrl_c_exits_quietly(command, monkeypatch, capsys):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    assert main([*command, "--image-size", "8"]) == 130
    assert capsys.readouterr().err.endswith("cmc-eval: interrupted\n")


OFFLINE = """
import shlex, sys, io, contextlib
import cmc_eval
from cmc_eval.cli.main import build_parser, main
build_parser()
assert not {"torch", "evaluate", "numpy"} & set(sys.modules)
with contextlib.redirect_stderr(io.StringIO()) as said:
    assert main(["demo", "--out", "run"]) == 2
assert "no network" in said.getvalue(), said.getvalue()
advised = shlex.split(said.getvalue().splitlines()[-1])[1:]
assert main([*advised, "--image-size", "8", "--layers", "stem", "--l2", "0.1"]) == 0
from transformers import pipeline
print(pipeline("image-classification", model="run/probe")(cmc_eval.load_dataset("digits")["test"][0]["image"]))
"""


@pytest.mark.slow
def test_offline_the_demo_names_a_command_that_works(tmp_path):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    done = subprocess.run(
        [sys.executable, "-c", OFFLINE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "random:timm/resnet18.a1_in1k on digits" in done.stdout and "'label'" in done.stdout
